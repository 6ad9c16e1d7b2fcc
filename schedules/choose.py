"""Which schedule to use when none is named: a pure function of the problem and the GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import intrinsics
from intrinsics.archs import Arch
from intrinsics.dtypes import F32, F64, DType

from . import cost
from .cost import Tiling, Work
from .problem import GROUPED, TROPICAL, Problem

_NARROW_F64 = "mma:form=mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"

# Few enough that a range of sizes shares a handful of kernels. The recipe's own comes first.
_TILES = ((128, 256), (128, 192), (128, 128), (128, 64), (64, 256), (64, 128), (64, 64))
_CLUSTERS = ((2, 1), (1, 2), (1, 1))
_SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)
_LEAST_STEPS = 4
_MOST_STAGES = 8
# What the model can't see favours the recipe's own tile, so another must win by this much.
_MARGIN = 0.97
_MMA_BLOCK_BYTES = 97 * 1024

# A tile's side, the threads along it, and roughly the share of their time left for the terms.
_TROPICAL_TILES = ((128, 16, 0.9), (64, 8, 0.8), (32, 8, 0.6), (16, 4, 0.4))
_LEAST_THREADS = 128
_STEPS_PER_CYCLE = 64


@dataclass(frozen=True)
class Choice:
    """`cycles` is the model's estimate, or None where there is nothing to rank."""

    spec: str
    cycles: float | None
    reason: str


def choose(program: Problem | Any, arch: Arch, sm_count: int | None = None) -> str:
    return ranked(program, arch, sm_count)[0].spec


def ranked(program: Problem | Any, arch: Arch, sm_count: int | None = None) -> list[Choice]:
    """Schedules for a Problem or a user's prim_func, best first.

    Tiles are fitted to a Problem's shape, if there is a GPU whose `sm_count` they can fill.
    """
    if isinstance(program, Problem) and program.op == TROPICAL:
        return _tropical(program, arch, sm_count)
    operand = program.dtype if isinstance(program, Problem) else _tensor_core_type(program)
    family = _family(operand, arch)
    if isinstance(program, Problem) and program.op == GROUPED:
        return [_grouped(family, arch)]
    if family.spec != "wgmma" or sm_count is None or not isinstance(program, Problem):
        return [family]
    work = _work(program)
    scored = [
        (cycles * (_MARGIN if _is_default(tiling) else 1), cycles, limit, tiling)
        for tiling in _tilings(program, work, sm_count)
        for cycles, limit in [cost.estimate(work, tiling, sm_count)]
    ]
    return [
        Choice(_spec(program, tiling, arch), cycles, _reason(work, tiling, sm_count, limit))
        for _, cycles, limit, tiling in sorted(scored, key=lambda row: row[0])
    ]


@lru_cache
def _family(operand: DType, arch: Arch) -> Choice:
    if not arch.has_cp_async:
        return Choice("simt:copy=threads", None, f"{arch} has no cp.async to feed tensor cores")
    if not any(form.a == operand for form in intrinsics.forms(arch)):
        return Choice("simt", None, f"no tensor-core instruction of {arch} computes this")
    if operand == F64:
        spec = "mma" if arch.capability >= 90 else _NARROW_F64
        return Choice(spec, None, "only mma takes fp64")
    spec = "wgmma" if arch.has_wgmma else "mma"
    return Choice(spec, None, f"the fastest family that {arch} has")


def _grouped(family: Choice, arch: Arch) -> Choice:
    """The groups' sizes aren't known here, so there is nothing to fit a tile to."""
    if family.spec == "mma" and arch.sm_shared_bytes >= 2 * _MMA_BLOCK_BYTES:
        return replace(family, spec="mma:blocks_per_sm=2")
    return family


