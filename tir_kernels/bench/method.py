"""The one way that kernels are timed. docs/benchmarks.md gives the reasons."""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from schedules.problem import Problem

from ..baselines import rivals as baselines
from ..codegen.binary import Binary
from ..codegen.signature import Parameter
from ..golden import grouped, inputs, tropical
from ..runtime import driver, launch
from ..runtime.driver import call

BURST_SECONDS = float(os.environ.get("TIRK_BURST_MS", 20)) / 1e3
REST_SECONDS = 5 * BURST_SECONDS
L2_MULTIPLE = 3
MAX_LAUNCHES = 1000
# A prime number of random values, repeated; no two rows of a matrix then start alike.
_PERIOD = 4_194_301
_ALIGNMENT = 1024

# Puts the call with this number on the stream.
Enqueue = Callable[[int], None]


@dataclass(frozen=True)
class Contender:
    """A binary at given sizes; or the named `baseline` on the arrays that it takes.

    `problem` has the keywords of the binary's Problem, and `routing` fills its groups. Calls
    that are `spaced` have another kernel between them.
    """

    binary: Binary
    sizes: dict[str, int]
    problem: dict[str, Any] | None = None
    routing: str = grouped.EVEN
    baseline: str | None = None
    spaced: bool = False

    def to_json(self) -> list[Any]:
        own = self.sizes, self.problem, self.routing, self.baseline, self.spaced
        return [self.binary.to_json(), *own]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Contender:
        return cls(Binary.from_json(stored[0]), *stored[1:])


def measure(contenders: Sequence[Contender], rounds: int) -> list[float]:
    """Each contender's median seconds a call. The caller holds the GPU lock."""
    with prepared(contenders) as calls:
        return alternate(calls, rounds)


@contextmanager
def prepared(contenders: Sequence[Contender]) -> Iterator[list[Enqueue]]:
    """The contenders loaded, with their data on the GPU."""
    with driver.gpu() as gpu, ExitStack() as stack:
        data = _Data(gpu, stack)
        calls = [_enqueuer(contender, data) for contender in contenders]
        calls = [spaced(x) if each.spaced else x for x, each in zip(calls, contenders, strict=True)]
        driver.synchronize()
        yield calls
        driver.synchronize(stream())


def spaced(enqueue: Callable[[int], Any]) -> Enqueue:
    """Each call with a small kernel of torch's after it, as in a model. That counts in its time.

    Back to back, a kernel can start while its own last call ends, which a model seldom allows.
    """
    between = baselines.small_kernel(stream())

    def both(number: int) -> None:
        enqueue(number)
        between()

    return both


def alternate(calls: Sequence[Enqueue], rounds: int, scale: float = 1) -> list[float]:
    """Median seconds a call. Each call puts its work on `stream()`; use it inside `with gpu:`.

    `scale` shortens the bursts and the rests alike.
    """
    with ExitStack() as stack:
        events = [call(cu.cuEventCreate, 0) for _ in range(2)]
        for event in events:
            stack.callback(cu.cuEventDestroy, event)
        spoiler_bytes = 2 * driver.gpu().l2_bytes
        spoiler = stack.enter_context(driver.allocated(spoiler_bytes, stream()))
        queue = cu.CUstream(stream())

        def seconds(enqueue: Enqueue, graph: Any) -> float:
            # The untimed work empties L2, wakes the clocks and hides the graph's launch.
            call(cu.cuMemsetD8Async, spoiler, 0, spoiler_bytes, queue)
            enqueue(-1)
            call(cu.cuEventRecord, events[0], queue)
            call(cu.cuGraphLaunch, graph, queue)
            call(cu.cuEventRecord, events[1], queue)
            call(cu.cuEventSynchronize, events[1])
            return float(call(cu.cuEventElapsedTime, *events)) / 1e3

        bursts = []
        for enqueue in calls:
            enqueue(0)  # loads the module; cuBLAS makes its handle and workspace
            trial = stack.enter_context(captured(enqueue, 2))
            estimate = min(seconds(enqueue, trial) for _ in range(2)) / 2
            wanted = round(scale * BURST_SECONDS / max(estimate, 1e-7))
            count = min(max(wanted, 1), MAX_LAUNCHES)
            bursts.append((enqueue, stack.enter_context(captured(enqueue, count)), count))
        samples: list[list[float]] = [[] for _ in calls]
        for turn, place in itertools.product(range(rounds), range(len(calls))):
            which = (turn + place) % len(calls)
            enqueue, graph, count = bursts[which]
            time.sleep(scale * REST_SECONDS)
            samples[which].append(seconds(enqueue, graph) / count)
        return [statistics.median(times) for times in samples]


