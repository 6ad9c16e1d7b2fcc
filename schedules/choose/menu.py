"""A few schedules that serve a whole range of sizes, since each one has to be compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

# Stands for a schedule that can't serve a size at all.
_MOST_REGRET = 10


def shortlist(cycles: Any, weights: Any, most: int, kept: list[int]) -> list[int]:
    """At most `most` columns of a table of sizes by schedules, among them those `kept`.

    It adds the one that gains most until it is full, then swaps one for another while that gains.
    """
    regrets = np.log(cycles / cycles.min(axis=1, keepdims=True)).clip(max=_MOST_REGRET)
    # One size that is much slower is worse than many that are slightly so.
    losses = weights[:, None] * (regrets + 30 * regrets**2)

    def best_beside(others: list[int]) -> int:
        least = losses[:, others].min(axis=1, keepdims=True, initial=np.inf)
        return int(np.minimum(losses, least).sum(axis=0).argmin())

    listed = list(kept)
    while len(listed) < most and losses[:, listed].min(axis=1, initial=np.inf).any():
        listed.append(best_beside(listed))
    before = None
    while before != listed:
        before = list(listed)
        for place in range(len(kept), len(listed)):
            listed[place] = best_beside(listed[:place] + listed[place + 1 :])
    return sorted(set(listed))
