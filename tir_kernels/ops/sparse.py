"""`tirk.linear` with `Sparse` weights."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from intrinsics.archs import Arch
from schedules.choose import decoded

from ..kernel import Kernel, Schedule, build
from ..packing.sparse import Sparse
from ..problem import Problem
from ..programs.activations import Layer
from ..programs.sparse import sparse
from ..runtime import arrays, backends
from . import launching, linear, matmul
from .dispatch import apart, calls
from .operands import is_traced
from .results import Result, require_beside


class Options(NamedTuple):
    activation: str | None
    out_dtype: object
    schedule: str | Schedule | None
    backend: str
    accumulate: str | None


def product(x: Any, weight: Sparse, bias: Any, out: Any, options: Options) -> Any:
    if is_traced(x, bias):
        from . import torch_inference

        return torch_inference.sparse_linear(x, weight, bias, out, options)
    return untraced(x, weight, bias, out, options)


def types_of(
    x: str,
    weight: str,
    bias: str | None,
    activation: str | None,
    out: object,
    accumulate: str | None = None,
) -> Problem:
    """Integers with a bias or an activation give float32 by default, as with scales."""
    linear.require_activation(activation)
    linear.require_bias_type(bias)
    return matmul.types_of(x, weight, out, None, accumulate, bool(bias or activation))


def untraced(x: Any, weight: Sparse, bias: Any, out: Any, options: Options) -> Any:
    given = x, weight._values, weight._metadata, bias, out, weight._k, *options
    if (known := calls["sparse"].repeat(given)) is not None:
        return known
    activation, out_dtype, schedule, backend, accumulate = options
    backends.require_known(backend)
    inputs, stored = arrays.view_of(x, "x"), [arrays.view_of(v, "weight") for v in given[1:3]]
    added = None if bias is None else arrays.view_of(bias, "bias")
    shape = linear.result_shape(inputs.shape, weight.shape, added and added.shape)
    require_beside(inputs, stored[0], "weight", "x")
    if added:
        require_beside(inputs, added, "bias", "x")
    result, layer = Result.of(out, "out", shape, inputs), Layer(added and added.dtype, activation)
    types = types_of(inputs.dtype, stored[0].dtype, *layer[:2], result.dtype(out_dtype), accumulate)
    output = result.typed(types.out_dtype.carrier)
    if 0 in shape:
        return output.finished(x)
    more = [apart(launching.dense(added), "bias", [output.view])] if added else []
    arch = backends.default_arch(inputs.device or 0)
    pieces = list(launching.as_matrices(apart(inputs, "x", [output.view]), output.view))
    for left, right in pieces:
        sms = launching.sm_count(left, backend)
        chosen = schedule or decoded.sparse((left.shape[0], *weight.shape), types.dtype, arch, sms)
        builder = kernel_of if isinstance(chosen, str) else kernel_of.__wrapped__
        kernel = builder(types, layer, launching.dense_rows(left, right), chosen, arch)
        views = [left, *stored, *more, right]
        kernel(*views, backend=backend)
    if len(pieces) == 1:
        launching.remember(calls["sparse"], given, kernel, views, output)
    return output.finished(x)


@lru_cache(maxsize=256)
def kernel_of(
    types: Problem,
    layer: Layer,
    dense_rows: tuple[bool, bool] | None,
    schedule: str | Schedule,
    arch: Arch,
) -> Kernel:
    return build(sparse(types, layer, dense_rows), schedule, arch=arch)
