"""`tirk bench quantized`."""

from __future__ import annotations

from importlib.util import find_spec
from math import prod

from ..errors import KernelFault
from . import suites
from .reporting import AsJson

_LAYERS = ((8192, 8192), (14336, 4096))
_HEIGHTS = {"int4": (1, 16, 64, 256, 2048)} | dict.fromkeys(("int8", "mxfp4", "nvfp4"), (16, 2048))
_BLOCK_SCALED = (
    *((4096, 7168, 16384), (4096, 4096, 7168), (4096, 24576, 1536)),
    *((128, 7168, 16384), (64, 4096, 7168)),
)
_EVERY = [
    *((kind, (m, *layer)) for kind, ms in _HEIGHTS.items() for layer in _LAYERS for m in ms),
    *(("block-fp8", shape) for shape in _BLOCK_SCALED),
    *((f"sparse-{kind}", (8192,) * 3) for kind in ("fp16", "int8", "e4m3", "e4m3-fast")),
    ("tf32x3", (8192,) * 3),
]
LINES = {f"{kind}-{'x'.join(map(str, shape))}": (kind, shape) for kind, shape in _EVERY}

_COLUMNS = {
    "µs": ("microseconds", "{:.1f}"),
    "TFLOP/s": ("teraflops", "{:.0f}"),
    "baseline": ("baseline", "{}"),
    "against it": ("vs_baseline", "{:.2f}"),
    "spaced": ("vs_baseline_spaced", "{:.2f}"),
    "error": ("relative_error", "{:.1e}"),
    "its error": ("baseline_error", "{:.1e}"),
}


def quantized(
    only: suites.Only = None,
    schedule: suites.Schedule = None,
    check: suites.Check = True,
    as_json: AsJson = False,
) -> None:
    """Check and time quantized, block-scaled, sparse and tf32x3 products. It needs torch.

    A line is named KIND-MxNxK. The kinds are int4, int8, mxfp4, nvfp4, block-fp8, sparse-fp16,
    sparse-int8, sparse-e4m3, sparse-e4m3-fast and tf32x3.
    """
    from schedules import ScheduleError, recipes

    from ..bench import race
    from ..runtime import backends
    from ..runtime.lock import gpu_lock

    names = suites.chosen(only, LINES)
    if schedule is not None:
        recipes.resolve(schedule)
    race.require_gpu(backends.default_arch())
    if find_spec("torch") is None:
        raise ValueError("this suite calls the ops on torch's tensors; install tir-kernels[torch]")
    from ..bench.quantized import measure

    rows: list[suites.Row] = []
    for name in names:
        kind, (m, n, k) = LINES[name]
        try:
            with gpu_lock():
                row = measure(kind, (m, n, k), schedule, check)
            row |= {"ok": True, "teraflops": 2 * prod((m, n, k)) / row["microseconds"] / 1e6}
        except (KernelFault, ScheduleError) as error:
            row = {"ok": False, "error": str(error)}
        rows.append({"name": name, **row})
    scaled = {"block-fp8": [row for row in rows if row["name"].startswith("block-fp8")]}
    summary = suites.summary(scaled)
    notes = suites.summary_table("the baseline", summary)
    suites.report(rows, _COLUMNS, as_json, {"summary": summary}, notes)
