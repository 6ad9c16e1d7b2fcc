"""Compiling our own primitives: each record's step, chosen by the record's type."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from intrinsics import copies as copy_records
from intrinsics import sync
from intrinsics.archs import WARP, WARPGROUP
from intrinsics.mma.instruction import Instruction
from intrinsics.ptx import Primitive

from ... import values
from ...instructions import accesses, barriers, copies, mbarriers, tensor_cores, warps
from ...lanes import Value
from ..control import Evaluate, Node, Sequence
from . import buffers, exchange_calls, own_models, tcgen05_calls
from .context import MEMORY_STEPS, NOTHING, SYNC_STEPS, Context, u32

# Steps for the fixed part of a tensor-core instruction or a TMA copy, and products to a step.
_MMA_STEPS, _TMA_STEPS, _PRODUCTS = 300, 500, 128


def expression(c: Context, record: Primitive, given: dict[str, Any]) -> Evaluate | None:
    """A primitive that has a result."""
    match record:
        case copy_records.SharedAddress():
            return window_address(c, given["pointer"])
        case copy_records.AddressIn():
            return c.apply(accesses.in_block, given["address"], given["rank"])
        case copy_records.PackPair(dtype=dtype):
            return c.apply(partial(pack_pair, dtype.numpy), given["low"], given["high"])
        case sync.WarpUniform():
            return shuffled(c, "idx", warps.ALL_LANES, given["value"], u32(0), u32(WARP))
        case sync.ElectOne():
            c.together(warps.ALL_LANES)
            return c.step(lambda g: warps.elect(g, warps.ALL_LANES)[1].astype(np.int32))
        case sync.ShuffleXor():
            return shuffled(c, "bfly", warps.ALL_LANES, given["value"], given["bits"], u32(WARP))
    return own_models.expression(c, record, given)


def window_address(c: Context, pointer: Any) -> Evaluate:
    generic = c.operand(pointer)
    return lambda g: accesses.to_window(g, generic(g))


def pack_pair(dtype: np.dtype[Any], low: Value, high: Value) -> Value:
    return values.pack([values.cast(low, dtype), values.cast(high, dtype)])


def move_if(condition: Value, old: list[Value], new: list[Value]) -> list[Value]:
    return [np.where(condition, *pair) for pair in zip(new, old, strict=True)]


def shuffled(c: Context, mode: str, mask: Any, value: Any, other: Any, width: Any) -> Evaluate:
    """CUDA's __shfl_sync and its kin."""
    c.together(mask)
    last = 0 if mode == "up" else WARP - 1
    limits = c.apply(lambda width: (WARP - width) << 8 | last, width)
    parts = [c.operand(operand) for operand in (mask, value, other, limits)]
    c.traits.cost += MEMORY_STEPS
    c.traits.hazards += 1
    return lambda g: warps.shuffle(g, *[part(g) for part in parts], mode=mode)[0]


def block_sync(c: Context, number: Any = u32(0), threads: Any = None) -> Node:  # noqa: B008
    c.together()
    arrival = c.do(barriers.arrive, number, threads, cost=2 * SYNC_STEPS)
    return Sequence([arrival, c.blocking(barriers.wait, barriers.BLOCK)])


def warp_sync(c: Context, mask: Any = warps.ALL_LANES) -> Node:
    c.together(mask)
    return c.do(barriers.sync_warps)


def statement(c: Context, record: Primitive, given: dict[str, Any]) -> Node:
    if not record.runs_on(c.arch):
        raise c.unsupported(f"{record.name} on {c.arch}, which doesn't have it")
    if node := tcgen05_calls.statement(c, record, given):
        return node
    if isinstance(record, Instruction):
        return (_wgmma if record.form.warpgroup else _mma)(c, record, given)
    node = _copy(c, record, given) or _order(c, record, given)
    node = node or exchange_calls.statement(c, record, given)
    if node := node or own_models.statement(c, record, given):
        return node
    if value := expression(c, record, given):
        return c.action(value)
    raise c.unsupported(f"the primitive {record.name}, which has no simulate method")


