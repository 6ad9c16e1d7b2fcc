"""Clusters: neighbouring CTAs each fetch a share of the tiles they have in common."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import or_

from tvm import tirx

from intrinsics.descriptors import LINES

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Expr, Stmt, launches, ops
from ...ir.engines import Box
from ...ir.launches import per_launch
from ...ir.nests import inside
from ...ir.ops import LoopOp
from ...marks import GRID
from ..memory.swizzle import TileLayout, tile_layouts
from .pairs import pair_up


@dataclass(frozen=True)
class Cluster:
    """CTAs along one or two axes. A CTA's rank counts the first axis fastest."""

    sizes: tuple[int, ...] = ()
    rank: Expr = 0

    @classmethod
    def read(cls, launch: Stmt) -> Cluster:
        sizes = launches.thread_loop(launch).annotations.get(marks.CLUSTER_SHAPE)
        if sizes is None:
            return cls()
        axes = [bound.node for bound in launches.sections(launch, "thread_extent")]
        (rank,) = [axis.var for axis in axes if axis.thread_tag == "clusterCtaIdx.x"]
        return cls(tuple(map(int, sizes)), rank)

    @property
    def size(self) -> int:
        return prod(self.sizes)

    @property
    def peers(self) -> int:
        """How many CTAs, this one included, exchange tiles with this one."""
        return 1 + sum(size - 1 for size in self.sizes)

    def position(self, axis: int) -> Expr:
        return tirx.truncmod(tirx.truncdiv(self.rank, self._stride(axis)), self.sizes[axis])

    def mask(self, axis: int) -> Expr:
        """A bit for each CTA in line with this one along an axis."""
        stride = self._stride(axis)
        line = sum(1 << n * stride for n in range(self.sizes[axis]))
        return (
            line
            if len(self.sizes) == 1
            else ir.const(line) << self.rank - self.position(axis) * stride
        )

    @property
    def peer_mask(self) -> Expr | None:
        """A bit for each of the `peers`; None outside a cluster."""
        return reduce(or_, map(self.mask, range(len(self.sizes)))) if self.sizes else None

    def _stride(self, axis: int) -> int:
        return prod(self.sizes[:axis])


@per_launch
def form_clusters(launch: Stmt) -> Stmt:
    """Group CTAs into clusters, and narrow each copy that they have in common to one CTA's part.

    before:  for i_0 < (M + 127) // 128:  # cluster=2, ...
               copy.tma(ax0 < 64, ax1 < 64) B_tile[ax0, ax1] = ...
    after:   for rank < 2:
               for i_0 < (M + 255) // 256:
                 multicast 3:
                   copy.tma(ax0 < 32, ax1 < 64) B_tile[rank % 2 * 32 + ax0, ax1] = ...
    """
    axes = [loop for loop in ir.annotated(launch, GRID) if _size(loop) > 1]
    if not axes:
        return launch
    cluster = Cluster(tuple(map(_size, axes)), ir.index("rank"))

    layouts = tile_layouts(launch)
    scales = {x.source for mma in ops.mmas(launch) for x in mma.scales}  # too small to share
    scales |= ops.reads(ir.annotated(launch, marks.FETCHES))

    def share(op: LoopOp) -> Stmt | None:
        engine, copy = op.engine, op.stmt
        if not ir.is_shared(op.dst.buffer) or op.dst.buffer in scales:
            return None
        if engine != marks.TMA and ir.annotated(launch, marks.COPIERS):
            return None  # each CTA's producer fetches its own
        if engine != marks.TMA:
            raise ScheduleError(f'only TMA can multicast; stage with copy="tma", not {engine!r}')
        common = [n for n, loop in enumerate(axes) if not ir.uses(copy, loop.loop_var)]
        steps = [loop for loop in ir.annotated(launch, marks.STEP) if ir.uses(copy, loop.loop_var)]
        step = steps[0].loop_var if steps else ir.const(0)
        return _share(op, layouts[op.dst.buffer], cluster, common[-1], step) if common else None

    def widen(loop: Stmt) -> Stmt | None:
        if _size(loop) == 1:
            return None
        axis = next(n for n, each in enumerate(axes) if each.loop_var.same_as(loop.loop_var))
        body = ir.substitute(
            loop.body, {loop.loop_var: loop.loop_var * _size(loop) + cluster.position(axis)}
        )
        extent = ir.simplify(tirx.ceildiv(loop.extent, _size(loop)))
        return ir.loop(loop.loop_var, extent, body, annotations=loop.annotations)

    if ir.annotated(launch, marks.PAIR):
        launch = pair_up(launch, [loop.loop_var for loop in axes], cluster.sizes, cluster.rank)
    else:
        launch = ops.rewrite(launch, LoopOp, share)
    # The last cluster may reach past the last tile. Those CTAs only fetch for the others.
    launch = ir.rewrite_annotated(ir.guard_outputs(launch, inside), GRID, widen)
    launch = launches.annotate_threads(launch, marks.CLUSTER_SHAPE, list(cluster.sizes))
    return ir.loop(cluster.rank, cluster.size, launch, annotations={marks.RANK: 1})


def _size(loop: Stmt) -> int:
    """A lone tile has no neighbours to share with."""
    return 1 if ir.static(loop.extent) == 1 else int(loop.annotations.get(marks.CLUSTER, 1))


def _share(op: LoopOp, layout: TileLayout, cluster: Cluster, axis: int, step: Expr) -> Stmt:
    """Narrow a copy to this CTA's part: whole panels if they divide, else whole atoms of rows.

    If neither do, the CTAs take turns to fetch a step's whole tile. The others' masks are empty.
    """
    copy, parts, loop = Box.of(op), cluster.sizes[axis], op.stmt
    rows, columns = op.loops
    by_columns = copy.columns % (parts * layout.panel_columns) == 0
    if not by_columns and copy.rows % (parts * LINES):
        has_turn = tirx.truncmod(step, parts) == cluster.position(axis)
        mask = tirx.if_then_else(has_turn, cluster.mask(axis), 0)
        return launches.section(marks.MULTICAST, loop, value=mask)
    split = columns if by_columns else rows
    extent = int(split.extent) // parts
    body = ir.substitute(
        split.body, {split.loop_var: cluster.position(axis) * extent + split.loop_var}
    )
    narrowed = ir.swap(
        loop, split, ir.loop(split.loop_var, extent, body, annotations=split.annotations)
    )
    return launches.section(marks.MULTICAST, narrowed, value=cluster.mask(axis))
