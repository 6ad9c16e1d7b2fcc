"""Float32 scales for blocks of K, as DeepSeek's fp8 has them, in the spelling that verbs take.

Tensor cores sum a block's products by themselves, and the promotion scales that sum once.
"""

from __future__ import annotations

from itertools import permutations

from tvm import tirx

from intrinsics import microscaling

from .. import ir
from ..errors import ScheduleError
from ..ir import Expr
from .blocks import Block, covers, plain_blocks, position, reduced
from .new_blocks import block_nest, replace_block, scratch, without_unread
from .scales import entries_per_scale
from .terms import added_term


def with_block_scales(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Give each of a term's two scales a block of its own, with its operand's indices.

    before:  C[i, j] += A[i, k] * SA[i, k // 128] * B[j, k] * SB[j // 128, k // 128]
    after:   SB_spread[j, k] = SB[j // 128, k // 128];  ...
             C[i, j] += A[i, k] * B[j, k] * (SA_spread[i, k] * SB_spread[j, k])
    """
    try:
        sums = [block for block in plain_blocks(func) if len(reduced(block)) == 1]
    except ScheduleError:
        return func
    # The product is the first sum, or the first two. Any others reduce its result.
    respelled = (_respelled(func, sums[:count]) for count in (1, 2) if count <= len(sums))
    return next(filter(None, respelled), func)


def _respelled(func: tirx.PrimFunc, sums: list[Block]) -> tirx.PrimFunc | None:
    if (term := added_term(sums[-1].body)) is None:
        return None
    block, (k,) = sums[-1], reduced(sums[-1])
    extents = {axis.var: axis.dom.extent for axis in block.iter_vars}
    factors = _factors(term)
    if len(sums) == 2:
        factors, depth = _as_one_sum(sums[0], block, factors)
        extents[k] *= depth
    at = list(block.body.indices)
    if len(factors) != 4 or len(at) < 2 or not all(index in extents for index in at):
        return None
    # A scale may be the same for all rows, and then goes with the operand that has no other.
    orders = permutations((x for x in factors if entries_per_scale(x, k)), 2)
    scales = next((x for x in orders if not any(map(ir.uses, x, at[:-3:-1]))), None)
    if scales is None:
        return None
    operands, spreads, nests = [], [], []
    for scale, (own, other) in zip(scales, (at[-2:], at[:-3:-1]), strict=True):
        side = [x for x in factors if ir.uses(x, own) and not ir.uses(x, other)]
        operand = [x.value for x in side if isinstance(x, tirx.Cast) and _is_narrow(x.value)]
        if len(operand) != 1:
            return None
        axes = [*(axis for axis in at[:-2] if ir.uses(scale, axis)), own, k]
        spreads.append(scratch(f"{scale.source.name}_spread", axes, extents, "float32"))
        nests.append(block_nest(ir.assign(spreads[-1], scale), extents))
        operands += operand
    total = ir.element(block.body)
    update = ir.assign(total, total + microscaling.term(*operands, *spreads))
    nests.append(block_nest(update, extents, block.init, k, block.name_hint))
    return without_unread(replace_block(func, block, nests))


def _factors(term: Expr) -> list[Expr]:
    return _factors(term.a) + _factors(term.b) if isinstance(term, tirx.Mul) else [term]


def _is_narrow(load: Expr) -> bool:
    return isinstance(load, ir.Load) and ir.itemsize(load.source) < 4


def _as_one_sum(inner: Block, outer: Block, factors: list[Expr]) -> tuple[list[Expr], int]:
    """The factors of one sum over all of K, from a sum over blocks of each block's own sum.

    Also gives a block's depth. Where the two sums aren't that, there are no factors.
    """
    (block,), (within,) = reduced(outer), reduced(inner)
    depth = next(ir.static(x.dom.extent) for x in inner.iter_vars if x.var.same_as(within))
    parts = [x for x in factors if isinstance(x, ir.Load) and x.source.same_as(inner.body.buffer)]
    term, start = added_term(inner.body), inner.init
    starts_at_zero = isinstance(start, tirx.BufferStore) and ir.is_zero(ir.simplify(start.value))
    if not depth or len(parts) != 1 or term is None or not starts_at_zero:
        return [], 1
    if not covers(outer, parts[0]) or not covers(inner, ir.element(inner.body)):
        return [], 1
    term = ir.substitute(term, dict(zip(inner.body.indices, parts[0].indices, strict=True)))
    entry = ir.index("entry")

    def along_k(load: Expr) -> Expr:
        at = (entry if ir.equal(x, block * depth + within) else x for x in load.indices)
        return load.source[tuple(at)]

    term = ir.rewrite(term, ir.Load, along_k)
    if ir.uses(term, block) or ir.uses(term, within):
        return [], 1
    scales = [x for x in factors if position(x, parts) < 0]
    scales = [ir.substitute(scale, {block: block // depth}) for scale in scales]
    return [*_factors(ir.substitute(term, {entry: block})), *scales], depth
