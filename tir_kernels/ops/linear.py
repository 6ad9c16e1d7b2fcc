"""`tirk.linear`: a matmul with its bias and activation, in one launch."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

from ..kernel import Schedule
from ..packing.quantized import Quantized
from ..packing.sparse import Sparse
from ..problem import Problem
from ..programs.activations import ACTIVATIONS
from ..runtime import arrays, backends
from ..runtime.arrays import View
from .broadcasting import Shape
from .dispatch import Operands, calls, multiply
from .matmul import types_of as types_of_matmul
from .operands import is_traced
from .results import Output, Result, require_beside

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    out_dtype: object = None,
    precision: object = None,
    accumulate: str | None = None,
    out: Any = None,
    schedule: str | Schedule | None = None,
    backend: str = "auto",
) -> Any:
    """activation(x @ weight.T + bias), where `weight` is (N, K). It follows torch's autocast.

    The activation is "relu", "gelu" or "silu". It and the bias are applied to the unrounded sums.
    `weight` may be `Quantized` or `Sparse`. For `Sparse` fp8, `accumulate` is as `matmul`'s.
    """
    if accumulate is not None and not isinstance(weight, Sparse):
        raise ValueError("accumulate is for Sparse weights; leave it out, or use matmul")
    if isinstance(weight, Quantized | Sparse):
        from . import quantized, sparse

        if precision is not None:
            raise ValueError(f"precision is for float32 weights, not {weight}; leave it out")
        own = activation, out_dtype, schedule, backend
        if isinstance(weight, Sparse):
            return sparse.product(x, weight, bias, out, sparse.Options(*own, accumulate))
        return quantized.product(x, weight, bias, None, out, quantized.Options(*own))
    options = activation, out_dtype, precision
    if is_traced(x, weight, bias) or is_under_autocast(x):
        from . import torch_linear

        return torch_linear.linear(x, weight, bias, options, out, schedule, backend)
    return untraced(x, weight, bias, options, out, schedule, backend)


def is_under_autocast(x: Any) -> bool:
    return arrays.is_torch(x) and sys.modules["torch"]._C._is_any_autocast_enabled()


def untraced(
    x: Any,
    weight: Any,
    bias: Any,
    options: tuple[Any, object, object],
    out: Any,
    schedule: str | Schedule | None,
    backend: str,
) -> Any:
    given = x, weight, None, None, None, out, None, bias, *options, schedule, backend
    if (known := calls["linear"].repeat(given)) is not None:
        return known
    backends.require_known(backend)
    activation, out_dtype, precision = options
    require_activation(activation)
    inputs, weights = arrays.view_of(x, "x"), arrays.view_of(weight, "weight")
    added = None if bias is None else arrays.view_of(bias, "bias")
    shape = result_shape(inputs.shape, weights.shape, added and added.shape)
    require_beside(inputs, weights, "weight", "x")
    if added:
        require_beside(inputs, added, "bias", "x")
    result = Result.of(out, "out", shape, inputs)
    bias_type = added and added.dtype
    types = types_of(inputs.dtype, weights.dtype, bias_type, result.dtype(out_dtype), precision)
    output = result.typed(types.out_dtype.carrier)
    if 0 in shape:
        return output.finished(x)
    has_terms = inputs.shape[-1] > 0
    if not has_terms:
        inputs, weights = _one_zero_term(inputs), _one_zero_term(weights)
    operands = Operands(inputs, weights.transposed(), output.view, bias=added)
    launched = multiply(operands, types, inputs.shape[-1], schedule, backend, activation)
    if launched and has_terms:
        calls["linear"].remember(given, launched, [output.array] * output.is_new)
    return output.finished(x)


def require_activation(name: object) -> None:
    if name is not None and not (isinstance(name, str) and name in ACTIVATIONS):
        choices = ", ".join(map(repr, ACTIVATIONS))
        raise ValueError(f"activation {name!r} is not supported; use None or one of {choices}")


def result_shape(x: Shape, weight: Shape, bias: Shape | None) -> Shape:
    if not x or len(weight) != 2 or x[-1] != weight[1]:
        raise ValueError(f"x must be (..., K) and weight (N, K), and they are {x} and {weight}")
    if bias is not None and bias != weight[:1]:
        raise ValueError(f"bias must have the shape {weight[:1]}, not {bias}")
    return *x[:-1], weight[0]


@lru_cache
def types_of(x: str, weight: str, bias: str | None, out: object, precision: object) -> Problem:
    types = types_of_matmul(x, weight, out, precision, None, False)
    if not (types.dtype.is_float and types.out_dtype.is_float):
        raise TypeError(f"linear takes floats, not {x}; for integers use matmul")
    require_bias_type(bias)
    return types


def require_bias_type(bias: str | None) -> None:
    if bias is not None and bias not in _FLOATS:
        raise TypeError(f"bias must be one of {', '.join(_FLOATS)}, not {bias}")


def _one_zero_term(operand: View) -> View:
    """With K = 0 the bias and the activation still have to be applied."""
    made = arrays.empty_beside(operand, (*operand.shape[:-1], 1), operand.dtype)
    zeros = Output(made, arrays.view_of(made, "the zeros"), True)
    zeros.fill(0)
    return zeros.view
