"""The programs that a soak draws beside Problems, each with its data and its golden."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tvm import tirx

from intrinsics.archs import Arch
from schedules.choose import decoded
from schedules.problem import Problem, Shape

from ..golden import inputs, program, weights
from ..golden.expected import Case, Interval, Sampled
from ..packing.quantized import KINDS, quantize
from ..packing.sparse import sparsify
from ..programs import gallery
from ..programs.quantized import Use, quantized
from ..programs.scaled_along_k import Scaling, scaled_along_k
from ..programs.sparse import sparse
from ..runtime.arrays import Array

BLOCK_SCALED, SPARSE = "block-scaled", "sparse"
WEIGHTS = (*KINDS, SPARSE, BLOCK_SCALED)
_SIDE, _SAMPLES = 14, 24


def _convolution(shape: Shape, dtype: str) -> tirx.PrimFunc:
    """It has about as many tiles as the shape. Few channels keep the golden quick."""
    pixels, channels = min(shape[0] * shape[1] // 128, 2**16), 32 if shape[2] % 64 else 64
    return gallery.convolution(-(-pixels // _SIDE**2), _SIDE, channels, dtype=dtype)


FUSED: dict[str, Callable[..., tirx.PrimFunc]] = {
    "gated": gallery.gated,
    "gated int4": gallery.gated_int4,
    "chained": gallery.chained,
    "gathered": gallery.gathered,
    "triangular": gallery.triangular,
    "causal": gallery.causal,
    "rope": gallery.rope,
    "squares": gallery.with_squares,
    "convolution": _convolution,
}


@dataclass(frozen=True)
class Layer:
    """`kind` is one of WEIGHTS or FUSED, and `dtype` the activations'. `group` is along K."""

    kind: str
    dtype: str
    arch: Arch
    shape: Shape = (1, 1, 1)
    group: int | None = None
    has_zero_points: bool = False

    def __str__(self) -> str:
        group = f" in groups of {self.group}" * bool(self.group)
        return f"{self.kind}{group}, {self.dtype}, {'x'.join(map(str, self.shape))}"


@dataclass(frozen=True)
class Prepared:
    """`schedule` is the one that the layer's op would choose."""

    func: tirx.PrimFunc
    case: Callable[[], Case]
    schedule: str | None = None


def prepared(layer: Layer, seed: int, sm_count: int) -> Prepared:
    if layer.kind in FUSED:
        func = FUSED[layer.kind](layer.shape, dtype=layer.dtype)
        return Prepared(func, partial(program.exact_case, func, {}, seed))
    prepare = {SPARSE: _sparse, BLOCK_SCALED: _block_scaled}.get(layer.kind, _quantized)
    return prepare(layer, np.random.default_rng(seed), sm_count)


def _quantized(layer: Layer, rng: np.random.Generator, sm_count: int) -> Prepared:
    (m, n, k), dtype = layer.shape, layer.dtype
    x, w = inputs.random_values(rng, (m, k), dtype), rng.standard_normal((n, k), np.float32)
    weight = quantize(w, layer.kind, group=layer.group, zero_point=layer.has_zero_points)
    stored_as = weight._format
    use = Use(dtype, dtype, stored_as.is_whole(k))
    return Prepared(
        quantized(stored_as, use),
        lambda: _case([x, *weight._arrays], x, weight.dense(), dtype, is_decoded=True),
        decoded.quantized(layer.shape, stored_as.stored_bits, False, layer.arch, sm_count),
    )


def _sparse(layer: Layer, rng: np.random.Generator, sm_count: int) -> Prepared:
    (m, n, k), types = layer.shape, Problem(dtype=layer.dtype)
    x, w = (inputs.random_values(rng, (rows, k), layer.dtype) for rows in (m, n))
    pruned = rng.permuted(np.broadcast_to([True, True, False, False], (n, -(-k // 4), 4)), axis=-1)
    w[pruned.reshape(n, -1)[:, :k]] = 0
    weight = sparsify(w)
    return Prepared(
        sparse(types),
        partial(_case, [x, weight._values, weight._metadata], x, w, types.out_dtype.carrier),
        decoded.sparse(layer.shape, types.dtype, layer.arch, sm_count),
    )


def _block_scaled(layer: Layer, rng: np.random.Generator, sm_count: int) -> Prepared:
    (m, n, k), types, block = layer.shape, Problem(dtype=layer.dtype), layer.group or 1
    x, w = (inputs.random_values(rng, (rows, k), layer.dtype) for rows in (m, n))
    of_x, of_w = (
        rng.uniform(0.5, 1.5, shape).astype(np.float32)
        for shape in ((-(-k // block), m), (-(-n // block), -(-k // block)))
    )

    def case() -> Case:
        scales = of_x.T, of_w.repeat(block, 0)[:n]
        true = (
            values.astype(np.float64) * own.repeat(block, 1)[:, :k]
            for values, own in zip((x, w), scales, strict=True)
        )
        return _case([x, w, of_x, of_w], next(true), next(true), types.out_dtype.carrier)

    schedule = decoded.block_scaled(layer.shape, False, layer.arch, sm_count)
    return Prepared(scaled_along_k(types, Scaling(block)), case, schedule)


def _case(given: list[Array], x: Array, w: Array, out_dtype: str, is_decoded: bool = False) -> Case:
    """The kernel takes `given`, of which the first has the operands' type, and gives x @ w.T."""

    def interval(rows: Any, columns: Any) -> Interval:
        return weights.interval(x[rows], w[columns], given[0].dtype.name, out_dtype, is_decoded)

    shape = len(x), len(w)
    expected = Sampled.of(shape, interval, _SAMPLES, inputs.is_float(out_dtype))
    arguments = [*given, inputs.poisoned(shape, out_dtype)]
    return Case("random data", "within the error bound", arguments, {len(given): expected})
