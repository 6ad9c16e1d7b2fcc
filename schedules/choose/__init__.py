"""Which schedule to use when none is named: a pure function of the problem and the GPU."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import intrinsics
from intrinsics.archs import Arch
from intrinsics.dtypes import F32, F64, TF32, TF32X3, DType

from ..cost import ceil_div
from ..problem import GROUPED, TROPICAL, Problem
from . import tropical
from .choice import Choice
from .products import for_products
from .ranking import Ranking

__all__ = ["Choice", "choose", "for_products", "ranked", "rejected"]

_NARROW_F64 = "mma:form=mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
_RANKED = 64
_MMA_BLOCK_BYTES = 97 * 1024


def choose(program: Problem | Any, arch: Arch, sm_count: int | None = None) -> str:
    return ranked(program, arch, sm_count, most=1)[0].spec


def ranked(
    program: Problem | Any, arch: Arch, sm_count: int | None = None, most: int = _RANKED
) -> list[Choice]:
    """Schedules for a Problem or a user's prim_func, best first.

    Tiles are fitted to fixed sizes, if there is a GPU whose `sm_count` they can fill. A function's
    epilogue may rule a tile out, so the plain recipe follows its `most` fitted ones.
    """
    if not isinstance(program, Problem):
        return _for_function(program, arch, sm_count, most)
    if program.op == TROPICAL and arch.has_cp_async:
        return tropical.ranked(program, sm_count or 1, arch)[:most]
    family = _family(TF32 if program.dtype == TF32X3 else program.dtype, arch)
    if program.op == GROUPED:
        return [_grouped(family, arch)]
    ranking = _ranking(program, arch, sm_count)
    return ranking.ranked(most) if ranking else [_for_size(family, program, sm_count)]


def rejected(program: Problem | Any, arch: Arch, sm_count: int | None = None) -> list[Choice]:
    """Every candidate but the first of `ranked`, the nearest first. A `reason` says why it lost."""
    if isinstance(program, Problem) and (ranking := _ranking(program, arch, sm_count)):
        return ranking.rejected()
    first, *others = ranked(program, arch, sm_count)
    return [
        replace(each, reason=f"an estimated {each.cycles / first.cycles:.2f}x the time")
        for each in others
        if each.cycles and first.cycles
    ]


def _ranking(problem: Problem, arch: Arch, sm_count: int | None) -> Ranking | None:
    is_fitted = arch.has_wgmma and problem.op not in (GROUPED, TROPICAL)
    return Ranking(problem, arch, sm_count) if sm_count and is_fitted else None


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


def _for_size(family: Choice, problem: Problem, sm_count: int | None) -> Choice:
    """mma's own tile for 16-bit types is too large for a product that fills under two waves."""
    m, n, _ = problem.shape
    tiles = (problem.batch or 1) * ceil_div(m, 128) * ceil_div(n, 256)
    is_small = family.spec == "mma" and problem.dtype.bits == 16 and tiles < 2 * (sm_count or 0)
    return replace(family, spec="mma:tile=128x128x64") if is_small else family


def _for_function(func: Any, arch: Arch, sm_count: int | None, most: int) -> list[Choice]:
    from tvm import s_tir

    from ..transforms.decodes import decoded_side, with_named_decode
    from ..transforms.helpers import why_no_swap
    from ..transforms.normal import as_matmul
    from ..transforms.recognise import find_matmul
    from ..transforms.tensorizing import computing
    from .functions import has_masked_results, problem_like

    mm = find_matmul(s_tir.Schedule(as_matmul(with_named_decode(func))))
    if arch.has_cp_async and decoded_side(mm) == "b" and (reason := why_no_swap(mm)):
        return [Choice("mma", None, f"only mma takes B from registers, and {reason}")]
    forms = [form for form, _ in computing(mm, "mma") if not mm.scales or form.runs_on(arch)]
    family = _family(forms[0].a if forms else F32, arch)  # no instruction takes F32
    like = problem_like(mm, arch) if sm_count and arch.has_wgmma else None
    # The types alone don't tell whether tensor cores take the sum as it is written.
    if not sm_count or not like or _family(like.dtype, arch) != family:
        return [family]
    if len(mm.products) == 1:
        if not has_masked_results(mm):
            return [*ranked(like, arch, sm_count, most), family]
        # Stream-K would run the steps that the mask empties.
        fitted = ranked(like, arch, sm_count, max(most, _RANKED))
        return [*[x for x in fitted if "stream_k" not in x.spec][:most], family]
    spec = for_products(like, len(mm.products), arch, sm_count)
    return [Choice(spec, None, "fitted to the products' joint width"), family] if spec else [family]
