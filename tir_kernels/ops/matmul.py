"""`tirk.matmul` and `tirk.binary_matmul`."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from intrinsics.archs import Arch
from intrinsics.dtypes import B1
from schedules import choose
from schedules.problem import BITOPS, SCALAR, Shape

from ..kernel import Kernel, Schedule, build
from ..problem import Problem
from ..runtime import arrays, backends, driver
from ..runtime.arrays import View
from .operands import Matrix, Scale

_BITS = (B1.name, B1.carrier)
# A whole number of 16 bytes in any type, so that no row is unaligned.
_ALIGNED_SHAPE = (128, 128, 128)


def matmul(
    a: Any,
    b: Any,
    *,
    out_dtype: object = None,
    precision: object = None,
    accumulate: object = None,
    scale_a: Any = None,
    scale_b: Any = None,
    out: Any = None,
    schedule: str | Schedule | None = None,
    backend: str = "auto",
) -> Any:
    """`a @ b`, times the scales, for matrices of any type from float64 to int4.

    `precision="tf32"` lets float32 use the tensor cores. `accumulate` may be "float16", or for fp8
    "fast". A scale is a scalar, or has a value for each row of `a` or column of `b`. The result is
    of the inputs' kind and device; its type is `out_dtype`, or `out`'s, or follows from theirs.
    """
    left, right, target = _matrices(a, b, out)
    if left.dtype in _BITS or right.dtype in _BITS:
        raise TypeError(
            f"matmul takes no bits, and got {left.dtype} and {right.dtype}; to count those that"
            ' two matrices share, use binary_matmul(a, b, op="and")'
        )
    if out_dtype is None and target:
        out_dtype = target.dtype
    scaled = scale_a is not None or scale_b is not None
    types = _types(left.dtype, right.dtype, out_dtype, precision, accumulate, scaled)
    scales = (
        Scale.of(scale_a, "scale_a", (left.shape[0], 1), left.view, types.scale_dtype),
        Scale.of(scale_b, "scale_b", (1, right.shape[1]), left.view, types.scale_dtype),
    )
    return _product(left, right, scales, out, target, types, schedule, backend)


def binary_matmul(
    a: Any,
    b: Any,
    op: str = "xor",
    *,
    out: Any = None,
    schedule: str | Schedule | None = None,
    backend: str = "auto",
) -> Any:
    """For each row of `a` and column of `b`, how many bits of their "xor" or "and" are set.

    They are bool matrices, or Packed b1. The result is int32, of the inputs' kind and device.
    """
    left, right, target = _matrices(a, b, out)
    if left.dtype not in _BITS or right.dtype not in _BITS:
        raise TypeError(
            f"binary_matmul takes bool matrices or Packed b1, not {left.dtype} and {right.dtype};"
            " compare with 0 first, or wrap packed words in tirk.Packed"
        )
    bitop = str(op).strip().lower()
    if bitop not in BITOPS:
        raise ValueError(f"op {op!r} is not supported; use one of {', '.join(BITOPS)}")
    types = _binary_types(bitop)
    return _product(left, right, (Scale(), Scale()), out, target, types, schedule, backend)


def _matrices(a: Any, b: Any, out: Any) -> tuple[Matrix, Matrix, View | None]:
    left, right = Matrix.of(a, "a", 1), Matrix.of(b, "b", 0)
    target = None if out is None else arrays.view_of(out, "out")
    if len(left.shape) != 2 or len(right.shape) != 2:
        raise ValueError(
            f"a and b must be matrices, and have the shapes {left.shape} and {right.shape}"
        )
    (m, k), (rows, n) = left.shape, right.shape
    if k != rows:
        raise ValueError(f"a has {k} columns and b has {rows} rows: {left.shape} @ {right.shape}")
    if target and target.shape != (m, n):
        raise ValueError(f"out must have the shape {(m, n)}, not {target.shape}")
    for name, view in (("b", right.view), ("out", target)):
        if view and view.device != left.view.device:
            raise ValueError(
                f"a is on {left.view.place} and {name} is on {view.place}; move them to one device"
            )
    return left, right, target


@lru_cache
def _types(
    a: str, b: str, out: object, precision: object, accumulate: object, scaled: bool
) -> Problem:
    """All but the shape, the layout and the kinds of scale."""
    scale = SCALAR if scaled else None
    try:
        Problem("matmul", (a, b), 1, out_dtype=out, scale_a=scale)
    except ValueError as error:
        raise TypeError(f"can't multiply {a} by {b}: {error}") from None
    options: dict[str, Any] = {"precision": precision, "accumulate": accumulate, "scale_a": scale}
    return Problem("matmul", (a, b), 1, out_dtype=out, **options)


@lru_cache
def _binary_types(bitop: str) -> Problem:
    return Problem("binary", shape=1, bitop=bitop)


def _product(
    a: Matrix,
    b: Matrix,
    scales: tuple[Scale, Scale],
    out: Any,
    target: View | None,
    types: Problem,
    schedule: str | Schedule | None,
    backend: str,
) -> Any:
    backends.requested(backend)
    shape, carrier = (a.shape[0], b.shape[1], a.shape[1]), types.out_dtype.carrier
    if target is None:
        out = arrays.empty_beside(a.view, shape[:2], carrier)
    elif target.dtype != carrier:
        raise TypeError(f"out is {target.dtype}, and the result is to be {carrier}")
    result = target or arrays.view_of(out, "out")
    if 0 in shape:
        _fill_with_zeros(result)
    else:
        left, right = a.stored(types.dtype, 1), b.stored(types.b_dtype, 0)
        _multiply(left, right, scales, result, types, shape[2], schedule, backend)
    return out if target else arrays.of_kind(out, a.array)


def _multiply(
    a: View,
    b: View,
    scales: tuple[Scale, Scale],
    out: View,
    types: Problem,
    k: int,
    schedule: str | Schedule | None,
    backend: str,
) -> None:
    if out.device is not None and not out.is_contiguous and out.transposed().is_contiguous:
        a, b, out = b.transposed(), a.transposed(), out.transposed()
        scales = scales[1].transposed(), scales[0].transposed()
        types = _swapped(types)
    shape = out.shape[0], out.shape[1], k
    (a, a_order), (b, b_order) = _as_stored(a, "nt"), _as_stored(b, "tn")
    arch = backends.default_arch(a.device or 0)
    kinds = scales[0].kind, scales[1].kind
    problem, aligned, best = _asked(types, shape, a_order + b_order, kinds, arch)
    if schedule is None or isinstance(schedule, str):
        kernel = _kernel(aligned, best if schedule is None else schedule)
    else:  # a function may depend on anything, so it is run each time
        kernel = build(problem, schedule)
    if out.device is None and any(np.may_share_memory(out.numpy(), x.numpy()) for x in (a, b)):
        a, b = (arrays.view_of(x.numpy().copy(), "a copy") for x in (a, b))
    kernel(a, b, *[scale.values for scale in scales if scale.kind], out, backend=backend)


@lru_cache
def _swapped(types: Problem) -> Problem:
    return replace(types, dtype=types.b_dtype, b_dtype=types.dtype)


def _as_stored(operand: View, orders: str) -> tuple[View, str]:
    """The first of `orders` in which the operand is contiguous; failing that, the first."""
    views = [(operand if order == "n" else operand.transposed(), order) for order in orders]
    return next((pair for pair in views if pair[0].is_contiguous), views[0])


@lru_cache(maxsize=1024)
def _asked(
    types: Problem, shape: Shape, layout: str, scales: tuple[str | None, str | None], arch: Arch
) -> tuple[Problem, Problem, str]:
    """The problem, the same at a shape that stands for all, and the best schedule."""
    problem = replace(
        types, shape=shape, layout=layout, scale_a=scales[0], scale_b=scales[1], arch=arch
    )
    return problem, replace(problem, shape=_ALIGNED_SHAPE), choose.choose(problem, arch)


@lru_cache(maxsize=256)
def _kernel(aligned: Problem, schedule: str) -> Kernel:
    """One kernel serves every shape. Built for an aligned one, it makes siblings only on need."""
    return build(aligned, schedule)


def _fill_with_zeros(out: View) -> None:
    if 0 in out.shape:
        return
    if out.device is None:
        arrays.require_writable(out, "out")
        out.numpy()[...] = 0
    elif out.is_contiguous or out.transposed().is_contiguous:
        size, stream = out.shape[0] * out.shape[1] * out.item_bytes, arrays.queue_of(out)[0]
        with driver.gpu(out.device):
            driver.call(cu.cuMemsetD8Async, out.address, 0, size, cu.CUstream(stream))
    else:
        raise ValueError("on the GPU, out must be contiguous by rows or by columns")
