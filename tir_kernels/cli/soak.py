"""`tirk soak`."""

from __future__ import annotations

import itertools
import os
import secrets
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ..tuning.durations import seconds_in
from . import options
from .reporting import WRONG, AsJson, print_json

if TYPE_CHECKING:
    from ..soak.pool import Failure

_RUNS = {"gpu": 100, "sim": 1, "ptx": 1}
_ONE_SHAPE = {"gpu": 2048, "sim": 128, "ptx": 128}


@options.with_problem_flags
def soak(
    flags: options.ProblemFlags,
    schedule: Annotated[
        str | None, Option(metavar="NAME[:knob=value,...]", help="Soak only this recipe.")
    ] = None,
    budget: Annotated[str, Option(metavar="TIME", help="No trial starts after this.")] = "5m",
    count: Annotated[int | None, Option(min=1, help="At most this many trials.")] = None,
    seed: Annotated[
        int | None, Option(min=0, help="The first trial's. Default: a random one.")
    ] = None,
    runs: Annotated[
        int | None,
        Option(
            min=1,
            max=10**6,
            help="Of each kernel alone, and again beside other work. Default: 100.",
        ),
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, max=256, help="Builders. Default: one a core.")
    ] = None,
    backend: Annotated[
        str, Option(metavar="gpu|sim|ptx", help="sim and ptx try small shapes, with no other work.")
    ] = "gpu",
    as_json: AsJson = False,
    only: Annotated[
        str | None, Option(metavar="problems|weights|fused", help="Draw only these programs.")
    ] = None,
) -> None:
    """Run random programs, schedules and shapes many times, alone and beside other work.

    With --schedule or any of the problem's flags, it soaks that one kernel.
    """
    from schedules.errors import ScheduleError
    from schedules.recipes import resolve

    from ..runtime import backends
    from ..soak import draws, pool

    seconds, first = (
        seconds_in("--budget", budget),
        secrets.randbelow(10**9) if seed is None else seed,
    )
    arch = flags.problem().arch or backends.default_arch()
    backend = backends.choose(backend, arch)
    is_one = bool(schedule or flags.given.keys() - {"arch"})
    if only not in (None, *draws.KINDS):
        raise ValueError(f"--only is {only!r}; use one of {', '.join(dict.fromkeys(draws.KINDS))}")
    if only and is_one:
        raise ValueError("--only chooses among drawn kernels; drop it to soak one kernel")
    waiting: Iterator[draws.Trial]
    if is_one:
        problem = flags.problem(shape=_ONE_SHAPE[backend], arch=arch)
        waiting = iter([draws.Trial(problem, schedule and str(resolve(schedule)), first)])
    else:
        sm_count = backends.sm_count(arch, backend) or 1
        wanted = (each for each in itertools.count(first) if only in (None, draws.kind_of(each)))
        seeds = itertools.islice(wanted, count)
        waiting = (draws.drawn(each, arch, sm_count) for each in seeds)
    runs = runs or _RUNS[backend]

    def command(failure: Failure) -> str:
        return f"{failure.trial.command} --runs {runs} --backend {backend}"

    def report(failure: Failure) -> None:
        print(
            f"FAILED {command(failure)}\n{failure.reason}\n",
            file=sys.stderr if as_json else None,
            flush=True,
        )

    tally = pool.soak(waiting, backend, runs, seconds, jobs or len(os.sched_getaffinity(0)), report)
    if is_one and tally.refused:
        raise ScheduleError(tally.refused[0].reason)
    counts = {"passed": tally.passed, "kernels": len(tally.kernels), "refused": len(tally.refused)}
    if as_json:
        failures = [{"command": command(each), "reason": each.reason} for each in tally.failures]
        about = {"ok": not failures, "backend": backend, "seed": first, "runs": runs}
        print_json(about | counts | {"failures": failures})
    else:
        how = (
            f"{runs:,} runs alone and {runs:,} beside other work"
            if backend == "gpu"
            else "simulated"
        )
        print(
            f"From seed {first}: {tally.passed:,} trials of {len(tally.kernels):,} distinct kernels"
            f" passed ({how}), {len(tally.failures):,} failed and {len(tally.refused):,} were"
            " refused."
        )
    if tally.failures:
        raise typer.Exit(WRONG)
