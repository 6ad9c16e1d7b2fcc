"""Reading a statement that folds over some axes as one or more products of two operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tvm import tirx

from intrinsics import microscaling

from ... import ir
from ...ir import Expr, Var, affine
from ...ir.nests import conjuncts
from ..blocks import refuse
from ..scales import entries_per_scale
from .statements import Statement

# The types whose every value a wider one holds.
_EXACT_IN = {"int8": ("float16", "bfloat16"), "uint8": ("float16", "bfloat16")}
_EXACT_IN |= dict.fromkeys(("float8_e4m3fn", "float8_e5m2"), ("float16", "bfloat16"))


@dataclass(frozen=True)
class Term:
    """`update` gives the next total from `total` and two `names`, which stand for `operands`.

    With `scales`, each operand has a float32 one for each block of K, which `update` leaves out.
    """

    operands: tuple[Expr, Expr]
    names: tuple[Var, Var]
    total: Var
    update: Expr
    sign: int = 1
    scales: tuple[Expr, ...] = ()

    def swapped(self) -> Term:
        (a, b), (first, second) = self.operands, self.names
        return Term((b, a), (second, first), self.total, self.update, self.sign, self.scales[::-1])


@dataclass(frozen=True)
class Axes:
    """A product's own axes, sorted by the axis of the matmul that they are digits of."""

    batch: list[Var]
    m: list[Var]
    n: list[Var]
    k: list[Var]
    order: list[Var]  # of the result's axes
    extents: dict[Var, Expr]

    @property
    def spatial(self) -> list[Var]:
        return [*self.batch, *self.m, *self.n]

    @property
    def groups(self) -> list[list[Var]]:
        return [*([axis] for axis in self.batch), self.m, self.n, self.k]

    def sizes(self, axes: Sequence[Var]) -> list[Expr]:
        return [self.extents[axis] for axis in axes]

    @property
    def shape(self) -> list[Expr]:
        """(batch..., M, N, K)."""
        return [ir.simplify(prod(self.sizes(group))) for group in self.groups]

    def digits(self, fused: Sequence[Var]) -> dict[Var, Expr]:
        """Each axis in terms of the matmul's, which are given as far as they are needed."""
        pairs = zip(self.groups, fused, strict=False)
        return {
            axis: digit
            for group, number in pairs
            for axis, digit in zip(group, affine.digits(number, self.sizes(group)), strict=True)
        }


def outer_loads(value: Expr) -> list[Expr]:
    """The different loads that are neither in an index nor in a condition."""
    found: list[Expr] = []

    def visit(node: Expr, mutator: Any) -> Expr:
        if isinstance(node, ir.Load):
            found.extend([node] * (not any(ir.same(node, other) for other in found)))
        elif parts := ir.branches(node):
            mutator.mutate(parts[1])
            mutator.mutate(parts[2])
        else:
            mutator.default_mutate(node)
        return node

    ir.mutate(value, [(ir.Expr, visit)])
    return found


def factors(term: Expr) -> tuple[Expr, Expr] | None:
    """The two sides of a product, before their cast to its type, and alike if that is exact."""
    if not isinstance(term, tirx.Mul) or not all(map(outer_loads, (term.a, term.b))):
        return None
    a, b = (side.value if isinstance(side, tirx.Cast) else side for side in (term.a, term.b))
    types = str(a.ty.dtype), str(b.ty.dtype)
    if "float" in str(term.ty.dtype) and types[1] in _EXACT_IN.get(types[0], ()):
        return a.astype(types[1]), b
    if "float" in str(term.ty.dtype) and types[0] in _EXACT_IN.get(types[1], ()):
        return a, b.astype(types[0])
    return a, b


