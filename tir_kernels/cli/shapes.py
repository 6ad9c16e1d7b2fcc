"""`tirk bench shapes`."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from itertools import product
from typing import Annotated, Any

import typer

from ..problem import Problem
from . import options
from .dtypes import verdict
from .reporting import WRONG, AsJson, print_json
from .tables import markdown

# Squares, ragged ones, a transformer's layers, decoding, a deep K, and attention's batch.
SHAPES = (
    *("512", "1024", "2048", "4096", "8192", "1000", "3000x5000x2000"),
    *("4096x14336x4096", "4096x4096x14336", "2048x6144x4096", "8192x8192x512"),
    *("1x8192x8192", "16x14336x4096", "128x8192x8192", "128x128x65536", "64:1024x1024x128"),
)
# No row of it is aligned, which is another contest, so it stays out of the mean.
ODD_SHAPE = "4095x4097x4099"

_COLUMNS = {
    "ms": ("milliseconds", "{:.4f}"),
    "TFLOP/s": ("tflops", "{:,.1f}"),
    "cuBLAS": ("cublas_tflops", "{:,.1f}"),
    "ratio": ("vs_cublas", "{:.3f}"),
    "schedule": ("schedule", "{}"),
    "golden": ("verdict", "{}"),
}
_SUMMARY = {"geometric mean": ("mean", "{:.3f}"), "least": ("least", "{:.3f}"), "at": ("at", "{}")}


def shapes(
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[BATCH:]MxNxK", help="In place of the suite's; may be repeated."),
    ] = None,
    dtype: Annotated[str, typer.Option(metavar="TYPE[,TYPE]", help="Each in turn.")] = "fp16,bf16",
    layout: Annotated[str, typer.Option(metavar="nn|nt|tn|tt[,...]")] = "nt,nn",
    schedule: Annotated[
        str | None,
        typer.Option(metavar="NAME[:knob=value,...]", help="Default: the one chosen for each."),
    ] = None,
    check: Annotated[bool, typer.Option(help="Hold each line to its golden first.")] = True,
    processes: options.Processes = 3,
    as_json: AsJson = False,
) -> None:
    """Check and time the shapes that models have, beside cuBLAS, and the host's cost of a call."""
    problems = [
        _problem(*each)
        for each in product(_listed(dtype), _listed(layout), shape or [*SHAPES, ODD_SHAPE])
    ]
    lines = {f"{_group(problem)} {_size(problem)}": problem for problem in problems}

    from schedules import recipes

    from ..bench import calls, cublas, race
    from ..bench.dtypes import measure
    from ..runtime import backends

    if schedule is not None:
        recipes.resolve(schedule)
    arch = backends.default_arch()
    race.require_gpu(arch)
    rows = measure(lines, schedule, check, processes)
    failed = [row for row in rows if not row["ok"]]
    summary = _summary([(lines[row["name"]], row) for row in rows])
    # A line that failed in this process may have left the GPU unusable.
    host = calls.host_microseconds() if cublas.is_available() and not failed else {}
    kernels = calls.kernels_for_heights(arch)
    if as_json:
        about = {"ok": not failed, "machine": race.machine(), "lines": rows, "summary": summary}
        print_json(about | {"host_microseconds": host, "kernels_for_200_heights": kernels})
    else:
        print(f"{race.machine()}\n")
        print(markdown("line", [row | {"verdict": verdict(row)} for row in rows], _COLUMNS))
        if summary:
            print(f"\n{markdown('against cuBLAS', summary, _SUMMARY)}\n")
        for name, microseconds in host.items():
            print(f"a call of {name} costs the host {microseconds:.1f} us")
        print(f"M from 1 to {calls.HEIGHTS[-1]}, with N = K = {calls.WIDTH}: {kernels} kernels")
        for row in failed:
            print(f"\n{row['name']}: {row['error']}")
    if failed:
        raise typer.Exit(WRONG)


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split() or [""]


def _problem(dtype: str, layout: str, spelling: str) -> Problem:
    batch, colon, shape = spelling.rpartition(":")
    if colon and not re.fullmatch(r"\s*[0-9]{1,10}\s*", batch):
        raise ValueError(f"can't read the shape {spelling!r}; write 4096, or 64:1024x1024x128")
    return Problem(dtype=dtype, layout=layout, shape=shape, batch=int(batch) if colon else None)


def _group(problem: Problem) -> str:
    return f"{problem.dtype} {problem.layout}"


def _size(problem: Problem) -> str:
    return f"{problem.batch}:" * bool(problem.batch) + "x".join(map(str, problem.shape))


def _summary(lines: list[tuple[Problem, dict[str, Any]]]) -> list[dict[str, Any]]:
    """For each type and layout, and for all. One that lacks a line's ratio gets no mean."""
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    counted = [(problem, row) for problem, row in lines if _size(problem) != ODD_SHAPE]
    for problem, row in counted:
        groups[_group(problem)].append(row)
    if len(groups) > 1:
        groups["all"] = [row for _, row in counted]
    summary = []
    for name, rows in groups.items():
        if all(row.get("vs_cublas") for row in rows):
            mean = statistics.geometric_mean(row["vs_cublas"] for row in rows)
            worst = min(rows, key=lambda row: row["vs_cublas"])
            summary.append(
                {"name": name, "mean": mean, "least": worst["vs_cublas"], "at": worst["name"]}
            )
    return summary
