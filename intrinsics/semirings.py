"""Tropical semirings in TIR: each exactly, and quickly for the values that allow it.

The exact operations take several instructions, for NaN, infinities and overflow. On tame values
the hardware's own add or multiply and its min or max give the same result.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

from tvm import tirx

from .dtypes import F32, F64, S32, S64, DType

Expr = Any


@dataclass(frozen=True)
class Semiring:
    """A result is the `best` of the `term`s along K. Integers' `worst` is a sum's infinity."""

    maximises: bool
    adds: bool
    dtype: DType

    @property
    def name(self) -> str:
        return f"{'max' if self.maximises else 'min'}-{'plus' if self.adds else 'mul'}"

    @property
    def worst(self) -> Expr:
        if self.dtype.is_float:
            return self._const(-self._sign * float("inf"))
        return self._const(self._limits[not self.maximises])

    @property
    def zero(self) -> float:
        """What absorbs in a term, and is the result when there is none."""
        return self.worst.value if self.adds else 0  # type: ignore[no-any-return]

    def term(self, a: Expr, b: Expr) -> Expr:
        if self.dtype.is_float:
            return self.quick_term(a, b)
        if not self.adds:
            return self._saturated_product(a, b)
        low, high = self._limits
        low, high = map(self._const, (low + 1, high) if self.maximises else (low, high - 1))
        total = self._signed(self._bits(a) + self._bits(b))
        finite = tirx.Select(self._is_worst(total), low if self.maximises else high, total)
        has_wrapped = (a ^ total) & (b ^ total) < 0
        clamped = tirx.Select(has_wrapped, tirx.Select(a < 0, low, high), finite)
        return tirx.Select(tirx.any(self._is_worst(a), self._is_worst(b)), self.worst, clamped)

    def best(self, old: Expr, new: Expr) -> Expr:
        """A NaN stays."""
        if not self.dtype.is_float:
            return self.quick_best(old, new)
        return tirx.Select(tirx.any(self.quickly_beats(new, old), tirx.isnan(new)), new, old)

    def matches(self, term: Expr, result: Expr) -> Expr:
        """Whether this is a term that the result came from."""
        is_equal = tirx.EQ(term, result)
        return tirx.any(is_equal, tirx.isnan(term)) if self.dtype.is_float else is_equal

    def beats(self, new: Expr, old: Expr) -> Expr:
        is_better = self.quickly_beats(new, old)
        if not self.dtype.is_float:
            return is_better
        return tirx.any(is_better, tirx.all(tirx.isnan(new), tirx.Not(tirx.isnan(old))))

    def is_tame(self, x: Expr) -> Expr:
        """Among tame operands no term is NaN, and no finite one is clamped."""
        if self.dtype.is_float:
            return self.quickly_beats(-self.worst, x) if self.adds else tirx.abs(x) < -self.worst
        return self.is_in_range(*self.to_bound(x))

    def to_bound(self, x: Expr) -> tuple[Expr, Expr]:
        """For an integer to be tame, the first must not be too low, nor the second too high."""
        if not self.adds:
            return x, x
        # One step further out, the infinity wraps round to the other side.
        bits, one = self._bits(x), tirx.const(1, f"u{self.dtype.carrier}")
        return (self._signed(bits - one), x) if self.maximises else (x, self._signed(bits + one))

    def is_in_range(self, lowest: Expr, highest: Expr) -> Expr:
        """Of what `to_bound` gave, for one integer or as the extremes over many."""
        low = -self._reach - (self.adds and self.maximises)
        high = self._reach + (self.adds and not self.maximises)
        return tirx.all(self._const(low) < lowest, highest < self._const(high))

    @property
    def recodes(self) -> bool:
        """Whether `encoded`, `quick_worst` and `decoded` change anything."""
        return self.adds and not self.dtype.is_float

    def encoded(self, x: Expr) -> Expr:
        """A tame operand, with its infinity brought in so far that two can be added."""
        far = -4 * self._reach if self.maximises else 4 * self._reach - 1
        return self.quick_best(x, self._const(far)) if self.recodes else x

    @property
    def quick_worst(self) -> Expr:
        """Worse than every sum of finite operands, and no worse than any with an infinity."""
        return self._const(-2 * self._sign * self._reach) if self.recodes else self.worst

    def decoded(self, x: Expr) -> Expr:
        return tirx.Select(x == self.quick_worst, self.worst, x) if self.recodes else x

    def quick_term(self, a: Expr, b: Expr) -> Expr:
        return a + b if self.adds else a * b

    def quick_best(self, old: Expr, new: Expr) -> Expr:
        if self.dtype == F64:  # fmax spends five more instructions on NaN
            return tirx.Select(self.quickly_beats(new, old), new, old)
        return (tirx.max if self.maximises else tirx.min)(old, new)

    def quickly_beats(self, new: Expr, old: Expr) -> Expr:
        return new > old if self.maximises else new < old

    def is_ahead(self, x: Expr) -> Expr:
        """Whether a float32 has the sign that the semiring prefers. Here 0 and -0 differ."""
        bits = tirx.reinterpret("int32", x)
        return bits >= 0 if self.maximises else bits < 0

    def is_behind(self, x: Expr) -> Expr:
        """Whether a float is no better than zero, as a sum of two such is too."""
        return x <= self._const(0) if self.maximises else x >= self._const(0)

    def best_by_bits(self, old: Expr, new: Expr, is_ahead: bool) -> Expr:
        """For tame float32: either `old` is ahead, or else both are behind.

        Read as signed integers, floats keep their order if one is positive. Read as unsigned, they
        have it reversed if one is negative.
        """
        dtype = "int32" if self.maximises == is_ahead else "uint32"
        pick = tirx.max if is_ahead else tirx.min
        return tirx.reinterpret("float32", pick(*(tirx.reinterpret(dtype, x) for x in (old, new))))

    def _saturated_product(self, a: Expr, b: Expr) -> Expr:
        low, high = self._limits
        if self.dtype == S32:
            wide = a.astype("int64") * b.astype("int64")
            limits = tirx.const(low, "int64"), tirx.const(high, "int64")
            return tirx.min(tirx.max(wide, limits[0]), limits[1]).astype("int32")
        # Short of 1.5 x 2^63, which float64 can tell, a product wraps only into the wrong sign.
        rough = a.astype("float64") * b.astype("float64")
        wrapped = self._signed(self._bits(a) * self._bits(b))
        far, zero = tirx.const(1.5 * 2.0**63, "float64"), tirx.const(0, "float64")
        too_high = tirx.any(rough > far, tirx.all(rough > zero, wrapped < 0))
        too_low = tirx.any(rough < -far, tirx.all(rough < zero, wrapped > 0))
        lowest = tirx.Select(too_low, self._const(low), wrapped)
        return tirx.Select(too_high, self._const(high), lowest)

    def _bits(self, x: Expr) -> Expr:
        """TVM's simplifier takes it that no signed integer overflows or is its type's least."""
        return tirx.reinterpret(f"u{self.dtype.carrier}", x)

    def _signed(self, bits: Expr) -> Expr:
        return tirx.reinterpret(self.dtype.carrier, bits)

    def _is_worst(self, x: Expr) -> Expr:
        return tirx.EQ(x ^ self.worst, self._const(0))

    @property
    def _reach(self) -> int:
        """A tame integer is smaller than this, or infinite."""
        bits: int = self.dtype.bits - 4 if self.adds else self.dtype.bits // 2 - 1
        return 1 << bits

    @property
    def _limits(self) -> tuple[int, int]:
        half = 1 << self.dtype.bits - 1
        return -half, half - 1

    @property
    def _sign(self) -> int:
        return 1 if self.maximises else -1

    def _const(self, value: float) -> Expr:
        return tirx.const(value, self.dtype.carrier)


SEMIRINGS = [
    Semiring(*kind, dtype)
    for kind, dtype in product(((True, True), (False, True), (True, False)), (F32, F64, S32, S64))
]


def lookup(name: str, dtype: DType) -> Semiring:
    (found,) = (each for each in SEMIRINGS if (each.name, each.dtype) == (name, dtype))
    return found
