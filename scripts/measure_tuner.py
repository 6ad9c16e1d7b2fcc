"""Measure the tuner itself on a GPU, for docs/tuning.md: python -m scripts.measure_tuner

Each problem starts with an empty cache and database, so all that is tried gets compiled.
"""

import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import tir_kernels as tirk
from tir_kernels.bench import race
from tir_kernels.runtime import backends
from tir_kernels.tables import markdown
from tir_kernels.tuning.results import Results

# None is in `tirk bench shapes`.
SHAPES = ("1536x3072x2048", "640x5120x2560", "5120x1280x1024")
POOR_START = "wgmma:tile=64x64x64,stages=3,persist=off,cluster=1x1"
SPACE = {
    "tile": [f"{m}x{n}x64" for m in (64, 128) for n in (64, 128, 256)] + ["128x192x64"],
    "stages": [3, 4, 6],
    "persist": [False, True],
    "cluster": ["1x1", "2x1", "1x2"],
}
COLUMNS = {
    "short run": ("short", "{}"),
    "sweep": ("swept", "{}"),
    "start, behind the sweep": ("start", "{:.1%}"),
    "short run, behind the sweep": ("gap", "{:.1%}"),
    "short run vs default": ("gain", "{:.3f}x"),
    "found": ("found", "{}"),
}
# With its finals a short run takes at most 30 s, and it sees at most a third of the space.
SHORT = {"budget": 25, "trials": 36}
# What follows a search: its finals, and our race.
_AFTERWARDS = 7


@contextmanager
def from_nothing() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TIRK_CACHE=folder, TIRK_TUNING_DB=f"{folder}/tuning.sqlite")
        yield


def timed(log: Path, problem: tirk.Problem, *given: Any, **options: Any) -> tuple[Results, float]:
    """The rows and the call's whole time. `log` gets each row as it comes, and then the table."""
    began = time.monotonic()
    with open(log, "a", buffering=1) as file:

        def note(row: Any) -> None:
            print(
                f"{time.monotonic() - began:.2f}", row.status, row.seconds, row.schedule, file=file
            )

        rows = tirk.tune(problem, *given, backend="gpu", progress=note, **options)
        print(rows, file=file)
    return rows, time.monotonic() - began


def rate(log: Path, trials: int) -> str:
    with from_nothing():
        rows, seconds = timed(log, tirk.Problem(shape=4096), None, 60, trials=trials)
    kernels = len({row.kernel for row in rows if row.seconds})
    return (
        f"At 4096^3: {kernels} kernels built, checked and timed in {seconds:.1f} s, with the start,"
        f" the golden and the finals.\n{rows.table().splitlines()[-1]}"
    )


def quality(log: Path, shape: str, deadline: float) -> dict[str, Any]:
    """The sweep carries on from the short run's database, until it has tried all."""
    problem = tirk.Problem(shape=shape)
    with from_nothing():
        short, seconds = timed(log, problem, SPACE, schedule=POOR_START, **SHORT)
        left = max(deadline - time.monotonic() - _AFTERWARDS, 1)
        whole, _ = timed(log, problem, SPACE, left, schedule=POOR_START)
        # The default is always a candidate, and would hide a search that had found nothing.
        found, best = (
            next((row for row in rows if row.passed and row is not rows.default), rows[0])
            for rows in (short, whole)
        )
        kernels = [
            tirk.build(problem, s) for s in (POOR_START, None, found.schedule, best.schedule)
        ]
        timings = tirk.benchmark(kernels, baseline=False, processes=0)
    start, default, ours, exhaustive = (timing.seconds for timing in timings)
    return {
        "name": shape,
        "short": f"{len(short)} in {seconds:.0f} s",
        "swept": f"{len(whole)} of {whole.size}",
        "start": start / exhaustive - 1,
        "gap": ours / exhaustive - 1,
        "gain": default / ours,
        "found": found.schedule,
    }


def main(
    shapes: Annotated[list[str] | None, typer.Argument(help="Default: three of its own.")] = None,
    trials: Annotated[int, typer.Option(help="For the rate at 4096^3; 0 skips it.")] = 100,
    seconds: Annotated[float, typer.Option(help="In all; it cuts sweeps short.")] = math.inf,
    log: Annotated[Path, typer.Option(help="Gets every candidate's time.")] = Path(os.devnull),
) -> None:
    end, waiting = time.monotonic() + seconds, list(shapes or SHAPES)
    race.require_gpu(backends.default_arch())
    print(f"{race.machine()}, {len(os.sched_getaffinity(0))} cores", flush=True)
    if trials:
        print(rate(log, trials), flush=True)
    while waiting:
        deadline = time.monotonic() + (end - time.monotonic()) / len(waiting)
        row = quality(log, waiting.pop(0), deadline)
        print(markdown("shape", [row], COLUMNS), flush=True)


if __name__ == "__main__":
    typer.run(main)
