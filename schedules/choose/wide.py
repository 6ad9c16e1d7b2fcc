"""Fitting a dense product of true fp32 or of fp64, which wgmma doesn't take, to a Hopper."""

from __future__ import annotations

from intrinsics.dtypes import F64

from ..problem import Problem
from .choice import Choice
from .waves import Option, least_work

_F64 = (
    Option("mma:tile=128x128x32,warps=2x4,copy=tma,stages=3,persist=on,specialize=on", 128, 128),
    Option("mma:tile=64x64x16,stages=4", 64, 64, 0.8),
    Option("mma:tile=32x32x16,stages=4", 32, 32, 0.64),
)
_SMALLER_F32 = (
    Option("simt:tile=64x64x32,threads=8x16,copy=cp.async,stages=2,raster=8", 64, 64, 0.92),
    Option("simt:tile=32x32x32,threads=8x8,copy=cp.async,stages=2,raster=8", 32, 32, 0.8),
)
# From these sizes on, transposing the operands first costs less than it gains.
_REPACKED_SIDE, _REPACKED_DEPTH = 2048, 256


def ranked(problem: Problem, sm_count: int) -> list[Choice]:
    if problem.dtype == F64:
        return least_work(problem, sm_count, _F64)
    m, n, k = problem.shape
    repacks = problem.layout != "tn" and min(m, n) >= _REPACKED_SIDE and k >= _REPACKED_DEPTH
    largest = Option("simt:blocks_per_sm=2,repack=on" if repacks else "simt", 128, 128)
    return least_work(problem, sm_count, (largest, *_SMALLER_F32))
