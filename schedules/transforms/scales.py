"""Block scales along K: respelled for TVM's primitives, and blocked for tensor cores."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx

from intrinsics import microscaling
from intrinsics.microscaling import BLOCK_LINES, BLOCK_ROWS, BLOCK_SCALES, LINE_BYTES

from .. import ir
from ..errors import ScheduleError
from ..ir import Buffer, Expr, Stmt
from .blocks import Block, plain_blocks, reduced
from .new_blocks import block_nest, replace_block, scratch
from .terms import added_term


def scaled_loads(block: Block) -> list[Expr] | None:
    """The loads of A, B and their scales, if the block adds up `microscaling.term` of them."""
    term = added_term(block.body) if reduced(block) else None
    loads = list({x.source: x for x in ir.find(term, ir.Load)}.values()) if term is not None else []
    if len(loads) != 4 or (str(loads[0].source.dtype) == "uint32") != (
        str(loads[1].source.dtype) == "uint32"
    ):
        return None
    return loads if ir.same(term, microscaling.term(*loads)) else None


def entries_per_scale(load: Expr, k: Expr) -> int | None:
    """The n of a float32 load that depends on k only through k // n."""
    if not isinstance(load, ir.Load) or str(load.source.dtype) != "float32":
        return None
    divisors = [ir.static(x.b) for x in ir.find(load, tirx.FloorDiv, lambda x: x.a.same_as(k))]
    is_all = len(divisors) == len(ir.find(load, tirx.Var, k.same_as))
    return divisors[0] if is_all and len(set(divisors)) == 1 else None


@dataclass(frozen=True)
class Spread:
    """A block that repeats each of a row's scales `per` times, so that K indexes them."""

    block: Block
    source: Buffer
    per: int
    is_blocked: bool

    @property
    def is_float32(self) -> bool:
        """No instruction takes such scales, so the promotion applies them."""
        return str(self.source.dtype) == "float32"

    @classmethod
    def read(cls, block: Block) -> Spread | None:
        load, at = block.body.value, list(block.body.indices)
        if at and (per := entries_per_scale(load, at[-1])):
            return cls(block, load.source, per, False)
        if not isinstance(load, ir.Load) or len(at) != 2:
            return None
        for division in ir.find(load, tirx.FloorDiv, lambda node: node.a.same_as(at[1])):
            plain = at[0], division
            for is_blocked, index in enumerate((plain, microscaling.blocked(*plain))):
                if ir.static(division.b) and ir.same(list(load.indices), list(index)):
                    return cls(block, load.source, int(division.b), bool(is_blocked))
        return None


def with_spread_scales(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """TVM pads only a product whose indices are bare axes, so each scale gets a block of its own.

    before:  C[i, j] += term(A[i, k], B[j, k], SA[i, k // 32], SB[j, k // 32])
    after:   SA_spread[i, k] = SA[i, k // 32];  C[i, j] += term(..., SA_spread[i, k], ...)
    """
    try:
        blocks = plain_blocks(func)
    except ScheduleError:
        return func
    for block in blocks:
        loads, store = scaled_loads(block), block.body
        if loads is None or len(store.indices) != 2 or len(reduced(block)) != 1:
            continue
        (k,), nests = reduced(block), []
        extents = {axis.var: axis.dom.extent for axis in block.iter_vars}
        for load, row in zip(loads[2:], store.indices, strict=True):
            if not isinstance(load.indices[-1], tirx.FloorDiv) or row not in extents:
                return func
            if set(ir.find(load, tirx.Var)) & extents.keys() - {row, k}:
                return func
            spread = scratch(
                f"{load.source.name}_spread", [row, k], extents, str(load.source.dtype)
            )
            nests.append(block_nest(ir.assign(spread, load), extents))
            store = ir.replace(store, load, spread)
        nests.append(block_nest(store, extents, block.init, k, block.name_hint))
        return replace_block(func, block, nests)
    return func


def with_blocked_scales(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Add helpers that put the scales in the 512-byte blocks that tensor cores take them from."""
    for spread in filter(None, map(Spread.read, plain_blocks(func))):
        if not spread.is_blocked and not spread.is_float32:
            func = replace_block(func, spread.block, _through_blocks(spread))
    return func


def _through_blocks(spread: Spread) -> list[Stmt]:
    store, source = spread.block.body, spread.source
    rows, depth = store.buffer.shape
    scales = (depth + (spread.per - 1)) // spread.per
    axes = [ir.index(name) for name in ("group", "line", "byte")]
    sizes = [(scales + (BLOCK_SCALES - 1)) // BLOCK_SCALES]
    sizes += [(rows + (BLOCK_ROWS - 1)) // BLOCK_ROWS * BLOCK_LINES, ir.const(LINE_BYTES)]
    extents = dict(zip(axes, sizes, strict=True))
    blocks = scratch(f"{source.name}_blocks", axes, extents, str(source.dtype))
    row, scale = microscaling.unblocked(*axes)
    byte = tirx.reinterpret("uint8", source[row, scale])
    if str(source.dtype) != "uint8":  # ue4m3 has no sign
        byte &= 0x7F
    padded = tirx.if_then_else(tirx.all(row < rows, scale < scales), byte, tirx.const(0, "uint8"))
    gather = ir.assign(blocks, tirx.reinterpret(str(source.dtype), padded))
    i, k = store.indices
    element = blocks.source[microscaling.blocked(i, k // spread.per)]
    own = {axis.var: axis.dom.extent for axis in spread.block.iter_vars}
    return [block_nest(gather, extents), block_nest(ir.assign(ir.element(store), element), own)]
