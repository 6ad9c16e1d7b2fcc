"""Primitives that order work: barriers, fences, and a warpgroup's control of its registers."""

from __future__ import annotations

from dataclasses import dataclass

from .archs import Arch
from .copies import Sm90Primitive
from .ptx import Operand, Primitive


class HopperPrimitive(Primitive):
    def runs_on(self, arch: Arch) -> bool:
        return arch.has_wgmma


@dataclass(frozen=True)
class BlockSync(Primitive):
    name = "block_sync"
    asm = "bar.sync 0;"


@dataclass(frozen=True)
class NamedSync(Primitive):
    """Wait at hardware barrier `id` until `threads` threads have come."""

    name = "named_sync"
    operands = (Operand("id", "uint32"), Operand("threads", "uint32"))
    asm = "bar.sync $id, $threads;"


@dataclass(frozen=True)
class NamedArrive(Primitive):
    """Count as having come to hardware barrier `id`, and go on."""

    name = "named_arrive"
    operands = NamedSync.operands
    asm = "bar.arrive $id, $threads;"


@dataclass(frozen=True)
class WarpSync(Primitive):
    name = "warp_sync"
    asm = "bar.warp.sync 0xffffffff;"


@dataclass(frozen=True)
class ClusterArrive(Sm90Primitive):
    """A `relaxed` arrival orders no memory access, so it doesn't wait for earlier stores."""

    relaxed: bool = False

    @property
    def name(self) -> str:
        return "cluster_arrive" + "_relaxed" * self.relaxed

    @property
    def asm(self) -> str:
        return f"barrier.cluster.arrive{'.relaxed' * self.relaxed};"


@dataclass(frozen=True)
class ClusterWait(Sm90Primitive):
    name = "cluster_wait"
    asm = "barrier.cluster.wait;"


@dataclass(frozen=True)
class BarrierInit(Sm90Primitive):
    """Start an mbarrier whose phases each take `count` arrivals."""

    name = "mbarrier_init"
    operands = (Operand("barrier", "uint32"), Operand("count", "uint32"))
    asm = "mbarrier.init.shared::cta.b64 [$barrier], $count;"


@dataclass(frozen=True)
class BarrierInitFence(Sm90Primitive):
    """Release this thread's BarrierInits to the cluster; a relaxed ClusterArrive then suffices."""

    name = "mbarrier_init_fence"
    asm = "fence.mbarrier_init.release.cluster;"


@dataclass(frozen=True)
class BarrierArrive(Sm90Primitive):
    name = "mbarrier_arrive"
    operands = (Operand("barrier", "uint32"),)
    asm = "mbarrier.arrive.shared::cta.b64 _, [$barrier];"


@dataclass(frozen=True)
class BarrierArriveAt(Sm90Primitive):
    """Arrive at the barrier with this offset in the cluster's block `rank`.

    One that `releases` to the cluster waits for the thread's earlier loads and stores.
    """

    releases: bool = False
    operands = (Operand("barrier", "uint32"), Operand("rank", "uint32"))

    @property
    def name(self) -> str:
        return "mbarrier_arrive_at" + "_release" * self.releases

    @property
    def asm(self) -> str:
        opcode = f"mbarrier.arrive{'.release.cluster' * self.releases}.shared::cluster.b64"
        return (
            "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, $barrier, $rank;"
            f" {opcode} _, [remote]; }}"
        )


@dataclass(frozen=True)
class BarrierExpect(Sm90Primitive):
    """Arrive, and keep the phase open until copies have delivered `size` more bytes."""

    name = "mbarrier_expect"
    operands = (Operand("barrier", "uint32"), Operand("size", "uint32"))
    asm = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $size;"


