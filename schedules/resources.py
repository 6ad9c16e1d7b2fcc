"""The one model of an SM's shared memory and registers, for the passes, the recipes and `choose`.

A count may be a numpy array, so that `choose` can judge many tilings in one call.
"""

from __future__ import annotations

from typing import Any

from intrinsics.archs import MAX_REGISTERS_PER_THREAD, REGISTERS_PER_SM, WARPGROUP, Arch
from intrinsics.descriptors import SWIZZLES

Count = Any

# What the driver keeps of an SM's shared memory for each resident CTA.
RESERVED_PER_CTA = 1024
# A TMA store stages this much for each consumer warpgroup: two slots of 16 x 128 bytes a warp.
STAGING_PER_WARPGROUP = 16 * 1024
BARRIER_BYTES = 1024
WARP_ROWS = 16

# Registers are handed out in multiples of this.
GRAIN = 8
# Beside its arrays, a thread can't do without the first, and has no use for more than the second.
LEAST_SPARE, AMPLE_SPARE = 20, 64
# What a deferred store needs beside its arrays, if it is not to spill.
DEFER_SPARE = 40
# What ptxas needs beside the accumulator of one instruction.
INSTRUCTION_SPARE = 26
PRODUCER_REGISTERS = (40, 32, 24)
# A producer whose threads copy keeps an address for each of its rows.
COPIER_REGISTERS = (104, 88, 72)
MOST_BY_SETMAXNREG = 232


def shared_bytes(arch: Arch, ctas_per_sm: int = 1) -> int:
    """What one CTA may have."""
    return min(arch.shared_bytes, arch.sm_shared_bytes // ctas_per_sm - RESERVED_PER_CTA)


def stages_that_fit(
    arch: Arch, stage_bytes: Count, beside: int = 2 * STAGING_PER_WARPGROUP, ctas_per_sm: int = 1
) -> Count:
    """`beside` is what else takes shared memory: by default a TMA store of two warpgroups."""
    return (shared_bytes(arch, ctas_per_sm) - beside - BARRIER_BYTES) // stage_bytes


def consumers_along_m(bands: int) -> int:
    """The warpgroups that by default share a tile of so many bands of 64 rows."""
    return next((n for n in (2, 3) if bands % n == 0), 1)


def widest_swizzle(row_bytes: int) -> int:
    """Of those that divide a row; 0 if none does."""
    return max(width for width in SWIZZLES if not width or row_bytes % width == 0)


def piece_bytes(columns: int, itemsize: int) -> int:
    """The width of the pieces in which a tile is staged; 0 if it has no swizzle.

    Where equal pieces of 16-bit results would be under 64 bytes, the last is narrower instead.
    """
    widest = widest_swizzle(columns * itemsize)
    return SWIZZLES[-1] if itemsize == 2 and widest < 64 and columns > 16 else widest


def store_pieces(rows: int, columns: int, itemsize: int) -> tuple[int, int]:
    """How many pieces a warp stores of a tile with the recipe's consumers, and their width."""
    bands, row_bytes = rows // (4 * WARP_ROWS), columns * itemsize
    width = min(piece_bytes(columns, itemsize) or 16, row_bytes)
    return bands // consumers_along_m(bands) * -(-row_bytes // width), width


def staging_bytes(rows: int, columns: int, itemsize: int) -> int:
    """What the TMA store of such a tile takes."""
    pieces, width = store_pieces(rows, columns, itemsize)
    return consumers_along_m(rows // (4 * WARP_ROWS)) * 4 * (2 - pieces % 2) * WARP_ROWS * width


def inbox_bytes(rows: Count, columns: Count, parts: Count) -> Count:
    """What a CTA is sent of a wgmma tile's 32-bit sums, if a cluster of `parts` splits K."""
    warps = rows // WARP_ROWS
    return -(-warps // parts) * (parts - 1) * WARP_ROWS * columns * 4


def registers_at_launch(threads: int, ctas_per_sm: int = 1) -> int:
    """The registers that each thread can start with. Each quarter of an SM has its own."""
    rounded = -(-threads * ctas_per_sm // WARPGROUP) * WARPGROUP
    return min(REGISTERS_PER_SM // rounded // GRAIN * GRAIN, MAX_REGISTERS_PER_THREAD)


def register_split(
    consumers: int, ctas_per_sm: int = 1, has_copiers: bool = False
) -> tuple[int, int]:
    """What setmaxnreg can give each consumer thread, and what that leaves a producer's."""
    groups = consumers // WARPGROUP
    pool = registers_at_launch(consumers + WARPGROUP, ctas_per_sm) * (groups + 1)

    def for_consumer(producer: int) -> int:
        return min((pool - producer) // groups // GRAIN * GRAIN, MOST_BY_SETMAXNREG)

    producer = max(COPIER_REGISTERS if has_copiers else PRODUCER_REGISTERS, key=for_consumer)
    return for_consumer(producer), producer


def consumer_registers(consumers: int, has_producer: bool) -> int:
    """The most registers that each of so many threads can have."""
    if not has_producer:
        return registers_at_launch(consumers)
    return max(register_split(consumers)[0], registers_at_launch(consumers + WARPGROUP))
