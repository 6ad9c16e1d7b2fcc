"""Packing entries into words and back, as plain loops. `axis` is where an array has K."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from intrinsics.dtypes import B1, DType
from intrinsics.markers import stored
from schedules.problem import WORD_BITS, per_stored

Expr = Any


def packing(dtype: DType, source: str, axis: int, words_axis: int) -> tirx.PrimFunc:
    """Keeps each integer's low 4 bits, or for b1 whether it is positive. Zeros fill the rest."""
    per_word = per_stored(dtype)

    def word(read: Callable[[Expr], Expr], at: Expr, length: Expr) -> Expr:
        def field(place: int) -> Expr:
            k = at * per_word + place
            entry = read(tirx.min(k, length - 1))  # with no branch, the loads overlap
            bits = (entry > 0).astype("uint32") if dtype == B1 else entry.astype("uint32") & 15
            return tirx.Select(k < length, bits << place * dtype.bits, _word(0))

        return reduce(or_, map(field, range(per_word)))

    return _along_rows("pack", word, (source, axis), ("uint32", words_axis))


def unpacking(dtype: DType, words_axis: int, axis: int) -> tirx.PrimFunc:
    """Gives each entry a byte."""
    per_word, top = per_stored(dtype), WORD_BITS - dtype.bits
    wide, byte = ("int32", "int8") if dtype.signed else ("uint32", "uint8")

    def entry(read: Callable[[Expr], Expr], at: Expr, _: Expr) -> Expr:
        raised = read(at // per_word) << (top - at % per_word * dtype.bits).astype("uint32")
        return (raised.astype(wide) >> top).astype(byte)

    return _along_rows("unpack", entry, ("uint32", words_axis), (byte, axis))


def clearing(mask: int, axis: int, copy_axis: int) -> tirx.PrimFunc:
    """Copies words, keeping only `mask` of each row's last."""

    def word(read: Callable[[Expr], Expr], at: Expr, length: Expr) -> Expr:
        return read(at) & tirx.Select(at == length - 1, _word(mask), _word(2**WORD_BITS - 1))

    return _along_rows("clear", word, ("uint32", axis), ("uint32", copy_axis))


def _word(value: int) -> Expr:
    return tirx.const(value, "uint32")


def _along_rows(
    name: str, element: Callable[..., Expr], source: tuple[str, int], target: tuple[str, int]
) -> tirx.PrimFunc:
    """Y from X, whose rows may have another length. The inner loop follows X through memory."""
    rows, x_length, y_length = (tirx.Var(n, "int32") for n in ("rows", "x_length", "y_length"))
    (x_type, x_axis), (y_type, y_axis) = source, target

    def in_x(row: Expr, at: Expr) -> tuple[Expr, Expr]:
        return stored(row, at, x_axis == 1)

    def in_y(row: Expr, at: Expr) -> tuple[Expr, Expr]:
        return stored(row, at, y_axis == 1)

    def value(x: Any, row: Expr, at: Expr) -> Expr:
        return element(lambda k: x[in_x(row, k)], at, x_length)

    @T.prim_func(s_tir=True)
    def func(
        X: T.Buffer(in_x(rows, x_length), x_type, align=1),  # type: ignore[valid-type]
        Y: T.Buffer(in_y(rows, y_length), y_type, align=1),  # type: ignore[valid-type]
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        for i, j in T.grid(*in_x(rows, y_length)):
            with T.sblock(name):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[in_y(*in_x(vi, vj))] = value(X, *in_x(vi, vj))

    return func
