"""`tirk bench dtypes`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Annotated, Any

import typer

from schedules.problem import Shape, parse_shape

from ..problem import Problem
from . import options
from .reporting import WRONG, AsJson, print_json
from .tables import markdown

_FP8 = {"dtype": "e4m3", "scale_a": "tensor", "scale_b": "tensor"}
# No name begins another, so that --only can pick any one.
LINES: dict[str, dict[str, Any]] = {
    "fp64": {"dtype": "fp64"},
    "fp32": {"dtype": "fp32"},
    "tf32": {"dtype": "tf32"},
    "bf16": {"dtype": "bf16"},
    "fp16-sum32": {"dtype": "fp16"},
    "fp16-sum16": {"dtype": "fp16", "accumulate": "float16"},
    "fp8-promoted": _FP8,
    "fp8-fast": _FP8 | {"accumulate": "fast"},
    "fp8-rowwise": _FP8 | {"scale_a": "row", "scale_b": "column"},
    "int8-nt": {"dtype": "int8"},
    "int8-nn": {"dtype": "int8", "layout": "nn"},
    "int4": {"dtype": "int4"},
    "b1-and": {"dtype": "b1", "bitop": "and"},
    "b1-xor": {"dtype": "b1", "bitop": "xor"},
}
# b1's rows are as many bytes long as int8's, or the time would go on writing the result.
_B1_DEPTH = 8

_COLUMNS = {
    "ms": ("milliseconds", "{:.3f}"),
    "TOP/s": ("tflops", "{:,.1f}"),
    "baseline": ("baseline", "{}"),
    "its TOP/s": ("cublas_tflops", "{:,.1f}"),
    "ratio": ("vs_cublas", "{:.3f}"),
    "error": ("relative_error", "{:.2g}"),
    "golden": ("verdict", "{}"),
}


def dtypes(
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN[,PATTERN]", help=f"Lines whose names begin so: {', '.join(LINES)}."
        ),
    ] = None,
    shape: options.Shape = "8192",
    schedule: Annotated[
        str | None,
        typer.Option(metavar="NAME[:knob=value,...]", help="Default: the best for each line."),
    ] = None,
    check: Annotated[bool, typer.Option(help="Hold each line to its golden first.")] = True,
    processes: options.Processes = 3,
    as_json: AsJson = False,
) -> None:
    """Check and time a matmul of each type, beside torch's. For b1, K is 8 times --shape's."""
    size = parse_shape(str(shape))
    lines = {name: _problem(name, size) for name in _chosen(only)}

    from schedules import recipes

    from ..bench import race
    from ..bench.dtypes import measure
    from ..runtime import backends

    if schedule is not None:
        recipes.resolve(schedule)
    race.require_gpu(backends.default_arch())
    rows = measure(lines, schedule, check, processes)
    failed = [row for row in rows if not row["ok"]]
    if as_json:
        print_json({"ok": not failed, "machine": race.machine(), "lines": rows})
    else:
        deeper = f" (b1: K = {size[2] * _B1_DEPTH})" * any(n.startswith("b1") for n in lines)
        print(f"{'x'.join(map(str, size))}{deeper}\n{race.machine()}\n")
        print(markdown("line", [row | {"verdict": verdict(row)} for row in rows], _COLUMNS))
        for row in failed:
            print(f"\n{row['name']}: {row['error']}")
    if failed:
        raise typer.Exit(WRONG)


def _chosen(only: list[str] | None) -> list[str]:
    names: set[str] = set()
    for pattern in ",".join(only or ["*"]).lower().replace(",", " ").split() or [""]:
        found = [name for name in LINES if pattern and fnmatchcase(name, f"{pattern}*")]
        if not found:
            raise ValueError(f"--only {pattern!r} matches no line; they are {', '.join(LINES)}")
        names.update(found)
    return [name for name in LINES if name in names]


def _problem(name: str, shape: Shape) -> Problem:
    m, n, k = shape
    return Problem(shape=(m, n, k * _B1_DEPTH if name.startswith("b1") else k), **LINES[name])


def verdict(row: dict[str, Any]) -> str:
    return "FAILED" if not row["ok"] else "passed" if row["checked"] else "not checked"
