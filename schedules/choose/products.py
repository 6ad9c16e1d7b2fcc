"""A tile for several products that share their A, such as a gated layer's."""

from __future__ import annotations

from dataclasses import replace

from intrinsics.archs import Arch

from ..cost import NARROW, WGMMA_ROWS, ceil_div
from ..problem import Problem
from . import wgmma_tilings
from .ranking import WGMMA, Ranking, model_for
from .wgmma_tilings import Tiling


def for_products(problem: Problem, products: int, arch: Arch, sm_count: int) -> str | None:
    """They cost as one product of their joint width does. Only a few plain tilings are tried."""
    m, n, k = problem.shape
    if model_for(problem) is not WGMMA or not arch.has_wgmma:
        return None
    if m <= NARROW and problem.dtype.bits == 16:
        # Only the weights' traffic counts, so a swap makes them the instruction's rows.
        tokens, stages = ceil_div(m, 16) * 16, max(12 // products - (m > 16), 2)
        knobs = f"tile={WGMMA_ROWS}x{tokens}x64,stages={stages}"
        return f"wgmma:{knobs},cluster=1x1,swap=on,persist=off"

    def is_plain(tiling: Tiling) -> bool:
        is_whole = not tiling.swap and tiling.split == 1 and not tiling.stream_k
        fits = tiling.rows <= 128 and tiling.columns in (64, 128, 256) and tiling.across == 1
        return is_whole and tiling.persist and fits and tiling.columns % (16 * products) == 0

    joint = replace(problem, shape=(m, n * products, k))
    best = Ranking(joint, arch, sm_count).best(lambda x: x.is_recipe or is_plain(x))
    return wgmma_tilings.spec(problem, replace(best, columns=best.columns // products), sm_count)
