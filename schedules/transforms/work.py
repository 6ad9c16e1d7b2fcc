"""Which CTA takes which tile, in what order, and how much of K."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from intrinsics.archs import MAX_THREADS

from .. import marks
from ..errors import ScheduleError
from ..ir.orders import TileOrder
from .matmul import Matmul, choice, count, counts, verb

MAX_RASTER = 1024
MAX_BLOCKS_PER_SM = 16
MAX_CLUSTER = 8
MAX_PARTS = 1024


@verb
def persist(mm: Matmul, raster: int = 8, blocks_per_sm: int = 1) -> None:
    """Launch only the blocks that the GPU holds at once, each working through many tiles.

    The next tile's loads can then overlap this tile's epilogue. See `rasterize` for `raster`.
    """
    mm.note(mm.tile_m, marks.PERSIST, count("blocks_per_sm", blocks_per_sm, MAX_BLOCKS_PER_SM))
    rasterize(mm, raster)


@verb
def rasterize(mm: Matmul, raster: int = 8) -> None:
    """Take tiles in bands `raster` tiles (or clusters) high, so that neighbours meet in L2."""
    mm.note(mm.tile_m, marks.RASTER, count("raster", raster, MAX_RASTER))


@verb
def order_tiles(mm: Matmul, order: Callable[[Any, Any, Any], Sequence[Any]]) -> None:
    """Take tiles in your own order, in place of bands.

    `order(index, rows, columns)` gives a tile's (row, column). It is called once, with TIR
    expressions. With `multicast`, all of these count clusters.
    """
    if not callable(order):
        raise TypeError(f"order_tiles takes a function of (index, rows, columns), not {order!r}")
    mm.note(mm.tile_m, marks.ORDER, TileOrder.traced(order).text)


@verb
def multicast(mm: Matmul, cluster: Sequence[int] = (2, 1)) -> None:
    """Run (M, N) neighbouring blocks as a cluster; a tile that several need is fetched once."""
    m, n = counts("cluster", cluster, "MN", MAX_CLUSTER)
    if m * n > MAX_CLUSTER:
        raise ScheduleError(f"a {m} x {n} cluster has {m * n} blocks; {MAX_CLUSTER} are allowed")
    mm.note(mm.tile_m, marks.CLUSTER, m)
    mm.note(mm.tile_n, marks.CLUSTER, n)


@verb
def evict_first(mm: Matmul) -> None:
    """Let L2 drop an operand before all else, at the sizes where no two clusters load one tile."""
    mm.note(mm.tile_m, marks.EVICT_FIRST, 1)


@verb
def pair_ctas(mm: Matmul) -> None:
    """Let two CTAs along M issue each tcgen05 as one. Each then stages only half of B's tile."""
    multicast(mm, (2, 1))
    mm.note(mm.step, marks.PAIR, 1)


@verb
def split_k(mm: Matmul, parts: int, through: str = marks.WORKSPACE) -> None:
    """Share each tile's steps among `parts` blocks, whose sums are then added in a fixed order.

    Through "workspace" a second launch adds them. Through "cluster" the blocks do it themselves.
    """
    choice("through", through, marks.SPLIT_WAYS)
    in_cluster = through == marks.IN_CLUSTER
    parts = count("parts", parts, MAX_CLUSTER if in_cluster else MAX_PARTS)
    if parts > 1:
        _require_plain_sum(mm, "use 1 part")
    if parts > 1 and len(mm.products) > 1 and not in_cluster:
        raise ScheduleError(
            "a kernel with several products can be split along K only through a cluster; use that"
            " or 1 part"
        )
    mm.note(mm.step, marks.SPLIT, 1 if in_cluster else parts)
    if in_cluster or marks.CLUSTER_SPLIT in mm.sch.get(mm.step).annotations:
        mm.note(mm.step, marks.CLUSTER_SPLIT, parts if in_cluster else 1)


@verb
def stream_k(mm: Matmul) -> None:
    """Launch persistent blocks, which share the steps of the tiles that don't fill a wave."""
    _require_plain_sum(mm, "leave out stream_k")
    mm.note(mm.step, marks.STREAM, 1)


def _require_plain_sum(mm: Matmul, advice: str) -> None:
    if mm.has_groups or not mm.is_sum:
        raise ScheduleError(f"only a plain sum can be split along K, with no groups; {advice}")


@verb
def walk_groups(mm: Matmul) -> None:
    """Give each group only the tiles that hold its rows, or only the steps of its run of K.

    Blocks read the groups' bounds as they go, so the host never needs them.
    """
    if not mm.has_groups:
        raise ScheduleError(
            "walk_groups needs a batch whose last block chooses each entry's rows, or whose"
            " operands are masked along K"
        )
    mm.note(mm.tile_m, marks.GROUPS, 1)


@verb
def share_block(mm: Matmul, tiles: int) -> None:
    """Let one block work on so many tiles side by side, where one would leave it too small."""
    mm.note(mm.tile_m, marks.SHARE, count("tiles", tiles, MAX_THREADS))


@verb
def share_sm(mm: Matmul, blocks: int) -> None:
    """Hold each thread to so few registers that this many blocks fit on an SM."""
    mm.note(mm.tile_m, marks.RESIDENT, count("blocks_per_sm", blocks, MAX_BLOCKS_PER_SM))


@verb
def overlap_launch(mm: Matmul, late_release: bool = False) -> None:
    """Start up while the stream's previous kernel ends, and wait for it before touching memory.

    The next kernel may then start at once, and its CTAs take the SMs that this grid leaves free.
    With `late_release` it may start only after the producer's last load.
    """
    mm.note(mm.tile_m, marks.OVERLAP, 1)
    mm.note(mm.tile_m, marks.LATE_RELEASE, 1 if late_release else None)
