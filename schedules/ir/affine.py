"""Reasoning about indices: how they step, how to undo them, and their values as arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from .. import ir
from . import Expr, Var
from .arithmetic import is_opaque

Extents = Mapping[Var, Expr]

_OPERATORS: dict[type, Any] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.BitwiseAnd: operator.and_,
    tirx.BitwiseOr: operator.or_,
    tirx.BitwiseXor: operator.xor,
    tirx.LShift: operator.lshift,
    tirx.RShift: operator.rshift,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
}


def analyzer(extents: Extents) -> Any:
    """It knows that each variable lies below its extent, and that sizes are positive."""
    found = tvm.sym.Analyzer()
    for size in set(ir.find(list(map(ir.const, extents.values())), Var)) - set(extents):
        found.update(size, tvm.sym.ConstIntBound(1, 2**31 - 1))
    for var, extent in extents.items():
        extent = ir.const(extent)
        found.bind(var, tvm.ir.Range.from_min_extent(tirx.const(0, extent.ty.dtype), extent))
    return found


def reduced(index: Expr, known: Any) -> Expr:
    """Simplified, also where it divides by a symbolic size that it is known to lie below."""

    def below(node: Expr) -> Expr | None:
        if ir.static(node.b) is not None or not known.can_prove(node.a < node.b):
            return None
        whole = node.a if isinstance(node, tirx.FloorMod) else tirx.const(0, node.ty.dtype)
        return whole if known.can_prove(node.a >= 0) else None

    return known.simplify(ir.rewrite(known.simplify(index), (tirx.FloorDiv, tirx.FloorMod), below))


def used(root: ir.Node, among: Sequence[Var] | Extents) -> list[Var]:
    found = set(ir.find(root, Var))
    return [var for var in among if var in found]


def linear(index: Expr, variables: Sequence[Var]) -> tuple[list[Expr], Expr] | None:
    """Each variable's coefficient, and the rest."""
    parts = list(tvm.sym.detect_linear_equation(index, list(variables)))
    if not parts or used(parts, variables):
        return None
    *coefficients, rest = map(ir.simplify, parts)
    return coefficients, rest


def signed_terms(value: Expr, sign: int = 1) -> Iterator[tuple[int, Expr]]:
    if isinstance(value, tirx.Add | tirx.Sub):
        yield from signed_terms(value.a, sign)
        yield from signed_terms(value.b, sign if isinstance(value, tirx.Add) else -sign)
    else:
        yield sign, value


def fused(digits: Sequence[Expr], extents: Sequence[Expr]) -> Expr:
    """The number that has these digits, most significant first."""
    return ir.const(sum(digit * prod(extents[n + 1 :]) for n, digit in enumerate(digits)))


def digits(number: Expr, extents: Sequence[Expr]) -> list[Expr]:
    shifted = (number // ir.simplify(prod(extents[n + 1 :])) for n in range(len(extents)))
    return [value % extents[n] if n else value for n, value in enumerate(shifted)]


def joined(outer: Expr, inner: Expr, size: Expr) -> Expr | None:
    """x, if two neighbouring indices are x // size and x % size."""
    if not isinstance(inner, tirx.FloorMod) or not ir.equal(inner.b, size):
        return None
    whole = ir.simplify(outer * size + inner)
    divisions = [len(ir.find(x, (tirx.FloorDiv, tirx.FloorMod))) for x in (whole, [outer, inner])]
    return whole if divisions[0] < divisions[1] else None


def inverse(
    indices: Sequence[Expr], shape: Sequence[Expr], axes: Extents, at: Sequence[Expr]
) -> tuple[dict[Var, Expr], list[Expr]] | None:
    """The axes' values at which `indices` are `at`, and the conditions for there being any.

    It covers permutations, reshapes, slices, strides and reversals. An axis that the indices don't
    use gets no value. None means that there may be several answers, or that none was found.
    """
    for n in range(len(indices) - 1):
        if (whole := joined(indices[n], indices[n + 1], shape[n + 1])) is not None:
            pairs = whole, shape[n] * shape[n + 1], at[n] * shape[n + 1] + at[n + 1]
            old = indices, shape, at
            new = ([*own[:n], x, *own[n + 2 :]] for own, x in zip(old, pairs, strict=True))
            indices, shape, at = new
            return inverse(indices, shape, axes, at)
    values: dict[Var, Expr] = {}
    conditions: list[Expr] = []
    for index, size, target in zip(indices, shape, at, strict=True):
        own = {axis: axes[axis] for axis in used(index, axes)}
        solved = None if ir.find(index, ir.Load) else _solved(index, size, own, target)
        if solved is None or used(list(own), list(values)):
            return None
        values |= solved[0]
        conditions += solved[1]
    return values, conditions


def _solved(
    index: Expr, size: Expr, axes: Extents, target: Expr
) -> tuple[dict[Var, Expr], list[Expr]] | None:
    if not axes:
        return {}, [] if ir.static(size) == 1 else [tirx.EQ(target, index)]
    if (parts := linear(index, list(axes))) is None:
        return None
    strides, start = dict(zip(axes, parts[0], strict=True)), parts[1]
    if [*map(ir.static, strides.values())] == [-1]:
        return _solved(ir.simplify(size - 1 - index), size, axes, size - 1 - target)
    order: list[Var] = []
    span: Expr = ir.const(1)
    while len(order) < len(axes):  # from the least significant on
        left = [axis for axis in axes if not used(axis, order)]
        fitting = [x for x in left if (ir.static(ir.simplify(strides[x] - span)) or 0) > 0]
        exact = [x for x in left if ir.equal(strides[x], span)]
        if not exact and not fitting:
            return None
        order.append(exact[0] if exact else min(fitting, key=lambda x: ir.static(strides[x]) or 0))
        span = ir.simplify(strides[order[-1]] * axes[order[-1]])
    rest, room = target - start, size - start
    values, conditions = {}, [] if ir.is_zero(start) else [tirx.LE(start, target)]
    for axis in reversed(order):
        values[axis] = rest // strides[axis]
        if not ir.equal(strides[axis] * axes[axis], room):
            conditions.append(tirx.LT(values[axis], axes[axis]))
        rest, room = rest % strides[axis], strides[axis]
    return values, conditions + [tirx.EQ(rest, ir.const(0))] * (ir.static(room) != 1)


def evaluated(expr: Expr, values: Mapping[Var, Any]) -> Any:
    """An integer expression or a condition, for arrays of values. None if it needs any other."""
    if isinstance(expr, tirx.IntImm):
        return np.int64(expr.value)
    if isinstance(expr, tirx.Var):
        return values.get(expr)
    if isinstance(expr, tirx.Cast) and str(expr.ty.dtype) in ("int32", "int64"):
        return evaluated(expr.value, values)
    if is_opaque(expr):
        return evaluated(expr.args[0], values)
    if parts := ir.choice_parts(expr):
        function, operands = np.where, parts
    elif isinstance(expr, tirx.Not):
        function, operands = np.logical_not, [expr.a]  # type: ignore[assignment]
    elif type(expr) in _OPERATORS:
        function, operands = _OPERATORS[type(expr)], [expr.a, expr.b]
    else:
        return None
    known = [evaluated(operand, values) for operand in operands]
    return None if any(each is None for each in known) else function(*known)
