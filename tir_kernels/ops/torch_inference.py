"""The sparse and block-scaled products as torch.library has them. Neither has a gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..packing.sparse import Sparse
from . import linear, scaled_along_k, sparse
from .torch_common import is_expressible, name_of, outside_graphs, refuse_tangents


@torch.library.custom_op("tirk::sparse_linear", mutates_args=())
def _sparse_linear(
    x: Tensor,
    values: Tensor,
    metadata: Tensor,
    bias: Tensor | None,
    k: int,
    activation: str | None,
    out_dtype: str | None,
    schedule: str | None,
    backend: str,
    accumulate: str | None,
) -> Tensor:
    options = sparse.Options(activation, out_dtype, schedule, backend, accumulate)
    return sparse.untraced(x, Sparse(values, metadata, k), bias, None, options)


@_sparse_linear.register_fake
def _sparse_result(x: Tensor, values: Tensor, _: Any, bias: Any, k: int, *options: Any) -> Tensor:
    bias_shape, bias_type = (None, None) if bias is None else (tuple(bias.shape), bias.dtype)
    shape = linear.result_shape(tuple(x.shape), (values.shape[0], k), bias_shape)
    activation, out_dtype, *_, accumulate = options
    of_x, of_weight, of_bias = map(name_of, (x.dtype, values.dtype, bias_type))
    types = sparse.types_of(of_x, of_weight, of_bias, activation, out_dtype, accumulate)
    return x.new_empty(shape, dtype=getattr(torch, types.out_dtype.carrier))


def sparse_linear(x: Any, weight: Sparse, bias: Any, out: Any, options: sparse.Options) -> Any:
    activation, out_dtype, schedule, backend, accumulate = options
    is_tensor = bias is None or isinstance(bias, Tensor)
    if not (is_expressible(x, weight._values, out, schedule) and is_tensor):
        return outside_graphs(sparse.untraced, x, weight, bias, out, options)
    refuse_tangents(x=x, bias=bias)
    rest = weight._k, activation, name_of(out_dtype), schedule, backend, accumulate
    return _sparse_linear(x, weight._values, weight._metadata, bias, *rest)


@torch.library.custom_op("tirk::scaled_matmul", mutates_args=())
def _scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offsets: Tensor | None,
    block: int,
    out_dtype: str | None,
    schedule: str | None,
    backend: str,
) -> Tensor:
    options = scaled_along_k.Options(block, out_dtype, schedule, backend)
    return scaled_along_k.untraced(a, b, (scale_a, scale_b), offsets, None, options)


@_scaled_matmul.register_fake
def _scaled_result(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    _, _, offsets, _, out_dtype, _, _ = rest
    ends = None if offsets is None else tuple(offsets.shape)
    shape = scaled_along_k.result_shape(tuple(a.shape), tuple(b.shape), ends)
    types = scaled_along_k.types_of(name_of(a.dtype), name_of(b.dtype), out_dtype)
    return a.new_empty(shape, dtype=getattr(torch, types.out_dtype.carrier))


def scaled_matmul(
    a: Any, b: Any, scales: tuple[Any, Any], offsets: Any, out: Any, options: scaled_along_k.Options
) -> Any:
    block, out_dtype, schedule, backend = options
    if not (is_expressible(a, b, out, schedule) and is_expressible(*scales, None, None)):
        return outside_graphs(scaled_along_k.untraced, a, b, scales, offsets, out, options)
    refuse_tangents(a=a, b=b, scale_a=scales[0], scale_b=scales[1])
    ends = None if offsets is None else torch.as_tensor(offsets)
    return _scaled_matmul(a, b, *scales, ends, block, name_of(out_dtype), schedule, backend)
