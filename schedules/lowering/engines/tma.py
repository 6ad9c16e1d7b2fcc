"""Tensor maps, and the tile loads that use them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import tvm
from tvm import tirx

from intrinsics import markers
from intrinsics.archs import Arch
from intrinsics.copies import TmaLoad, TmaPrefetch
from intrinsics.descriptors import LINES, SWIZZLES

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Buffer, Expr, Stmt, launches, ops, tensor_memory
from ...ir.engines import Box
from ...ir.nests import bounds
from ...ir.ops import LoopOp
from ...ir.views import Boxes, View, clamped, views
from ..abi import CACHE_LINE, require_aligned
from ..lowered import ALIGNMENT
from ..memory.allocator import address
from ..memory.swizzle import TileLayout, tile_layouts
from .views import MAX_BOX, MAX_RANK, box_rows

# The driver's codes.
L2_PROMOTION_NONE, L2_PROMOTION_128B, L2_PROMOTION_256B = 0, 2, 3
NOT_INTERLEAVED, ZERO_FILL = 0, 0
ENCODER = "runtime.cuTensorMapEncodeTiled"


@dataclass(frozen=True)
class TensorMap:
    """A global buffer as TMA sees it: a box of `rows` rows of one panel of the tile at a time.

    With a `first_row` the rows' axis comes twice, once to reach that row and once to count from
    it. The rows before it then have negative coordinates, where TMA gives zeros.
    """

    buffer: Buffer
    rows: int
    layout: TileLayout
    is_read: bool
    handle: Expr
    first_row: Expr | None
    view: View | None

    @classmethod
    def of(
        cls,
        buffer: Buffer,
        rows: int,
        layout: TileLayout,
        is_read: bool,
        first_row: Expr = None,
        view: View | None = None,
    ) -> TensorMap:
        width, rank = layout.panel_columns, 0 if view else len(buffer.shape)
        if width > MAX_BOX or width * layout.itemsize % ALIGNMENT or rank > MAX_RANK:
            raise ScheduleError(
                f"TMA can't move rows of {width} elements of {buffer.name}: it takes a multiple of"
                f" {ALIGNMENT} bytes, {MAX_BOX} elements at most, from up to {MAX_RANK} axes"
            )
        handle = tirx.Var(f"{buffer.name}_map", tvm.ir.PointerType(tirx.TensorMapType()))
        return cls(buffer, rows, layout, is_read, handle, first_row, view)

    @cached_property
    def _boxes(self) -> Boxes | None:
        return self.view.boxes(self.rows, self.layout.panel_columns) if self.view else None

    @property
    def array(self) -> Buffer:
        return self.view.access.buffer if self.view and self.view.access else self.buffer

    @property
    def rank(self) -> int:
        return len(self._axes((self._boxes or self.buffer).shape))

    def _axes(self, values: Iterable[Expr]) -> list[Expr]:
        """A value for each of the map's axes, innermost first."""
        *outer, row, column = values
        return [column, row, *[row] * (self.first_row is not None), *reversed(outer)]

    def at(self, origin: Expr) -> list[Expr]:
        """The map and coordinates of a copy, which name the innermost axis first."""
        coordinates = self._axes(self._in_array(origin))
        if self.first_row is not None:
            coordinates[1:3] = coordinates[1] - self.first_row, self.first_row
        return [tirx.address_of(self.handle), *coordinates]

    def _in_array(self, origin: Expr) -> list[Expr]:
        if self.view is None or self._boxes is None:
            return list(origin.indices)
        *outer, column = self.view.at(clamped(self._boxes.index), origin.indices)
        # TMA reads zeros and writes nothing past the array's last column.
        ends = zip(bounds(origin)[-2:], self._boxes.ends, strict=True)
        if tests := [test for test, is_at_edge in ends if not is_at_edge]:
            column = tirx.Select(tirx.all(*tests), column, self._past_last_column)
        return [*outer, column]

    @property
    def _past_last_column(self) -> Expr:
        width = self.layout.panel_columns
        return tirx.ceildiv((self._boxes or self.buffer).shape[-1], width) * width

    def added_to(self, launch: Stmt) -> Stmt:
        """The launch, with the host encoding this map before it."""
        strides = self._boxes.strides if self._boxes else ir.strides(self.buffer)
        pitches = [stride.astype("int64") * self.layout.itemsize for stride in strides]
        box = [self.layout.panel_columns, *[1] * (self.rank - 1)]
        box[self.rank - 1 - self._boxes.row_axis if self._boxes else 1] = self.rows
        row_axis = self._boxes.row_axis if self._boxes else -2
        # TVM's own operation for this takes only a constant promotion.
        encode = tirx.call_packed(
            ENCODER,
            self.handle,
            str(self.buffer.dtype),
            self.rank,
            self.array.data,
            *self._axes((self._boxes or self.buffer).shape),
            *self._axes(pitches)[1:],
            *box,
            *[1] * self.rank,
            NOT_INTERLEAVED,
            SWIZZLES.index(self.layout.swizzle),
            _promotion(pitches[row_axis]) if self.is_read else L2_PROMOTION_NONE,
            ZERO_FILL,
        )
        threads = launches.thread_loop(launch)
        fetch = ir.when(threads.loop_var == 0, TmaPrefetch()(tirx.address_of(self.handle)))
        launch = ir.swap(launch, threads, ir.with_body(threads, fetch, threads.body))
        return ir.seq(tirx.Bind(self.handle, tirx.tvm_stack_alloca("tensormap", 1)), encode, launch)


