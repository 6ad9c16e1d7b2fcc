"""Tilings of true fp32 and of fp64, which wgmma doesn't take, and a model of their time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from intrinsics.archs import Arch
from intrinsics.dtypes import F64

from ..cost import Count, Work, ceil_div, overlapped, usable_sms
from ..problem import Problem


class _Kernel(NamedTuple):
    """An SM holds `per_sm` of its CTAs. It has shared memory for a cluster of `most_parts`."""

    family: str
    tile: tuple[int, int, int]
    knobs: str
    per_sm: int
    most_parts: int = 8

    @property
    def name(self) -> str:
        return f"{self.family}_{self.tile[0]}x{self.tile[1]}" + "_repacked" * (
            "repack" in self.knobs
        )


_BY_TMA, _BY_THREADS = "copy=tma,specialize=on", "copy=cp.async,raster=8"
# The first of each family is for large products.
_KERNELS = (
    _Kernel("mma", (128, 128, 32), f"warps=2x4,stages=3,{_BY_TMA}", 1, 1),
    _Kernel("mma", (128, 64, 16), f"warps=4x2,stages=6,{_BY_TMA}", 1),
    _Kernel("mma", (80, 128, 32), f"warps=1x8,stages=4,{_BY_TMA}", 1, 1),
    _Kernel("mma", (64, 128, 16), f"warps=2x4,stages=6,{_BY_TMA}", 1),
    _Kernel("mma", (48, 128, 32), f"warps=1x8,stages=4,{_BY_TMA}", 1),
    _Kernel("mma", (32, 128, 16), f"warps=1x4,stages=8,{_BY_TMA}", 1),
    _Kernel("mma", (32, 64, 32), f"warps=2x2,stages=6,{_BY_TMA}", 1),
    _Kernel("mma", (64, 64, 16), "stages=4", 2),
    _Kernel("mma", (32, 32, 16), "stages=4", 5),
    _Kernel("mma", (16, 128, 16), "warps=1x4,stages=4", 2),
    _Kernel("simt", (128, 128, 32), f"stages=2,repack=on,{_BY_THREADS}", 2, 2),
    _Kernel("simt", (128, 128, 32), f"stages=2,{_BY_THREADS}", 1, 4),
    _Kernel("simt", (64, 64, 32), f"threads=8x16,stages=2,{_BY_THREADS}", 4),
    _Kernel("simt", (32, 128, 32), f"threads=4x32,stages=3,{_BY_THREADS}", 3),
    _Kernel("simt", (32, 64, 32), f"threads=8x16,stages=3,{_BY_THREADS}", 4),
    _Kernel("simt", (32, 32, 32), f"threads=8x8,stages=2,{_BY_THREADS}", 8),
    _Kernel("simt", (16, 128, 32), f"threads=4x32,stages=3,{_BY_THREADS}", 3),
    _Kernel("simt", (8, 128, 32), f"threads=2x64,stages=4,{_BY_THREADS}", 2),
    _Kernel("simt", (4, 64, 32), f"threads=1x64,stages=4,{_BY_THREADS}", 5),
)
_LEAST_STEPS, _MOST_STREAMED_PER_SM = 2, 3


@dataclass(frozen=True)
class Tiling:
    """`kernel` is a place in the table above, and `depth` a step's bytes of K."""

    kernel: Count
    rows: Count
    columns: Count
    depth: Count
    per_sm: Count
    repacks: Count
    split: Count
    stream_k: Count

    def ctas(self, work: Work) -> Count:
        tiles = ceil_div(work.m, self.rows) * ceil_div(work.n, self.columns)
        return work.batch * self.split * tiles

    def steps(self, work: Work) -> Count:
        return ceil_div(ceil_div(work.depth, self.depth), self.split)


def work_of(problem: Problem) -> Work:
    (m, n, k), size = problem.shape, problem.dtype.bits // 8
    is_k_major = problem.layout[0] == "n", problem.layout[1] == "t"
    pitches = (k if is_k_major[0] else m) * size, (k if is_k_major[1] else n) * size
    return Work(
        problem.batch or 1, m, n, k * size, problem.out_dtype.bits // 8, *pitches, *is_k_major
    )


