"""`tirk.linear` and `tirk.grouped_matmul` with `Quantized` weights."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from intrinsics.archs import Arch
from schedules.choose import decoded

from ..kernel import Kernel, Schedule, build
from ..packing.quantized import Quantized
from ..programs.activations import Layer
from ..programs.quantized import Format, Use, quantized
from ..runtime import arrays, backends
from ..runtime.arrays import View
from . import grouped, launching, linear
from .broadcasting import Shape
from .dispatch import apart, calls
from .operands import is_traced
from .results import Result, require_beside

_HALVES = ("float16", "bfloat16")


class Options(NamedTuple):
    """`is_transposed` sums along N, as the gradient for x does; its columns are in stored order."""

    activation: str | None
    out_dtype: object
    schedule: str | Schedule | None
    backend: str
    is_transposed: bool = False


def result_shape(
    x: Shape, weight: Shape, bias: Shape | None, offsets: Shape | None, is_transposed: bool
) -> Shape:
    *experts, n, k = weight
    n, k = (k, n) if is_transposed else (n, k)
    if offsets is None:
        return linear.result_shape(x, (*experts, n, k), bias)
    if not experts or len(x) != 2 or x[1] != k:
        raise ValueError(f"a must be (rows, K) and b (groups, N, K), and they are {x} and {weight}")
    return grouped.result_shape(x, (*experts, k, n), offsets, "rows")


def result_type(x: str, bias: str | None, out_dtype: object) -> str:
    if x not in _HALVES:
        raise TypeError(f"quantized weights multiply float16 or bfloat16, not {x}; cast it")
    return linear.types_of(x, x, bias, out_dtype, None).out_dtype.carrier


def product(x: Any, weight: Quantized, bias: Any, offsets: Any, out: Any, options: Options) -> Any:
    if is_traced(x, bias, offsets) or linear.is_under_autocast(x):
        from . import torch_quantized

        return torch_quantized.product(x, weight, bias, offsets, out, options)
    return untraced(x, weight, bias, offsets, out, options)


def untraced(x: Any, weight: Quantized, bias: Any, offsets: Any, out: Any, options: Options) -> Any:
    given = x, *weight._arrays, offsets, bias, out, weight._text, *options
    if (known := calls["quantized"].repeat(given)) is not None:
        return known
    activation, out_dtype, schedule, backend, is_transposed = options
    backends.require_known(backend)
    linear.require_activation(activation)
    inputs = arrays.view_of(x, "x")
    stored = [arrays.view_of(array, "weight") for array in weight._arrays]
    added = None if bias is None else arrays.view_of(bias, "bias")
    ends = None if offsets is None else grouped.view_of_offsets(offsets)
    shapes = added and added.shape, ends and ends.shape
    result = Result.of(
        out, "out", result_shape(inputs.shape, weight.shape, *shapes, is_transposed), inputs
    )
    require_beside(inputs, stored[0], "weight", "x")
    if added:
        require_beside(inputs, added, "bias", "x")
    if ends:
        ends = grouped.checked_offsets(ends, inputs)
    output = result.typed(result_type(inputs.dtype, added and added.dtype, result.dtype(out_dtype)))
    if 0 in result.shape:
        return output.finished(x)
    stored_as, k = weight._format, weight.shape[-1]
    if is_transposed and stored_as.is_sorted:
        stored.pop()
    more = [apart(v, "bias", [output.view]) for v in (ends, added and launching.dense(added)) if v]
    layer = Layer(added and added.dtype, activation)
    is_whole = stored_as.is_whole(k)
    use = Use(inputs.dtype, output.view.dtype, is_whole, layer, bool(ends), is_transposed)
    pieces = list(launching.as_matrices(apart(inputs, "x", [output.view]), output.view))
    for left, right in pieces:
        kernel = _kernel_for(stored_as, use, left, right, schedule, backend)
        views = [left, *stored, *more, right]
        kernel(*views, backend=backend)
    if len(pieces) == 1:
        launching.remember(calls["quantized"], given, kernel, views, output)
    return output.finished(x)


def _kernel_for(
    stored_as: Format, use: Use, x: View, y: View, schedule: str | Schedule | None, backend: str
) -> Kernel:
    use, arch = (
        use._replace(dense_rows=launching.dense_rows(x, y)),
        backends.default_arch(x.device or 0),
    )
    if schedule is None:
        shape, sms = (y.shape[0], y.shape[1], x.shape[1]), launching.sm_count(x, backend)
        schedule = decoded.quantized(
            shape, stored_as.stored_bits, use.is_grouped, arch, sms, use.is_transposed
        )
    return (kernel_of if isinstance(schedule, str) else kernel_of.__wrapped__)(
        stored_as, use, schedule, arch
    )


@lru_cache(maxsize=256)
def kernel_of(stored_as: Format, use: Use, schedule: str | Schedule, arch: Arch) -> Kernel:
    return build(quantized(stored_as, use), schedule, arch=arch)
