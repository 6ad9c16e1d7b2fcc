"""Time the schedules that `choose` ranks best on drawn shapes. It needs a GPU and torch.

python -m scripts.time_tilings DTYPE SEED COUNT >> timings.csv

A burst is far shorter than the benchmarks', so that thousands of timings take a minute.
"""

import csv
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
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

BURST_SECONDS, MOST_CALLS, BURSTS = 2e-4, 32, 2
CANDIDATES, KERNELS_A_TASK, HUNG_SECONDS = 24, 8, 30
BASELINE = "cuBLAS"
# The host needs this long to queue a burst, whose time would otherwise include the wait.
HEAD_START_CYCLES = 400_000
# What each worker has for operands, for results and for workspace.
POOL_BYTES = (9 * 2**28, 2**29, 2**29)
# Of the largest result. Any sum that lacks a step, or has one twice, is further off.
MOST_ERROR = 2**-6

Enqueue = Callable[[int], Any]
# A schedule, and the problems that differ only in their sizes on which to time it.
Entry = tuple[str, list[tirk.Problem]]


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
        """The fastest of a few bursts, whose length follows from a `guess` at one call's time."""
        count, times = min(max(round(BURST_SECONDS / guess), 1), MOST_CALLS), []
        with method.captured(enqueue, count) as graph:
            for _ in range(BURSTS):
                time.sleep(guess * (count == 1))  # or the card's power would lower its clock
                torch.cuda._sleep(HEAD_START_CYCLES)
                self.spoiler.view(torch.int32).amax()
                if count > 1:
                    enqueue(-1)
                self.events[0].record()
                driver.call(cu.cuGraphLaunch, graph, cu.CUstream(method.stream()))
                self.events[1].record()
                self.events[1].synchronize()
                times.append(self.events[0].elapsed_time(self.events[1]) / 1e3 / count)
        return min(times)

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
            yield *about, *problem.shape, schedule, *(round(each * 1e6, 2) for each in times)


_bench = cache(Bench)


def _task(entries: list[Entry]) -> list[Any]:
    """Compiling and loading stay outside the lock, so that all workers but one are at that."""
    binaries: dict[tirk.Problem, dict[str, Binary | None]] = defaultdict(dict)
    with driver.gpu() as gpu, torch.cuda.stream(torch.cuda.ExternalStream(method.stream())):
        for schedule, problems in entries:
            binary = None
            if schedule != BASELINE:
                try:
                    binary = build_of(tirk.build(problems[0], schedule)).shown.binary
                except tirk.ScheduleError as refusal:
                    print(f"{schedule} is refused for {problems[0]}: {refusal}", file=sys.stderr)
                    continue
                launch.resident(binary, gpu)
            for problem in problems:
                binaries[problem][schedule] = binary
        with tirk.gpu_lock():
            signal.alarm(HUNG_SECONDS)  # ends the process, or the lock would stop all the others
            rows = [row for each in binaries.items() for row in _bench().race(*each)]
            signal.alarm(0)
    return rows


def timings(plan: Iterable[tuple[tirk.Problem, str]]) -> Iterator[Any]:
    """A row for each problem and schedule."""
    kernels: dict[Any, list[tirk.Problem]] = defaultdict(list)
    for problem, schedule in plan:
        kernels[replace(problem, shape=(1, 1, 1)), schedule].append(problem)
    entries = [(schedule, problems) for (_, schedule), problems in kernels.items()]
    tasks = [entries[n : n + KERNELS_A_TASK] for n in range(0, len(entries), KERNELS_A_TASK)]
    with Workers(max(len(os.sched_getaffinity(0)) - 1, 1), seconds_per_task=None) as workers:
        for task, rows in zip(tasks, workers.map(_task, tasks), strict=True):
            if isinstance(rows, Lost):
                print(f"lost {[each for each, _ in task]}: {rows.reason}", file=sys.stderr)
            else:
                yield from rows


def main(dtype: str, seed: str, count: str) -> None:
    arch, plan = backends.default_arch(), []
    for each in drawn(int(seed), int(count), tirk.Problem(dtype=dtype).dtype.bits):
        problem = tirk.Problem(dtype=dtype, layout=each.layout, shape=each.shape, arch=arch)
        ranked = choose.ranked(problem, arch, driver.gpu().sm_count)[:CANDIDATES]
        plan += [(problem, spec) for spec in (BASELINE, *(choice.spec for choice in ranked))]
    csv.writer(sys.stdout).writerows(timings(plan))


if __name__ == "__main__":
    from scripts import time_tilings  # workers can't find a task in __main__

    time_tilings.main(*sys.argv[1:])