def candidates(problem: Problem, arch: Arch) -> tuple[Tiling, ...]:
    return _candidates(*(("mma", 8) if problem.dtype == F64 else ("simt", 4)))


@lru_cache
def _candidates(family: str, size: int) -> tuple[Tiling, ...]:
    return tuple(
        Tiling(
            *(number, *each.tile[:2], each.tile[2] * size),
            min(each.per_sm, _MOST_STREAMED_PER_SM) if stream_k else each.per_sm,
            *("repack" in each.knobs, split, stream_k),
        )
        for number, each in enumerate(_KERNELS)
        for split, stream_k in ((1, False), (1, True), (2, False), (4, False), (8, False))
        if each.family == family and split <= each.most_parts
    )


def exclusions(problem: Problem, work: Work, tiling: Tiling, sm_count: int) -> dict[str, Any]:
    is_shared = (tiling.split > 1) | tiling.stream_k
    return {
        "its operands lie as repacking would put them": tiling.repacks & (problem.layout == "tn"),
        f"a part of K would have under {_LEAST_STEPS} steps": (
            is_shared & (tiling.steps(work) < _LEAST_STEPS)
        ),
    }


def spec(problem: Problem, tiling: Tiling, sm_count: int) -> str:
    kernel, is_split = _KERNELS[tiling.kernel], tiling.split > 1
    # Only a persistent launch gives stream-K more than one CTA for each SM.
    shares_sm = tiling.stream_k and tiling.per_sm > 1
    knobs = {
        "tile=" + "x".join(map(str, kernel.tile)): True,
        kernel.knobs: True,
        "persist=on": not is_split if _BY_TMA in kernel.knobs else shares_sm,
        f"split={tiling.split},through=cluster": is_split,
        "stream_k=on": tiling.stream_k,
        f"blocks_per_sm={tiling.per_sm}": tiling.per_sm > 1 and (tiling.stream_k or tiling.repacks),
    }
    return f"{kernel.family}:" + ",".join(knob for knob, is_set in knobs.items() if is_set)


def estimate(
    work: Work, tiling: Tiling, sm_count: int, c: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Each kernel has two constants: a step's cycles in a busy SM, and in a CTA that is alone."""
    busy, alone = (
        np.array([c[f"{x.name}_{way}"] for x in _KERNELS])[tiling.kernel]
        for way in ("busy", "alone")
    )
    k_major = 1 * work.a_is_k_major + 1 * work.b_is_k_major
    is_simt = np.array([each.family == "simt" for each in _KERNELS])[tiling.kernel]
    busy = busy * (1 + c["k_major"] * k_major * (is_simt & ~tiling.repacks))
    ctas, area = tiling.ctas(work), tiling.rows * tiling.columns * work.result_bytes
    per_sm = tiling.per_sm
    sms = usable_sms(sm_count * per_sm, tiling.split) / per_sm
    turns = np.where(tiling.stream_k, ctas / sms, np.ceil(ctas / sms))
    waves = np.where(tiling.stream_k, turns / per_sm, np.ceil(turns / per_sm))
    steps = tiling.steps(work) * (1 + c["streamed_step"] * tiling.stream_k)
    limits = {
        "the multiply-adds": turns * steps * busy,
        "latency": waves * steps * alone,
        "DRAM": (work.read_bytes + work.results * work.result_bytes) * c["dram_byte"],
    }
    each = (
        c["tile"]
        + c["stored_byte"] * area
        + (tiling.split > 1) * (c["exchange"] * tiling.split + c["exchanged_byte"] * area)
    )
    parts = np.clip(sms * per_sm / ctas, 1, steps)
    fixed = c["launch"] + tiling.stream_k * (
        c["stream"] + parts * (c["part"] + c["streamed_byte"] * area)
    )
    repacked = (
        1.0 * work.batch * work.depth * (work.m * work.a_is_k_major + work.n * work.b_is_k_major)
    )
    fixed = fixed + tiling.repacks * (c["second_launch"] * k_major + c["repacked_byte"] * repacked)
    return overlapped(c["power"], *limits.values()) + waves * each + fixed, limits