@dataclass(frozen=True)
class BarrierWait(Sm90Primitive):
    """Wait until the phase with this parity is over. On a new barrier, parity 1 already is.

    One that `acquires` from the cluster also sees what other CTAs' threads have released.
    """

    acquires: bool = False
    operands = (Operand("barrier", "uint32"), Operand("parity", "uint32"))

    @property
    def name(self) -> str:
        return "mbarrier_wait" + "_acquire" * self.acquires

    @property
    def asm(self) -> str:
        opcode = f"mbarrier.try_wait.parity{'.acquire.cluster' * self.acquires}.shared::cta.b64"
        return (
            f"{{ .reg .pred over; again: {opcode} over, [$barrier], $parity; @!over bra again; }}"
        )


@dataclass(frozen=True)
class ProxyFence(Sm90Primitive):
    """Order this thread's ordinary shared-memory accesses before later ones by TMA and wgmma."""

    name = "proxy_fence"
    asm = "fence.proxy.async.shared::cta;"


@dataclass(frozen=True)
class WgmmaFence(HopperPrimitive):
    name = "wgmma_fence"
    asm = "wgmma.fence.sync.aligned;"


@dataclass(frozen=True)
class WgmmaCommit(HopperPrimitive):
    name = "wgmma_commit"
    asm = "wgmma.commit_group.sync.aligned;"


@dataclass(frozen=True)
class WgmmaWait(HopperPrimitive):
    """Wait until at most `pending` of this warp's wgmma groups are unfinished."""

    pending: int

    @property
    def name(self) -> str:
        return f"wgmma_wait_{self.pending}"

    @property
    def asm(self) -> str:
        return f"wgmma.wait_group.sync.aligned {self.pending};"


@dataclass(frozen=True)
class PinRegister(Primitive):
    """No instruction: it stops the compiler from moving a register's uses across a wgmma wait."""

    dtype: str
    asm = ""

    @property
    def name(self) -> str:
        return f"pin_{self.dtype}"

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (Operand("value", self.dtype, "inout"),)


@dataclass(frozen=True)
class SetMaxRegisters(Primitive):
    """Give back, or wait to be given, registers, until each thread of the warpgroup has `count`."""

    count: int
    increase: bool

    @property
    def name(self) -> str:
        return f"{'raise' if self.increase else 'lower'}_registers_to_{self.count}"

    @property
    def asm(self) -> str:
        return f"setmaxnreg.{'inc' if self.increase else 'dec'}.sync.aligned.u32 {self.count};"

    def runs_on(self, arch: Arch) -> bool:
        return arch.has_tma


@dataclass(frozen=True)
class WarpUniform(Primitive):
    """Lane 0's value. ptxas then knows that the warp agrees on it, and uses uniform registers."""

    name = "warp_uniform"
    operands = (Operand("first", "int32", "result"), Operand("value", "int32"))
    asm = "shfl.sync.idx.b32 $first, $value, 0, 31, 0xffffffff;"
    touches_memory = False


@dataclass(frozen=True)
class ElectOne(Sm90Primitive):
    """1 in one lane of the warp. Under any other test, ptxas puts a loop around each TMA copy."""

    name = "elect_one"
    operands = (Operand("elected", "int32", "result"),)
    asm = "{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.s32 $elected, 1, 0, one; }"
    touches_memory = False


@dataclass(frozen=True)
class ShuffleXor(Primitive):
    """The value of the lane whose number differs from this one's in these bits."""

    name = "shuffle_xor"
    operands = (
        Operand("other", "uint32", "result"),
        Operand("value", "uint32"),
        Operand("bits", "uint32"),
    )
    asm = "shfl.sync.bfly.b32 $other, $value, $bits, 31, 0xffffffff;"
    touches_memory = False


@dataclass(frozen=True)
class GridWait(Sm90Primitive):
    """Wait until the stream's previous kernel has ended and its writes can be seen."""

    name = "grid_wait"
    asm = "griddepcontrol.wait;"


@dataclass(frozen=True)
class GridRelease(Sm90Primitive):
    """Let the stream's next kernel start early, if it asked to; it must then do a GridWait."""

    name = "grid_release"
    asm = "griddepcontrol.launch_dependents;"