@cache
def stream() -> int:
    """One for the whole process: torch keeps a cuBLAS workspace for each stream it has seen."""
    return int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))


@contextmanager
def captured(enqueue: Enqueue, count: int) -> Iterator[Any]:
    queue = cu.CUstream(stream())
    call(cu.cuStreamBeginCapture, queue, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        for number in range(count):
            enqueue(number)
    finally:
        graph = call(cu.cuStreamEndCapture, queue)
    runnable = call(cu.cuGraphInstantiate, graph, 0)
    cu.cuGraphDestroy(graph)
    try:
        call(cu.cuGraphUpload, runnable, queue)
        yield runnable
    finally:
        cu.cuGraphExecDestroy(runnable)


class _Data:
    """Random arrays on the GPU. Contenders that take the same arrays get the very same memory."""

    def __init__(self, gpu: driver.Gpu, stack: ExitStack) -> None:
        self.gpu = gpu
        self._stack = stack
        self.copies = cache(self._copies)

    def allocate(self, size: int) -> int:
        return self._stack.enter_context(driver.allocated(size))

    def holding(self, array: Any) -> int:
        address = self.allocate(array.nbytes)
        driver.upload(address, array)
        return address

    def _copies(self, kind: tuple[int, str, str | None], size: int, count: int) -> list[int]:
        stride = -(-size // _ALIGNMENT) * _ALIGNMENT
        start = self.allocate(stride * count)
        block = _random_bytes(*kind)
        for offset in range(0, stride * count, block.size):
            driver.upload(start + offset, block[: stride * count - offset])
        return [start + stride * copy for copy in range(count)]


@cache
def _random_bytes(seed: int, dtype: str, semiring: str | None) -> Any:
    """Operands fill their range: words of packed entries would otherwise be mostly zeros."""
    draw = inputs.random_bits if dtype in ("int8", "uint8", "uint32") else inputs.random_values
    rng = np.random.default_rng(seed)
    values = draw(rng, (_PERIOD,), dtype)
    return (tropical.with_zeros(values, semiring, rng) if semiring else values).view(np.uint8)


def _enqueuer(contender: Contender, data: _Data) -> Enqueue:
    binary, sizes = contender.binary, contender.sizes
    parameters = binary.signature.parameters
    total = sum(parameter.nbytes(sizes) for parameter in parameters)
    count = min(max(-(-L2_MULTIPLE * data.gpu.l2_bytes // total), 2), MAX_LAUNCHES)
    numbers = inputs.scalars(parameters, sizes)
    problem = Problem(**contender.problem) if contender.problem else None

    def values(place: int, parameter: Parameter) -> list[int]:
        if parameter.dims is None:
            return [numbers[parameter.name]] * count
        if problem and problem.groups and parameter.name == "offsets":
            return [data.holding(grouped.offsets_for(problem, contender.routing))] * count
        kind = place, parameter.dtype, problem.semiring if problem else None
        return data.copies(kind, parameter.nbytes(sizes), count)

    sets = list(zip(*itertools.starmap(values, enumerate(parameters)), strict=True))
    if problem and contender.baseline:
        return baselines.enqueuer(contender.baseline, problem, parameters, sizes, sets, stream())
    run = launch.Launch(launch.resident(binary, data.gpu), binary, data.gpu, sizes)
    # Calls on one stream follow each other, so they can share their workspace.
    scratch = itertools.cycle([data.allocate(w.nbytes(sizes)) for w in binary.signature.workspace])
    return lambda number: run(sets[number % count], stream(), lambda *_: nullcontext(next(scratch)))
