"""From any three views to those that a kernel takes. No element is moved."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from schedules.problem import MAX_ELEMENTS

from ..programs.dense import Strided
from ..runtime.arrays import View
from ..runtime.signature import MAX_WIDE_EXTENT
from .broadcasting import as_matrices, batch_strides

# TMA takes five axes, and split-K adds one of its own.
_MOST_BATCH_AXES = 2


class _Axis(NamedTuple):
    """A batch axis, with its stride in A, B and C."""

    extent: int
    strides: tuple[int, ...]

    def is_in(self, operand: int) -> bool:
        """An operand lacks an axis that it is broadcast along, though one of them must have it."""
        return self.strides[operand] != 0 or (operand == 0 and self.strides[1] == 0)


@dataclass(frozen=True)
class Arrangement:
    """`views` are A, B and C as stored. If `swapped`, the kernel computes C^T = B^T A^T.

    The batch axes that one launch can't take are `looped` over.
    """

    views: tuple[View, ...]
    layout: str
    swapped: bool
    strided: Strided
    looped: list[_Axis]

    @classmethod
    def of(cls, a: View, b: View, c: View, has_vectors: tuple[bool, bool]) -> Arrangement:
        """`has_vectors` says whether the rows, and the columns, have scales of their own."""
        a, b, c = as_matrices(a, b, c)
        swapped = _is_by_columns(c)
        if swapped:
            a, b, c = b.transposed(), a.transposed(), c.transposed()
        axes = _merged(a, b, c)
        a, b, c = (x._replace(shape=x.shape[-2:], strides=x.strides[-2:]) for x in (a, b, c))
        for axis in [] if has_vectors[swapped] else axes[::-1]:
            if taller := _folded(a, c, axis):
                a, c = taller
                axes.remove(axis)
        (a, a_order), (b, b_order) = _as_stored(a, "nt"), _as_stored(b, "tn")
        looped = sorted(axes)[:-_MOST_BATCH_AXES]
        axes = [axis for axis in axes if axis not in looped]
        strided = Strided(
            tuple("a" * axis.is_in(0) + "b" * axis.is_in(1) for axis in axes),
            tuple(x.shape[-1] == 1 or _has_unit_stride(x) for x in (a, b, c)),
        )
        views = tuple(_batched(x, n, axes) for n, x in enumerate((a, b, c)))
        return cls(views, a_order + b_order, swapped, strided, looped)

    @property
    def batch(self) -> int | None:
        """The entries in one launch."""
        return math.prod(self.views[2].shape[:-2]) if self.strided.batch_axes else None

    def pieces(self) -> Iterator[list[View]]:
        """A, B and C for each launch."""
        for at in product(*(range(axis.extent) for axis in self.looped)):
            steps = list(zip(at, self.looped, strict=True))
            yield [
                view._replace(address=view.address + sum(i * axis.strides[n] for i, axis in steps))
                for n, view in enumerate(self.views)
            ]


def _has_unit_stride(view: View) -> bool:
    return view.shape[-1] > 1 and view.strides[-1] == view.item_bytes


def _is_by_columns(view: View) -> bool:
    return view.shape[-1] > 1 and not _has_unit_stride(view) and _has_unit_stride(view.transposed())


def _as_stored(matrix: View, orders: str) -> tuple[View, str]:
    """The first of `orders` that is contiguous, or else has dense rows; failing that, the first."""
    views = [(matrix if order == "n" else matrix.transposed(), order) for order in orders]
    return max(views, key=lambda pair: 2 if pair[0].is_contiguous else _has_unit_stride(pair[0]))


def _merged(a: View, b: View, c: View) -> list[_Axis]:
    """The batch axes in C's order, with neighbours joined where they lie end to end in all."""
    extents = c.shape[:-2]
    strides = zip(*(batch_strides(view, len(extents)) for view in (a, b, c)), strict=True)
    axes: list[_Axis] = []
    for axis in sorted(map(_Axis, extents, strides), key=lambda axis: -abs(axis.strides[2])):
        if axis.extent == 1:
            continue
        if axes and axes[-1].strides == tuple(axis.extent * stride for stride in axis.strides):
            axis = _Axis(axes.pop().extent * axis.extent, axis.strides)
        axes.append(axis)
    return axes


def _folded(a: View, c: View, axis: _Axis) -> tuple[View, View] | None:
    """A and C with the axis as more rows, which fill tiles better, if all its entries share B."""
    (rows, depth), (in_a, in_b, in_c) = a.shape, axis.strides
    pitches = (in_a, in_c) if rows == 1 else (a.strides[0], c.strides[0])
    taller = rows * axis.extent
    fits = taller <= MAX_WIDE_EXTENT and taller * max(depth, c.shape[1]) <= MAX_ELEMENTS
    if in_b or not fits or (in_a, in_c) != (rows * pitches[0], rows * pitches[1]):
        return None
    a, c = (
        x._replace(shape=(taller, x.shape[1]), strides=(pitch, x.strides[1]))
        for x, pitch in zip((a, c), pitches, strict=True)
    )
    return a, c


def _batched(matrix: View, operand: int, axes: list[_Axis]) -> View:
    own = [axis for axis in axes if axis.is_in(operand)]
    return matrix._replace(
        shape=(*(axis.extent for axis in own), *matrix.shape),
        strides=(*(axis.strides[operand] for axis in own), *matrix.strides),
    )