def terms(each: Statement, value: Expr, total: Var) -> tuple[list[Term], bool]:
    """The products in `value`, which has `total` for the running result, and if they are added."""
    parts = list(affine.signed_terms(value))
    added = [(sign, term) for sign, term in parts if not ir.uses(term, total)]
    rest = [(sign, term) for sign, term in parts if ir.uses(term, total)]
    is_sum = len(rest) == 1 and rest[0][0] == 1 and bool(rest[0][1].same_as(total))
    if is_sum and len(added) == 1 and (scaled := _block_scaled(each, *added[0], total)):
        return [scaled], True
    pairs = [factors(term) for _, term in added] if is_sum else [None]
    loads = outer_loads(value)
    if all(pair and _is_separate(each, pair) for pair in pairs):
        if len(pairs) == 1 or len(loads) > 2:
            found = zip(added, filter(None, pairs), strict=True)
            return [_product(pair, total, sign) for (sign, _), pair in found], True
    if len(loads) != 2:
        refuse(
            each.written,
            f"reads {len(loads)} operands that don't part into two factors; apply a scale that"
            " doesn't depend on k in a block after it, and any other in a block before it",
        )
    names = _names(loads)
    for load, name in zip(loads, names, strict=True):
        value = ir.replace(value, load, name)
    if ir.find(value, ir.Load):
        refuse(each.written, "chooses its terms by a third array; mask an operand instead")
    return [Term((loads[0], loads[1]), names, total, value)], is_sum


def _block_scaled(each: Statement, sign: int, term: Expr, total: Var) -> Term | None:
    """The term, if `with_block_scales` gave each scale a block, which has since been inlined."""
    spelled = [load for load in outer_loads(each.value) if not ir.same(load, each.target)]
    if len(spelled) != 4 or len(each.summed) != 1:
        return None
    (k,) = each.summed
    are_spread = all(str(x.ty.dtype) == "float32" and x.indices[-1].same_as(k) for x in spelled[2:])
    if not are_spread or not ir.same(each.value, each.target + microscaling.term(*spelled)):
        return None
    values, scales = ((half.a, half.b) for half in (term.a, term.b))
    for value, scale in zip(values, scales, strict=True):
        # Where K is a single block, k // n has been simplified away.
        is_by_block = entries_per_scale(scale, k) or not ir.uses(scale, k)
        is_own = all(ir.uses(value, axis) for axis in affine.used(scale, each.spatial))
        is_plain = isinstance(value, tirx.Cast) and isinstance(scale, ir.Load)
        if not (is_plain and is_by_block and is_own):
            return None
    if len({entries_per_scale(scale, k) for scale in scales}) > 1:
        refuse(each.written, "must read both scales at k // n with one n")
    return replace(_product((values[0].value, values[1].value), total, sign), scales=scales)


def _is_separate(each: Statement, pair: tuple[Expr, Expr]) -> bool:
    """(a * b) * scale is no product of two operands: its first factor has all the axes."""
    products = ir.find(list(pair), tirx.Mul, lambda node: factors(node) is not None)
    spatial = [axis for axis, n in each.spatial.items() if ir.static(n) != 1]

    def has_both_sides(node: Expr) -> bool:
        one, other = (set(affine.used(side, spatial)) for side in (node.a, node.b))
        return bool(one - other and other - one)

    return not any(map(has_both_sides, products))


def _names(operands: Sequence[Expr]) -> tuple[Var, Var]:
    return Var("a", operands[0].ty.dtype), Var("b", operands[1].ty.dtype)


def _product(pair: tuple[Expr, Expr], total: Var, sign: int) -> Term:
    a, b = _names(pair)
    update = total + a.astype(total.ty.dtype) * b.astype(total.ty.dtype)
    return Term(pair, (a, b), total, update, sign)


def oriented(each: Statement, term: Term, earlier: Axes | None, as_row: bool) -> Term:
    """With B as the operand that has the result's last axis, so that rows are stored whole.

    A vector is a column, which fills the instruction's rows, unless it is wanted `as_row`.
    """
    a, b = (set(affine.used(operand, each.spatial)) for operand in term.operands)
    if (like := _like(each, earlier)) and (a & set(like.n) or b & set(like.m)):
        return term.swapped()
    own = [axis for axis in _in_result_order(each) if (axis in a) != (axis in b)]
    ends_in_b = as_row or bool(a - b and b - a)
    return term.swapped() if not like and own and (own[-1] in a) == ends_in_b else term


