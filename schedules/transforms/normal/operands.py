"""Each operand as a matrix: the array itself, a view of it, or failing that a helper's result."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx

from ... import ir
from ...ir import Buffer, Expr, Stmt, Var, affine
from ...ir.arithmetic import wrapped_value
from ...ir.nests import conjuncts, negated
from ...ir.ops import Access
from ...ir.views import View, in_range, same_bound
from ..blocks import refuse
from ..decodes import decodes
from ..new_blocks import block_over
from ..scales import entries_per_scale
from .statements import Statement
from .sums import outer_loads

# A K of one block of scales counts as a multiple of this, as the block itself is.
_WHOLE_STEP = 128


class Operands:
    def __init__(self, func: tirx.PrimFunc) -> None:
        self._func = func
        self._views: list[tuple[str, View]] = []
        self._sides: dict[Buffer, str] = {}
        self._read: set[Buffer] = set()
        self.helpers: list[Stmt] = []

    @property
    def views(self) -> list[View]:
        return [view for _, view in self._views]

    def load(self, side: str, value: Expr, axes: list[Var], extents: dict[Var, Expr]) -> Expr:
        """What the product reads in place of `value`. `axes` are (batch..., its rows, K)."""
        *batch, row, k = axes
        batch, sources = affine.used(value, batch), {x.source for x in ir.find(value, ir.Load)}
        self._read |= sources
        for own in ([*batch, row, k], [*batch, k, row]):
            # The verbs tell the operands apart by their buffers.
            if is_whole(value, own, extents) and self._sides.setdefault(value.source, side) == side:
                return value.source[tuple(own)]
        name = outer_loads(value)[0].source.name if outer_loads(value) else side.upper()
        name = self._fresh(f"{name}_view")
        # `fuse_decode` takes a block, and keeps its result in registers.
        is_decoded = decodes(value, [row, k]) and not Access.read(value)
        if is_decoded or not sources <= set(self._func.params):
            return self._from_helper(name, value, [*batch, row, k], extents)
        k_major, other = (
            view_of(name, value, [*batch, *own], extents) for own in ((row, k), (k, row))
        )
        # Tensor cores transpose only 16-bit types, and windows are never copied to be transposed.
        may_turn = ir.itemsize(other.buffer) == 2 or not other.overlaps
        is_turned = may_turn and not k_major.has_vectors and other.has_vectors
        view, own = (other, [k, row]) if is_turned else (k_major, [row, k])
        twins = (x for its_side, x in self._views if its_side == side and _are_twins(x, view))
        if (twin := next(twins, None)) is None:
            self._views.append((side, view))
        return (twin or view).buffer[(*batch, *own)]

    def spread(self, scale: Expr, axes: list[Var], extents: dict[Var, Expr]) -> Expr:
        """A block scale with its operand's indices. A helper first copies one that is gathered."""
        *outer, k = axes
        outer, name = [*affine.used(scale, outer[:-1]), outer[-1]], scale.source.name
        self._read |= {x.source for x in ir.find(scale, ir.Load)}
        per = entries_per_scale(scale, k)
        if per is None or len(ir.find(scale, ir.Load)) > 1:
            per, block = per or -(-int(extents[k]) // _WHOLE_STEP) * _WHOLE_STEP, ir.index("block")
            own = extents | {block: (extents[k] + (per - 1)) // per}
            value = kept_in_range(self._func, ir.replace(scale, k // per, block), own)
            rows = self._from_helper(self._fresh(f"{name}_rows"), value, [*outer, block], own)
            scale = rows.source[(*outer, k // per)]
        return self._from_helper(self._fresh(f"{name}_spread"), scale, [*outer, k], extents)

    def _fresh(self, name: str) -> str:
        taken = {x.buffer.name for x in self.views} | {x.name for x in self._func.params}
        taken |= {store.buffer.name for store in ir.find(self.helpers, tirx.BufferStore)}
        return ir.fresh_name(name, taken)

    def _from_helper(
        self, name: str, value: Expr, axes: list[Var], extents: dict[Var, Expr]
    ) -> Expr:
        """TVM sizes a temporary by the reads that it sees, and it sees none in a view."""
        own = {axis: extents[axis] for axis in axes}
        element = ir.declare(name, list(own.values()), value.ty.dtype, "global")[tuple(axes)]
        self.helpers.append(block_over(name, own, ir.assign(element, value)))
        return element

    def require_unwritten(self, outputs: Sequence[Statement]) -> None:
        for each in outputs:
            if each.target.source in self._read:
                refuse(each.written, "overwrites an operand of the matmul; write to another buffer")


def is_whole(value: Expr, axes: Sequence[Var], extents: dict[Var, Expr]) -> bool:
    """Whether it is a load whose indices are these axes, each as long as the buffer's."""
    if not isinstance(value, ir.Load) or len(value.indices) != len(axes):
        return False
    return all(
        ir.equal(size, extents[axis]) and (index.same_as(axis) or ir.static(size) == 1)
        for index, size, axis in zip(value.indices, value.source.shape, axes, strict=True)
    )


def view_of(name: str, value: Expr, axes: Sequence[Var], extents: dict[Var, Expr]) -> View:
    buffer = ir.declare(name, [extents[axis] for axis in axes], value.ty.dtype, "global")
    own = {axis: ir.index(axis.name.removeprefix("v") or "i") for axis in axes}
    return View(buffer, list(own.values()), ir.substitute(value, own))


def _are_twins(one: View, other: View) -> bool:
    shapes = one.buffer.shape, other.buffer.shape
    return ir.same(*shapes) and ir.same(one.value, other.at(other.value, one.axes))


def kept_in_range(func: tirx.PrimFunc, value: Expr, extents: dict[Var, Expr]) -> Expr:
    """An index that may be out of range, as a loaded one may, then reads zero."""
    known = affine.analyzer(extents)

    def guarded(access: Access) -> Expr:
        valid = [part for test in access.valid for part in conjuncts(test)]
        for bound in in_range(access.element):
            if not any(same_bound(bound, test) for test in valid) and not known.can_prove(bound):
                valid.append(bound)
        return Access(access.buffer, access.index, tuple(valid)).value

    value = wrapped_value(func, as_choices(value), extents)
    if access := Access.read(value):
        return guarded(access)
    return ir.mutate(value, [(ir.Load, lambda load, _: guarded(Access.of(load)))])


def as_choices(value: Expr) -> Expr:
    """A mask is recognised in either spelling, and with the zero on either side."""
    if not (parts := ir.choice_parts(value)):
        return value
    test, one, other = parts
    if ir.is_zero(one) and not ir.is_zero(other):
        test, one, other = negated(test), other, one
    return tirx.if_then_else(test, as_choices(one), other)
