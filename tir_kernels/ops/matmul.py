"""`tirk.matmul` and `tirk.binary_matmul`."""

from __future__ import annotations

import math
import sys
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from intrinsics.dtypes import B1
from schedules.problem import BITOPS, SCALAR

from ..kernel import Schedule
from ..packing import device
from ..problem import Problem
from ..runtime import arrays, backends, driver, queues
from ..runtime.arrays import View
from ..runtime.shortcuts import Launched
from .broadcasting import result_shape
from .dispatch import multiply, shortcuts
from .operands import Matrix, Scale

_BITS = (B1.name, B1.carrier)
_UNSCALED = Scale(), Scale()
_result_shape = lru_cache(maxsize=1024)(result_shape)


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
    """`a @ b`, times the scales, by numpy.matmul's rules, for any type from float64 to int4.

    `precision="tf32"` lets float32 use the tensor cores. `accumulate` may be "float16", or for fp8
    "fast". A scale is a scalar, or has a value for each row of `a` or column of `b`. The result is
    of the inputs' kind and device; its type is `out_dtype`, or `out`'s, or follows from theirs.
    """
    scales, options = (scale_a, scale_b), (out_dtype, precision, accumulate)
    if _is_traced(a, b, scale_a, scale_b):
        from . import torch_ops

        return torch_ops.matmul(a, b, scales, options, out, schedule, backend)
    return untraced_matmul(a, b, scales, options, out, schedule, backend)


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

    They are bool arrays, or Packed b1. The result is int32, of the inputs' kind and device.
    """
    if _is_traced(a, b):
        from . import torch_ops

        return torch_ops.binary_matmul(a, b, op, out, schedule, backend)
    return untraced_binary_matmul(a, b, op, out, schedule, backend)


def _is_traced(*given: Any) -> bool:
    """Whether torch has to see the call: to record it, for a gradient, or on special tensors."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_compiling():
        return True
    for x in given:
        if x is not None and isinstance(x, torch.Tensor):
            is_plain = type(x) is torch.Tensor or type(x) is torch.nn.Parameter
            if not is_plain or (x.requires_grad and torch.is_grad_enabled()):
                return True
    native = torch._C
    # make_fx and its like, torch.jit.trace, and torch.vmap.
    return bool(
        native._len_torch_dispatch_stack()
        or native._is_tracing()
        or native._are_functorch_transforms_active()
    )


def untraced_matmul(
    a: Any,
    b: Any,
    scales: tuple[Any, Any],
    options: tuple[object, object, object],
    out: Any,
    schedule: str | Schedule | None,
    backend: str,
) -> Any:
    given = a, b, *scales, out, *options, schedule, backend
    if (result := shortcuts.run(given)) is not None:
        return result
    left, right, target, shape = _matrices(a, b, out)
    if left.dtype in _BITS or right.dtype in _BITS:
        raise TypeError(
            f"matmul takes no bits, and got {left.dtype} and {right.dtype}; to count those that"
            ' two matrices share, use binary_matmul(a, b, op="and")'
        )
    (scale_a, scale_b), (out_dtype, precision, accumulate) = scales, options
    if out_dtype is None and target:
        out_dtype = target.dtype
    scaled = scale_a is not None or scale_b is not None
    types = types_of(left.dtype, right.dtype, out_dtype, precision, accumulate, scaled)
    factors = _UNSCALED
    if scaled:
        rows, columns = math.prod(left.shape[-2:-1]), math.prod(right.shape[1:][-1:])
        factors = (
            Scale.of(scale_a, "scale_a", (rows, 1), left.view, types.scale_dtype),
            Scale.of(scale_b, "scale_b", (1, columns), left.view, types.scale_dtype),
        )
    result, launched = _product(left, right, factors, out, target, shape, types, schedule, backend)
    if launched:
        shortcuts.remember(given, launched, None if target else result)
    return result


def untraced_binary_matmul(
    a: Any, b: Any, op: str, out: Any, schedule: str | Schedule | None, backend: str
) -> Any:
    left, right, target, shape = _matrices(a, b, out)
    if left.dtype not in _BITS or right.dtype not in _BITS:
        raise TypeError(
            f"binary_matmul takes bool matrices or Packed b1, not {left.dtype} and {right.dtype};"
            " compare with 0 first, or wrap packed words in tirk.Packed"
        )
    bitop = str(op).strip().lower()
    if bitop not in BITOPS:
        raise ValueError(f"op {op!r} is not supported; use one of {', '.join(BITOPS)}")
    types = _binary_types(bitop)
    return _product(left, right, _UNSCALED, out, target, shape, types, schedule, backend)[0]


def _matrices(a: Any, b: Any, out: Any) -> tuple[Matrix, Matrix, View | None, tuple[int, ...]]:
    left, right = Matrix.of(a, "a", 1), Matrix.of(b, "b", 0)
    target = None if out is None else arrays.view_of(out, "out")
    shape = _result_shape(left.shape, right.shape)
    if target and target.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {target.shape}")
    for name, view in (("b", right.view), ("out", target)):
        if view and view.device != left.view.device:
            raise ValueError(
                f"a is on {left.view.place} and {name} is on {view.place}; move them to one device"
            )
    return left, right, target, shape


@lru_cache
def types_of(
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
    shape: tuple[int, ...],
    types: Problem,
    schedule: str | Schedule | None,
    backend: str,
) -> tuple[Any, Launched | None]:
    if backend != "auto":
        backends.requested(backend)
    k, carrier = a.shape[-1], types.out_dtype.carrier
    if target is None:
        out = arrays.empty_beside(a.view, shape, carrier)
    elif target.dtype != carrier:
        raise TypeError(f"out is {target.dtype}, and the result is to be {carrier}")
    result, launched = target or arrays.view_of(out, "out"), None
    if k == 0 or 0 in shape:
        _fill_with_zeros(result)
    else:
        left, right = a.stored(types.dtype, -1), b.stored(types.b_dtype, -2)
        launched = multiply(left, right, scales, result, types, k, schedule, backend)
    if target:
        arrays.note_written(out)
        return out, launched
    is_number = not shape and isinstance(out, np.ndarray)
    return out[()] if is_number else arrays.of_kind(out, a.array), launched


def _fill_with_zeros(out: View) -> None:
    if 0 in out.shape:
        return
    arrays.require_writable(out, "out")
    if out.device is None:
        out.numpy()[...] = 0
    elif out.is_contiguous:
        size = math.prod(out.shape) * out.item_bytes
        with queues.queue_for([out]) as (stream, _):
            driver.call(cu.cuMemsetD8Async, out.address, 0, size, cu.CUstream(stream))
    else:
        device.zero(out)
