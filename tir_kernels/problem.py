"""The public Problem: what is asked for, and its loop nest."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from schedules import problem

if TYPE_CHECKING:
    from tvm import tirx


class Problem(problem.Problem):
    __doc__ = problem.Problem.__doc__

    def program(self) -> tirx.PrimFunc:
        """The loop nest. Its sizes are symbolic, so problems that differ only in shape share it."""
        return _dense(replace(self, shape=(1, 1, 1), arch=None))


@cache
def _dense(asked: Problem) -> tirx.PrimFunc:
    from .programs.dense import dense

    return dense(asked)
