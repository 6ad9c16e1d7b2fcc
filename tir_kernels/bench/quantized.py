"""The ops on quantized, block-scaled, sparse and split operands, each beside its baseline.

They are timed as a user calls them, on torch's tensors, with enough copies of the weights to
overflow L2.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from schedules.problem import Shape

from ..errors import KernelFault
from ..golden import weights as golden
from ..ops.linear import linear
from ..ops.matmul import matmul
from ..packing.quantized import KINDS, quantize
from ..packing.sparse import sparsify
from ..runtime import driver
from . import method

ROUNDS, BLOCK, SAMPLES = 7, 128, 48
_SPARSE_TYPES = {"fp16": torch.float16, "int8": torch.int8, "e4m3": torch.float8_e4m3fn}


@dataclass(frozen=True)
class Race:
    """`ours` takes a schedule and a call's number. `x` and `w` give some rows' true values."""

    ours: Callable[[str | None, int], Any]
    baseline_name: str
    baseline: Callable[[], Callable[[int], Any]]
    x: Callable[[Any], Any]
    w: Callable[[Any], Any]
    operand: str
    is_decoded: bool = False
    is_fast: bool = False

    def relative_error(self, result: Any, is_ours: bool = True) -> float:
        """Of sampled rows and columns. One of ours outside the golden's bound is a fault."""
        rows, columns = (
            np.unique(np.linspace(0, n - 1, SAMPLES).astype(int)) for n in result.shape
        )
        x, w = self.x(rows).double().cpu().numpy(), self.w(columns).double().cpu().numpy()
        got, dtype = result[rows][:, columns].double().cpu().numpy(), _name(result.dtype)
        wrong = golden.interval(x, w, self.operand, dtype, self.is_decoded, self.is_fast).wrong(got)
        if is_ours and wrong.any():
            raise KernelFault(f"{wrong.sum()} of {wrong.size} sampled results are wrong")
        return float(np.linalg.norm(got - x @ w.T) / np.linalg.norm(x @ w.T))


def race(kind: str, shape: Shape, device: str = "cuda") -> Race:
    torch.manual_seed(0)
    if kind in KINDS:
        return _quantized(kind, shape, device)
    if kind.startswith("sparse-"):
        _, dtype, *accumulate = kind.split("-")
        return _sparse(_SPARSE_TYPES[dtype], shape, device, *accumulate)
    return (_block_scaled if kind == "block-fp8" else _split)(shape, device)


def measure(kind: str, shape: Shape, schedule: str | None, check: bool) -> dict[str, Any]:
    """The caller holds the GPU lock."""
    own, row = race(kind, shape), dict[str, Any](checked=check)
    result, calls = own.ours(schedule, 0), [partial(own.ours, schedule)]
    errors = {"relative_error": own.relative_error(result)} if check else {}
    try:
        calls.append(own.baseline())  # type: ignore[arg-type]
        theirs = calls[1](0)
    except (AttributeError, RuntimeError) as error:
        warnings.warn(f"{own.baseline_name} can't run: {error}", RuntimeWarning, stacklevel=2)
        del calls[1:]
    else:
        if check and kind.startswith(("tf32x3", "sparse-e4m3")):
            errors["baseline_error"] = own.relative_error(theirs, is_ours=False)
    ours, *others = seconds([*calls, *map(method.spaced, calls)] if calls[1:] else calls)
    if others:
        row |= {"baseline": own.baseline_name, "vs_baseline": others[0] / ours}
        row["vs_baseline_spaced"] = others[2] / others[1]
    return {**row, **errors, "microseconds": ours * 1e6}


def seconds(calls: Sequence[Callable[[int], Any]], rounds: int = ROUNDS, scale: float = 1) -> Any:
    torch.cuda.synchronize()
    with driver.gpu(), torch.cuda.stream(torch.cuda.ExternalStream(method.stream())):
        return method.alternate(calls, rounds, scale)


