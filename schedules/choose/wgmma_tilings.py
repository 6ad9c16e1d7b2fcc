"""The ways in which `choose` may tile a dense product for wgmma, and what rules each one out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from intrinsics.archs import Arch
from intrinsics.dtypes import TF32, TF32X3

from .. import resources
from ..cost import NARROW, ROW_BYTES, SUM_BYTES, WGMMA_ROWS, Count, Work, ceil_div, usable_sms
from ..problem import Problem

_WIDTHS = {
    64: (*range(8, 128, 8), *range(128, 257, 16)),
    128: range(8, 257, 8),
    192: (64, 80, *range(96, 193, 8)),
    256: range(96, 193, 8),
}
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
_PARTS_IN_CLUSTER, _PARTS_IN_WORKSPACE = (2, 3, 4, 8), (4, 8, 16, 32, 64, 128)
_SPLIT_IN_WORKSPACE = ((64, 16), (64, 64), (128, 128))
_STREAMED = ((128, 256), (256, 128), (128, 192))
_LEAST_STAGES, _MOST_STAGES, _LEAST_STEPS = 3, 16, 2
# The largest tile that leaves registers for more than its sums.
_ROOMY = 128 * 256
_STAGGERED_COLUMNS, _STAGGERED_STEPS = 104, 72
# A launch that starts early takes the SMs that the one before it left free. With these numbers of
# CTAs for each SM that it can use, only some fit there, and it runs up to a quarter slower.
# Past one wave, only one shape was timed.
_UNEVEN_WAVES = ((0.505, 0.8), (1.01, 1.5))
# An early start also puts CTAs that read the same rows on different GPCs. A persistent kernel loses
# more by that than it gains from this many bytes of K on; with a 2 x 1 cluster, only up to this N.
_SCATTERED_DEPTH, _SCATTERED_N = 4096, 8192


@dataclass(frozen=True)
class Tiling:
    """With `swap` it tiles the transposed work. A stage is so many `panels` of 128 bytes deep.

    A cluster is `down` by `across` CTAs, unless it sums the parts of a `split`. Tiles are taken in
    bands, or else `row_by_row`. TMA stores one in so many `pieces`.
    """

    rows: Count
    columns: Count
    swap: Count = False
    down: Count = 1
    across: Count = 1
    split: Count = 1
    in_cluster: Count = False
    stream_k: Count = False
    persist: Count = False
    per_sm: Count = 1
    panels: Count = 1
    stages: Count = 0
    row_by_row: Count = False
    pieces: Count = 1
    is_recipe: Count = False

    def oriented(self, for_a: Count, for_b: Count) -> tuple[Count, Count]:
        """What goes with the tile's rows, and with its columns."""
        return np.where(self.swap, for_b, for_a), np.where(self.swap, for_a, for_b)

    @property
    def cluster_size(self) -> Count:
        return self.down * self.across * np.where(self.in_cluster, self.split, 1)

    @property
    def in_workspace(self) -> Count:
        """Whether a second launch adds up the parts."""
        return (self.split > 1) & np.logical_not(self.in_cluster)

    def ctas(self, work: Work) -> Count:
        """One for each part of each tile, with those that only fill up a cluster."""
        m, n = self.oriented(work.m, work.n)
        clusters = ceil_div(m, self.rows * self.down) * ceil_div(n, self.columns * self.across)
        return work.batch * self.split * clusters * self.down * self.across

    def steps(self, work: Work) -> Count:
        return ceil_div(ceil_div(work.depth, ROW_BYTES * self.panels), self.split)

    def overlaps(self, work: Work, sm_count: int) -> Count:
        """It is judged for a few tokens, so that the tiling stays one kernel for every M."""
        waves = self.ctas(replace(work, m=1)) / usable_sms(sm_count, self.cluster_size)
        is_uneven = np.any([(low <= waves) & (waves < high) for low, high in _UNEVEN_WAVES], axis=0)
        is_scattered = (self.across == 1) & (work.depth >= _SCATTERED_DEPTH)
        is_scattered = is_scattered & ((self.down == 1) | (work.n <= _SCATTERED_N))
        return np.logical_not(np.where(self.persist, is_scattered, is_uneven))

    def staggers(self, work: Work) -> bool:
        """It hides part of one store and slightly slows each step, so few wide steps gain."""
        is_wide = self.rows > WGMMA_ROWS and self.columns >= _STAGGERED_COLUMNS
        is_short = self.split == 1 and self.steps(work) <= _STAGGERED_STEPS
        return bool(is_wide and is_short and not self.persist)

    def stores_by_threads(self, result_bytes: Count) -> Count:
        is_small = self.in_cluster & (self.rows * self.columns <= WGMMA_ROWS * NARROW * self.split)
        is_plain = (self.columns <= NARROW) | (result_bytes != 2)
        return is_small | self.swap & is_plain


