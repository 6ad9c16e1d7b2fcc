"""Time the schedules that `choose` ranks best on drawn shapes. It needs a GPU and torch.

python -m scripts.time_tilings DTYPE SEED COUNT >> timings.csv

A timing is one burst, so that thousands take a minute. A shorter one would end before the clock
has fallen to where a busy GPU holds it.
"""

import csv
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import torch
from cuda.bindings import driver as cu

import tir_kernels as tirk
from schedules import choose
from tir_kernels.baselines import cublas
from tir_kernels.bench import method
from tir_kernels.bench.drawn import drawn
from tir_kernels.codegen.binary import Binary
from tir_kernels.kernel import build_of
from tir_kernels.runtime import backends, driver, launch
from tir_kernels.runtime.workers import Lost, Workers

BURST_SECONDS, MOST_CALLS = 3e-3, 128
# A rest is so many times its burst, which keeps the card under its power limit.
REST = 3
CANDIDATES = 24
BASELINE = "cuBLAS"
# The host needs this long to queue a burst, whose time would otherwise include the wait.
# A burst for which it was too short is run again.
HEAD_START_CYCLES = 400_000
# The memory for operands, for results and for workspace.
POOL_BYTES = (9 * 2**28, 2**29, 2**29)
# Of the largest result. Any sum that lacks a step, or has one twice, is further off.
MOST_ERROR = 2**-6

Enqueue = Callable[[int], Any]


