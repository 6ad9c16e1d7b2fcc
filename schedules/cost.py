"""A model of how long a wgmma kernel takes: enough to rank tiles, not to predict a time.

The rates are round figures for an H100 SXM, in bytes and cycles of an SM's clock.
"""

from __future__ import annotations

from dataclasses import dataclass

ROW_BYTES = 128
WGMMA_ROWS = 64
# An SM's tensor cores finish this many results of a step, 128 bytes deep, in a cycle.
RESULTS_PER_CYCLE = 32
SHARED_RATE, L2_RATE_PER_SM, L2_RATE, DRAM_RATE = 128, 64, 6000, 1650
# The tensor cores' pause between two tiles; filling the ring and the last store; a second launch.
TILE_CYCLES, RAMP_CYCLES, LAUNCH_CYCLES = 400, 2500, 4000
SUM_BYTES = 4
# What a TMA store takes of shared memory, with room for the barriers.
STAGING_BYTES = 33 * 1024


@dataclass(frozen=True)
class Work:
    """`depth` is the bytes in a row of A as the tensor cores get it."""

    batch: int
    m: int
    n: int
    depth: int
    result_bytes: int


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    cluster: tuple[int, int]
    split: int

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * ROW_BYTES

    def tiles(self, work: Work) -> int:
        """How many a launch has, with those that only fill up a cluster."""
        down, across = self.cluster
        clusters = ceil_div(work.m, self.rows * down) * ceil_div(work.n, self.columns * across)
        return work.batch * self.split * clusters * down * across

    def steps(self, work: Work) -> int:
        return ceil_div(ceil_div(work.depth, ROW_BYTES), self.split)


def estimate(work: Work, tiling: Tiling, sm_count: int) -> tuple[float, str]:
    """The cycles that it takes, and what limits it."""
    rows, columns, (down, across) = tiling.rows, tiling.columns, tiling.cluster
    tiles = tiling.tiles(work)
    waves, busy = ceil_div(tiles, sm_count), min(tiles, sm_count)
    # Each 64 rows of A read the whole tile of B again.
    read = rows // WGMMA_ROWS * (WGMMA_ROWS + columns) * ROW_BYTES
    fetched = (min(rows, work.m) / across + min(columns, work.n) / down) * ROW_BYTES
    limits = {
        "the tensor cores": rows * columns / RESULTS_PER_CYCLE,
        "shared memory": (read + tiling.stage_bytes) / SHARED_RATE,
        "L2": fetched / min(L2_RATE_PER_SM, L2_RATE / busy),
    }
    limit = max(limits, key=limits.__getitem__)
    cycles = waves * (tiling.steps(work) * limits[limit] + TILE_CYCLES)
    results = work.batch * work.m * work.n
    moved = work.batch * (work.m + work.n) * work.depth + results * work.result_bytes
    streaming = moved / DRAM_RATE
    limit = "DRAM" if streaming > cycles else limit
    cycles = (cycles**4 + streaming**4) ** 0.25  # the two overlap, but never perfectly
    if tiling.split > 1:
        cycles += LAUNCH_CYCLES + 2 * tiling.split * results * SUM_BYTES / (L2_RATE / 2)
    return cycles + RAMP_CYCLES, limit


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)