def _copies(first: Any, size: int, device: str) -> Callable[[int], Any]:
    """For each call, one of enough copies to overflow L2."""
    count = -(-method.L2_MULTIPLE * driver.gpu().l2_bytes // size) if device == "cuda" else 1
    every = [first, *(copy.deepcopy(first) for _ in range(count - 1))]
    return lambda number: every[number % count]


@lru_cache(maxsize=1)
def _quantized_weights(kind: str, n: int, k: int, device: str) -> tuple[Any, Any]:
    weight = quantize(
        torch.randn(n, k, device=device), kind, group=BLOCK if kind == "int4" else None
    )
    return weight, weight.dense()


def _quantized(kind: str, shape: Shape, device: str) -> Race:
    m, n, k = shape
    weight, dense = _quantized_weights(kind, n, k, device)
    x = torch.randn(m, k, device=device).bfloat16()
    y, weights = x.new_empty(m, n), _copies(weight, n * k // (1 if kind == "int8" else 2), device)

    def baseline() -> Callable[[int], Any]:
        others = _copies(dense.bfloat16(), 2 * n * k, device)
        return lambda number: torch.mm(x, others(number).T, out=y)

    def ours(schedule: str | None, number: int) -> Any:
        return linear(x, weights(number), out=y, schedule=schedule)

    return Race(ours, "cuBLAS bf16", baseline, x.__getitem__, dense.__getitem__, "bfloat16", True)


def _block_scaled(shape: Shape, device: str) -> Race:
    m, n, k = shape
    a, w = (torch.randn(rows, k, device=device).to(torch.float8_e4m3fn) for rows in (m, n))
    # torch wants the first axis of both to be dense.
    of_a = (torch.rand(k // BLOCK, m, device=device) + 0.5).T
    of_b = (torch.rand(n // BLOCK, k // BLOCK, device=device) + 0.5).T
    y, weights = a.new_empty(m, n, dtype=torch.bfloat16), _copies(w, n * k, device)

    def ours(schedule: str | None, number: int) -> Any:
        scales = {"scale_a": of_a, "scale_b": of_b, "scale_block": BLOCK}
        return matmul(a, weights(number).T, out=y, schedule=schedule, **scales)  # type: ignore[arg-type]

    def theirs(number: int) -> Any:
        return torch._scaled_mm(a, weights(number).T, of_a, of_b, out_dtype=y.dtype)

    def true(values: Any, scales: Any, width: int, rows: Any) -> Any:
        return values.float()[rows].double() * scales[rows // width].repeat_interleave(BLOCK, 1)

    sides = partial(true, a, of_a, 1), partial(true, w, of_b.T, BLOCK)
    return Race(ours, "torch._scaled_mm", lambda: theirs, *sides, _name(a.dtype))


def _sparse_weights(dtype: Any, n: int, k: int, device: str) -> tuple[Any, Any]:
    kept = torch.rand(n, k // 4, 4, device=device).argsort(-1).reshape(n, k) < 2
    dense = (_random(dtype, n, k, device) * kept).to(dtype)
    return sparsify(dense), dense


def _sparse(dtype: Any, shape: Shape, device: str, accumulate: str | None = None) -> Race:
    m, n, k = shape
    (weight, dense), x = (
        _sparse_weights(dtype, n, k, device),
        _random(dtype, m, k, device).to(dtype),
    )
    y = x.new_empty(m, n, dtype=dtype if dtype.itemsize == 2 else torch.bfloat16)
    weights = _copies(weight, n * k * dtype.itemsize // 2, device)

    def baseline() -> Callable[[int], Any]:
        packed, out_type = torch._cslt_compress(dense), None if y.dtype == dtype else y.dtype
        found = torch._C._cusparselt.mm_search(packed, x.T, None, None, out_type, False)
        best = dict(zip(("alg_id", "split_k", "split_k_mode"), found, strict=False))
        others = _copies(packed, packed.nbytes, device)
        return lambda number: (
            torch._cslt_sparse_mm(others(number), x.T, out_dtype=out_type, **best).T
        )

    def ours(schedule: str | None, number: int) -> Any:
        return linear(x, weights(number), accumulate=accumulate, out=y, schedule=schedule)

    sides = (partial(lambda values, rows: values.float()[rows], each) for each in (x, dense))
    return Race(
        ours,
        "cuSPARSELt",
        baseline,
        next(sides),
        next(sides),
        _name(dtype),
        is_fast=bool(accumulate),
    )


def _split(shape: Shape, device: str) -> Race:
    m, n, k = shape
    a, w = (torch.randn(rows, k, device=device) for rows in (m, n))
    y = a.new_empty(m, n)

    def ours(schedule: str | None, _: int) -> Any:
        return matmul(a, w.T, precision="tf32x3", out=y, schedule=schedule)

    def theirs(_: int) -> Any:
        return torch.mm(a, w.T, out=y)

    return Race(ours, "cuBLAS fp32", lambda: theirs, a.__getitem__, w.__getitem__, "float32")


def _random(dtype: Any, rows: int, k: int, device: str) -> Any:
    values = torch.randn(rows, k, device=device)
    return values if dtype.is_floating_point else (values * 40).clamp(-127, 127).round()


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
