"""Ranking a dense problem's tilings by a cost model."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np

from intrinsics.archs import Arch
from intrinsics.dtypes import F32, F64

from ..cost import Work, stacked
from ..problem import Problem
from . import wgmma_cost, wgmma_tilings, wide
from .choice import Choice
from .menu import shortlist

CONSTANTS = Path(__file__).with_name("constants.json")
# However M varies, a given N and K get no more kernels than this.
MOST_KERNELS = 16
# They best serve these values of M, each of which counts for its share of an octave. One token
# past a whole tile is the worst case, since TMA is slow on the rest of the next.
_HEIGHTS = (
    *(1, 8, 16, 24, *(m + past for m in range(32, 256, 16) for past in (0, 1))),
    *range(256, 1024, 32),
    *(*range(1024, 3072, 64), *range(3072, 12289, 256)),
)
# Powers of two are far commoner than their neighbours.
_OCTAVES = np.gradient(np.log2(_HEIGHTS)).clip(max=0.5) + 0.25 * (np.log2(_HEIGHTS) % 1 == 0)
# M is mostly near N, or else a few tokens for a wide layer.
_NEAR, _FEW_TOKENS, _WIDE_LAYER = 4, 256, 2048
# Weights, where an octave near N has 1: an octave of tokens, any other octave, and M equal to N.
_TOKENS, _UNUSUAL, _SQUARE = 0.3, 0.025, 1
# Once the first tiling has so many waves, another must win by a margin over the model's error.
_LONG_WAVES = 3
# The stored timings of wgmma all have 16-bit results. For others the model is trusted less.
_UNTIMED_MARGIN = 0.9


@dataclass(frozen=True, eq=False)
class Model:
    """`tilings` is a module with the candidates, their exclusions and their specs."""

    name: str
    tilings: Any
    estimate: Callable[[Work, Any, int, Mapping[str, Any]], tuple[Any, dict[str, Any]]]
    margin: float


WGMMA = Model("wgmma", wgmma_tilings, wgmma_cost.estimate, margin=0.99)
WIDE = Model("wide", wide, wide.estimate, margin=0.97)


def model_for(problem: Problem) -> Model:
    return WIDE if problem.dtype in (F32, F64) else WGMMA


@cache
def constants() -> dict[str, dict[str, float]]:
    return dict(json.loads(CONSTANTS.read_text(encoding="utf-8")))


@lru_cache
def _candidates(of_any_shape: Problem, arch: Arch) -> tuple[Any, Any]:
    """The tilings one by one, and as one whose fields are arrays."""
    tilings = model_for(of_any_shape).tilings.candidates(of_any_shape, arch)
    return tilings, stacked(tilings)


class Ranking:
    """The candidates' estimates for a problem, or for it at each of some `heights`."""

    def __init__(self, problem: Problem, arch: Arch, sm_count: int, heights: Any = None) -> None:
        self._problem, self._arch, self._sm_count = problem, arch, sm_count
        self._model = model = model_for(problem)
        self._tilings, every = _candidates(replace(problem, shape=(1, 1, 1), batch=None), arch)
        work = model.tilings.work_of(problem)
        work = work if heights is None else replace(work, m=heights)
        self._ctas = every.ctas(work)
        self._cycles, self._limits = model.estimate(work, every, sm_count, constants()[model.name])
        self._rules = model.tilings.exclusions(problem, work, every, sm_count)
        self.scores = np.where(reduce(np.logical_or, self._rules.values()), np.inf, self._cycles)
        is_long = self._ctas[..., 0] >= _LONG_WAVES * sm_count
        margin = _UNTIMED_MARGIN if model is WGMMA and work.result_bytes != 2 else model.margin
        self.scores[..., 0] = self._cycles[..., 0] * np.where(is_long, margin, 1)

    def ranked(self, most: int) -> list[Choice]:
        """The first is the best of the few that serve every M. The rest follow by their cycles."""
        first = self._first()
        others = [n for n in self._in_order(first)[: most - 1] if self.scores[n] < np.inf]
        return [self._choice(n, self._merit(n)) for n in (first, *others)]

    def rejected(self) -> list[Choice]:
        first = self._first()
        return [self._choice(n, self._fault(n, first)) for n in self._in_order(first)]

    def best(self, is_allowed: Callable[[Any], bool]) -> Any:
        """The fastest allowed tiling. Neither the shortlist nor the recipe's margin applies."""
        cycles = np.where(self.scores < np.inf, self._cycles, np.inf)
        in_order = (self._tilings[n] for n in np.argsort(cycles, kind="stable"))
        return next(filter(is_allowed, in_order))

    def _first(self) -> int:
        of_any_height = replace(self._problem, shape=(1, *self._problem.shape[1:]))
        return min(_few(of_any_height, self._arch, self._sm_count), key=self.scores.__getitem__)

    def _in_order(self, without: int) -> Any:
        order = np.argsort(self.scores, kind="stable")
        return order[order != without]

    def _choice(self, n: int, reason: str) -> Choice:
        spec = self._model.tilings.spec(self._problem, self._tilings[n], self._sm_count)
        return Choice(spec, float(self._cycles[n]), reason)

    def _limit(self, n: int) -> str:
        return max(
            self._limits, key=lambda name: np.broadcast_to(self._limits[name], self.scores.shape)[n]
        )

    def _merit(self, n: int) -> str:
        ctas, parts = int(self._ctas[n]), self._tilings[n].split
        split = f", with K in {parts} parts," * (parts > 1)
        return (
            f"{ctas // parts:,} tiles{split} make {ctas / self._sm_count:.2f} waves on"
            f" {self._sm_count} SMs; by the cost model the limit is {self._limit(n)}"
        )

    def _fault(self, n: int, first: int) -> str:
        if self.scores[n] == np.inf:
            return next(rule for rule, is_broken in self._rules.items() if is_broken[n])
        ratio = self._cycles[n] / self._cycles[first]
        estimate = f"an estimated {ratio:.2f}x the time, limited by {self._limit(n)}"
        if self.scores[n] < self.scores[first]:
            return f"{estimate}, but not among the {MOST_KERNELS} kernels that serve this N and K"
        return estimate + ", which is too little gain over the usual tile" * int(ratio < 1)


@lru_cache(maxsize=1024)
def _few(problem: Problem, arch: Arch, sm_count: int) -> list[int]:
    n = problem.shape[1]
    heights = np.array([*_HEIGHTS, n])
    is_near = (heights * _NEAR >= n) & (heights <= n * _NEAR)
    are_tokens = (heights <= _FEW_TOKENS) & (n >= _WIDE_LAYER)
    weights = np.select([is_near, are_tokens], [1, _TOKENS], _UNUSUAL)
    weights = weights * np.append(_OCTAVES, _SQUARE)
    scores = Ranking(problem, arch, sm_count, heights[:, None]).scores
    return shortlist(scores, weights, MOST_KERNELS, [0])
