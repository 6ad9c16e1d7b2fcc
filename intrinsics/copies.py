"""Primitives that move data. A shared-memory address is a uint32 in the shared window."""

from __future__ import annotations

from dataclasses import dataclass

from .archs import Arch
from .dtypes import DType
from .ptx import Operand, Primitive


class Sm80Primitive(Primitive):
    def runs_on(self, arch: Arch) -> bool:
        return arch.has_cp_async


class Sm90Primitive(Primitive):
    def runs_on(self, arch: Arch) -> bool:
        return arch.has_tma


@dataclass(frozen=True)
class SharedAddress(Primitive):
    """The shared-window address of a generic pointer."""

    name = "shared_address"
    operands = (Operand("address", "uint32", "result"), Operand("pointer", "pointer"))
    asm = "{ .reg .u64 wide; cvta.to.shared.u64 wide, $pointer; cvt.u32.u64 $address, wide; }"
    touches_memory = False


@dataclass(frozen=True)
class AddressIn(Sm90Primitive):
    """The same shared address in the cluster's CTA `rank`."""

    name = "address_in"
    operands = (
        Operand("remote", "uint32", "result"),
        Operand("address", "uint32"),
        Operand("rank", "uint32"),
    )
    asm = "mapa.shared::cluster.u32 $remote, $address, $rank;"
    touches_memory = False


@dataclass(frozen=True)
class PackPair(Sm80Primitive):
    """Two floats, rounded to nearest even, as one register of two 16-bit floats."""

    dtype: DType
    operands = (
        Operand("pair", "uint32", "result"),
        Operand("low", "float32"),
        Operand("high", "float32"),
    )
    touches_memory = False

    @property
    def name(self) -> str:
        return f"pack_{self.dtype.ptx}x2"

    @property
    def asm(self) -> str:
        return f"cvt.rn.{self.dtype.ptx}x2.f32 $pair, $high, $low;"


@dataclass(frozen=True)
class MoveIf(Primitive):
    """Copy a value of each of these types to its target, if the condition holds.

    Only from a branch does ptxas make predicated moves; anything else becomes a select.
    """

    dtypes: tuple[str, ...]
    touches_memory = False

    @property
    def name(self) -> str:
        return "_".join(["move_if", *self.dtypes])

    @property
    def operands(self) -> tuple[Operand, ...]:
        targets = [Operand(f"target{n}", dtype, "inout") for n, dtype in enumerate(self.dtypes)]
        values = [Operand(f"value{n}", dtype) for n, dtype in enumerate(self.dtypes)]
        return Operand("condition", "bool"), *targets, *values

    @property
    def asm(self) -> str:
        moves = (f"mov.b{t[-2:]} $target{n}, $value{n};" for n, t in enumerate(self.dtypes))
        return f"{{ .reg .pred p; setp.eq.u32 p, $condition, 0; @p bra L; {' '.join(moves)} L: }}"


@dataclass(frozen=True)
class _Matrices(Primitive):
    """`count` 8 x 8 matrices of 16-bit items; lane 8 * i + r points at row r of the ith."""

    count: int
    transposed: bool = False

    def _name(self, opcode: str) -> str:
        return f"{opcode}_x{self.count}{'_trans' * self.transposed}"

    def _opcode(self, opcode: str) -> str:
        return f"{opcode}.sync.aligned.m8n8.x{self.count}{'.trans' * self.transposed}.shared.b16"


@dataclass(frozen=True)
class LoadMatrix(_Matrices):
    @property
    def name(self) -> str:
        return self._name("ldmatrix")

    @property
    def operands(self) -> tuple[Operand, ...]:
        return Operand("r", "uint32", "out", self.count), Operand("address", "uint32")

    @property
    def asm(self) -> str:
        return f"{self._opcode('ldmatrix')} $r, [$address];"


@dataclass(frozen=True)
class StoreMatrix(_Matrices, Sm90Primitive):
    @property
    def name(self) -> str:
        return self._name("stmatrix")

    @property
    def operands(self) -> tuple[Operand, ...]:
        return Operand("address", "uint32"), Operand("r", "uint32", "in", self.count)

    @property
    def asm(self) -> str:
        return f"{self._opcode('stmatrix')} [$address], $r;"


@dataclass(frozen=True)
class CopyAsync(Sm80Primitive):
    """Copy `size` bytes to shared memory: the first `valid` from `source`, then zeros."""

    size: int = 16
    SIZES = (4, 8, 16)
    operands = (
        Operand("address", "uint32"),
        Operand("source", "pointer"),
        Operand("valid", "uint32"),
    )

    @property
    def name(self) -> str:
        return f"cp_async_{self.size}"

    @property
    def asm(self) -> str:
        cache = "cg" if self.size == 16 else "ca"  # only a 16-byte copy may skip L1
        return (
            f"cp.async.{cache}.shared.global.L2::128B [$address], [$source], {self.size}, $valid;"
        )


