"""`tirk.matmul`."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from intrinsics.archs import Arch
from schedules import choose
from schedules.problem import Shape

from ..kernel import Kernel, Schedule, build
from ..problem import Problem
from ..runtime import arrays, backends, driver
from ..runtime.arrays import View
from ..runtime.executable import require_writable


def matmul(
    a: Any,
    b: Any,
    *,
    out_dtype: object = None,
    out: Any = None,
    schedule: str | Schedule | None = None,
    backend: str = "auto",
) -> Any:
    """`a @ b` for matrices of float16 or bfloat16, accumulated in float32.

    The result is of the inputs' kind and device. Its type is `out_dtype`, or `out`'s, or theirs.
    """
    left, right = arrays.view_of(a, "a"), arrays.view_of(b, "b")
    target = None if out is None else arrays.view_of(out, "out")
    shape = _product_shape(left, right, target)
    if out_dtype is None and target:
        out_dtype = target.dtype
    types = _types(left.dtype, right.dtype, out_dtype)
    backends.requested(backend)
    if target is None:
        out = arrays.empty_beside(left, shape[:2], types.out_dtype.carrier)
        result = arrays.view_of(out, "out")
    elif target.dtype == types.out_dtype.carrier:
        result = target
    else:
        raise TypeError(f"out is {target.dtype}, and out_dtype asks for {types.out_dtype.carrier}")
    if 0 in shape:
        _fill_with_zeros(result)
    else:
        _multiply(left, right, result, types, schedule, backend)
    return out if target else arrays.of_kind(out, a)


def _product_shape(a: View, b: View, out: View | None) -> tuple[int, int, int]:
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise ValueError(f"a and b must be matrices, and have the shapes {a.shape} and {b.shape}")
    (m, k), (rows, n) = a.shape, b.shape
    if k != rows:
        raise ValueError(f"a has {k} columns and b has {rows} rows: {a.shape} @ {b.shape}")
    if out and out.shape != (m, n):
        raise ValueError(f"out must have the shape {(m, n)}, not {out.shape}")
    for name, view in (("b", b), ("out", out)):
        if view and view.device != a.device:
            raise ValueError(
                f"a is on {a.place} and {name} is on {view.place}; move them to one device"
            )
    return m, n, k


@lru_cache
def _types(a: str, b: str, out: object) -> Problem:
    try:
        return Problem("matmul", (a, b), 1, out_dtype=out)
    except ValueError as error:
        raise TypeError(f"can't multiply {a} by {b}: {error}") from None


def _multiply(
    a: View, b: View, out: View, types: Problem, schedule: str | Schedule | None, backend: str
) -> None:
    if out.device is not None and not out.is_contiguous and out.transposed().is_contiguous:
        a, b, out = b.transposed(), a.transposed(), out.transposed()
    shape = out.shape[0], out.shape[1], a.shape[1]
    (a, a_order), (b, b_order) = _as_stored(a, "nt"), _as_stored(b, "tn")
    arch = backends.default_arch(a.device or 0)
    problem, best = _asked(types, shape, a_order + b_order, arch)
    if schedule is None or isinstance(schedule, str):
        kernel = _kernel(types, problem.layout, best if schedule is None else schedule, arch)
    else:  # a function may depend on anything, so it is run each time
        kernel = build(problem, schedule)
    if out.device is None and any(np.may_share_memory(out.numpy(), x.numpy()) for x in (a, b)):
        a, b = (arrays.view_of(x.numpy().copy(), "a copy") for x in (a, b))
    kernel(a, b, out, backend=backend)


def _as_stored(operand: View, orders: str) -> tuple[View, str]:
    """The first of `orders` in which the operand is contiguous; failing that, the first."""
    views = [(operand if order == "n" else operand.transposed(), order) for order in orders]
    return next((pair for pair in views if pair[0].is_contiguous), views[0])


@lru_cache(maxsize=1024)
def _asked(types: Problem, shape: Shape, layout: str, arch: Arch) -> tuple[Problem, str]:
    problem = replace(types, shape=shape, layout=layout, arch=arch)
    return problem, choose.choose(problem, arch)


@lru_cache(maxsize=256)
def _kernel(types: Problem, layout: str, schedule: str, arch: Arch) -> Kernel:
    """One kernel serves every shape. Built for an aligned one, it makes siblings only on need."""
    return build(replace(types, shape=(8, 8, 8), layout=layout, arch=arch), schedule)


def _fill_with_zeros(out: View) -> None:
    if 0 in out.shape:
        return
    if out.device is None:
        require_writable(out.numpy(), "out")
        out.numpy()[...] = 0
    elif out.is_contiguous or out.transposed().is_contiguous:
        size, stream = out.shape[0] * out.shape[1] * out.item_bytes, arrays.queue_of(out)[0]
        with driver.gpu(out.device):
            driver.call(cu.cuMemsetD8Async, out.address, 0, size, cu.CUstream(stream))
    else:
        raise ValueError("on the GPU, out must be contiguous by rows or by columns")
