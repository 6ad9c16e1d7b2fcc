"""Which candidate to try next."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from .records import Candidate

# All are differences of log time, so 0.05 is about 5%.
_COST_OF_A_CHANGE = 0.05
_SPREAD_OF_AN_EFFECT, _NOISE = 0.15, 0.03
_PULL_OF_THE_BEST = 0.03
_OPTIMISM = 0.7


def expected_cost(point: dict[str, str], leads: Sequence[tuple[dict[str, str], float]]) -> float:
    """The first ranking: a guess at the log of a point's time, from the nearest of the `leads`.

    Those are the points that `choose` has costed, or else the start alone. A model that could cost
    any point would replace this function, and nothing else.
    """
    return min(
        cost + _COST_OF_A_CHANGE * sum(_apart(point.get(n), lead.get(n)) for n in point | lead)
        for lead, cost in leads
    )


@cache
def _apart(left: str | None, right: str | None) -> float:
    """1 for any change, and up to 1.5 for a large change of size."""
    if left == right:
        return 0
    if not all(re.fullmatch(r"[0-9]+(x[0-9]+)*", text or "") for text in (left, right)):
        return 1
    sizes = [[int(part) + 1 for part in str(text).split("x")] for text in (left, right)]
    return 1 + min(sum(abs(math.log2(a / b)) for a, b in zip(*sizes, strict=False)) / 8, 0.5)


class Search:
    """Candidates in the order of `costs`, corrected as times come in.

    The correction is a Bayesian linear fit, with one effect for each value of each knob. So gains
    found apart are soon tried together, a slow value sinks with all that have it, and an untried
    one gets its turn. Nearness to the best so far covers the effects that don't add up.
    """

    def __init__(self, candidates: Sequence[Candidate], costs: Sequence[float]) -> None:
        self._candidates = candidates
        self._places = {candidate.schedule: i for i, candidate in enumerate(candidates)}
        self._costs = np.array(costs, float)
        self._is_taken = np.zeros(len(candidates), bool)
        self._logs: dict[int, float] = {}
        names = dict.fromkeys(name for candidate in candidates for name in candidate.point)
        effects: dict[tuple[str, str | None], int] = {}
        # For each candidate and knob, the number of its value's effect.
        self._values = np.array(
            [
                [effects.setdefault((n, candidate.point.get(n)), len(effects)) for n in names]
                for candidate in candidates
            ],
            int,
        ).reshape(len(candidates), len(names))
        self._effects = len(effects)
        self._scores: np.ndarray | None = None

    def take(self) -> Candidate | None:
        if self._is_taken.all():
            return None
        place = int(np.argmin(np.where(self._is_taken, np.inf, self._scored())))
        self.skip(self._candidates[place])
        return self._candidates[place]

    def skip(self, candidate: Candidate) -> None:
        self._is_taken[self._places[candidate.schedule]] = True
        self._scores = None

    def tell(self, candidate: Candidate, seconds: float) -> None:
        self._logs[self._places[candidate.schedule]] = math.log(seconds)
        self._scores = None

    def most_promising(self, candidates: Iterable[Candidate]) -> Candidate:
        scores = self._scored()
        return min(candidates, key=lambda candidate: scores[self._places[candidate.schedule]])

    def _scored(self) -> np.ndarray:
        if self._scores is None:
            self._scores = self._costs + self._corrections() if self._logs else self._costs
        return self._scores

    def _corrections(self) -> np.ndarray:
        timed = np.array(list(self._logs))
        logs = np.array(list(self._logs.values()))
        residuals = logs - self._costs[timed]
        rows = self._one_hot(timed)
        rows -= rows.mean(0)
        ridge = np.eye(self._effects) * (_NOISE / _SPREAD_OF_AN_EFFECT) ** 2
        effects = np.linalg.solve(rows.T @ rows + ridge, rows.T @ (residuals - residuals.mean()))
        # A value that is being built, or was refused, has had a turn too.
        turns = np.bincount(self._values[self._is_taken].ravel(), minlength=self._effects)
        hopes = _OPTIMISM * _SPREAD_OF_AN_EFFECT / (1 + turns) ** 2
        changes = (self._values != self._values[timed[logs.argmin()]]).sum(1)
        corrections: np.ndarray = (effects - hopes)[self._values].sum(1)
        return corrections + _PULL_OF_THE_BEST * changes  # type: ignore[no-any-return]

    def _one_hot(self, places: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(places), self._effects))
        np.put_along_axis(rows, self._values[places], 1, axis=1)
        return rows