def _copy(c: Context, record: Primitive, given: dict[str, Any]) -> Node | None:
    match record:
        case copy_records.LoadMatrix(count=count, transposed=transposed):
            c.together()
            return c.assign(
                given["r"], c.step(warps.load_matrices, given["address"], count, transposed)
            )
        case copy_records.StoreMatrix(transposed=transposed):
            c.together()
            return c.do(warps.store_matrices, given["address"], given["r"], transposed)
        case copy_records.MoveIf(dtypes=dtypes):
            targets, new = (
                [given[f"{x}{n}"] for n in range(len(dtypes))] for x in ("target", "value")
            )
            return c.assign(targets, c.apply(move_if, given["condition"], targets, new))
        case copy_records.CopyAsync(size=size):
            operands = given["address"], c.source(given["source"]), given["valid"]
            return c.do(copies.copy_async, *operands, size, cost=5 * MEMORY_STEPS)
        case copy_records.CopyAsyncCommit():
            return c.do(copies.commit, copies.CP_ASYNC)
        case copy_records.CopyAsyncWait(pending=pending):
            return c.do(copies.wait, pending, copies.CP_ASYNC)
        case copy_records.CopyAsyncArrive():
            return c.do(copies.arrive_after_copies, given["barrier"], True)
        case copy_records.TmaPrefetch():
            return NOTHING
        case copy_records.TmaLoad(cta_group=cta_group):
            operands = given["address"], c.source(given["map"]), given["at"]
            signal = given["barrier"], given.get("mask")
            return c.do(copies.load_tensor, *operands, *signal, cta_group, cost=_TMA_STEPS)
        case copy_records.TmaStore():
            operands = given["map"], given["at"], given["address"]
            return c.do(copies.store_tensor, *operands, cost=_TMA_STEPS)
        case copy_records.TmaStoreCommit():
            return c.do(copies.commit, copies.STORE_READS)
        case copy_records.TmaStoreWait(pending=pending, read=read):
            return c.do(
                copies.wait, pending, copies.STORE_READS, *[copies.STORE_WRITES] * (not read)
            )
    return None


def _order(c: Context, record: Primitive, given: dict[str, Any]) -> Node | None:
    if isinstance(
        record, sync.WgmmaFence | sync.WgmmaCommit | sync.WgmmaWait | sync.SetMaxRegisters
    ):
        c.together(None)
    match record:
        case sync.BlockSync():
            return block_sync(c)
        case sync.NamedSync():
            return block_sync(c, given["id"], given["threads"])
        case sync.NamedArrive():
            return c.do(partial(barriers.arrive, waits=False), given["id"], given["threads"])
        case sync.WarpSync():
            return warp_sync(c)
        case sync.ClusterArrive(relaxed=relaxed):
            return c.do(barriers.arrive_in_cluster, relaxed)
        case sync.ClusterWait():
            return c.blocking(barriers.wait, barriers.CLUSTER)
        case sync.BarrierInit():
            return c.do(mbarriers.init, given["barrier"], given["count"])
        case sync.BarrierInitFence():
            return c.do(mbarriers.fence_inits)
        case sync.BarrierArrive():
            return c.do(mbarriers.arrive, given["barrier"], u32(1), u32(0))
        case sync.BarrierArriveAt():
            remote = c.apply(accesses.in_block, given["barrier"], given["rank"])
            return c.do(mbarriers.arrive, remote, u32(1), u32(0))
        case sync.BarrierExpect():
            return c.do(mbarriers.arrive, given["barrier"], u32(1), given["size"])
        case sync.BarrierWait():
            return c.blocking(mbarriers.wait, given["barrier"], given["parity"])
        case sync.ProxyFence():
            return c.do(lambda g: g.clocks.fence_proxy(g.threads()))
        case sync.WgmmaFence():
            return c.do(tensor_cores.fence, cost=1)
        case sync.WgmmaCommit():
            return c.do(tensor_cores.commit)
        case sync.WgmmaWait(pending=pending):
            return c.do(tensor_cores.wait, pending)
        case sync.GridWait():
            return c.do(accesses.await_previous_kernel)
        case sync.PinRegister() | sync.GridRelease():
            return NOTHING
        case sync.SetMaxRegisters(count=count, increase=increase):
            return c.blocking(barriers.set_registers, count, increase)
    return None


def tensor_core_steps(instruction: Instruction) -> int:
    form = instruction.form
    m, n, k = form.shape
    return _MMA_STEPS + m * n * k * (WARPGROUP // form.threads) // _PRODUCTS


def _mma(c: Context, instruction: Instruction, given: dict[str, Any]) -> Node:
    c.together()
    operands = [given.get(name) for name in ("a", "b", "c", "metadata")]
    scales = [given[name] for name in ("scale_a", "scale_b") if name in given]
    cost = tensor_core_steps(instruction)
    result = c.step(tensor_cores.mma, *operands, lambda g: instruction, scales, cost=cost)
    return c.assign(given["d"], result)


def _wgmma(c: Context, instruction: Instruction, given: dict[str, Any]) -> Node:
    c.together(None)
    d = [buffers.register(c, register) for register in given["d"]]
    if None in d:
        raise c.unsupported("a wgmma whose accumulators are not elements of a local array")
    a_registers = given["a"] if instruction.form.a_source == "reg" else []
    wgmma_inputs = [place for register in a_registers if (place := buffers.register(c, register))]
    operands = d, given["a"], wgmma_inputs, given["b"], given.get("metadata"), given["accumulate"]
    run = partial(tensor_cores.wgmma, instruction=instruction)
    return c.do(run, *operands, cost=tensor_core_steps(instruction))
