"""The public Problem: what is asked for, and its loop nest."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from schedules import problem

if TYPE_CHECKING:
    from tvm import tirx


class Problem(problem.Problem):
    __doc__ = problem.Problem.__doc__

    def program(self) -> tirx.PrimFunc:
        """The loop nest. Its sizes are symbolic, so problems that differ only in shape share it."""
        return _dense(self.dtype.carrier, self.out_dtype.carrier, self.layout)


@cache
def _dense(dtype: str, out_dtype: str, layout: str) -> tirx.PrimFunc:
    from .programs.dense import dense

    return dense(dtype, out_dtype, layout)