def work_of(problem: Problem) -> Work:
    (m, n, k), bits = problem.shape, _entry_bits(problem)
    is_split = problem.dtype == TF32X3
    depth = ceil_div(k * bits, 8) * (3 if is_split else 1)
    # Only 16-bit operands are taken as they lie; the others are repacked.
    a_is_k_major, b_is_k_major = (problem.layout[n] == "nt"[n] or bits != 16 for n in (0, 1))

    def pitch(side: int, is_k_major: bool, was_k_major: bool) -> int:
        own = depth if is_k_major else side * bits // 8
        is_copied = own % 16 or problem.dtype.bits == 4 or is_k_major != was_k_major
        return ROW_BYTES if is_copied or is_split else own

    return Work(
        *(problem.batch or 1, m, n, depth, problem.out_dtype.bits // 8),
        pitch(m, a_is_k_major, problem.layout[0] == "n"),
        pitch(n, b_is_k_major, problem.layout[1] == "t"),
        *(a_is_k_major, b_is_k_major, _promotes(problem)),
    )


def _entry_bits(problem: Problem) -> int:
    return 8 if problem.dtype.bits == 4 else problem.dtype.bits  # int4 is widened


def _promotes(problem: Problem) -> bool:
    return (problem.dtype.is_fp8 and problem.accumulate is None) or problem.dtype == TF32X3


def candidates(problem: Problem, arch: Arch) -> tuple[Tiling, ...]:
    """The recipe's own comes first."""
    own, size = (problem.dtype == TF32, _promotes(problem)), problem.out_dtype.bits // 8
    return _candidates(arch, size, *own)


@lru_cache
def _candidates(arch: Arch, result_bytes: int, is_tf32: bool, promotes: bool) -> tuple[Tiling, ...]:
    # tf32's results are too wide for the deferred store. Stream-K staggers the CTAs' stores.
    own = Tiling(256, 128, across=2) if promotes else Tiling(128, 256, down=2, stream_k=is_tf32)
    tiles = [(rows, columns) for rows, widths in _WIDTHS.items() for columns in widths]
    every = [
        staged
        for (rows, columns), swap in product(tiles, (False, True))
        for each in _arrangements(Tiling(rows, columns, swap))
        for staged in _with_stages(each, arch, result_bytes)
    ]
    fitting = (each for each in every if each.stages >= _LEAST_STAGES)
    pieces, _ = resources.store_pieces(own.rows, own.columns, result_bytes)
    return replace(own, persist=True, stages=4, pieces=pieces, is_recipe=True), *fitting


def _arrangements(plain: Tiling) -> list[Tiling]:
    tile, found = (plain.rows, plain.columns), []
    for down, across in _CLUSTERS:
        if plain.columns > NARROW or down == 1:  # L2 keeps up with narrow tiles
            shared = replace(plain, down=down, across=across)
            found.append(shared)
            if down * across <= 2:
                found.append(replace(shared, persist=True))
                found += [replace(shared, persist=True, stream_k=True)] * (tile in _STREAMED)
    if plain.rows == WGMMA_ROWS and plain.columns <= WGMMA_ROWS:
        found.append(replace(plain, per_sm=2))
    if plain.rows < 256 and (plain.columns <= NARROW or plain.columns % 16 == 0):
        found += [replace(plain, split=parts, in_cluster=True) for parts in _PARTS_IN_CLUSTER]
    if tile in _SPLIT_IN_WORKSPACE and not plain.swap:  # the second launch would read across rows
        found += [replace(plain, split=parts) for parts in _PARTS_IN_WORKSPACE]
    return [*found, replace(plain, row_by_row=True)]


def _with_stages(tiling: Tiling, arch: Arch, result_bytes: int) -> list[Tiling]:
    """A small tile's stages may be twice as deep, since each step has a fixed cost."""
    rows, columns = tiling.rows, tiling.columns
    beside = resources.inbox_bytes(rows, columns, tiling.split) * tiling.in_cluster
    if not tiling.stores_by_threads(result_bytes):
        size = SUM_BYTES if tiling.in_workspace else result_bytes
        beside += resources.staging_bytes(rows, columns, size)
        tiling = replace(tiling, pieces=resources.store_pieces(rows, columns, size)[0])
    fitting = resources.stages_that_fit(arch, (rows + columns) * ROW_BYTES, beside, tiling.per_sm)
    is_small = fitting * tiling.per_sm >= 2 * 4 and rows + columns <= 192
    is_narrow = rows + columns <= 2 * WGMMA_ROWS or columns <= NARROW
    depths = (2,) if is_small and columns < NARROW else (1, 2) if is_small and is_narrow else (1,)
    return [replace(tiling, panels=n, stages=min(fitting, _MOST_STAGES) // n) for n in depths]


def exclusions(problem: Problem, work: Work, tiling: Tiling, sm_count: int) -> dict[str, Any]:
    """Each reason to rule out a tiling, and where it holds."""
    rows, columns, area = tiling.rows, tiling.columns, tiling.rows * tiling.columns
    m, n = tiling.oriented(work.m, work.n)
    _, columns_are_k_major = tiling.oriented(work.a_is_k_major, work.b_is_k_major)
    # To store without TMA, or to hold scales.
    needs_registers = bool(work.n * work.result_bytes % 16 or problem.scale_a or problem.scale_b)
    waves = tiling.ctas(work) / usable_sms(sm_count, tiling.cluster_size)
    is_wide = (columns > np.where(rows == 3 * WGMMA_ROWS, 96, 192)) | (area > _ROOMY)
    return {
        "it leaves no registers for the promoted sums": work.promotes & is_wide,
        "it leaves no registers for scales, or for a store without TMA": (
            (area > _ROOMY) & (needs_registers | tiling.stores_by_threads(work.result_bytes))
        ),
        "an operand that isn't K-major can't be fetched well for a tile of this width": (
            ~columns_are_k_major & (columns % 32 > 0)
        ),
        "TMA can't store so wide a result transposed": (
            tiling.swap & (columns > NARROW) & (work.result_bytes != 2)
        ),
        "a CTA of each cluster would have no tile": (
            (m <= rows * (tiling.down - 1)) | (n <= columns * (tiling.across - 1))
        ),
        f"a part of K would have under {_LEAST_STEPS} steps": (
            (tiling.split > 1) & (tiling.steps(work) < _LEAST_STEPS)
        ),
        "its parts of K would make more than one wave": (tiling.split > 1) & (waves > 1),
        "tiles taken row by row would lose their sharing in L2": tiling.row_by_row & (waves > 1),
        "stream-K with under one wave of tiles loses their sharing in L2": (
            tiling.stream_k & (waves <= 1)
        ),
    }


def spec(problem: Problem, tiling: Tiling, sm_count: int) -> str:
    if tiling.is_recipe:
        return "wgmma" + ":stream_k=on" * tiling.stream_k
    depth = (
        tiling.panels * ROW_BYTES * 8 // (32 if problem.dtype.bits == 1 else _entry_bits(problem))
    )
    work = work_of(problem)
    by_threads = tiling.stores_by_threads(work.result_bytes)
    knobs = {
        f"tile={tiling.rows}x{tiling.columns}x{depth}": True,
        f"stages={tiling.stages}": True,
        f"cluster={tiling.down}x{tiling.across}": not tiling.in_cluster,
        f"split={tiling.split}": tiling.split > 1,
        "through=cluster": tiling.in_cluster,
        "stream_k=on": tiling.stream_k,
        "swap=on": tiling.swap,
        "store=threads": by_threads,
        "by_warpgroup=on": tiling.swap and not by_threads and not tiling.in_cluster,
        "persist=off": not tiling.persist and not tiling.in_cluster,
        "raster=1": tiling.row_by_row,
        "stagger=on": tiling.staggers(work),
        "evict_first=on": not tiling.persist,
        "overlap=on": tiling.overlaps(work, sm_count),
    }
    return "wgmma:" + ",".join(knob for knob, is_set in knobs.items() if is_set)