@dataclass(frozen=True)
class CopyAsyncCommit(Sm80Primitive):
    name = "cp_async_commit"
    asm = "cp.async.commit_group;"


@dataclass(frozen=True)
class CopyAsyncWait(Sm80Primitive):
    """Wait until at most `pending` of this thread's groups of copies are unfinished."""

    pending: int

    @property
    def name(self) -> str:
        return f"cp_async_wait_{self.pending}"

    @property
    def asm(self) -> str:
        return f"cp.async.wait_group {self.pending};"


@dataclass(frozen=True)
class CopyAsyncArrive(Sm90Primitive):
    """Arrive at an mbarrier, as one of its count, once this thread's copies so far are complete."""

    name = "cp_async_arrive"
    operands = (Operand("barrier", "uint32"),)
    asm = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$barrier];"


@dataclass(frozen=True)
class TmaPrefetch(Sm90Primitive):
    """Start fetching a tensor map, so that the first copy doesn't wait for it."""

    name = "tma_prefetch"
    operands = (Operand("map", "tensor_map"),)
    asm = "prefetch.tensormap [$map];"


@dataclass(frozen=True)
class TmaLoad(Sm90Primitive):
    """Copy the box at `at` (innermost axis first) to shared memory, counting bytes on `barrier`.

    A multicast writes, and signals, at the same offsets in each block of the cluster in `mask`.
    A copy `within_cta` says that its target is this block's own memory. With a `cta_group` of
    2, which is Blackwell's, `barrier` may be in either block of the target's pair.
    One that `may_evict` tells L2 to drop its lines first, if `is_read_once`.
    """

    rank: int
    multicast: bool = False
    within_cta: bool = False
    cta_group: int = 1
    may_evict: bool = False
    # Policies as createpolicy encodes them, which ptxas would do anew for each copy.
    EVICT_FIRST, NO_POLICY = 0x12F << 52, 1 << 60

    @property
    def name(self) -> str:
        tail = "_multicast" * self.multicast + "_cta" * self.within_cta
        tail += "_evict" * self.may_evict
        return f"tma_load_{self.rank}d{tail}{'_pair' * (self.cta_group == 2)}"

    def runs_on(self, arch: Arch) -> bool:
        return arch.has_tcgen05 if self.cta_group == 2 else arch.has_tma

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (
            Operand("address", "uint32"),
            Operand("map", "tensor_map"),
            Operand("at", "int32", count=self.rank),
            Operand("barrier", "uint32"),
            *[Operand("mask", "uint16")] * self.multicast,
            *[Operand("is_read_once", "bool")] * self.may_evict,
        )

    @property
    def asm(self) -> str:
        scope = "cta" if self.within_cta else "cluster"
        copy = (
            f"cp.async.bulk.tensor.{self.rank}d.shared::{scope}.global.mbarrier::complete_tx::bytes"
            f"{'.multicast::cluster' * self.multicast}{'.cta_group::2' * (self.cta_group == 2)}"
            f"{'.L2::cache_hint' * self.may_evict} [$address], [$map, $at], [$barrier]"
            f"{', $mask' * self.multicast}{', policy' * self.may_evict};"
        )
        policy = (
            ".reg .b64 policy; .reg .pred once; setp.ne.u32 once, $is_read_once, 0;"
            f" selp.b64 policy, {self.EVICT_FIRST:#x}, {self.NO_POLICY:#x}, once;"
        )
        return f"{{ {policy} {copy} }}" if self.may_evict else copy


@dataclass(frozen=True)
class TmaStore(Sm90Primitive):
    """Copy shared memory to the box at `at` (innermost axis first), clipped to the tensor."""

    rank: int

    @property
    def name(self) -> str:
        return f"tma_store_{self.rank}d"

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (
            Operand("map", "tensor_map"),
            Operand("at", "int32", count=self.rank),
            Operand("address", "uint32"),
        )

    @property
    def asm(self) -> str:
        return (
            f"cp.async.bulk.tensor.{self.rank}d.global.shared::cta.tile.bulk_group"
            " [$map, $at], [$address];"
        )


@dataclass(frozen=True)
class TmaStoreCommit(Sm90Primitive):
    name = "tma_store_commit"
    asm = "cp.async.bulk.commit_group;"


@dataclass(frozen=True)
class TmaStoreWait(Sm90Primitive):
    """Wait until at most `pending` groups of stores are unfinished, or if `read`, reading."""

    pending: int
    read: bool = False

    @property
    def name(self) -> str:
        return f"tma_store_wait{'_read' * self.read}_{self.pending}"

    @property
    def asm(self) -> str:
        return f"cp.async.bulk.wait_group{'.read' * self.read} {self.pending};"
