"""The least and greatest value of an integer expression, with overflow taken into account.

TVM's analyzer can't serve here, because it assumes that no integer overflows.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

from tvm import s_tir, tirx

from .. import ir
from . import Expr


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def holds(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high


# A kernel is not launched on an empty array, nor on one with a longer axis.
_SIZES = Range(1, 2**31 - 1)
# A block is also evaluated past its axes, as far as the widest cluster of tiles reaches.
_PADDING = 2**13


def integer_type(expr: Any) -> str | None:
    """The expression's type, if that is a scalar integer of whole bytes."""
    name = str(getattr(expr.ty, "dtype", ""))
    return name if name.removeprefix("u") in ("int8", "int16", "int32", "int64") else None


def of_type(dtype: str) -> Range:
    bits = int(dtype.rpartition("t")[2])
    return (
        Range(0, 2**bits - 1) if dtype[0] == "u" else Range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    )


class Ranges:
    """Knows a function's sizes, loop variables and block axes. Any other value fills its type.

    Given the `contents` of some parameters, it also follows them through names and temporaries.
    """

    def __init__(
        self,
        func: tirx.PrimFunc,
        padding: int = _PADDING,
        contents: Mapping[Any, Range] | None = None,
    ) -> None:
        shapes = [parameter.shape for parameter in func.params if tirx.is_buffer_var(parameter)]
        sizes = (size for shape in shapes for size in shape if isinstance(size, tirx.Var))
        self._known: dict[Any, Range] = dict.fromkeys(sizes, _SIZES)
        buffers = [b for block in ir.find(func.body, s_tir.SBlock) for b in block.alloc_buffers]
        # An axis of K * 8 elements is known to fit, though K * 8 in general is not.
        lengths = (n for shape in [*shapes, *(b.shape for b in buffers)] for n in shape)
        self._lengths = [n for n in lengths if not isinstance(n, tirx.Var | tirx.IntImm)]
        self._contents = dict(contents or {})
        followed = () if contents is None else (tirx.Bind, tirx.Let, tirx.BufferStore)
        for node in ir.find(func.body, (tirx.For, s_tir.SBlock, tirx.AttrStmt, *followed)):
            if isinstance(node, tirx.For):
                self._count(node.loop_var, node.min, node.extent)
            elif isinstance(node, s_tir.SBlock):
                for axis in node.iter_vars:
                    self._count(axis.var, axis.dom.min, axis.dom.extent, padding)
            elif isinstance(node, tirx.BufferStore):
                self._store(node, func)
            elif isinstance(node, tirx.Bind | tirx.Let):
                self._known[node.var] = self.of(node.value)
            elif node.attr_key == "thread_extent":
                self._count(node.node.var, ir.const(0), node.value)

    def _count(self, var: Any, first: Expr, extent: Expr, padding: int = 0) -> None:
        start = self.of(first)
        last = start.high + min(self.of(extent).high + padding, _SIZES.high) - 1
        self._known[var] = Range(start.low, max(last, start.low))

    def _store(self, store: Any, func: tirx.PrimFunc) -> None:
        is_parameter = any(map(store.buffer.same_as, func.params))
        if (
            integer_type(store.value)
            and not is_parameter
            and len(ir.stores(func.body, store.buffer)) == 1
        ):
            self._contents[store.buffer] = self.of(store.value)

    def is_length(self, expr: Expr) -> bool:
        return any(ir.same(expr, length) for length in self._lengths)

    def of(self, expr: Expr) -> Range:
        """Of the value that the expression has once it has wrapped into its type."""
        if expr not in self._known:
            dtype = integer_type(expr)
            whole = of_type(dtype) if dtype else Range(0, 1)
            exact = self.unwrapped(expr) if dtype else None
            self._known[expr] = exact if exact and whole.holds(exact) else whole
        return self._known[expr]

    def unwrapped(self, expr: Expr) -> Range | None:
        """Of the outermost operation's exact result. None if its type is all that bounds it."""
        if isinstance(expr, tirx.IntImm):
            return Range(int(expr.value), int(expr.value))
        if isinstance(expr, ir.Load):
            return self._contents.get(expr.source)
        if self.is_length(expr):
            return _SIZES
        if isinstance(expr, tirx.Cast):
            return None if "float" in str(expr.value.ty.dtype) else self.of(expr.value)
        if isinstance(expr, tirx.BitwiseNot):
            return Range(~self.of(expr.a).high, ~self.of(expr.a).low)
        if parts := ir.choice_parts(expr):
            return _spanning(*self.of(parts[1]), *self.of(parts[2]))
        if hasattr(expr, "b"):
            return _of_binary(type(expr), self.of(expr.a), self.of(expr.b))
        return None


def _spanning(*values: int) -> Range:
    return Range(min(values), max(values))


def _of_binary(kind: type, a: Range, b: Range) -> Range | None:
    if kind is tirx.Add:
        return Range(a.low + b.low, a.high + b.high)
    if kind is tirx.Sub:
        return Range(a.low - b.high, a.high - b.low)
    if kind is tirx.Mul:
        return _spanning(*(x * y for x, y in product(a, b)))
    if kind in (tirx.Min, tirx.Max):
        pick = min if kind is tirx.Min else max
        return Range(pick(a.low, b.low), pick(a.high, b.high))
    if kind in (tirx.LShift, tirx.RShift):
        counts = [min(max(count, 0), 63) for count in b]
        return _spanning(
            *(x << n if kind is tirx.LShift else x >> n for x, n in product(a, counts))
        )
    if kind is tirx.BitwiseAnd and max(a.low, b.low) >= 0:
        return Range(0, min(side.high for side in (a, b) if side.low >= 0))
    if kind in (tirx.BitwiseOr, tirx.BitwiseXor) and min(a.low, b.low) >= 0:
        return Range(0, 2 ** max(a.high, b.high).bit_length() - 1)
    if b.low > 0 and (kind is tirx.FloorDiv or (kind is tirx.Div and a.low >= 0)):
        return _spanning(*(x // y for x, y in product(a, b)))
    if b.low > 0 and (kind is tirx.FloorMod or (kind is tirx.Mod and a.low >= 0)):
        return Range(0, b.high - 1)
    return None
