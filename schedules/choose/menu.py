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

    while len(listed) > most:
        own = losses[:, listed]
        best, second = np.partition(own, 1, axis=1)[:, :2].T
        missed = np.bincount(own.argmin(axis=1), second - best, len(listed))
        del listed[np.where(np.isin(listed, kept), np.inf, missed).argmin()]
    return listed
