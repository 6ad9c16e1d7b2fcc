"""The golden of x @ w.T, for weights that are quantized, sparse or scaled along K."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ..runtime.arrays import Array, numpy_type
from . import bounds, inputs
from .expected import Interval


def interval(
    x: Array, w: Array, operand: str, out_dtype: str, is_decoded: bool = False, fast: bool = False
) -> Interval:
    """`x` and `w` are the true values, scales included, and `operand` is what tensor cores take.

    A decoded weight has been rounded to that type twice at most: as a scale, and as a product.
    """
    left, right = x.astype(np.float64), w.astype(np.float64)
    value, size = left @ right.T, np.abs(left) @ np.abs(right).T
    if not inputs.is_float(operand):
        exact = value.astype(np.float32) if inputs.is_float(out_dtype) else value
        exact = exact.astype(numpy_type(out_dtype)).astype(np.float64)
        return Interval(exact, exact)
    error = size * bounds.sum_error(x.shape[-1], "float32", operand, fast)
    if is_decoded:
        least = float(ml_dtypes.finfo(numpy_type(operand)).smallest_subnormal)
        error += size * inputs.epsilon(operand) + least * np.abs(left).sum(-1, keepdims=True)
    low, high = ((value + sign * error).astype(numpy_type(out_dtype)) for sign in (-1, 1))
    return Interval(low.astype(np.float64), high.astype(np.float64))
