"""Sets of lanes of one warpgroup."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intrinsics.archs import WARP

Array = NDArray[Any]
# What an expression gives: a numpy scalar if all lanes agree, else an array whose last axis is the
# warpgroup's lanes, idle ones included. A vector's elements are a first axis.
Value = Any

WHOLE_WARP = (1 << WARP) - 1


class Lanes:
    """One set in each of the forms that is quickest somewhere. Get it from `lanes_of`."""

    def __init__(self, bits: int, width: int) -> None:
        self.bits, self.width = bits, width
        octets = np.frombuffer(bits.to_bytes(width // 8, "little"), np.uint8)
        self.mask = np.unpackbits(octets, bitorder="little").view(np.bool_)
        self.index = np.flatnonzero(self.mask)
        self.count = len(self.index)
        self.full = self.count == width

    def __bool__(self) -> bool:
        return self.bits != 0

    def __and__(self, other: Lanes) -> Lanes:
        return lanes_of(self.bits & other.bits, self.width)

    def __or__(self, other: Lanes) -> Lanes:
        return lanes_of(self.bits | other.bits, self.width)

    def __sub__(self, other: Lanes) -> Lanes:
        return lanes_of(self.bits & ~other.bits, self.width)

    @cached_property
    def none(self) -> Lanes:
        return lanes_of(0, self.width)

    @cached_property
    def first(self) -> int:
        return int(self.index[0])

    @cached_property
    def warps(self) -> list[Lanes]:
        """These lanes, a warp at a time."""
        parts = (self.bits & WHOLE_WARP << start for start in range(0, self.width, WARP))
        return [lanes_of(part, self.width) for part in parts if part]

    def where(self, condition: Value) -> Lanes:
        if not condition.ndim:
            return self if condition else self.none
        bits = int.from_bytes(np.packbits(condition, bitorder="little").tobytes(), "little")
        return lanes_of(self.bits & bits, self.width)

    def pick(self, value: Value) -> Array:
        """A scalar's value in each of these lanes."""
        if not value.ndim:
            return np.full(self.count, value)
        return np.asarray(value if self.full else value[self.index])

    def spread(self, picked: Array) -> Array:
        """The inverse of `pick`, for an array whose first axis is these lanes."""
        if self.full:
            return picked
        whole = np.zeros((self.width, *picked.shape[1:]), picked.dtype)
        whole[self.index] = picked
        return whole

    def partition(self, *values: Value) -> Iterator[tuple[Lanes, list[int]]]:
        """Each subset that agrees on these integers, with its values."""
        rest = self
        while rest:
            same = rest
            shared = [value[rest.first] if value.ndim else value for value in values]
            for value, first in zip(values, shared, strict=True):
                if value.ndim and same.count > 1:
                    same = same.where(value == first)
            yield same, [int(value) for value in shared]
            rest -= same

    def each(self, *values: Value) -> Iterator[tuple[Lanes, list[int]]]:
        """Each lane alone, with its values of these integers."""
        for lane in self.index.tolist():
            own = [int(value[lane] if value.ndim else value) for value in values]
            yield lanes_of(1 << lane, self.width), own


@lru_cache(maxsize=4096)
def lanes_of(bits: int, width: int) -> Lanes:
    return Lanes(bits, width)
