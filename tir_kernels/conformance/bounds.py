"""How far another GPU's result may be from Hopper's, whose rounding it need not share."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from intrinsics import Form
from intrinsics.dtypes import DType
from intrinsics.registers import Array

# Ada's and Hopper's fp8 tensor cores keep only this many fraction bits while they add.
_FP8_SUM_BITS = 13


def within_bound(
    form: Form, inputs: tuple[Array, Array, Array], got: Array, hopper: Array
) -> Array:
    """Which entries of `got` a correct GPU could give for the dense a, b and c.

    Let S be the sum of the terms' magnitudes, and p the fraction bits that a sum keeps. In any
    order and grouping, each of the k products and C is cut once by less than S 2^-p, and each of at
    most k partial sums is rounded by as little; in the subnormal range, by the least subnormal. Two
    GPUs that both obey this differ by at most twice as much. Where S nears the largest number, the
    order decides what overflows, and anything goes. Elsewhere NaN and infinities must agree.
    """
    with np.errstate(all="ignore"):
        a, b, c = (_magnitudes(x, t) for x, t in zip(inputs, (form.a, form.b, form.c), strict=True))
        total = a @ b + c
        limits = ml_dtypes.finfo(form.d.numpy)
        kept = (
            min(form.d.fraction_bits, _FP8_SUM_BITS) if form.a.bits == 8 else form.d.fraction_bits
        )
        step = total * 2.0**-kept + float(limits.smallest_subnormal)
        got, hopper = got.astype(np.float64), hopper.astype(np.float64)
        close = np.abs(got - hopper) <= 2 * (2 * form.stored_k + 1) * step
        same = (got == hopper) | np.isnan(got) & np.isnan(hopper)
        return np.asarray(close | same | (total > float(limits.max) / 2))


def _magnitudes(values: Array, dtype: DType) -> Array:
    """Of the finite values. Terms are aligned by stored exponent, so subnormals count as normal."""
    sizes = np.nan_to_num(np.abs(values.astype(np.float64)), nan=0, posinf=0)
    least_normal = float(ml_dtypes.finfo(dtype.numpy).smallest_normal)
    return np.where(sizes == 0, 0, np.maximum(sizes, least_normal))