def _like(each: Statement, earlier: Axes | None) -> Axes | None:
    """This product's axes, sorted as an earlier product of the same shape has its own."""
    order = _in_result_order(each)
    if earlier is None or not ir.same([each.axes[x] for x in order], earlier.sizes(earlier.order)):
        return None
    own = dict(zip(earlier.order, order, strict=True))
    batch, m, n = ([own[x] for x in group] for group in (earlier.batch, earlier.m, earlier.n))
    return Axes(batch, m, n, [], order, each.axes)


def sorted_axes(
    each: Statement, found: Sequence[Term], earlier: Axes | None, has_groups: bool
) -> Axes:
    """An axis that both operands have is a batch's. One that neither has is counted with M."""
    a, b = (set(affine.used([x.operands[side] for x in found], each.axes)) for side in (0, 1))
    order, k = _in_result_order(each), _in_memory_order(each, found[0])
    if (like := _like(each, earlier)) and not (a & set(like.n) or b & set(like.m)):
        return replace(like, k=k)
    sides = ["batch" if x in a and x in b else "n" if x in b else "m" for x in order]
    for place, side in enumerate(sides):
        # Across the other side's axes, a run of unknown length can't be joined to what follows.
        later = [n for n in range(place + 1, len(order)) if sides[n] == side]
        is_apart = later and later[0] > place + 1
        is_unknown = any(ir.static(each.axes[order[n]]) is None for n in later)
        if is_apart and (is_unknown or has_groups):
            sides[place] = "batch"
    groups = (
        [x for x, own in zip(order, sides, strict=True) if own == s] for s in ("batch", *"mn")
    )
    batch, m, n = groups
    return Axes(batch, m, n, k, order, each.axes)


def _in_result_order(each: Statement) -> list[Var]:
    found = dict.fromkeys(ir.find(list(each.target.indices), Var))
    return [axis for axis in found if axis in each.spatial and ir.static(each.axes[axis]) != 1]


def _in_memory_order(each: Statement, term: Term) -> list[Var]:
    """The summed axes, in the order of an operand whose rows run along one of them."""
    summed = [axis for axis in each.summed if ir.static(each.axes[axis]) != 1]
    if ir.uses(term.update, term.total) and len(list(affine.signed_terms(term.update))) == 1:
        return summed  # the order of what is no sum matters
    loads = [outer_loads(operand)[0] for operand in term.operands]
    along = [x for x in loads if affine.used(list(x.indices)[-1:], summed)]
    order = [axis for load in along + loads for axis in ir.find(list(load.indices), Var)]
    return [axis for axis in dict.fromkeys(order + summed) if affine.used(axis, summed)]


def masked(each: Statement, found: Sequence[Term]) -> tuple[list[Term], list[Expr]]:
    """A T.where on the summed axes zeroes one operand. Any other says which results are stored."""
    along = [test for test in each.where if affine.used(test, each.summed)]

    def with_mask(term: Term, test: Expr) -> Term:
        needed, operands = set(affine.used(test, each.spatial)), list(term.operands)
        sides = [n for n in (0, 1) if needed <= set(affine.used(operands[n], each.spatial))]
        if not sides:
            refuse(each.written, "has a T.where on the axes of both operands and on k; use `if`")
        zero = tirx.const(0, operands[sides[0]].ty.dtype)
        operands[sides[0]] = tirx.if_then_else(test, operands[sides[0]], zero)
        return replace(term, operands=(operands[0], operands[1]))

    for test in (part for whole in along for part in conjuncts(whole)):
        found = [with_mask(term, test) for term in found]
    return list(found), [test for test in each.where if not affine.used(test, each.summed)]
