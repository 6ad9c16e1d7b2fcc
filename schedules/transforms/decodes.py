"""Operands that are decoded from narrower storage, such as 4-bit weights with their scales."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx

from intrinsics import minifloats, two_of_four
from intrinsics.dtypes import E2M1, E2M3, E3M2

from .. import ir, marks
from ..errors import ScheduleError
from ..ir import Expr, Stmt
from ..ir.ranges import Ranges, integer_type
from .blocks import Block, plain_blocks, position, reduced
from .helpers import transposing
from .matmul import Block as BlockHandle
from .matmul import Matmul, inline, verb
from .new_blocks import block_nest, replace_block, scratch, without_unread
from .terms import added_term

# Up to these sizes, every integer is a value of the type.
_EXACT_INTEGERS = {"float16": 2048, "bfloat16": 256}


@verb
def fuse_decode(mm: Matmul) -> None:
    """Decode an operand in registers, in place of a helper's launch. Apply it before `tile`.

    `stage` then copies what the decode reads. wgmma takes only A from registers, so for a decoded
    B call `swap_operands` too. A 2:4 operand isn't decoded at all, but goes to a sparse form as A.
    """
    mm.once("tile")
    side = decoded_side(mm)
    if side is None:
        raise ScheduleError(
            "found no decode to fuse: that is a block that makes a float16 or bfloat16 operand of"
            " each product, and of nothing else, from parameters that hold integers or fp8"
        )
    for each in mm.products:
        _take_decode(each, side)


def _take_decode(mm: Matmul, side: str) -> None:
    sch, k = mm.sch, mm.sch.get(mm.block).iter_vars[-1].var
    operand = mm.operands()["ab".index(side)]
    (mm.decode,) = (x for x in mm.helpers if ir.stores(sch.get(x), operand.source))
    mm.helpers.remove(mm.decode)
    mm.is_sparse = _is_expansion(sch.get(mm.decode))
    if not operand.indices[-1].same_as(k):  # it is never stored, so its layout is ours to pick
        turned = transposing(len(operand.indices))
        sch.transform_layout(mm.decode, ("write", 0), turned, assume_injective_transform=True)
    mm.decoded = sch.get(mm.decode).body.buffer
    setattr(mm, side, mm.decoded)


def decoded_side(mm: Matmul) -> str | None:
    """Which operand, "a" or "b", `fuse_decode` would take or has taken."""
    if mm.decode is not None:
        return "a" if mm.a.same_as(mm.decoded) else "b"
    if mm.products[0].chained or mm.masks or mm.scales or not mm.is_sum:
        return None
    return next((side for side in "ba" if all(_has_decode(x, side) for x in mm.products)), None)


def _has_decode(mm: Matmul, side: str) -> bool:
    sch = mm.sch
    parameters = set(sch.mod[sch.func_working_on].params)
    for helper in mm.helpers:
        block = sch.get(helper)
        if block.body.buffer.same_as(getattr(mm, side)) and _is_decode(block):
            is_own = all(load.source in parameters for load in ir.find(block.body, ir.Load))
            is_taken = len(mm.products) == 1 or not _is_expansion(block)
            return is_own and is_taken and len(sch.get_consumers(helper)) == 1
    return False


def _is_decode(block: Block) -> bool:
    store = block.body
    return _is_expansion(block) or (not reduced(block) and decodes(store.value, store.indices))


def decodes(value: Expr, axes: Sequence[Expr]) -> bool:
    """A lookup table may be of any type, but integers that only index rows make a gather."""
    return str(value.ty.dtype) in _EXACT_INTEGERS and any(
        (integer_type(load) or ir.itemsize(load.source) == 1)
        and all(ir.uses(load, axis) for axis in list(axes)[-2:])
        for load in ir.find(value, ir.Load)
    )


def _is_expansion(block: Block) -> bool:
    """Whether it makes a dense matrix of a 2:4 one that is stored as sparse forms take it."""
    store = block.body
    buffers = {len(load.indices): load.source for load in ir.find(store.value, ir.Load)}
    if sorted(buffers) != [2, 3] or len(store.indices) != 2 or str(buffers[3].dtype) != "int32":
        return False
    expected = two_of_four.entry(buffers[2], buffers[3], *store.indices)
    return ir.itemsize(buffers[2]) <= 2 and ir.same(store.value, expected)


def has_sparse_operand(mm: Matmul) -> bool:
    side = decoded_side(mm)
    if side is None or mm.decode is not None:
        return mm.is_sparse
    writers = (x for x in map(mm.sch.get, mm.helpers) if ir.stores(x, getattr(mm, side)))
    return _is_expansion(next(writers))


def require_sparse_tile(mm: Matmul, depth: int) -> None:
    if decoded_side(mm) != "a":
        raise ScheduleError("only an instruction's A can be sparse; call swap_operands")
    if depth % two_of_four.BLOCK_COLUMNS:
        raise ScheduleError(
            f"a word of metadata is for {two_of_four.BLOCK_COLUMNS} entries of K, so the tile's K"
            f" must be a multiple of that, and is {depth}"
        )


def compute_in_registers(mm: Matmul, copy: BlockHandle, is_padded: bool) -> None:
    """Mark a staged tile as one that its readers compute, with the decode inlined if it has one."""
    if mm.decode is not None:
        inline(mm.sch, mm.decode)
    mm.note(mm.sch.get_loops(copy)[-2], marks.COMPUTED, int(is_padded))


def with_named_decode(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Put an operand's whole decode in one block of its own, in the other operand's type.

    before:  C[i, j] += float32(X[i, k]) * float32(Q[j, k])
    after:   Q_decoded[j, k] = float16(Q[j, k]);  C[i, j] += float32(X[i, k]) * float32(Q_decoded...
    """
    try:
        sums = [x for x in plain_blocks(func) if reduced(x) and len(x.reads) > 1]
    except ScheduleError:
        return func
    term = added_term(sums[0].body) if len(sums) == 1 else None
    if not isinstance(term, tirx.Mul) or len(reduced(sums[0])) != 1:
        return func
    for plain, other in ((term.a, term.b), (term.b, term.a)):
        if isinstance(plain, tirx.Cast) and isinstance(plain.value, ir.Load):
            half = str(plain.value.ty.dtype)
            value = _exactly_as(half, other, func) if half in _EXACT_INTEGERS else None
            if value is not None and (named := _named(func, sums[0], other, value)):
                return named
    return func