def _tropical(problem: Problem, arch: Arch, sm_count: int | None) -> list[Choice]:
    """Tiles by the work that they make, padding included, over how well each feeds its threads."""
    if not arch.has_cp_async:
        return [_family(problem.dtype, arch)]
    (m, n, k), item = problem.shape, problem.dtype.bits // 8
    deepest = cost.ROW_BYTES // item
    choices = []
    for side, threads, efficiency in _TROPICAL_TILES:
        is_crowded = side > 32 and (item == 8 or problem.argmax)  # in the registers
        columns = side // (1 + is_crowded)
        tiles = (problem.batch or 1) * cost.ceil_div(m, side) * cost.ceil_div(n, columns)
        share = max(_LEAST_THREADS // threads**2, 1)
        work = cost.ceil_div(cost.ceil_div(tiles, share), sm_count or 1) * share * side * columns
        depth = deepest // 2 if k <= deepest // 2 or share > 2 else deepest
        knobs = f"tile={side}x{columns}x{depth},threads={threads}x{threads},share={share}"
        spec = f"simt:{knobs},copy=cp.async,stages={1 + (k > depth)},raster=8"
        reason = f"{tiles:,} tiles of {side} x {columns} waste least on padding and idle SMs"
        choices.append(Choice(spec, work * k / efficiency / _STEPS_PER_CYCLE, reason))
    return sorted(choices, key=lambda choice: choice.cycles or 0)


def _work(problem: Problem) -> Work:
    m, n, k = problem.shape
    depth = cost.ceil_div(k * _entry_bits(problem), 8)
    return Work(getattr(problem, "batch", None) or 1, m, n, depth, problem.out_dtype.bits // 8)


def _entry_bits(problem: Problem) -> int:
    return 8 if problem.dtype.bits == 4 else problem.dtype.bits  # int4 is widened


def _tilings(problem: Problem, work: Work, sm_count: int) -> list[Tiling]:
    promotes = problem.dtype.is_float and problem.dtype.bits == 8 and problem.accumulate is None

    def is_legal(tiling: Tiling) -> bool:
        down, across = tiling.cluster
        if _is_default(tiling):
            return True
        if promotes and tiling.columns > 192:
            return False  # no registers for the partial sums
        if work.m <= tiling.rows * (down - 1) or work.n <= tiling.columns * (across - 1):
            return False  # a cluster's second block would have no tile
        if down * across > 1 and tiling.tiles(work) <= sm_count:
            return False  # one wave doesn't repay a cluster's slower start
        is_short = tiling.steps(work) < _LEAST_STEPS or tiling.tiles(work) > sm_count
        return tiling.split == 1 or not is_short

    every = (
        Tiling(*tile, cluster, split)
        for tile, cluster, split in product(_TILES, _CLUSTERS, _SPLITS)
    )
    return list(filter(is_legal, every))


def _is_default(tiling: Tiling) -> bool:
    return tiling == Tiling(*_TILES[0], _CLUSTERS[0], 1)


def _spec(problem: Problem, tiling: Tiling, arch: Arch) -> str:
    if _is_default(tiling):
        return "wgmma"
    stored_bits = 32 if problem.dtype.bits == 1 else _entry_bits(problem)
    depth = cost.ROW_BYTES * 8 // stored_bits
    stages = min((arch.shared_bytes - cost.STAGING_BYTES) // tiling.stage_bytes, _MOST_STAGES)
    knobs = f"tile={tiling.rows}x{tiling.columns}x{depth},stages={stages}"
    split = f",split={tiling.split}" * (tiling.split > 1)
    return f"wgmma:{knobs},cluster={tiling.cluster[0]}x{tiling.cluster[1]}{split}"


def _reason(work: Work, tiling: Tiling, sm_count: int, limit: str) -> str:
    tiles = tiling.tiles(work)
    split = f", with K in {tiling.split} parts," * (tiling.split > 1)
    return (
        f"{tiles:,} tiles{split} make {tiles / sm_count:.2f} waves on {sm_count} SMs; by the cost"
        f" model the limit is {limit}"
    )


def _tensor_core_type(func: Any) -> DType:
    """A's type as an instruction would take it; F32, which none takes, if none could."""
    from tvm import s_tir

    from .transforms.recognise import find_matmul
    from .transforms.tensorizing import computing

    forms = computing(find_matmul(s_tir.Schedule(func)), "mma")
    return forms[0][0].a if forms else F32
