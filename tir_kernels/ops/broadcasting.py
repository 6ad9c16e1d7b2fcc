"""numpy.matmul's rules for shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..runtime.arrays import View

Shape = tuple[Any, ...]


def result_shape(a: Shape, b: Shape) -> Shape:
    """A vector is a row of A or a column of B, and leaves no axis. Batch axes broadcast."""
    if not a or not b:
        raise ValueError(f"a and b need at least one axis, and have the shapes {a} and {b}")
    rows = b[-2:][0]
    if a[-1] != rows:
        raise ValueError(f"a has {a[-1]} columns and b has {rows} rows: {a} @ {b}")
    rank = max(len(a), len(b))
    left, right = ((1,) * (rank - max(len(x), 2)) + x[:-2] for x in (a, b))
    if any(m != n and 1 not in (m, n) for m, n in zip(left, right, strict=True)):
        raise ValueError(
            f"the batch axes of {a} @ {b} don't broadcast; each pair must be equal, or have a 1"
        )
    batch = tuple(n if m == 1 else m for m, n in zip(left, right, strict=True))
    return batch + a[-2:-1] + b[1:][-1:]


def as_matrices(a: View, b: View, results: Sequence[View]) -> list[View]:
    """With an axis of one wherever a vector lacks one."""
    if len(b.shape) == 1:
        b, results = _with_axis(b, 1), [_with_axis(x, len(x.shape)) for x in results]
    if len(a.shape) == 1:
        a, results = _with_axis(a, 0), [_with_axis(x, len(x.shape) - 1) for x in results]
    return [a, b, *results]


def batch_strides(view: View, rank: int) -> list[int]:
    """For each of `rank` batch axes; 0 where the view is broadcast."""
    own = zip(view.shape[:-2], view.strides, strict=False)
    return [0] * (rank + 2 - len(view.shape)) + [stride * (n != 1) for n, stride in own]


def _with_axis(view: View, at: int) -> View:
    shape, strides = view.shape, view.strides
    return view._replace(
        shape=(*shape[:at], 1, *shape[at:]), strides=(*strides[:at], 0, *strides[at:])
    )
