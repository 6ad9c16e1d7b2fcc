"""Primitives on a register that holds two 16-bit floats, the first in its low half."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import DType
from .ptx import Operand, Primitive

_RESULT = Operand("pair", "uint32", "result")


@dataclass(frozen=True)
class PairFma(Primitive):
    """a * b + c in each half, rounded once. sm_80 has no other arithmetic on pairs of bf16."""

    dtype: DType
    operands = (_RESULT, *(Operand(name, "uint32") for name in "abc"))
    touches_memory = False

    @property
    def name(self) -> str:
        return f"fma_{self.dtype.ptx}x2"

    @property
    def asm(self) -> str:
        return f"fma.rn.{self.dtype.ptx}x2 $pair, $a, $b, $c;"

    def simulate(self, a: Any, b: Any, c: Any) -> Any:  # type: ignore[override]
        """Exact for a product or a sum alone, which are all that the passes ask of it."""
        x, y, z = (
            np.ascontiguousarray(word, np.uint32).view(self.dtype.numpy).astype(np.float64)
            for word in (a, b, c)
        )
        return (x * y + z).astype(self.dtype.numpy).view(np.uint32)


@dataclass(frozen=True)
class MaskAndFlip(Primitive):
    """(word & mask) ^ flip. Written in C++, two constants would make it two instructions."""

    name = "mask_and_flip"
    operands = (_RESULT, *(Operand(name, "uint32") for name in ("word", "mask", "flip")))
    asm = "lop3.b32 $pair, $word, $mask, $flip, 0x6a;"
    touches_memory = False

    def simulate(self, word: Any, mask: Any, flip: Any) -> Any:  # type: ignore[override]
        return word & mask ^ flip


@dataclass(frozen=True)
class JoinHalves(Primitive):
    """Two halves as one register. For one half twice, ptxas needs no instruction."""

    name = "join_halves"
    operands = (_RESULT, Operand("low", "uint16"), Operand("high", "uint16"))
    asm = "mov.b32 $pair, {$low, $high};"
    touches_memory = False

    def simulate(self, low: Any, high: Any) -> Any:  # type: ignore[override]
        return low.astype(np.uint32) | high.astype(np.uint32) << 16


@dataclass(frozen=True)
class HighTwice(Primitive):
    """A register's high half in both halves. Spelt so, and not as a shift, it costs nothing."""

    name = "high_twice"
    operands = (_RESULT, Operand("word", "uint32"))
    asm = "{ .reg .b16 low, high; mov.b32 {low, high}, $word; mov.b32 $pair, {high, high}; }"
    touches_memory = False

    def simulate(self, word: Any) -> Any:  # type: ignore[override]
        return (word >> np.uint32(16)) * np.uint32(0x10001)
