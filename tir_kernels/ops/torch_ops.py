"""The ops as torch.library has them, for autograd and torch.compile. Imported on first need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..runtime.arrays import refuse_tangent
from . import matmul as plain
from .broadcasting import result_shape


@torch.library.custom_op("tirk::matmul", mutates_args=())
def _matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    out_dtype: str | None,
    precision: str | None,
    accumulate: str | None,
    schedule: str | None,
    backend: str,
) -> Tensor:
    options = out_dtype, precision, accumulate
    return plain.untraced_matmul(a, b, (scale_a, scale_b), options, None, schedule, backend)


@_matmul.register_fake
def _matmul_result(a: Tensor, b: Tensor, scale_a: Any, scale_b: Any, *options: Any) -> Tensor:
    scaled = scale_a is not None or scale_b is not None
    types = plain.types_of(_name(a.dtype), _name(b.dtype), *options[:3], scaled)
    shape = result_shape(tuple(a.shape), tuple(b.shape))
    return a.new_empty(shape, dtype=getattr(torch, types.out_dtype.carrier))


@torch.library.custom_op("tirk::binary_matmul", mutates_args=())
def _binary_matmul(a: Tensor, b: Tensor, op: str, schedule: str | None, backend: str) -> Tensor:
    return plain.untraced_binary_matmul(a, b, op, None, schedule, backend)


@_binary_matmul.register_fake
def _binary_result(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return a.new_empty(result_shape(tuple(a.shape), tuple(b.shape)), dtype=torch.int32)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.precision, ctx.backend = inputs[5], inputs[8]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, *scales = ctx.saved_tensors
    wide = torch.float64 if a.dtype == torch.float64 else torch.float32
    # bfloat16 holds every 8-bit value, and a gradient needs its range.
    narrow = a.dtype if a.dtype.itemsize > 1 else torch.bfloat16
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    grad = grad[..., None] if b.ndim == 1 else grad
    grad = grad.unsqueeze(-2) if a.ndim == 1 else grad
    factors = [
        1 if scale is None else scale.to(grad.device, wide).reshape(shape)
        for scale, shape in zip(scales, ((-1, 1), (1, -1)), strict=True)
    ]

    def product(x: Tensor, y: Tensor, dtype: Any) -> Tensor:
        options = _name(dtype), ctx.precision, None, None, ctx.backend
        return _matmul(x.to(narrow), y.to(narrow), None, None, *options)

    def summed(x: Tensor, y: Tensor, like: Tensor) -> Tensor:
        """x @ y, added up over the batch axes that `like` was broadcast along."""
        if like.ndim == 2 and x.ndim == y.ndim > 2 and x.shape[:-2] == y.shape[:-2]:
            x, y = x.mT.flatten(0, -2).T, y.flatten(0, -2)  # the batch as more of K
        is_whole = result_shape(tuple(x.shape), tuple(y.shape)) == tuple(like.shape)
        return product(x, y, narrow if is_whole else wide).sum_to_size(like.shape)

    found: list[Any] = [None] * 4
    of_sums = grad if all(scale is None for scale in scales) else grad * (factors[0] * factors[1])
    if ctx.needs_input_grad[0]:
        found[0] = summed(of_sums, right.mT, left)
    if ctx.needs_input_grad[1]:
        found[1] = summed(left.mT, of_sums, right)
    if any(ctx.needs_input_grad[2:4]):
        weighted = grad * product(left, right, wide)
        for i in (0, 1):
            if ctx.needs_input_grad[2 + i]:
                found[2 + i] = (weighted * factors[1 - i]).sum_to_size(factors[i].shape)  # type: ignore[union-attr]
    gradients = [
        None if x is None else x.reshape(like.shape).to(like)
        for x, like in zip(found, (a, b, *scales), strict=True)
    ]
    return (*gradients, *[None] * 5)


_matmul.register_autograd(_gradients, setup_context=_remember)


def matmul(
    a: Any,
    b: Any,
    scales: tuple[Any, Any],
    options: tuple[Any, Any, Any],
    out: Any,
    schedule: Any,
    backend: str,
) -> Any:
    if not _is_expressible(a, b, out, schedule):
        return _outside_graphs(plain.untraced_matmul, a, b, scales, options, out, schedule, backend)
    tensors = [x if x is None or isinstance(x, Tensor) else _on_host(x) for x in scales]
    if not torch.compiler.is_compiling():
        for name, x in zip(("a", "b", "scale_a", "scale_b"), (a, b, *tensors), strict=True):
            if x is not None:
                refuse_tangent(x, name)
    return _matmul(a, b, *tensors, *[_name(option) for option in options], schedule, backend)


def binary_matmul(a: Any, b: Any, op: str, out: Any, schedule: Any, backend: str) -> Any:
    if not _is_expressible(a, b, out, schedule):
        return _outside_graphs(plain.untraced_binary_matmul, a, b, op, out, schedule, backend)
    return _binary_matmul(a, b, op, schedule, backend)


def _on_host(numbers: Any) -> Tensor:
    """Whatever torch's default device is: there a scalar is read without waiting for the GPU."""
    return torch.tensor(numbers, dtype=torch.float64, device="cpu")


def _is_expressible(a: Any, b: Any, out: Any, schedule: Any) -> bool:
    are_tensors = isinstance(a, Tensor) and isinstance(b, Tensor)
    return are_tensors and out is None and (schedule is None or isinstance(schedule, str))


@torch.compiler.disable
def _outside_graphs(function: Callable[..., Any], *arguments: Any) -> Any:
    """There a tensor that needs a gradient is refused."""
    return function(*arguments)


def _name(option: Any) -> Any:
    if option is None or isinstance(option, str):
        return option
    return option.__name__ if isinstance(option, type) else str(option).removeprefix("torch.")
