"""The steps of one trial. They run in a worker, which keeps the build and the data between them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from schedules.errors import ScheduleError

from ..checking import check
from ..errors import KernelFault
from ..golden.expected import Case
from ..kernel import build, build_of
from ..problems import cases as problems
from ..runtime.executable import Executable
from . import layers, repeats
from .draws import Trial

# For asking whether the simulator would have found a failure.
_SIMULATED_SHAPE = (256, 256, 512)


@dataclass
class _Bench:
    trial: Trial
    executable: Executable
    sizes: dict[str, int]
    case: Case
    backend: str
    found: repeats.Repeats | None = None


_benches: list[_Bench] = []


def prepare(task: tuple[Trial, str]) -> str | ScheduleError:
    """Build the kernel and work out its golden. Gives a digest of its cubin, or a refusal."""
    trial, backend = task
    try:
        executable, sizes, case = _built(trial)
    except ScheduleError as refusal:
        return ScheduleError(str(refusal))
    if backend == "gpu":
        repeats.warm_up()
    else:
        executable.require_simulable(sizes)
    _benches[:] = [_Bench(trial, executable, sizes, case(), backend)]
    return hashlib.sha256(executable.binary.cubin.image).hexdigest()


def _built(trial: Trial) -> tuple[Executable, dict[str, int], Callable[[], Case]]:
    """A Problem's case comes later, once its size is known to be within the backend's limits."""
    problem = trial.problem
    if not isinstance(problem, layers.Layer):
        built = build_of(build(problem, trial.schedule))
        return *built.at(None, problem.shape), partial(problems.exact_case, problem, trial.seed)
    own = layers.prepared(problem, trial.seed, trial.sm_count)
    built = build_of(build(own.func, trial.schedule or own.schedule, arch=problem.arch))
    case = own.case()
    sizes = built.any_shape.signature.bind([array.shape for array in case.arguments])
    return *built.at(sizes, problem.shape), lambda: case


def run_on_gpu(runs: int) -> None:
    (bench,) = _benches
    bench.found = repeats.repeat(bench.executable, bench.sizes, bench.case, runs, bench.trial.seed)


def judge(runs: int) -> str | None:
    """What was wrong, if anything. A trial that the GPU hasn't run is simulated here."""
    (bench,) = _benches
    try:
        if bench.found is None:
            simulated = "ptx" if bench.backend == "ptx" else "sim"
            check.verify(bench.executable, bench.sizes, bench.case, simulated, runs)
            return None
        check.require_right(bench.executable, bench.case, bench.found.outputs)
    except KernelFault as fault:
        return str(fault)
    alone, beside = bench.found.differing_alone, bench.found.differing_beside
    if alone or beside:
        return (
            f"the first run was right, but {alone:,} of {runs:,} runs alone and {beside:,} of"
            f" {runs:,} beside other work gave other bits"
        )
    return None


def second_opinion(trial: Trial) -> str:
    """What the simulator makes of a kernel that the GPU failed, at a shape aligned alike."""
    pairs = zip(trial.problem.shape, _SIMULATED_SHAPE, strict=True)
    m, n, k = (min(size, most + size % 128) for size, most in pairs)
    small = replace(trial, problem=replace(trial.problem, shape=(m, n, k)))
    try:
        if isinstance(small.problem, layers.Layer):
            executable, sizes, case = _built(small)
            check.verify(executable, sizes, case(), "sim")
        else:
            check.check(build(small.problem, small.schedule), backend="sim")
    except KernelFault as fault:
        return f"the simulator finds it too: {fault}"
    return "the simulator passes this kernel, which is a second bug: it lacks a rule"
