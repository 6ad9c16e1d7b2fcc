"""A model of how long a wgmma kernel takes: enough to rank tilings, not to predict a time.

Times are in cycles of an SM. scripts/fit_costs.py fits the constants `c`, each of which is named
for what it is the cost of. A line is 128 bytes of one of a tile's rows.
"""

from __future__ import annotations

from collections.abc import Mapping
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

# An SM's tensor cores finish this many results of a panel, 128 bytes deep, in a cycle.
_RESULTS_PER_CYCLE = 32
# A finished tile of more bytes can't wait in registers beside the next one's sums.
_MOST_DEFERRED_BYTES = 64 * 1024


def estimate(work: Work, tiling: Tiling, sm_count: int, c: Constants) -> tuple[Any, dict[str, Any]]:
    """The cycles that it takes, and those that each part of the GPU would need alone."""
    ctas, sms = tiling.ctas(work), usable_sms(sm_count, tiling.cluster_size)
    turns = np.where(tiling.stream_k, np.maximum(ctas / sms, 1), ceil_div(ctas, sms))
    waves = np.where(tiling.stream_k, turns, ceil_div(ctas, sms * tiling.per_sm))
    limits = _panel_limits(work, tiling, ctas / turns / sm_count, turns / waves, waves, c)
    panels = waves * tiling.steps(work) * tiling.panels
    store, between = _stores(work, tiling, c)
    busy = panels * overlapped(c["step_power"], *limits.values()) + (waves - 1) * between

    written = work.results * work.result_bytes * c["written_byte"]
    streaming = (work.read_bytes + written) * c["dram_byte"]
    cycles = overlapped(c["dram_power"], busy, streaming) + store + _fixed(work, tiling, c)
    return cycles, {name: panels * time for name, time in limits.items()} | {"DRAM": streaming}


def _fixed(work: Work, tiling: Tiling, c: Constants) -> Any:
    area, first_stage = tiling.rows * tiling.columns, (tiling.rows + tiling.columns) * tiling.panels
    second_launch = c["second_launch"] + c["stored_sum"] * tiling.split * work.results
    return (
        c["launch"]
        + c["first_line"] * first_stage
        + c["no_overlap"] * tiling.is_recipe
        + c["persist"] * tiling.persist
        + c["cluster"] * (tiling.cluster_size > 1)
        + c["square_cluster"] * ((tiling.down > 1) & (tiling.across > 1))
        + c["exchanged_sum"] * area * tiling.in_cluster
        + c["streamed_sum"] * area * tiling.stream_k
        + second_launch * tiling.in_workspace
    )


def _stores(work: Work, tiling: Tiling, c: Constants) -> tuple[Any, Any]:
    """The cycles for the last tile's store, and those between one tile and the next."""
    size = (
        tiling.rows * tiling.columns * np.where(tiling.in_workspace, SUM_BYTES, work.result_bytes)
    )
    pitch = work.n * work.result_bytes
    by_threads = tiling.stores_by_threads(work.result_bytes) | (pitch % 16 > 0)
    slowdown = 1 + np.where(by_threads, c["by_threads"], c["turned"] * tiling.swap)
    store = size * c["stored_byte"] * slowdown * (1 + c["store_off_line"] * (pitch % ROW_BYTES > 0))
    defers = tiling.persist & (size <= _MOST_DEFERRED_BYTES) & ~by_threads
    between = c["tile"] + ~tiling.persist * c["new_cta"] + ~defers * store * c["undeferred"]
    return store, between


def _slowdown(pitch: Count, c: Constants, kind: str) -> Any:
    """A row that starts inside a cache line touches two of them."""
    sizes = 64, 32, 16
    alignment = np.gcd(pitch, ROW_BYTES)
    return 1 + sum(c[f"{kind}_at_{size}"] * (alignment == size) for size in sizes)


def _panel_limits(
    work: Work, tiling: Tiling, load: Count, together: Count, waves: Count, c: Constants
) -> dict[str, Any]:
    """The cycles that each part of the GPU needs for 128 bytes of K.

    `load` is the share of the SMs that are busy, each with so many CTAs `together`.
    """
    rows, columns, down, across = tiling.rows, tiling.columns, tiling.down, tiling.across
    m, n = tiling.oriented(work.m, work.n)
    rows_are_k_major, is_k_major = tiling.oriented(work.a_is_k_major, work.b_is_k_major)
    # A cluster's CTAs each fetch a share of the tiles that they have in common.
    row_share = (1 / across + c["multicast"] * (across > 1)) * (
        1 + c["transposed"] * ~rows_are_k_major
    )
    column_share = 1 / down + c["multicast"] * (down > 1)
    column_share = column_share * (
        1 + c["narrow_panels"] * (~is_k_major & (columns % PANEL_COLUMNS > 0))
    )

    def lines(kind: str, of_rows: Count, of_columns: Count) -> Any:
        slowdowns = tiling.oriented(*(_slowdown(x, c, kind) for x in (work.a_pitch, work.b_pitch)))
        return of_rows * (row_share * slowdowns[0]) + of_columns * (column_share * slowdowns[1])

    tensor = rows * columns / _RESULTS_PER_CYCLE * (1 + c["promotion"] * work.promotes)
    tensor = tensor + c["lone_promotion"] * work.promotes * (rows == WGMMA_ROWS) / tiling.panels
    # A short step hides less of the wait for a cluster's other CTAs.
    is_short = (rows <= 2 * WGMMA_ROWS) & (columns < 256)
    tensor = tensor + c["peer_stall"] * (down * across > 1) * is_short
    fetched = lines("tma", np.minimum(rows, m), np.minimum(columns, n)) * c["tma_line"]
    fetched = fetched + (rows * (across > 1) + columns * (down > 1)) * c["shared_line"]
    fetched = fetched + _past_edges(m, n, tiling, load, waves, c)
    served = lines("l2", m / ceil_div(m, rows), n / ceil_div(n, columns)) * load * c["l2_line"]
    latency = c["latency"] + c["latency_line"] * (rows + columns) * tiling.panels
    latency = latency + c["latency_peer"] * (down * across - 1) + c["latency_load"] * load
    return {
        "the tensor cores": together * tensor,
        "shared memory": together * ((rows + columns) * c["filled_line"]),
        "L2": together * served,
        "TMA": together * fetched,
        "latency": latency / ((tiling.stages - 1) * tiling.panels),
        "each step's fixed cost": c["step"] / tiling.panels,
    }


def _past_edges(m: Count, n: Count, tiling: Tiling, load: Count, waves: Count, c: Constants) -> Any:
    """The cycles that TMA needs in a panel to fill in the rows past the arrays' edges."""

    def side(size: Count, tile: Count, in_cluster: Count) -> Any:
        tiles, missing = ceil_div(size, tile), -size % tile
        # They slow every CTA by their mean number, and the last tile's more.
        shared, own = c["missing_line"] * load / tiles, c["edge_line"] * (tiles > 1) / waves
        # A CTA that only fills up its cluster has no other rows, and its peers wait for it.
        return missing * (shared + own) + c["idle_line"] * tile * (tiles % in_cluster > 0)

    down, across = tiling.down, tiling.across
    return side(m, tiling.rows, down) / across + side(n, tiling.columns, across) / down