class Bench:
    """Random memory, from which each problem cuts its arrays."""

    def __init__(self) -> None:
        self.inputs, self.outputs, self.scratch, self.spoiler = (
            torch.zeros(size, dtype=torch.uint8, device="cuda")
            for size in (*POOL_BYTES, 2 * driver.gpu().l2_bytes)
        )
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def arrays(self, problem: tirk.Problem) -> list[list[Any]]:
        """Sets of A, B and C as they are stored, enough that a burst finds none of them in L2."""
        if self.inputs.dtype != (dtype := getattr(torch, problem.dtype.carrier)):
            self.inputs = self.inputs.view(dtype)
            for part in self.inputs.split(2**25):
                part.copy_(torch.randn(len(part), device="cuda"))
        (m, n, k), batch = problem.shape, [problem.batch] * bool(problem.batch)
        a = [*batch, *((m, k) if problem.layout[0] == "n" else (k, m))]
        b = [*batch, *((k, n) if problem.layout[1] == "n" else (n, k))]
        c, outputs = [*batch, m, n], self.outputs.view(getattr(torch, problem.out_dtype.carrier))
        first, second, third = (-(-prod(shape) // 1024) * 1024 for shape in (a, b, c))
        size = (first + second + third) * dtype.itemsize
        count = min(-(-method.L2_MULTIPLE * driver.gpu().l2_bytes // size), MOST_CALLS + 1)
        return [
            [
                self.inputs[turn * (first + second) :][: prod(a)].view(a),
                self.inputs[turn * (first + second) + first :][: prod(b)].view(b),
                outputs[turn * third :][: prod(c)].view(c),
            ]
            for turn in range(count)
        ]

    def ours(self, problem: tirk.Problem, binary: Binary, sets: list[list[Any]]) -> Enqueue:
        sizes = dict(zip("MNK", problem.shape, strict=True)) | {"batch": problem.batch or 1}
        run = launch.Launch(launch.resident(binary, driver.gpu()), binary, driver.gpu(), sizes)
        scratch, end = [], self.scratch.data_ptr()
        for size in run.workspace:
            scratch, end = [*scratch, end], end + size + -size % 1024
        if end > self.scratch.data_ptr() + len(self.scratch):
            raise MemoryError("its workspace is too large")
        values = [[*(x.data_ptr() for x in arrays), *scratch] for arrays in sets]
        return lambda number: run.enqueue(values[number % len(values)], method.stream())

    def theirs(self, problem: tirk.Problem, sets: list[list[Any]]) -> Enqueue:
        @cache
        def bound(turn: int) -> Callable[[], Any]:
            *operands, c = sets[turn]
            ways = zip(operands, problem.layout, strict=True)
            a, b = (x if way == "n" else x.mT for x, way in ways)
            return cublas.bound(problem, a, b, [c])

        return lambda number: bound(number % len(sets))()

    def seconds(self, enqueue: Enqueue, guess: float) -> float:
        """A call's time in one burst, whose length follows from a `guess` at that time."""
        count, head_start = min(max(round(BURST_SECONDS / guess), 1), MOST_CALLS), HEAD_START_CYCLES
        with method.captured(enqueue, count) as graph:
            while True:
                time.sleep(REST * guess * (count + 1))
                torch.cuda._sleep(head_start)
                self.spoiler.view(torch.int32).amax()
                enqueue(-1)
                self.events[0].record()
                driver.call(cu.cuGraphLaunch, graph, cu.CUstream(method.stream()))
                self.events[1].record()
                was_late = self.events[0].query()
                self.events[1].synchronize()
                if not was_late:
                    return self.events[0].elapsed_time(self.events[1]) / 1e3 / count
                head_start *= 2

    def race(self, problem: tirk.Problem, binaries: dict[str, Binary | None]) -> Iterator[Any]:
        """Microseconds back to back and spaced. A result unlike cuBLAS's gets no times."""
        sets = self.arrays(problem)
        theirs, result = self.theirs(problem, sets), sets[0][-1]
        theirs(0)
        right = result.clone()
        most_error = MOST_ERROR * float(right.abs().max())
        guess = self.seconds(lambda _: theirs(0), BURST_SECONDS)
        for schedule, binary in binaries.items():
            try:
                enqueue = self.ours(problem, binary, sets) if binary else theirs
            except MemoryError:
                continue
            result.fill_(torch.nan)
            for number in range(1 if binary else len(sets)):
                enqueue(number)
            if not float((result - right).abs().max()) <= most_error:
                print(f"{schedule} is WRONG on {problem}", file=sys.stderr)
                continue
            times = [self.seconds(enqueue, guess)]
            # Beside a long call, the kernel in between makes no difference that would show.
            times.append(self.seconds(method.spaced(enqueue), guess) if guess < 1e-4 else times[0])
            about = driver.gpu().name, problem.dtype, problem.layout, problem.batch or 1
            yield *about, *problem.shape, schedule, *(float(f"{each * 1e6:.4g}") for each in times)


def _binary(kernel: tuple[tirk.Problem, str]) -> Binary:
    return build_of(tirk.build(*kernel)).shown.binary


def timings(plan: dict[tirk.Problem, list[str]]) -> Iterator[Any]:
    """A row for each problem and schedule. Other processes only compile: they would add noise."""

    def kernel(problem: tirk.Problem, schedule: str) -> tuple[tirk.Problem, str]:
        return replace(problem, shape=(1024, 1024, 1024)), schedule

    kernels = list(dict.fromkeys(kernel(each, spec) for each in plan for spec in plan[each]))
    jobs = max(len(os.sched_getaffinity(0)) - 2, 1)
    with Workers(jobs) as workers, ThreadPoolExecutor(jobs) as threads:

        def loaded(each: tuple[tirk.Problem, str]) -> Binary | Lost:
            (binary,) = workers.map(_binary, [each])
            if isinstance(binary, Binary):
                with driver.gpu() as gpu:
                    launch.resident(binary, gpu)
            return binary

        built = {each: threads.submit(loaded, each) for each in kernels}
        with driver.gpu(), tirk.gpu_lock():
            torch.cuda.set_stream(torch.cuda.ExternalStream(method.stream()))
            bench = Bench()
            for problem, schedules in plan.items():
                binaries: dict[str, Binary | None] = {BASELINE: None}
                for schedule in schedules:
                    if isinstance(binary := built[kernel(problem, schedule)].result(), Lost):
                        print(f"{schedule} fails for {problem}: {binary.reason}", file=sys.stderr)
                    else:
                        binaries[schedule] = binary
                yield from bench.race(problem, binaries)


def main(dtype: str, seed: str, count: str) -> None:
    arch, plan = backends.default_arch(), {}
    for each in drawn(int(seed), int(count), tirk.Problem(dtype=dtype).dtype.bits):
        problem = tirk.Problem(dtype=dtype, layout=each.layout, shape=each.shape, arch=arch)
        ranked = choose.ranked(problem, arch, driver.gpu().sm_count)[:CANDIDATES]
        plan[problem] = [choice.spec for choice in ranked]
    csv.writer(sys.stdout).writerows(timings(plan))


if __name__ == "__main__":
    from scripts import time_tilings  # workers can't find a task in __main__

    time_tilings.main(*sys.argv[1:])
