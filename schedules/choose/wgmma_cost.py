"""A model of how long a wgmma kernel takes: enough to rank tilings, not to predict a time.

Times are in cycles of an SM. scripts/fit_costs.py fits the constants, whose names say what each
multiplies.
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
    ctas, size = tiling.ctas(work), tiling.cluster_size
    sms = usable_sms(sm_count, size)
    turns, waves = ceil_div(ctas, sms), ceil_div(ctas, sms * tiling.per_sm)
    busy_sms = np.where(tiling.stream_k, sms, ctas / turns)
    waves = np.where(tiling.stream_k, np.maximum(ctas / sms, 1), waves)
    together = np.where(tiling.stream_k, 1, turns / waves)
    limits = _panel_limits(work, tiling, busy_sms, sm_count, together, c)
    panels = waves * tiling.steps(work) * tiling.panels

    area, in_workspace = tiling.rows * tiling.columns, (tiling.split > 1) & ~tiling.in_cluster
    stored = area * np.where(in_workspace, SUM_BYTES, work.result_bytes)
    store = (
        _store(work, tiling, c)
        * stored
        / np.where(tiling.in_cluster, tiling.split, 1) ** c["store_sharing"]
    )
    defers = (
        tiling.persist
        & (stored <= _MOST_DEFERRED_BYTES)
        & ~tiling.stores_by_threads(work.result_bytes)
    )
    between = (
        c["tile"] + ~tiling.persist * c["new_cta"] + ~defers * store * c["store_between_tiles"]
    )
    busy = panels * overlapped(c["step_power"], *limits.values()) + (waves - 1) * between

    streaming = (work.read_bytes + work.results * work.result_bytes * c["written_byte"]) * c[
        "dram_byte"
    ]
    first_stage = (tiling.rows + tiling.columns) * tiling.panels * ROW_BYTES
    fixed = (
        c["launch"] + c["first_stage_byte"] * first_stage + store + tiling.persist * c["persist"]
    )
    fixed = fixed + (size > 1) * c["cluster"] + (size > 2) * c["large_cluster"]
    fixed = fixed + tiling.in_cluster * (
        c["exchange"] + c["exchanged_sum"] * area + c["part"] * tiling.split
    )
    fixed = fixed + in_workspace * (
        c["second_launch"] + c["stored_sum"] * tiling.split * work.results
    )
    fixed = fixed + tiling.stream_k * c["streamed_sum"] * area + tiling.is_recipe * c["no_overlap"]
    cycles = overlapped(c["dram_power"], busy, streaming) + fixed
    return cycles, {name: panels * time for name, time in limits.items()} | {"DRAM": streaming}


def _store(work: Work, tiling: Tiling, c: Constants) -> Any:
    """The cycles for each byte of a tile."""
    by_threads = tiling.stores_by_threads(work.result_bytes) | (work.n * work.result_bytes % 16 > 0)
    turned = tiling.swap * np.where(tiling.in_cluster, c["turned_by_warps"], c["turned"])
    return (
        c["stored_byte"]
        * (1 + np.where(by_threads, c["by_threads"], turned))
        * _slowdown(work.n * work.result_bytes, c, "store")
    )


def _slowdown(pitch: Count, c: Constants, kind: str) -> Any:
    """A row that starts inside a cache line touches two of them."""
    alignment = np.gcd(pitch, ROW_BYTES)
    extra = [c[f"{kind}_at_{size}"] for size in (64, 32, 16)]
    return 1 + np.select(
        [alignment == ROW_BYTES, alignment == 64, alignment == 32], [0, *extra[:2]], extra[2]
    )


def _panel_limits(
    work: Work, tiling: Tiling, busy_sms: Count, sm_count: int, together: Count, c: Constants
) -> dict[str, Any]:
    """The cycles that each part of the GPU needs for 128 bytes of K, in an SM's CTAs `together`."""
    rows, columns, down, across = tiling.rows, tiling.columns, tiling.down, tiling.across
    m, n = tiling.oriented(work.m, work.n)
    _, is_k_major = tiling.oriented(work.a_is_k_major, work.b_is_k_major)
    narrow = 1 + c["narrow_panels"] * (~is_k_major & (columns % PANEL_COLUMNS > 0))

    def lines(kind: str, of_rows: Count, of_columns: Count) -> Any:
        """What one CTA fetches, since a cluster's CTAs share each tile's rows out."""
        for_rows, for_columns = tiling.oriented(
            *(_slowdown(x, c, kind) for x in (work.a_pitch, work.b_pitch))
        )
        return (
            of_rows * for_rows / across ** c["sharing"]
            + of_columns * for_columns * narrow / down ** c["sharing"]
        )

    # A busy GPU lowers its clock.
    tensor = rows * columns / _RESULTS_PER_CYCLE * (1 + c["throttling"] * busy_sms / sm_count)
    tensor = tensor * (1 + c["promotion"] * work.promotes)
    tensor = tensor + c["lone_promotion"] * work.promotes * (rows == WGMMA_ROWS) / tiling.panels
    # Each 64 rows of A read the whole tile of B again.
    shared = (
        rows // WGMMA_ROWS * (WGMMA_ROWS + columns) * c["shared_line"]
        + (rows + columns) * c["filled_line"]
    )
    # TMA is slow to fill in the rows past an array's edge.
    missing = np.maximum(rows - m, 0) / across + np.maximum(columns - n, 0) / down
    at_edge = (m > rows) * (-m % rows) / across + (n > columns) * (-n % columns) / down
    at_edge = at_edge * np.minimum(sm_count / tiling.ctas(work), 1)
    fetched = lines("tma", np.minimum(rows, m), np.minimum(columns, n)) * c["tma_line"]
    served = lines("l2", m / ceil_div(m, rows), n / ceil_div(n, columns)) * busy_sms * c["l2_line"]
    latency = c["latency"] + c["latency_for_peer"] * (down * across - 1)
    return {
        "the tensor cores": together * tensor,
        "shared memory": together * shared,
        "L2": together * served,
        "TMA": together * (fetched + missing * c["missing_line"] + at_edge * c["edge_line"]),
        "latency": latency / ((tiling.stages - 1) * tiling.panels),
        "each step's fixed cost": c["step"] / tiling.panels,
    }
