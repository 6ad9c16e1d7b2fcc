"""A few schedules that serve a whole range of sizes, since each one has to be compiled."""

from __future__ import annotations

from typing import Any

import numpy as np


def shortlist(cycles: Any, weights: Any, most: int, kept: list[int]) -> list[int]:
    """At most `most` columns of a table of sizes by schedules, among them those `kept`.

    It starts from each size's fastest, and drops the one that is missed least until few are left.
    """
    regrets = np.log(cycles / cycles.min(axis=1, keepdims=True))
    # One size that is much slower is worse than many that are slightly so.
    losses = weights[:, None] * (regrets + 30 * regrets**2)
    listed = sorted({*kept, *map(int, cycles.argmin(axis=1))})

    def loss_without(column: int) -> float:
        return float(losses[:, [other for other in listed if other != column]].min(axis=1).sum())

    while len(listed) > most:
        listed.remove(min((column for column in listed if column not in kept), key=loss_without))
    return listed
