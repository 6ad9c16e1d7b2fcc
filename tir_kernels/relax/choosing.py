"""Which recipe a fused function gets, for each range of its symbolic number of rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import tvm
from tvm import tirx

import schedules
from intrinsics.archs import Arch
from schedules import choose, ir, recipes
from schedules.choose.functions import types_like
from schedules.cost import ROW_BYTES
from schedules.errors import ScheduleError
from schedules.recipes.contractions import has_copiers
from schedules.transforms.versions import single_assignment

from ..codegen.signature import Names, Size, evaluate
from ..database.winners import stored_winner
from ..problem import Problem
from .sizes import symbols

# A recipe is chosen at each of these heights, and serves all from the one before.
_HEIGHTS = (1, 2, 4, 8, 16, 32, 48, 64, 96, *range(128, 8193, 64))
# `choose` limits its recipes only for a fixed N and K, and each one has to be compiled.
_FEW_HEIGHTS = (128, 1024, 4096)
# What stands for an N or a K that is symbolic.
_TYPICAL_SIZE = 4096
# A matrix times a shorter vector, as in a depthwise convolution, is left to TVM.
_LEAST_VECTOR_LENGTH = 64


@dataclass(frozen=True)
class Choices:
    """The height is the product of the `swept` symbols, which are M's.

    `ranges` has each recipe with the greatest height that it serves; the last serves all above.
    `default` stands in for a recipe that the function's epilogue rules out.
    """

    swept: list[str]
    ranges: list[tuple[int, str | None]]
    default: str | None

    @classmethod
    def only(cls, recipe: str | None) -> Choices:
        return cls([], [(1, recipe)], recipe)


def choices(func: tirx.PrimFunc, arch: Arch, sm_count: int, bounds: Mapping[str, int]) -> Choices:
    """It raises a ScheduleError if there is no matmul. `bounds` has some symbols' maxima."""
    plain = single_assignment(func)
    default = choose.choose(plain, arch)
    mm = schedules.find_matmul(tvm.s_tir.Schedule(recipes.resolve(default).prepare(plain)))
    names = Names()
    names.parameters(mm.sch.mod[mm.sch.func_working_on].params)
    extents = [names.size(extent) for extent in mm.extents]
    is_shallow = isinstance(extents[2], int) and extents[2] < _LEAST_VECTOR_LENGTH
    if extents[:2] == [1, 1] or (1 in extents[:2] and is_shallow):
        raise ScheduleError("its dot products or short vectors would leave a tile nearly empty")
    like = types_like(mm, arch)
    # The cost model knows only TMA's loads.
    if like is None or has_copiers(mm, ROW_BYTES // ir.itemsize(mm.a)):
        return Choices.only(default)
    like = Problem(**like.keywords())  # stored winners are kept under this class
    swept = symbols(extents[0])
    batches = [names.size(axis.dom.extent) for axis in mm.sch.get(mm.block).iter_vars[:-3]]
    others = dict.fromkeys(symbols(*batches), 1) | {
        name: min(bounds.get(name, _TYPICAL_SIZE), _TYPICAL_SIZE) for name in symbols(*extents[1:])
    }
    ranges: list[tuple[int, str | None]] = []
    for height in _heights(extents, bounds):
        sizes = others | dict.fromkeys(swept, 1) | dict.fromkeys(swept[-1:], height)
        m, n, k = (max(evaluate(extent, sizes), 1) for extent in extents)
        batch = math.prod(evaluate(size, sizes) for size in batches)
        try:
            problem = replace(like, shape=(m, n, k), batch=batch if batch > 1 else None)
        except ValueError:  # too large to run
            break
        recipe = fitted(problem, len(mm.products), arch, sm_count)
        # The types alone don't tell whether tensor cores take the sum as it is written.
        if recipes.resolve(recipe).recipe.family != recipes.resolve(default).recipe.family:
            recipe = default
        if ranges and ranges[-1][1] == recipe:
            ranges.pop()
        ranges.append((height, recipe))
    return Choices(swept, ranges, default) if ranges else Choices.only(default)


def _heights(extents: list[Size], bounds: Mapping[str, int]) -> list[int]:
    swept = symbols(extents[0])
    if not swept:
        return [1]
    heights = _FEW_HEIGHTS if symbols(*extents[1:]) else _HEIGHTS
    most = min(math.prod(bounds.get(name, heights[-1]) for name in swept), heights[-1])
    return [*(height for height in heights if height < most), most]


def fitted(problem: Problem, products: int, arch: Arch, sm_count: int) -> str:
    """The recipe for so many products of this shape in one kernel."""
    if products == 1:
        return stored_winner(problem, 0, True) or choose.choose(problem, arch, sm_count)
    return choose.for_products(problem, products, arch, sm_count) or choose.choose(problem, arch)
