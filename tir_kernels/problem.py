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
        return _dense(self._of_any_size())

    def _of_any_size(self) -> Problem:
        return replace(self, shape=(1, 1, 1), arch=None, batch=self.batch and 1)


@cache
def _dense(asked: Problem) -> tirx.PrimFunc:
    from .programs.dense import BATCHED, dense

    return dense(asked, BATCHED if asked.batch else None)
