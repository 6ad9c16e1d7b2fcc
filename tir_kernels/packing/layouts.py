"""Rearranging quantized weights, in host memory, to and from what `programs.quantized` reads."""

from __future__ import annotations

from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..programs.quantized import (
    E5M3,
    E5M3_PER_WORD,
    E5M3_SHORTFALL,
    SLAB_ROWS,
    SLAB_WORDS,
    SMALL_SCALE,
    Format,
    Stored,
)
from ..runtime.arrays import Array

_E2M1_SIGN = 8
_E5M3_SHIFT = 7
# float16 holds a scale of each type as well as the type does, from this size up.
_LEAST_IN_FLOAT16 = {"float16": 0.0, "bfloat16": 2.0**-17, "float32": 2.0**-14}
# From (..., slab, upper half, row, block, word, eighth, column, odd k) to the order of the bits.
_TO_THREADS = (3, 0, 2, 6, 4, 7, 5, 1)


class Plain(NamedTuple):
    """Weights in their natural order: `codes` is (..., N, K) bytes, and the rest (..., N, groups).

    Without `zeros`, those of "uint4" are 8. `factor` multiplies each expert's weights, and `order`
    has the k that each column of the codes stands for.
    """

    code: str
    codes: Array
    scales: Array
    group: int
    zeros: Array | None = None
    factor: Array | None = None
    order: Array | None = None

    def dense(self) -> Array:
        k = self.codes.shape[-1]

        def spread(values: Array) -> Array:
            return values.astype(np.float32)[..., np.arange(k) // self.group]

        kinds = {"uint4": np.uint8, "int8": np.int8, "e2m1": ml_dtypes.float4_e2m1fn}
        values = self.codes.view(kinds[self.code]).astype(np.float32)
        values -= 8 * (self.code == "uint4") if self.zeros is None else spread(self.zeros)
        with np.errstate(over="ignore", invalid="ignore"):
            values *= spread(self.scales)
            if self.factor is not None:
                values *= self.factor[..., None, None]
        return values if self.order is None else values[..., np.argsort(self.order)]


def rearranged(plain: Plain) -> tuple[Format, Stored]:
    code, codes, scales, group, zeros, factor, order = plain
    if zeros is not None and (zeros == 8 * (code == "uint4")).all():
        zeros = None
    if zeros is not None:
        zeros = _by_columns(zeros.astype(np.int8))
    factors, length, is_wide, is_small = None, None, False, False
    if factor is not None:  # NVFP4
        codes, scales = _with_unsigned_scales(codes, scales.astype(np.float16), group)
        scale_type, length = E5M3, group
        factors = np.broadcast_to(factor[..., None] * E5M3_SHORTFALL, codes.shape[:-1])
    elif scales.shape[-1] == 1 and code != "e2m1":
        scale_type, factors = None, scales[..., 0]
    else:
        scale_type, length = scales.dtype.name, group
        sizes = np.abs(scales.astype(np.float32))
        is_wide = bool(
            ((sizes > 65504) | (sizes < _LEAST_IN_FLOAT16[scale_type]) & (sizes > 0)).any()
        )
        is_small = code == "e2m1" and not is_wide and bool((sizes <= SMALL_SCALE).all())
    has = zeros is not None, factors is not None, order is not None
    stored_as = Format(code, length, scale_type, *has, is_wide, is_small)
    return stored_as, Stored(
        _in_thread_order(codes, stored_as),
        _by_columns(scales) if scale_type else None,
        zeros,
        None if factors is None else factors.astype(np.float32),
        None if order is None else order.astype(np.int32),
    )


def restored(stored_as: Format, stored: Stored, n: int, k: int) -> Plain:
    def by_rows(values: Array) -> Array:
        return np.ascontiguousarray(values.swapaxes(-1, -2)[..., :n, :])

    codes, factor = _in_natural_order(stored.codes, stored_as)[..., :n, :k], None
    scales = by_rows(stored.scales) if stored_as.scale_type else stored.factors[..., None]
    if stored_as.scale_type == E5M3:
        scales = (scales.view(np.uint8).astype(np.uint16) << _E5M3_SHIFT).view(np.float16)
        factor = stored.factors[..., 0] / E5M3_SHORTFALL
    zeros = by_rows(stored.zeros) if stored_as.has_zeros else None
    return Plain(stored_as.code, codes, scales, stored_as.group or k, zeros, factor, stored.order)


def _with_unsigned_scales(codes: Array, scales: Array, group: int) -> tuple[Array, Array]:
    """A scale's sign goes to its codes, and so does its being 0, which the bytes can't say."""
    own = scales[..., np.arange(codes.shape[-1]) // group]
    codes = np.where(own == 0, 0, codes ^ (own < 0) * np.uint8(_E2M1_SIGN)).astype(np.uint8)
    octets = (np.abs(scales).view(np.uint16) >> _E5M3_SHIFT).astype(np.uint8)
    return codes, _padded(octets, 1, E5M3_PER_WORD).view(np.int32)


def _padded(values: Array, rows: int, columns: int) -> Array:
    excess = [
        (0, -size % unit) for size, unit in zip(values.shape[-2:], (rows, columns), strict=True)
    ]
    return np.ascontiguousarray(np.pad(values, [(0, 0)] * (values.ndim - 2) + excess))


def _by_columns(values: Array) -> Array:
    return _padded(values.swapaxes(-1, -2), 1, SLAB_ROWS)


def _axes(stored_as: Format, slabs: int, blocks: int) -> tuple[int, ...]:
    return slabs, 2, 8, blocks, 4, 8 // stored_as.bits, 4, 2


def _in_thread_order(codes: Array, stored_as: Format) -> Array:
    whole = _padded(codes, SLAB_ROWS, stored_as.block)
    *experts, n, k = whole.shape
    slabs, blocks = n // SLAB_ROWS, k // stored_as.block
    split = whole.reshape(-1, *_axes(stored_as, slabs, blocks))
    moved = split.transpose(0, *(axis + 1 for axis in _TO_THREADS))
    octets = moved if stored_as.bits == 8 else moved[..., 0] | moved[..., 1] << 4
    return np.ascontiguousarray(octets).reshape(*experts, blocks, slabs, -1).view(np.int32)


def _in_natural_order(words: Array, stored_as: Format) -> Array:
    *experts, blocks, slabs, _ = words.shape
    assert words.shape[-1] == SLAB_WORDS
    octets = words.view(np.uint8)
    codes = octets if stored_as.bits == 8 else np.stack([octets & 15, octets >> 4], -1)
    sizes = _axes(stored_as, slabs, blocks)
    moved = codes.reshape(-1, *(sizes[axis] for axis in _TO_THREADS))
    split = moved.transpose(0, *(np.argsort(_TO_THREADS) + 1))
    return split.reshape(*experts, slabs * SLAB_ROWS, blocks * stored_as.block)
