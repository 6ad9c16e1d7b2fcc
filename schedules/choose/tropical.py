"""Fitting the simt recipe to a tropical problem."""

from __future__ import annotations

from typing import NamedTuple

from intrinsics.dtypes import F32, F64, S32, S64

from ..cost import ROW_BYTES, ceil_div
from ..problem import Problem
from .choice import Choice

_STEPS_PER_CYCLE = 64


class _Tiling(NamedTuple):
    """`efficiency` is roughly its rate beside the largest tile's, when no thread is idle."""

    tile: tuple[int, int, int]
    threads: tuple[int, int]
    unroll: bool = False
    share: int = 1
    efficiency: float = 1


# By type and argmax: the fastest of five or six tried on an H100.
_LARGEST = {
    (F32, False): _Tiling((128, 128, 32), (16, 16), unroll=True),
    (S32, False): _Tiling((128, 64, 16), (16, 8), unroll=True),
    (F64, False): _Tiling((64, 64, 16), (16, 16), unroll=True),
    (S64, False): _Tiling((128, 128, 16), (16, 16)),
    (F32, True): _Tiling((64, 64, 32), (8, 16)),
    (S32, True): _Tiling((64, 64, 32), (8, 16)),
    (F64, True): _Tiling((128, 64, 16), (16, 16), unroll=True),
    (S64, True): _Tiling((128, 64, 16), (16, 16), unroll=True),
}


def ranked(problem: Problem, sm_count: int) -> list[Choice]:
    """By the terms that the busiest SM gets, padding included."""
    (m, n, k), depth = problem.shape, ROW_BYTES * 8 // problem.dtype.bits
    is_crowded = problem.dtype.bits == 64 or problem.argmax  # for an 8 x 8 tile's registers
    tilings = (
        _LARGEST[problem.dtype, problem.argmax],
        _Tiling((64, 64, depth), (8, 16 if is_crowded else 8), efficiency=0.9),
        _Tiling((32, 32, depth), (8, 8), efficiency=0.6),
        _Tiling((16, 16, 16), (4, 4), share=4, efficiency=0.35),
    )
    choices: dict[str, Choice] = {}
    for (rows, columns, deep), (down, across), unroll, share, efficiency in tilings:
        tiles = (problem.batch or 1) * ceil_div(m, rows) * ceil_div(n, columns)
        terms = ceil_div(ceil_div(tiles, share), sm_count) * share * rows * columns * k
        spec = (
            f"simt:tile={rows}x{columns}x{deep},threads={down}x{across},share={share},copy=cp.async"
            f",stages={1 + (k > deep)},raster=8{',unroll=on' * unroll}"
        )
        reason = f"{tiles:,} tiles of {rows} x {columns} waste least on padding and idle SMs"
        choices.setdefault(spec, Choice(spec, terms / efficiency / _STEPS_PER_CYCLE, reason))
    return sorted(choices.values(), key=lambda choice: choice.cycles or 0)
