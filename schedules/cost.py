"""A model of how long a wgmma kernel takes: enough to rank tiles, not to predict a time.

Its constants, in bytes and cycles of an SM, were fitted by least squares to 143 timings of fp16
tilings on an H100 SXM. It misses those by 9%, as a root mean square.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import gcd

ROW_BYTES = 128
WGMMA_ROWS = 64
# An SM's tensor cores finish this many results of a step, 128 bytes deep, in a cycle.
RESULTS_PER_CYCLE = 32
SHARED_RATE, DRAM_RATE, STORE_RATE, SUM_RATE = 128, 1570, 43, 1000
# What all of L2 serves in a cycle.
LINES_PER_CYCLE = 53
# What TMA takes for a line, and for a row past the array's edge; and how long a copy is under way.
LINE_CYCLES, MISSING_ROW_CYCLES, LATENCY = 1.4, 8, 850
# From one tile to the next; starting up; starting a cluster; a second launch.
TILE_CYCLES, RAMP_CYCLES, CLUSTER_CYCLES, LAUNCH_CYCLES = 1550, 2000, 400, 2500
SUM_BYTES = 4
# What a TMA store takes of shared memory, with room for the barriers.
STAGING_BYTES = 33 * 1024


@dataclass(frozen=True)
class Work:
    """`depth` is the bytes in a row of A as the tensor cores get it.

    `pitches` are the bytes from one row of A, and of B, to the next, as TMA finds them.
    """

    batch: int
    m: int
    n: int
    depth: int
    result_bytes: int
    pitches: tuple[int, int]

    def transposed(self) -> Work:
        return replace(self, m=self.n, n=self.m, pitches=self.pitches[::-1])


@dataclass(frozen=True)
class Tiling:
    """With `swap` it tiles the transposed work."""

    rows: int
    columns: int
    cluster: tuple[int, int]
    split: int
    stages: int
    swap: bool = False

    def tiles(self, work: Work) -> int:
        """How many a launch has, with those that only fill up a cluster."""
        (down, across), work = self.cluster, work.transposed() if self.swap else work
        clusters = ceil_div(work.m, self.rows * down) * ceil_div(work.n, self.columns * across)
        return work.batch * self.split * clusters * down * across

    def steps(self, work: Work) -> int:
        return ceil_div(ceil_div(work.depth, ROW_BYTES), self.split)


def estimate(work: Work, tiling: Tiling, sm_count: int) -> tuple[float, str]:
    """The cycles that it takes, and what limits it."""
    rows, columns, (down, across) = tiling.rows, tiling.columns, tiling.cluster
    tiles, work = tiling.tiles(work), work.transposed() if tiling.swap else work
    waves = ceil_div(tiles, sm_count)
    # Each 64 rows of A read the whole tile of B again.
    shared = (rows // WGMMA_ROWS * (WGMMA_ROWS + columns) + rows + columns) * ROW_BYTES
    # A row that doesn't start on a cache line takes two.
    for_a, for_b = (2 - gcd(pitch, ROW_BYTES) / ROW_BYTES for pitch in work.pitches)
    lines = min(rows, work.m) / across * for_a + min(columns, work.n) / down * for_b
    missing = max(rows - work.m, 0) + max(columns - work.n, 0)
    limits = {
        "the tensor cores": rows * columns / RESULTS_PER_CYCLE,
        "shared memory": shared / SHARED_RATE,
        "L2": lines * tiles / waves / LINES_PER_CYCLE,
        "TMA": lines * LINE_CYCLES + missing * MISSING_ROW_CYCLES,
        "latency": LATENCY / tiling.stages,
    }
    cycles = waves * (tiling.steps(work) * _overlapped(*limits.values()) + TILE_CYCLES)
    results = work.batch * work.m * work.n
    streaming = (
        work.batch * (work.m + work.n) * work.depth + results * work.result_bytes
    ) / DRAM_RATE
    limit = "DRAM" if streaming > cycles else max(limits, key=limits.__getitem__)
    cycles = _overlapped(cycles, streaming) + RAMP_CYCLES + CLUSTER_CYCLES * (down * across > 1)
    if tiling.split > 1:
        cycles += LAUNCH_CYCLES + 2 * tiling.split * results * SUM_BYTES / SUM_RATE
    return cycles + rows * columns * work.result_bytes / STORE_RATE, limit


def _overlapped(*times: float) -> float:
    """The longest, or somewhat more if another comes near it."""
    return float(sum(time**6 for time in times) ** (1 / 6))


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)
