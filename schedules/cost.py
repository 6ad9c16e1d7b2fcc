"""What the cost models of `choose` share: a product's sizes, and the arithmetic of tiles.

A count may be a numpy array, so that one call costs many tilings at many sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

Count = Any
Record = TypeVar("Record")

ROW_BYTES = 128
WGMMA_ROWS = 64
PANEL_COLUMNS = 64
SUM_BYTES = 4
# Up to this width a swapped tile has little to store, and its threads do that.
NARROW = 32
# A cluster lies within one GPC, so those of over two CTAs leave some of 132 SMs idle.
_SHARE_IN_CLUSTERS = {3: 117 / 132, 4: 120 / 132}


@dataclass(frozen=True)
class Work:
    """`depth` is the bytes in a row of A as the multipliers get it.

    A pitch is the bytes from one of an operand's rows to the next, as the kernel finds them.
    """

    batch: Count
    m: Count
    n: Count
    depth: Count
    result_bytes: Count
    a_pitch: Count
    b_pitch: Count
    a_is_k_major: Count = True
    b_is_k_major: Count = True
    promotes: Count = False

    @property
    def results(self) -> Count:
        return 1.0 * self.batch * self.m * self.n

    @property
    def read_bytes(self) -> Count:
        return 1.0 * self.batch * (self.m + self.n) * self.depth


def stacked(records: Sequence[Record]) -> Record:
    """Dataclasses as one whose fields are arrays."""
    first: Any = records[0]
    columns = ([getattr(each, field.name) for each in records] for field in fields(first))
    return type(first)(*map(np.array, columns))  # type: ignore[no-any-return]


def usable_sms(sm_count: Count, cluster_size: Count) -> Count:
    share = np.select(
        [cluster_size < 3, cluster_size == 3], [1, _SHARE_IN_CLUSTERS[3]], _SHARE_IN_CLUSTERS[4]
    )
    return np.maximum(np.round(sm_count * share).astype(int) // cluster_size, 1) * cluster_size


def overlapped(power: float, *times: Any) -> Any:
    """The longest, or somewhat more if another comes near it."""
    return sum(time**power for time in times) ** (1 / power)


def ceil_div(number: Count, divisor: Count) -> Count:
    return -(-number // divisor)
