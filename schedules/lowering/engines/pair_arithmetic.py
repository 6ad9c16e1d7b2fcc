"""Computing two neighbouring 16-bit elements in one register, with the same bits as one by one.

A small integer needs no conversion: put in the fraction of 1024.0, it reads as 1024 + q, and one
subtraction leaves q. An e2m1 code in a float's lowest exponents needs only a power of two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tvm
from tvm import tirx

from intrinsics import minifloats
from intrinsics.copies import PackPair
from intrinsics.dtypes import E2M1, WORD_BITS, DType
from intrinsics.pairs import HighTwice, JoinHalves, MaskAndFlip, PairFma

from ... import ir
from ...ir import Expr
from ...ir.arithmetic import is_opaque
from ...ir.ranges import integer_type

HALF_BITS, BOTH_HALVES = 16, 0x10001


@dataclass(frozen=True)
class Field:
    """An integer that is `width` bits of a 32-bit word, from bit `shift` up."""

    word: Expr
    shift: int
    width: int
    is_signed: bool = False

    @classmethod
    def read(cls, value: Expr) -> Field | None:
        value = _bare(value)
        dtype = integer_type(value)
        if dtype is None:
            return None
        if isinstance(value, tirx.BitwiseAnd) and (mask := ir.static(value.b) or 0) > 0:
            return None if mask & mask + 1 else cls.lowest(value.a, mask.bit_length())
        if dtype in ("int8", "uint8"):
            whole = value.value if isinstance(value, tirx.Cast) else value
            return cls.lowest(whole if integer_type(whole) else value, 8, dtype == "int8")
        if isinstance(value, tirx.Cast):
            inner = cls.read(value.value)
            keeps = inner and inner.width < 16 and not (inner.is_signed and dtype[0] == "u")
            return inner if keeps else None
        shift = ir.static(value.b) if isinstance(value, tirx.RShift) else None
        if shift and dtype.endswith("32"):
            return cls(value.a.astype("uint32"), shift, WORD_BITS - shift, dtype == "int32")
        return None

    @classmethod
    def lowest(cls, value: Expr, width: int, is_signed: bool = False) -> Field:
        bare = _bare(value)
        if isinstance(bare, tirx.RShift) and bare.ty.dtype.bits == WORD_BITS:
            shift = ir.static(bare.b)
            if shift is not None and 0 <= shift <= WORD_BITS - width:
                return cls(bare.a.astype("uint32"), shift, width, is_signed)
        return cls(value.astype("uint32"), 0, width, is_signed)

    @property
    def values(self) -> range:
        least = -(1 << self.width - 1) if self.is_signed else 0
        return range(least, least + (1 << self.width))


@dataclass(frozen=True)
class Pairs:
    """`once` gives an expression a register, which later mentions of the same expression share."""

    dtype: DType
    once: Callable[[Expr], Expr]

    def of(self, low: Expr, high: Expr) -> Expr:
        """The register with these two values, which are one expression at two elements."""
        pair = self._by_rule(low, high) if type(low) is type(high) else None
        if pair is None:
            pair = JoinHalves()(*(tirx.reinterpret("uint16", half) for half in (low, high)))
        return self.once(pair) if ir.same(low, high) else pair

    def _by_rule(self, low: Expr, high: Expr) -> Expr | None:
        if isinstance(low, tirx.FloatImm):
            return self._constant(low.value)
        if isinstance(low, tirx.Cast):
            return self._converted(low.value, high.value)
        if isinstance(low, tvm.ir.Call) and ir.same(low, high):
            return self._rebiased(low)
        if isinstance(low, tirx.Mul):
            if isinstance(low.b, tirx.FloatImm) and isinstance(low.a, tirx.Cast):
                if (pair := self._e2m1(low.a.value, high.a.value, low.b.value)) is not None:
                    return pair
            return self._fma(self.of(low.a, high.a), self.of(low.b, high.b), -0.0)
        if isinstance(low, tirx.Sub) and (pair := self._centred(low, high)) is not None:
            return pair
        if isinstance(low, tirx.Add | tirx.Sub):
            sign = 1 if isinstance(low, tirx.Add) else -1
            return self._fma(self.of(low.b, high.b), sign, self.of(low.a, high.a))
        if isinstance(low, tirx.Select) and _is_plus_zero(low.false_value):
            masks = (
                tirx.Select(half.condition, _word(0xFFFF << at), _word(0))
                for half, at in ((low, 0), (high, HALF_BITS))
            )
            return self.of(low.true_value, high.true_value) & self.once(tirx.BitwiseOr(*masks))
        return None

    def _converted(self, low: Expr, high: Expr) -> Expr | None:
        if integer_type(low):
            if type(low) is type(high) is tirx.Sub and not str(low.ty.dtype).startswith("u"):
                return self._difference(low.a, high.a, low.b, high.b)
            biased = self._biased(low, high)
            return biased and (self._fma(biased[0], 1, -biased[1]) if biased[1] else biased[0])
        if (pair := self._e2m1(low, high, 1)) is not None:
            return pair
        if low.ty.dtype.bits > WORD_BITS:  # by way of float32 it would be rounded twice
            return None
        return PackPair(self.dtype)(low.astype("float32"), high.astype("float32"))

    def _rebiased(self, value: Expr) -> Expr | None:
        """A float whose bits are a byte times a constant plus another, as a narrow scale's are.

        The byte in a word's other half is worked out with it, since that is the next one needed.
        """
        bits = value.args[0] if str(value.op.name).endswith("reinterpret") else None
        total = _bare(bits.value) if isinstance(bits, tirx.Cast) else None
        scaled = _bare(total.a) if isinstance(total, tirx.Add) else None
        if total is None or not isinstance(scaled, tirx.Mul):
            return None
        field, factor, bias = (
            Field.read(scaled.a),
            *(ir.static(_bare(x.b)) for x in (scaled, total)),
        )
        if not field or field.is_signed or factor is None or bias is None or min(factor, bias) < 0:
            return None
        half, shift = divmod(field.shift, HALF_BITS)
        if field.values[-1] * factor + bias >> HALF_BITS or shift + field.width > HALF_BITS:
            return None
        two = self._masked(field.word >> _word(shift), field.values[-1], 0)
        both = self.once(two * _word(factor) + _word(bias * BOTH_HALVES))
        return HighTwice()(both) if half else JoinHalves()(*[both.astype("uint16")] * 2)

    def _centred(self, low: Expr, high: Expr) -> Expr | None:
        """float(q) - float(z), which for small integers is float(q - z)."""
        sides = []
        for side in (low.a, high.a, low.b, high.b):
            if isinstance(side, tirx.FloatImm) and 0 < side.value == int(side.value) <= 256:
                sides.append(ir.const(int(side.value)))
            elif isinstance(side, tirx.Cast):
                sides.append(side.value)
        return self._difference(*sides) if len(sides) == 4 else None

    def _difference(self, low: Expr, high: Expr, zero: Expr, high_zero: Expr) -> Expr | None:
        """The zero point joins the bias, so that one subtraction takes both off."""
        biased, fixed, field = self._biased(low, high), ir.static(zero), Field.read(zero)
        if biased is None or (fixed is None and (field is None or field.width > 8)):
            return None
        bits, bias = biased
        points = np.array(field.values if field and fixed is None else [fixed], np.float64)
        if not self._holds(points) or not self._holds(points + bias):
            return None
        if fixed is not None:
            return self._fma(bits, 1, -bias - fixed) if ir.same(zero, high_zero) else None
        zeros = self.of(*(tirx.Cast(self.dtype.carrier, x) for x in (zero, high_zero)))
        return self._fma(bits, 1, self.once(self._fma(zeros, -1, -bias)))

    def _holds(self, values: np.ndarray) -> bool:
        is_small = np.abs(values).max() < 2**15
        return bool(is_small and (values.astype(self.dtype.numpy) == values).all())

    def _biased(self, low: Expr, high: Expr) -> tuple[Expr, int] | None:
        """Two integer fields as floats that are too large by a bias, and that bias."""
        one, other, fraction = Field.read(low), Field.read(high), self.dtype.fraction_bits
        if not one or not other or one.values != other.values or one.width > max(fraction, 8):
            return None
        word, place = self._side_by_side(one, other, fraction)
        bias, top = 1 << fraction - place, 1 << one.width - 1
        if one.width > fraction:
            # bfloat16 has room for seven bits. The eighth chooses between 128 and 256 to subtract.
            rest = self._masked(word, top - 1, self._bits(bias))
            eighth = self._masked(word, top, self._bits(bias) | (0 if one.is_signed else top))
            return self._fma(eighth, -1, rest), 0 if one.is_signed else -top
        sign = top if one.is_signed else 0
        pair = self._masked(word, 2 * top - 1 << place, self._bits(bias) | sign << place)
        return pair, bias + sign

    def _side_by_side(self, low: Field, high: Field, room: int) -> tuple[Expr, int]:
        """A word with one field in each half, and their first bit there. They end within `room`."""
        if ir.same(low.word, high.word) and high.shift == low.shift + HALF_BITS:
            place = low.shift % 8 if low.shift % 8 + low.width <= room else 0
            return self.once(low.word >> _word(low.shift - place)), place
        halves = ((x.word >> _word(x.shift)).astype("uint16") for x in (low, high))
        return self.once(JoinHalves()(*halves)), 0

    def _e2m1(self, low: Expr, high: Expr, factor: float) -> Expr | None:
        codes = [minifloats.code_of(E2M1, value) for value in (low, high)]
        factor *= minifloats.rebias(E2M1, self.dtype)
        if codes[0] is None or codes[1] is None or not 1 <= factor <= self._largest_power:
            return None
        word, place = self._side_by_side(Field.lowest(codes[0], 4), Field.lowest(codes[1], 4), 8)
        to_sign, to_size = HALF_BITS - E2M1.bits - place, self.dtype.fraction_bits - 1 - place
        bare = self.once(word & _word((15 << place) * BOTH_HALVES))
        if to_sign - to_size >= E2M1.bits:  # the two copies don't meet, so one product makes both
            spread = bare * _word((1 << to_sign) + (1 << to_size))
        else:
            spread = bare << _word(to_sign) | bare << _word(to_size)
        pair = spread & _word((0x8000 | 7 << to_size + place) * BOTH_HALVES)
        return pair if factor == 1 else self._fma(pair, factor, -0.0)

    @property
    def _largest_power(self) -> float:
        return float(2 ** (2 ** (self.dtype.exponent_bits - 1) - 1))

    def _fma(self, *operands: Expr | float) -> Expr:
        words = (self._constant(x) if isinstance(x, int | float) else x for x in operands)
        return PairFma(self.dtype)(*words)

    def _masked(self, word: Expr, mask: int, flip: int) -> Expr:
        return MaskAndFlip()(word, _word(mask * BOTH_HALVES), _word(flip * BOTH_HALVES))

    def _bits(self, number: float) -> int:
        return int(np.array(float(number)).astype(self.dtype.numpy).view(np.uint16))

    def _constant(self, number: float) -> Expr:
        return _word(self._bits(number) * BOTH_HALVES)


def _bare(value: Expr) -> Expr:
    return _bare(value.args[0]) if is_opaque(value) else value


def _is_plus_zero(value: Expr) -> bool:
    return isinstance(value, tirx.FloatImm) and str(value.value) == "0.0"


def _word(number: int) -> tvm.ir.Expr:
    return tirx.const(number, "uint32")
