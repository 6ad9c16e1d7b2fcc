"""Fitting the wgmma recipe to a dense problem's shape."""

from __future__ import annotations

from itertools import product

from intrinsics.archs import Arch

from .. import cost
from ..cost import ROW_BYTES, Tiling, Work
from ..problem import Problem
from .choice import Choice

# Few enough that a range of sizes shares a handful of kernels. The recipe's own comes first.
_TILES = ((128, 256), (128, 192), (128, 128), (128, 64), (64, 128), (64, 64), (64, 32), (64, 16))
_SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)
_NARROW = 32
_LEAST_STEPS = 4
# Deeper rings gain nothing, but for the narrow tiles, whose stages are small.
_MOST_STAGES = 8
# What the model can't see favours the recipe's own tile, so another must win by this much.
_MARGIN = 0.97
# A shorter kernel gains by starting early. A longer one loses more, with its __restrict__.
_OVERLAP_CYCLES = 130_000


def ranked(problem: Problem, arch: Arch, sm_count: int) -> list[Choice]:
    work = _work(problem)
    scored = [
        (cycles * (_MARGIN if _is_default(tiling) else 1), cycles, limit, tiling)
        for tiling in _tilings(problem, work, arch, sm_count)
        for cycles, limit in [cost.estimate(work, tiling, sm_count)]
    ]
    return [
        Choice(_spec(problem, tiling, cycles), cycles, _reason(work, tiling, sm_count, limit))
        for _, cycles, limit, tiling in sorted(scored, key=lambda row: row[0])
    ]


def _work(problem: Problem) -> Work:
    (m, n, k), bits = problem.shape, _entry_bits(problem)
    depth = cost.ceil_div(k * bits, 8)

    def pitch(side: int, is_k_major: bool) -> int:
        own = depth if is_k_major else side * bits // 8
        is_copied = own % 16 or problem.dtype.bits == 4 or (not is_k_major and bits != 16)
        return ROW_BYTES if is_copied else own

    pitches = pitch(m, problem.layout[0] == "n"), pitch(n, problem.layout[1] == "t")
    return Work(problem.batch or 1, m, n, depth, problem.out_dtype.bits // 8, pitches)


def _entry_bits(problem: Problem) -> int:
    return 8 if problem.dtype.bits == 4 else problem.dtype.bits  # int4 is widened


def _tilings(problem: Problem, work: Work, arch: Arch, sm_count: int) -> list[Tiling]:
    promotes = problem.dtype.is_fp8 and problem.accumulate is None
    straddles = any(pitch % ROW_BYTES for pitch in work.pitches)

    def is_legal(tiling: Tiling) -> bool:
        down, across = tiling.cluster
        if _is_default(tiling):
            return True
        if tiling.rows < tiling.columns == 2 * cost.WGMMA_ROWS and work.m > tiling.rows:
            return False  # the same tile upright reads B once, and measured as fast or faster
        if (
            (tiling.rows, tiling.columns) == _TILES[0]
            and tiling.split == 1
            and work.m > tiling.rows
        ):
            return False  # no faster than the recipe's own, and one more kernel to compile
        if promotes and tiling.columns > 192:
            return False  # no registers for the partial sums
        if tiling.swap and not (work.m <= tiling.columns <= _NARROW < work.n):
            return False  # it only saves fetching rows that A lacks
        if down * across > 1 and (tiling.split > 1 or tiling.columns <= _NARROW or not straddles):
            return False  # L2 keeps up with the other tiles, unless each row costs it two lines
        if work.m <= tiling.rows * (down - 1) or work.n <= tiling.columns * (across - 1):
            return False  # a cluster's second block would have no tile
        is_short = tiling.steps(work) < _LEAST_STEPS or tiling.tiles(work) > sm_count
        return tiling.split == 1 or not is_short

    def stages(rows: int, columns: int) -> int:
        fitting = (arch.shared_bytes - cost.STAGING_BYTES) // ((rows + columns) * ROW_BYTES)
        return min(fitting, _MOST_STAGES * (1 + (columns < _NARROW)))

    every = (
        Tiling(*tile, cluster, split, stages(*tile), swap)
        for tile, split, swap in product(_TILES, _SPLITS, (False, True))
        for cluster in ((1, 2) if tile[0] > tile[1] else (2, 1), (1, 1))  # to share the longer side
    )
    return list(filter(is_legal, every))


def _is_default(tiling: Tiling) -> bool:
    return tiling == Tiling(*_TILES[0], (2, 1), 1, tiling.stages)


def _spec(problem: Problem, tiling: Tiling, cycles: float) -> str:
    depth = ROW_BYTES * 8 // (32 if problem.dtype.bits == 1 else _entry_bits(problem))
    own = [
        f"tile={tiling.rows}x{tiling.columns}x{depth}",
        f"stages={tiling.stages}",
        f"cluster={tiling.cluster[0]}x{tiling.cluster[1]}",
        *[f"split={tiling.split}"] * (tiling.split > 1),
        *["swap=on"] * tiling.swap,
    ]
    # The other tiles are mostly for short kernels, and aren't worth compiling twice.
    overlaps = cycles < _OVERLAP_CYCLES or not _is_default(tiling)
    knobs = own * (not _is_default(tiling)) + ["overlap=on"] * overlaps
    return "wgmma" + f":{','.join(knobs)}" * bool(knobs)


def _reason(work: Work, tiling: Tiling, sm_count: int, limit: str) -> str:
    tiles = tiling.tiles(work)
    split = f", with K in {tiling.split} parts," * (tiling.split > 1)
    return (
        f"{tiles:,} tiles{split} make {tiles / sm_count:.2f} waves on {sm_count} SMs; by the cost"
        f" model the limit is {limit}"
    )
