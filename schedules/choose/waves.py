"""Ranking tiles by the work that they leave to the busiest SM, where no finer model is needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..cost import ceil_div
from ..problem import Problem
from .choice import Choice

# Near enough for every type: the cycles only rank.
_TERMS_PER_CYCLE = 64


class Option(NamedTuple):
    """`efficiency` is roughly its rate beside the largest tile's, when no thread is idle."""

    spec: str
    rows: int
    columns: int
    efficiency: float = 1
    share: int = 1


def least_work(problem: Problem, sm_count: int, options: Iterable[Option]) -> list[Choice]:
    """Padding counts as work."""
    m, n, k = problem.shape
    choices: dict[str, Choice] = {}
    for spec, rows, columns, efficiency, share in options:
        tiles = (problem.batch or 1) * ceil_div(m, rows) * ceil_div(n, columns)
        terms = ceil_div(ceil_div(tiles, share), sm_count) * share * rows * columns * k
        reason = f"{tiles:,} tiles of {rows} x {columns} waste least on padding and idle SMs"
        choices.setdefault(spec, Choice(spec, terms / efficiency / _TERMS_PER_CYCLE, reason))
    return sorted(choices.values(), key=lambda choice: choice.cycles or 0)
