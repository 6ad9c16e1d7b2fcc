"""How each launch fills the GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass

from intrinsics.archs import REGISTERS_PER_SM, WARP, Arch
from schedules import ir, marks
from schedules.resources import RESERVED_PER_CTA

from ..codegen.host import Host, KernelCall, Unreadable
from .subject import Subject

SCHEDULERS = 4
# A warp's registers are handed out in such units.
_REGISTER_UNIT = 256
_MOST_BLOCKS = {75: 16, 86: 16, 87: 16, 89: 24, 110: 24, 120: 24, 121: 24}
_ENDLESS_SMS = 1 << 24


@dataclass(frozen=True)
class Fit:
    """`tiles` is how many blocks there would be if none were persistent.

    `resident` blocks share an SM, and `limit` is what stops one more. Under stream-K, `tiles` are
    the blocks themselves, since they take equal runs of steps.
    """

    kernel: str
    grid: list[int]
    cluster: list[int]
    block: list[int]
    registers: int
    shared_bytes: int
    resident: int
    limit: str
    tiles: int
    sm_count: int
    is_streamed: bool = False

    @property
    def warps(self) -> int:
        return self.resident * -(-math.prod(self.block) // WARP)

    @property
    def waves(self) -> int:
        """The tiles of the busiest SM. Blocks that share an SM share its arithmetic too."""
        return -(-self.tiles // self.sm_count)

    @property
    def busy(self) -> float:
        return self.tiles / max(self.waves * self.sm_count, 1)

    @property
    def filling(self) -> str:
        unit = "runs of steps" if self.is_streamed else "tiles"
        return f"{self.tiles:,} {unit} keep {self.sm_count} SMs {self.busy:.0%} busy"

    def __str__(self) -> str:
        grid, cluster, block = map(_spelled, (self.grid, self.cluster, self.block))
        clusters = f" in clusters of {cluster}" * (cluster != "1")
        return (
            f"{self.kernel}: {grid} blocks of {block} threads{clusters}\n"
            f"  {self.registers} registers, {self.shared_bytes:,} bytes of shared memory\n"
            f"  an SM holds {self.resident} ({self.warps} warps), limited by {self.limit}\n"
            f"  {self.filling}"
        )


def _spelled(extents: list[int]) -> str:
    return " x ".join(map(str, extents)).removesuffix(" x 1").removesuffix(" x 1")


def fits(subject: Subject) -> list[Fit] | str:
    """One for each launch, or why they can't be told."""
    if isinstance(host := subject.host, str):
        return host
    try:
        return [_fit(subject, host, call) for call in host.calls]
    except Unreadable as error:
        return str(error)


def _fit(subject: Subject, host: Host, call: KernelCall) -> Fit:
    used = subject.resources[call.kernel]
    grid, cluster, block = (
        host.numbers(part, subject.sizes, subject.sm_count)
        for part in (call.grid, call.cluster, call.block)
    )
    resident, limit = blocks_per_sm(
        subject.arch, math.prod(block), used.registers, used.shared_bytes
    )
    is_streamed = any(
        each.name == call.kernel and ir.annotated(each.plan.launch, marks.STREAM)
        for each in (subject.printed.kernels if subject.printed else ())
    )
    # Any other persistent grid is the lesser of its tiles and what the GPU holds.
    tiles = math.prod(grid if is_streamed else host.numbers(call.grid, subject.sizes, _ENDLESS_SMS))
    figures = used.registers, used.shared_bytes, resident, limit, tiles, subject.sm_count
    return Fit(call.kernel, grid, cluster, block, *figures, is_streamed)


def blocks_per_sm(arch: Arch, threads: int, registers: int, shared_bytes: int) -> tuple[int, str]:
    warps = -(-threads // WARP)
    per_warp = _rounded(max(registers, 1) * WARP, _REGISTER_UNIT)
    reserved, unit = (RESERVED_PER_CTA, 128) if arch.capability >= 80 else (0, 256)
    per_block = _rounded(shared_bytes + reserved, unit)
    limits = {
        "threads": arch.sm_threads // WARP // warps,
        "blocks": _MOST_BLOCKS.get(arch.capability, 32),
        "registers": REGISTERS_PER_SM // SCHEDULERS // per_warp * SCHEDULERS // warps,
        "shared memory": arch.sm_shared_bytes // max(per_block, 1),
    }
    least = min(limits.values())
    return least, " and ".join(name for name, count in limits.items() if count == least)


def _rounded(number: int, unit: int) -> int:
    return -(-number // unit) * unit
