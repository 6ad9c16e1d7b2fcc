"""A model of how long a wgmma kernel takes: enough to rank tilings, not to predict a time.

Times are in cycles of an SM. scripts/fit_costs.py fits the constants `c`, each of which is named
for what it is the cost of. A line is 128 bytes of one of a tile's rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..cost import (
    PANEL_COLUMNS,
    ROW_BYTES,
    SUM_BYTES,
    WGMMA_ROWS,
    Count,
    Work,
    ceil_div,
    overlapped,
    usable_sms,
)
from .wgmma_tilings import Tiling

Constants = Mapping[str, Any]

# A finished tile of more bytes can't wait in registers beside the next one's sums.
_MOST_DEFERRED_BYTES = 64 * 1024
# The rows of tiles in a band, as the recipe has them.
_BAND = 8
# How much an overlapped launch suffers from an uneven spread, by its CTAs for each SM.
_UNEVENNESS = (0.5, 0.58, 0.68, 0.9), (0, 1, 1, 0)


def estimate(work: Work, tiling: Tiling, sm_count: int, c: Constants) -> tuple[Any, dict[str, Any]]:
    """The cycles that it takes, and those that each part of the GPU would need alone."""
    ctas, sms = tiling.ctas(work), usable_sms(sm_count, tiling.cluster_size)
    turns = np.where(tiling.stream_k, np.maximum(ctas / sms, 1), ceil_div(ctas, sms))
    waves = np.where(tiling.stream_k, turns, ceil_div(ctas, sms * tiling.per_sm))
    sides = _sides(work, tiling, c)
    limits = _panel_limits(work, tiling, sides, ctas / turns / sm_count, turns, waves, c)
    panels = waves * tiling.steps(work) * tiling.panels
    panels = panels * (1 + c["streamed_step"] * tiling.stream_k)
    store, between = _stores(work, tiling, c)
    busy = panels * overlapped(c["step_power"], *limits.values()) + (waves - 1) * between

    written = work.results * work.result_bytes * c["written_byte"]
    uneven = np.interp(ctas / sms, *_UNEVENNESS) * tiling.overlaps(work, sm_count)
    whole = {
        "DRAM": (work.read_bytes + written) * c["dram_byte"] * (1 + c["uneven"] * uneven),
        "the link between L2's halves": sum(side.crossing(c) for side in sides)
        * (work.depth * c["crossing_byte"] * work.batch),
    }
    cycles = overlapped(c["dram_power"], busy, *whole.values()) + store + _fixed(work, tiling, c)
    fetched = _lines_of_wave(tiling, sides[0], sms) * (turns > 1) / sms
    cycles = cycles + ctas / sm_count * panels / waves * _energy(tiling, sides, fetched, c)
    return cycles, {name: panels * time for name, time in limits.items()} | whole


@dataclass(frozen=True)
class _Side:
    """An operand with `size` rows, of which a tile takes so many `lines`.

    A cluster spans `in_line` of its tiles, and `sharers` CTAs multicast each one. In all, `readers`
    CTAs need a tile. Without a cluster, L2 seems to serve neighbours' equal reads as one, and
    `merged`, from 0 to 1, says how far that holds.
    """

    size: Count
    lines: Count
    pitch: Count
    in_line: Count
    sharers: Count
    readers: Count
    merged: Count
    extra_cost: Count

    @property
    def tiles(self) -> Count:
        return ceil_div(self.size, self.lines)

    def fetching(self, load: Count, turns: Count, c: Constants) -> Any:
        """TMA's cycles for a panel. It is slow to fill in the rows past the array's edge."""
        own = np.minimum(self.lines, self.size) * self._share(c, "tma") * c["tma_line"]
        gap = -self.size % self.lines
        missing = gap * c["missing_line"] * load / self.tiles
        # The last wave waits for the CTA with most missing rows. In a CTA that only fills up its
        # cluster, every row is missing.
        most_missing = np.where(self.tiles % self.in_line > 0, self.lines, gap)
        missing = missing + most_missing * c["edge_line"] / turns
        return own + missing / self.sharers + c["shared_line"] * self.lines * (self.sharers > 1)

    def served(self, c: Constants) -> Any:
        """The lines that L2 sends a CTA for a panel."""
        merged = c["merged"] * self.merged * (self.pitch % ROW_BYTES == 0)
        return self.size / self.tiles * self._share(c, "l2") / (1 + merged)

    def crossing(self, c: Constants) -> Any:
        """The rows that some reader needs in the half of L2 that doesn't own them."""
        others = (ceil_div(self.readers, self.sharers) - 1) / (1 + c["near"] * self.merged)
        return self.size * (1 - 0.5 ** np.minimum(1 + others, 30))

    def _share(self, c: Constants, kind: str) -> Any:
        """A row that starts inside a cache line touches two of them."""
        alignment = np.gcd(self.pitch, ROW_BYTES)
        slowdown = 1 + sum(c[f"{kind}_at_{size}"] * (alignment == size) for size in (64, 32, 16))
        return slowdown * (1 + self.extra_cost) / self.sharers


