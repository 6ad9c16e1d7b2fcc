"""What a call costs the host, beside torch.matmul, and how many kernels a range of sizes needs."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from intrinsics.archs import Arch

from ..kernel import best, build
from ..ops.matmul import matmul
from ..problem import Problem
from ..runtime.lock import gpu_lock

# Small enough for the GPU to keep up, and too few calls to fill the driver's queue.
SIZE, CALLS, ROUNDS = 128, 200, 15
HEIGHTS, WIDTH = range(1, 201), 4096


def host_microseconds() -> dict[str, float]:
    """It needs a CUDA build of torch."""
    import torch

    kernel = build(Problem(shape=SIZE, layout="nn"))
    a, b, c = torch.ones((3, SIZE, SIZE), dtype=torch.float16, device="cuda")
    calls = {
        "torch.matmul": lambda: torch.matmul(a, b),
        "kernel": lambda: kernel(a, b, c),
        "tirk.matmul": lambda: matmul(a, b),
    }
    with gpu_lock():
        return queueing_microseconds(calls, torch.cuda.synchronize)


def queueing_microseconds(
    calls: Mapping[str, Callable[[], Any]], drain: Callable[[], None]
) -> dict[str, float]:
    """The median over alternating rounds, after one that warms up."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples[name].append((time.perf_counter() - start) / CALLS * 1e6)
            drain()
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def kernels_for_heights(arch: Arch) -> int:
    """How many schedules are chosen as M runs through HEIGHTS. Each is compiled once."""
    problem = Problem(arch=arch)
    return len({best(replace(problem, shape=(m, WIDTH, WIDTH)), arch).spec for m in HEIGHTS})
