"""`tirk.benchmark`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, overload

from intrinsics.archs import Arch

from ..kernel import Kernel
from ..runtime import backends, driver, nvrtc, toolchain
from ..runtime.lock import gpu_lock
from ..runtime.signature import evaluate
from ..shapes import ShapeLike, problem_at
from . import cublas, method
from . import processes as fresh
from .method import Contender

DEFAULT_SHAPE = (4096, 4096, 4096)


@dataclass(frozen=True)
class Timing:
    """`samples` has each process's seconds a call. What doesn't apply, or wasn't run, is None.

    `vs_cublas` is above 1 when the kernel is the faster.
    """

    seconds: float
    tflops: float | None
    cublas_tflops: float | None
    vs_cublas: float | None
    samples: tuple[float, ...]
    machine: str

    def __str__(self) -> str:
        parts = [f"{self.seconds * 1e3:.4g} ms"]
        if self.tflops is not None:
            parts.append(f"{self.tflops:.1f} TFLOP/s")
        if self.vs_cublas is not None:
            parts.append(f"{self.vs_cublas:.3f}x cuBLAS ({self.cublas_tflops:.1f})")
        return ", ".join(parts)


@overload
def benchmark(kernels: Kernel, shape: ShapeLike | None = None, **options: Any) -> Timing: ...
@overload
def benchmark(  # type: ignore[overload-overlap]
    kernels: Mapping[Any, Kernel], shape: ShapeLike | None = None, **options: Any
) -> dict[Any, Timing]: ...
@overload
def benchmark(
    kernels: Iterable[Kernel], shape: ShapeLike | None = None, **options: Any
) -> list[Timing]: ...
def benchmark(  # type: ignore[misc]
    kernels: Any,
    shape: ShapeLike | None = None,
    *,
    baseline: bool = True,
    processes: int = 3,
    rounds: int = 5,
) -> Any:
    """Time a kernel, or race a list or dict of them; the result has the same form.

    A Problem's kernel races cuBLAS too, if `baseline` and torch has its like. The time is the
    median over fresh `processes`, or with 0 this process's own, of the median of `rounds` bursts.
    """
    if isinstance(kernels, Kernel):
        return _race([kernels], shape, baseline, processes, rounds)[0]
    if isinstance(kernels, Mapping):
        timings = _race(list(kernels.values()), shape, baseline, processes, rounds)
        return dict(zip(kernels, timings, strict=True))
    return _race(list(kernels), shape, baseline, processes, rounds)


def contender(kernel: Kernel, shape: ShapeLike | None = None) -> Contender:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"benchmark takes what tirk.build gives, and got a {type(kernel).__name__}")
    require_gpu(kernel.arch)
    executable, sizes = kernel._at(shape, DEFAULT_SHAPE)
    return Contender(executable.binary, sizes)


def require_gpu(arch: Arch) -> None:
    if reason := backends.obstacle(arch):
        raise ValueError(f"timing needs a GPU, and {reason}")


def machine() -> str:
    """The card, and the versions that a time depends on."""
    gpu = driver.gpu()
    versions = [f"{name} {v}" for name in ("apache-tvm", "torch") if (v := toolchain.version(name))]
    card = f"{gpu.name} ({gpu.sm_count} SMs), driver for CUDA {driver.driver_version()}"
    return ", ".join([card, nvrtc.version(), *versions])


def _race(
    kernels: list[Kernel], shape: ShapeLike | None, baseline: bool, processes: int, rounds: int
) -> list[Timing]:
    if processes < 0 or rounds < 1:
        raise ValueError(f"{processes=} must be at least 0, and {rounds=} at least 1")
    contenders = [contender(kernel, shape) for kernel in kernels]
    if not contenders:
        return []
    # One cuBLAS for all the kernels of one problem: the place of each kernel's, among contenders.
    rivals: dict[int, int] = {}
    places: dict[Any, int] = {}
    problems = [
        kernel.problem and problem_at(kernel.problem, own.sizes, shape)
        for kernel, own in zip(kernels, contenders, strict=True)
    ]
    for i, problem in enumerate(problems):
        if baseline and problem and cublas.function_for(problem) and cublas.is_available():
            if problem not in places:
                places[problem] = len(contenders)
                contenders.append(replace(contenders[i], cublas=problem.keywords()))
            rivals[i] = places[problem]
    if processes:
        runs = fresh.measure(contenders, rounds, processes)
    else:
        with gpu_lock():
            runs = [method.measure(contenders, rounds)]
    samples = list(zip(*runs, strict=True))
    return [
        _timing(
            problem.flops if problem else _flops(kernels[i], contenders[i].sizes),
            samples[i],
            samples[rivals[i]] if i in rivals else None,
        )
        for i, problem in enumerate(problems)
    ]


def _flops(kernel: Kernel, sizes: dict[str, int]) -> int | None:
    """Of a user's program. What a word of packed entries holds isn't known."""
    is_packed = any(p.dtype == "uint32" for p in kernel._any_shape.signature.parameters)
    if kernel._extents is None or is_packed:
        return None
    return 2 * math.prod(evaluate(extent, sizes) for extent in kernel._extents)


def _timing(flops: int | None, ours: tuple[float, ...], theirs: tuple[float, ...] | None) -> Timing:
    def tflops(samples: tuple[float, ...] | None) -> float | None:
        return flops / statistics.median(samples) / 1e12 if flops and samples else None

    # Within a process both met the same clocks, so ratios are taken first.
    ratio = statistics.median(t / o for t, o in zip(theirs, ours, strict=True)) if theirs else None
    return Timing(statistics.median(ours), tflops(ours), tflops(theirs), ratio, ours, machine())