def _promotion(pitch: Expr) -> Expr:
    """L2 fetches ahead by 256 bytes, which slows rows that start inside a cache line."""
    is_in_lines = pitch % CACHE_LINE == 0
    return ir.simplify(tirx.Select(is_in_lines, L2_PROMOTION_256B, L2_PROMOTION_128B))


def load_by_tma(func: tirx.PrimFunc, arch: Arch) -> tirx.PrimFunc:
    """Each copy that signals a barrier becomes TMA loads, which fill with zeros past the edges.

    before:  signal &full[write_slot]:
               copy.tma(...) A_tile[write_slot, ax0, ax1] = A[...] or 0
    after:   tvm_call_packed(runtime.cuTensorMapEncodeTiled, ...)
             tma_load_2d(&A_tile[write_slot, 0, 0], &A_map, ..., &full[write_slot])
    """
    sources: list[Buffer] = []

    def in_launch(launch: Stmt) -> Stmt:
        layouts, group = tile_layouts(launch), tensor_memory.cta_group(launch)
        maps: dict[tuple[Buffer, Buffer], TensorMap] = {}

        def lower(signal: Stmt, mask: list[Expr]) -> Stmt:
            (op,) = ops.find(signal, LoopOp)
            copy = Box.of(op)
            tile = copy.target.source
            ends = tile, copy.source.source
            if ends not in maps:
                view, layout = views(func).get(copy.source.source), layouts[tile]
                rows = _box_rows(copy, view, layout)
                maps[ends] = TensorMap.of(
                    copy.source.source, rows, layout, True, copy.first_row, view
                )
            hint = [x for key, x in op.stmt.annotations.items() if key == marks.READ_ONCE]
            within_cta = not mask and not arch.has_multicast
            load = TmaLoad(maps[ends].rank, bool(mask), within_cta, group, bool(hint))
            return _boxes(copy, maps[ends], load, [signal.value, *mask, *hint])

        def lower_shared(shared: Stmt) -> Stmt:
            has_turn, mask, _ = ir.branches(shared.value) or (None, shared.value, 0)
            return ir.when(has_turn, lower(shared.body, [mask]))

        launch = launches.rewrite_sections(launch, marks.MULTICAST, lower_shared)
        launch = launches.rewrite_sections(launch, marks.SIGNAL, lambda signal: lower(signal, []))
        for tensor_map in maps.values():
            sources.append(tensor_map.array)
            launch = tensor_map.added_to(launch)
        return launch

    func = launches.rewrite_launches(func, in_launch)
    return require_aligned(func, sources)


def _box_rows(copy: Box, view: View | None, layout: TileLayout) -> int:
    if view is not None:
        if rows := box_rows(view, copy.source, copy.rows, layout.panel_columns):
            return rows
        raise ScheduleError(f"TMA can't read {ir.quote(view.value)}; stage it by cp.async")
    if copy.rows <= MAX_BOX:
        return copy.rows
    fitting = [rows for rows in range(LINES, MAX_BOX + 1, LINES) if copy.rows % rows == 0]
    if not fitting:
        raise ScheduleError(f"a tile of {copy.rows} rows, over {MAX_BOX}, must divide by {LINES}")
    return fitting[-1]


def _boxes(copy: Box, tensor_map: TensorMap, load: TmaLoad, last_operands: list[Expr]) -> Stmt:
    height, width = tensor_map.rows, tensor_map.layout.panel_columns

    def box(down: Expr, across: Expr) -> Expr:
        target, source = (
            markers.offset(origin, down * height, across * width)
            for origin in (copy.target, copy.source)
        )
        return load(address(target), *tensor_map.at(source), *last_operands)

    def row_of_boxes(down: Expr) -> Stmt:
        return ir.unrolled("panel", copy.columns // width, lambda across: box(down, across))

    return ir.unrolled("box", copy.rows // height, row_of_boxes)
