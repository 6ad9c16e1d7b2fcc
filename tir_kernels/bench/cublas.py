"""The baseline: cuBLAS, through torch, on the same memory and stream as our kernels."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from intrinsics.dtypes import BF16, E4M3, E5M2, F16, F32, S8, S32, TF32
from schedules.problem import COLUMN, FAST, ROW, TENSOR, Problem

from ..runtime.signature import Parameter, Sizes

MM, BMM, INT_MM, SCALED_MM = "torch.mm", "torch.bmm", "torch._int_mm", "torch._scaled_mm"


def is_available() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return bool(torch.version.cuda and torch.cuda.is_available())


def function_for(problem: Problem) -> str | None:
    """Which of torch's functions computes the problem, if any takes its types, layout and shape."""
    m, n, k = problem.shape
    types, scales = (problem.dtype, problem.b_dtype), (problem.scale_a, problem.scale_b)
    if problem.batch:
        return BMM if function_for(replace(problem, batch=None)) == MM else None
    if problem.dtype in (E4M3, E5M2):
        by_rows = scales == (ROW, COLUMN) and types == (E4M3, E4M3) and problem.out_dtype == BF16
        fits = types != (E5M2, E5M2) and problem.layout == "nt" and n % 16 == k % 16 == 0
        as_wholes = ROW not in scales and COLUMN not in scales
        return SCALED_MM if fits and (by_rows or as_wholes) else None
    if any(scales):
        return None
    if types == (S8, S8):
        fits = problem.layout[0] == "n" and m > 16 and n % 8 == k % 8 == 0
        return INT_MM if fits and problem.out_dtype == S32 else None
    widens = problem.dtype in (F16, BF16) and problem.out_dtype == F32
    keeps = problem.dtype.is_float and problem.out_dtype.carrier == problem.dtype.carrier
    return MM if widens or keeps else None


def bound(problem: Problem, arguments: Sequence[Any]) -> Callable[[], Any]:
    """The call on torch tensors, which are what the problem's own kernel takes."""
    import torch

    a, b, *scales, c = arguments
    a, b = (x if order == "n" else x.mT for x, order in zip((a, b), problem.layout, strict=True))
    name = function_for(problem)
    if name == INT_MM:
        return partial(torch._int_mm, a, b, out=c)
    if name in (MM, BMM):
        return partial(
            torch.mm if name == MM else torch.bmm,
            a,
            b,
            out=c,
            **{} if c.dtype == a.dtype else {"out_dtype": c.dtype},
        )
    if problem.scale_a == ROW:
        scales = [scales[0][:, None], scales[1][None]]
    else:  # it needs two scales, as tensors
        given = iter(scales)
        values = [next(given) if kind else 1 for kind in (problem.scale_a, problem.scale_b)]
        scales = [
            value if kind == TENSOR else a.new_full((1,), value, dtype=torch.float32)
            for value, kind in zip(values, (problem.scale_a, problem.scale_b), strict=True)
        ]
    fast = problem.accumulate == FAST
    return partial(torch._scaled_mm, a, b, *scales, out_dtype=c.dtype, use_fast_accum=fast, out=c)


def enqueuer(
    problem: Problem,
    parameters: Sequence[Parameter],
    sizes: Sizes,
    sets: Sequence[Sequence[int]],
    stream: int,
) -> Callable[[int], None]:
    """`sets` holds the kernel's arguments, arrays as addresses, for each turn of the rotation."""
    import torch

    def tensor(parameter: Parameter, value: int) -> Any:
        if parameter.dims is None:
            return value
        shape = (parameter.nbytes(sizes),)
        interface = {"shape": shape, "typestr": "|u1", "data": (value, False), "version": 2}
        memory = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=interface), device="cuda:0"
        )
        steps = [step // parameter.item_bytes for step in parameter.byte_strides(sizes)]
        return memory.view(getattr(torch, parameter.dtype)).as_strided(
            parameter.shape(sizes), steps
        )

    calls = [bound(problem, list(map(tensor, parameters, values))) for values in sets]
    queue = torch.cuda.ExternalStream(stream, device="cuda:0")

    def enqueue(number: int) -> None:
        with torch.cuda.stream(queue), _float32_as("tf32" if problem.dtype == TF32 else "ieee"):
            calls[number % len(calls)]()

    return enqueue


@contextmanager
def _float32_as(precision: str) -> Iterator[None]:
    import torch

    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, precision
    try:
        yield
    finally:
        settings.fp32_precision = before
