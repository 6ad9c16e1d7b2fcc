"""How a finished tile leaves through shared memory: piece by piece, each one a box for TMA.

A warp stages its own 16 rows, so no warp waits for another. But 16 rows of a transposed tile are
only 32 bytes of the output's rows, so there a warpgroup may stage its 64 together. Where equal
pieces would be under 64 bytes wide, a tile gets pieces of 128 bytes and a narrower last one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import tirx

from intrinsics import markers
from intrinsics.archs import WARP, WARPGROUP
from intrinsics.copies import StoreMatrix, TmaStore, TmaStoreCommit, TmaStoreWait
from intrinsics.descriptors import SWIZZLES
from intrinsics.sync import NamedSync, ProxyFence, WarpSync
from intrinsics.tensor_intrins import SHARED

from ... import ir, marks, resources
from ...errors import ScheduleError
from ...ir import Buffer, Expr, Stmt, launches
from ...ir.fragments import Distributed
from ...ir.views import View
from ..lowered import ALIGNMENT
from ..memory.allocator import address
from ..memory.swizzle import TileLayout, allocate_tiles
from .registers import MATRIX_ROWS, matrix_row
from .stores import PACKED_TYPES, row_bounds, store_pair
from .tma import TensorMap
from .views import box_rows

ROWS = 16


@dataclass(frozen=True)
class Staging:
    """`team` threads share a piece. `maps` has one for each width of piece, the usual one first."""

    work: Distributed
    origin: Expr
    thread: Expr
    is_turned: bool
    team: int
    buffer: Buffer
    maps: dict[int, TensorMap]

    @classmethod
    def of(
        cls,
        launch: Stmt,
        work: Distributed,
        origin: Expr,
        view: View | None,
        is_turned: bool,
        is_lean: bool,
    ) -> Staging:
        """One that `is_lean` has equal pieces however narrow they are, and so takes less room."""
        output, columns = work.op.store.buffer, int(work.held.buffer.shape[1])
        itemsize = ir.itemsize(output)
        swizzle = resources.widest_swizzle(columns * itemsize)
        if view is not None:
            swizzle = _widest_box(view, origin, swizzle)
        elif str(output.dtype) in PACKED_TYPES and not is_lean:
            swizzle = resources.piece_bytes(columns, itemsize)
        width, team = (swizzle or ALIGNMENT) // itemsize, WARP
        if marks.BY_WARPGROUP in work.op.stmt.annotations:
            is_apart = work.held.layout.threads == WARP or ir.annotated(launch, marks.WARPS_APART)
            if is_apart or not is_turned:
                raise ScheduleError(
                    "by_warpgroup needs a transposed tile from wgmma, whose K isn't split in a"
                    " cluster"
                )
            team = WARPGROUP
        height = ROWS * team // WARP
        if width > columns:  # one piece, whose rows match no swizzle
            width, swizzle = columns, 0
        pieces = work.held.elements // _elements(columns) * -(-columns // width)
        # Two slots alternate, unless a tile's last piece and the next tile's first would share one.
        shape = (launches.thread_count(launch) // team, 2 - pieces % 2, height, width)
        if is_turned:
            shape, swizzle = (*shape[:2], width, height), height * itemsize
        buffer = ir.declare(f"{output.name}_staging", shape, output.dtype, SHARED)
        layout = TileLayout.fitted(buffer, swizzle)
        maps = {width: TensorMap.of(output, shape[2], layout, False, view=view)}
        if left := columns % width:
            plain = layout if is_turned else replace(layout, columns=left, swizzle=0)
            maps[left] = TensorMap.of(output, left if is_turned else height, plain, False)
        return cls(work, origin, launches.thread_index(launch), is_turned, team, buffer, maps)

    @property
    def _width(self) -> int:
        return next(iter(self.maps))

    @property
    def _columns(self) -> int:
        return int(self.work.held.buffer.shape[1])

    @property
    def _across(self) -> int:
        return -(-self._columns // self._width)

    @property
    def pieces(self) -> int:
        return self.work.held.elements // _elements(self._columns) * self._across

    def added_to(self, launch: Stmt) -> Stmt:
        swizzle = self.maps[self._width].layout.swizzle
        launch = launches.with_prologue(launch, allocate_tiles(self.buffer, swizzle))
        # Shared memory must outlive the stores that read it.
        drain = ir.when(self.thread % self.team == 0, TmaStoreWait(0, read=True)())
        launch = launches.with_ending(launch, drain)
        for tensor_map in self.maps.values():
            launch = tensor_map.added_to(launch)
        return launch

    def piece(self, number: Expr, results: Buffer) -> Stmt:
        each, across = _elements(self._width), self._across
        if len(self.maps) == 1:
            return self._piece(number, number * each, self._width, results)
        first = number // across * _elements(self._columns) + number % across * each
        usual, last = (self._piece(number, first, width, results) for width in self.maps)
        return tirx.IfThenElse(number % across < across - 1, usual, last)

    def _piece(self, number: Expr, first: Expr, width: int, results: Buffer) -> Stmt:
        """`first` is the number of the piece's first element in each thread."""
        team, member, slots = (
            self.thread // self.team,
            self.thread % self.team,
            self.buffer.shape[1],
        )
        slot, tensor_map = self.buffer[team, number % slots, 0, 0], self.maps[width]
        top, left = self.work.held.coordinate(team * self.team, first)
        corner = markers.offset(self.origin, *((left, top) if self.is_turned else (top, left)))
        send = TmaStore(tensor_map.rank)(*tensor_map.at(corner), address(slot))
        meet = WarpSync()() if self.team == WARP else NamedSync()(1 + team, self.team)
        whole = ir.seq(
            ir.when(member == 0, TmaStoreWait(int(slots) - 1, read=True)()),
            meet,
            self._stage(slot, first, width, results),
            ProxyFence()(),
            meet,
            ir.when(member == 0, send, TmaStoreCommit()()),
        )
        bounds, row = row_bounds(self.work), self.work.row
        if not bounds:
            return whole
        ends = [ir.substitute(guard, {row: top + n}) for guard in bounds for n in (0, ROWS - 1)]
        # The empty group keeps the count by which a slot is known to be free.
        partly = (
            self._from_registers(first, width, results),
            ir.when(member == 0, TmaStoreCommit()()),
        )
        return tirx.IfThenElse(tirx.all(*ends), whole, ir.seq(partly))

    def _stage(self, slot: Expr, first: Expr, width: int, results: Buffer) -> Stmt:
        held, member, each = self.work.held, self.thread % self.team, _elements(width)

        def element(n: Expr) -> Stmt:
            return ir.assign(markers.offset(slot, *held.coordinate(member, n)), results[first + n])

        if str(self.buffer.dtype) not in PACKED_TYPES:
            return ir.unrolled("element", each, element)
        count = 2 if each // 2 % 4 else 4

        def matrices(group: Expr) -> Expr:
            row, column = matrix_row(held, member, group * count, count, 2)
            if self.is_turned:
                row, column = column + member % MATRIX_ROWS, row - member % MATRIX_ROWS
            place = address(markers.offset(slot, row, column))
            if width < self._width and not self.is_turned:  # no swizzle is as narrow as its rows
                place = address(slot) + (row * width + column) * ir.itemsize(self.buffer)
            words = (results[first // 2 + group * count + n] for n in range(count))
            return StoreMatrix(count, transposed=self.is_turned)(place, *words)

        return ir.unrolled("group", each // 2 // count, matrices)

    def _from_registers(self, first: Expr, width: int, results: Buffer) -> Stmt:
        """For rows that a bound cuts through: TMA clips only at the array's edges."""
        each = 1 if str(self.buffer.dtype) in PACKED_TYPES else 2

        def write(n: Expr) -> Stmt:
            pair = first // 2 + n
            values = [results[pair * each + half] for half in range(each)]
            return store_pair(self.work, self.thread, pair, values)

        return ir.unrolled("pair", _elements(width) // 2, write)


def _elements(width: int) -> int:
    """What a thread holds of so many columns of its warp's rows."""
    return ROWS * width // WARP


def _widest_box(view: View, origin: Expr, widest: int) -> int:
    """The swizzle of the widest pieces that are boxes of the view's array."""
    # TMA stores at no negative coordinate, which a condition may stand for.
    is_plain = view.access is not None and not view.access.valid
    for swizzle in (width for width in reversed(SWIZZLES) if is_plain and 0 < width <= widest):
        if box_rows(view, origin, ROWS, swizzle // ir.itemsize(view.buffer), ROWS):
            return swizzle
    raise ScheduleError(
        f"TMA can't store to {ir.quote(view.value)}, whose tiles are no boxes of the array;"
        ' use copy="threads"'
    )
