"""Fitting the simt recipe to a tropical problem."""

from __future__ import annotations

from typing import NamedTuple

from intrinsics.archs import SM_90A, Arch
from intrinsics.dtypes import F32, F64, S32, S64

from ..cost import ROW_BYTES
from ..problem import Problem
from .choice import Choice
from .waves import Option, least_work


class _Tiling(NamedTuple):
    tile: tuple[int, int, int]
    threads: tuple[int, int]
    knobs: str = ""
    share: int = 1
    efficiency: float = 1


_UNROLLED, _BY_BITS = ",unroll=on", ",blocks_per_sm=3,as_integers=on"
# By type and argmax: of those tried, the fastest that spills no register.
_LARGEST = {
    (F32, False): _Tiling((128, 64, 32), (16, 8), _BY_BITS),
    (S32, False): _Tiling((128, 64, 32), (16, 8), _UNROLLED),
    (F64, False): _Tiling((64, 64, 8), (8, 16), _UNROLLED + ",blocks_per_sm=3"),
    (S64, False): _Tiling((64, 64, 8), (8, 16), _UNROLLED + ",blocks_per_sm=3"),
    (F32, True): _Tiling((64, 64, 32), (8, 16), _BY_BITS),
    (S32, True): _Tiling((64, 64, 32), (8, 16), _UNROLLED),
    (F64, True): _Tiling((64, 64, 8), (8, 16), _UNROLLED + ",blocks_per_sm=3"),
    (S64, True): _Tiling((64, 64, 8), (16, 16), _UNROLLED + ",blocks_per_sm=2"),
}
# The first step compares floats in any case, so a shorter K doesn't repay the tests of signs.
_LEAST_DEPTH_BY_BITS = 128


def ranked(problem: Problem, sm_count: int, arch: Arch = SM_90A) -> list[Choice]:
    k, depth = problem.shape[2], ROW_BYTES * 8 // problem.dtype.bits
    largest = _LARGEST[problem.dtype, problem.argmax]
    if largest.knobs == _BY_BITS and (k < _LEAST_DEPTH_BY_BITS or arch.capability < 90):
        largest = largest._replace(knobs="")
    tilings = (
        largest,
        _Tiling((64, 64, depth), (8, 16), _UNROLLED, efficiency=0.85),
        _Tiling((32, 32, depth), (8, 8), efficiency=0.55),
        _Tiling((16, 16, 16), (4, 4), share=4, efficiency=0.33),
    )

    def option(tiling: _Tiling) -> Option:
        (rows, columns, deep), (down, across), knobs, share, efficiency = tiling
        spec = (
            f"simt:tile={rows}x{columns}x{deep},threads={down}x{across},share={share},copy=cp.async"
            f",stages={1 + (k > deep)},raster=8{knobs}"
        )
        return Option(spec, rows, columns, efficiency, share)

    return least_work(problem, sm_count, map(option, tilings))