def _exactly_as(half: str, factor: Expr, func: tirx.PrimFunc) -> Expr | None:
    """The factor in the 16-bit type, if that changes none of its values."""
    if any(minifloats.code_of(dtype, factor) is not None for dtype in (E2M1, E2M3, E3M2)):
        return tirx.Cast(half, factor)
    if not isinstance(factor, tirx.Cast):
        return None
    value, dtype = factor.value, str(factor.value.ty.dtype)
    if dtype == half:
        return value
    if integer_type(value):
        found = Ranges(func).of(value)
        fits = max(-found.low, found.high) <= _EXACT_INTEGERS[half]
        return tirx.Cast(half, value) if fits else None
    return tirx.Cast(half, factor) if dtype in ("float8_e4m3fn", "float8_e5m2") else None


def _named(func: tirx.PrimFunc, block: Block, factor: Expr, value: Expr) -> tirx.PrimFunc | None:
    store, (k,) = block.body, reduced(block)
    extents = {axis.var: axis.dom.extent for axis in block.iter_vars}
    whole, steps = _through_temporaries(value, func, block)
    own = [axis for axis in store.indices if axis in extents and ir.uses(whole, axis)]
    has_one_side = sum(position(axis, own) >= 0 for axis in list(store.indices)[-2:]) == 1
    if not has_one_side or (isinstance(value, ir.Load) and len(steps) < 2):
        return None
    name = next((load.source.name for load in ir.find(whole, ir.Load)), "")
    operand = scratch(f"{name}_decoded", [*own, k], extents, str(value.ty.dtype))
    decode = block_nest(ir.assign(operand, whole), extents)
    if not _is_decode(ir.nest(decode)[1].block):
        return None
    update = ir.replace(store, factor, operand.astype(factor.ty.dtype))
    nests = [decode, block_nest(update, extents, block.init, k, block.name_hint)]
    return without_unread(replace_block(func, block, nests))


def _through_temporaries(value: Expr, func: tirx.PrimFunc, end: Block) -> tuple[Expr, list[Stmt]]:
    """The value with each elementwise block that feeds it inlined, and those blocks' stores."""
    blocks, steps = plain_blocks(func), []
    for block in reversed(blocks[: position(end, blocks)]):
        store = block.body
        is_plain = not reduced(block) and all(isinstance(x, tirx.Var) for x in store.indices)
        if is_plain and store.buffer not in set(func.params) and ir.uses(value, store.buffer):
            steps.append(store)
            value = ir.relocate(value, store.buffer, lambda at, store=store: _at(store, at))
    return value, steps


def _at(store: Stmt, indices: list[Expr]) -> Expr:
    return ir.substitute(store.value, dict(zip(store.indices, indices, strict=True)))