def _sides(work: Work, tiling: Tiling, c: Constants) -> tuple[_Side, _Side]:
    """The operand of the tile's rows, and that of its columns."""
    rows, columns, down, across = tiling.rows, tiling.columns, tiling.down, tiling.across
    m, n = tiling.oriented(work.m, work.n)
    pitches = tiling.oriented(work.a_pitch, work.b_pitch)
    _, is_k_major = tiling.oriented(work.a_is_k_major, work.b_is_k_major)
    high, wide = ceil_div(m, rows), ceil_div(n, columns)

    def merged(readers: Count, apart: Count) -> Any:
        is_abreast = (tiling.cluster_size == 1) & ~tiling.stream_k
        in_step = is_abreast / (1 + c["drift"] * tiling.persist)
        return (readers > 1) * in_step / apart ** c["distance_power"]

    of_rows = merged(wide, np.where(tiling.row_by_row, 1, np.minimum(high, _BAND)))
    of_columns = merged(high, np.where(tiling.row_by_row, wide, 1))
    narrow = c["narrow_panels"] * (~is_k_major & (columns % PANEL_COLUMNS > 0))
    return (
        _Side(m, rows, pitches[0], down, across, wide, of_rows, 0),
        _Side(n, columns, pitches[1], across, down, high, of_columns, narrow),
    )


def _panel_limits(
    work: Work,
    tiling: Tiling,
    sides: Sequence[_Side],
    load: Count,
    turns: Count,
    waves: Count,
    c: Constants,
) -> dict[str, Any]:
    """The cycles that each part of the GPU needs for 128 bytes of K.

    `load` is the share of the SMs that are busy, each with `turns` CTAs in so many `waves`.
    """
    rows, columns, together = tiling.rows, tiling.columns, turns / waves
    tensor = rows * columns * c["result"] * (1 + c["promotion"] * work.promotes)
    tensor = tensor + c["lone_promotion"] * work.promotes * (rows == WGMMA_ROWS) / tiling.panels
    tensor = tensor * (1 + c["large_cluster"] * (tiling.down * tiling.across > 4))
    served = sum(side.served(c) for side in sides) * load ** c["load_power"] * c["l2_line"]
    latency = c["latency_load"] * load + c["latency_line"] * (rows + columns) * tiling.panels
    return {
        "the tensor cores": together * tensor,
        "shared memory": together * _lines_read(tiling) * c["read_line"],
        "L2": together * served,
        "TMA": together * sum(side.fetching(load, turns, c) for side in sides),
        "latency": latency / ((tiling.stages - 1) * tiling.panels),
        "each step's fixed cost": c["step"] / tiling.panels,
    }


def _energy(tiling: Tiling, sides: Sequence[_Side], fetched: Count, c: Constants) -> Any:
    """The cycles that a CTA's panel costs by lowering the clock, as all traffic on the GPU does.

    `fetched` is its share of the lines that its wave has to read from DRAM again.
    """
    return (
        sum(side.served(c) for side in sides) * c["served_energy"]
        + sum(side.size / side.tiles / side.sharers for side in sides) * c["sent_energy"]
        + _lines_read(tiling) * c["read_energy"]
        + fetched * c["fetched_energy"]
    )


def _lines_of_wave(tiling: Tiling, of_rows: _Side, sms: Count) -> Count:
    """The different lines that one wave of a band reads, for a panel."""
    high = np.minimum(_BAND, ceil_div(of_rows.tiles, tiling.down)) * tiling.down
    return high * tiling.rows + sms / high * tiling.columns


def _lines_read(tiling: Tiling) -> Count:
    """From shared memory, for a panel. Each 64 rows read all of the columns' operand."""
    return tiling.rows + tiling.columns * tiling.rows / WGMMA_ROWS


def _fixed(work: Work, tiling: Tiling, c: Constants) -> Any:
    area = tiling.rows * tiling.columns
    second_launch = c["second_launch"] + c["stored_sum"] * tiling.split * work.results
    return (
        c["launch"]
        + c["stage"] * tiling.stages
        + c["no_overlap"] * tiling.is_recipe
        + c["persist"] * tiling.persist
        + c["cluster"] * (tiling.cluster_size > 1)
        + c["peer"] * (tiling.cluster_size - 1)
        + c["exchanged_sum"] * area * (1 - 1 / tiling.split) * tiling.in_cluster
        + c["streamed_sum"] * area * tiling.stream_k
        + second_launch * tiling.in_workspace
    )


def _stores(work: Work, tiling: Tiling, c: Constants) -> tuple[Any, Any]:
    """The cycles for the last tile's store, and those between one tile and the next."""
    size = (
        tiling.rows * tiling.columns * np.where(tiling.in_workspace, SUM_BYTES, work.result_bytes)
    )
    is_ragged = work.n * work.result_bytes % 16 > 0
    by_threads = tiling.stores_by_threads(work.result_bytes) | is_ragged
    # Threads store pairs along the tile's rows, unless the result's rows don't allow that. Single
    # elements lie closer together in a swapped tile.
    is_scattered = tiling.swap != is_ragged
    slowdown = 1 + by_threads * (c["by_threads"] + c["turned"] * is_scattered)
    # With a width of 8, 24, 40 and so on, a row of 16-bit results splits a 32-byte sector.
    slowdown = slowdown * (1 + c["half_sector"] * (~tiling.swap & (tiling.columns % 16 > 0)))
    store = size * c["stored_byte"] * slowdown
    store = store + np.where(by_threads, c["thread_store"], c["piece"] * tiling.pieces)
    defers = tiling.persist & (size <= _MOST_DEFERRED_BYTES) & ~by_threads
    between = c["tile"] + ~tiling.persist * c["new_cta"] + ~defers * store * c["undeferred"]
    return store, between
