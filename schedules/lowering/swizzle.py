"""Where a tile's elements lie in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from tvm import tirx

from intrinsics import descriptors
from intrinsics.descriptors import LINES

from .. import ir, marks
from ..ir import Buffer, Expr, Stmt
from .launches import per_launch

# TMA and ldmatrix need no more than this of a tile that isn't swizzled.
PLAIN_ALIGNMENT = 128
BANK_ROW_BYTES = 128


@dataclass(frozen=True)
class TileLayout:
    """The last two axes of a buffer, as panels side by side, each `swizzle` bytes wide.

    That is what TMA writes and wgmma reads. Without a swizzle there is one panel, row by row.
    """

    rows: int
    columns: int
    itemsize: int
    swizzle: int

    @classmethod
    def fitted(cls, buffer: Buffer, widest: int) -> TileLayout:
        """With the widest swizzle, up to `widest`, whose atoms cover the tile."""
        *_, rows, columns = ir.static_shape(buffer)
        size = ir.itemsize(buffer)
        fits = [
            width
            for width in descriptors.SWIZZLES
            if 0 < width <= widest and columns * size % width == 0 and rows % LINES == 0
        ]
        return cls(rows, columns, size, max(fits, default=0))

    @property
    def panel_columns(self) -> int:
        return self.swizzle // self.itemsize or self.columns

    @property
    def panel_bytes(self) -> int:
        return self.rows * self.panel_columns * self.itemsize

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.itemsize

    @property
    def alignment(self) -> int:
        """The swizzle works on address bits, so a tile starts where the pattern does."""
        return LINES * self.swizzle or PLAIN_ALIGNMENT

    @property
    def pitch(self) -> int:
        """Elements from one tile of the buffer to the next."""
        return -(-self.size // self.alignment) * self.alignment // self.itemsize

    def offset(self, indices: list[Expr], shape: tuple[int, ...], swizzled: bool = True) -> Expr:
        """In elements. A descriptor holds an offset that is not `swizzled`: wgmma does that."""
        *outer, row, column = indices
        tile = sum(index * prod(shape[n + 1 : -2]) for n, index in enumerate(outer))
        width = self.panel_columns
        if not self.swizzle:
            return tile * self.pitch + row * width + column
        # `descriptors.swizzle` on the chunk's number alone, so that the rest folds to constants.
        chunk = descriptors.UNIT // self.itemsize
        place = column % width // chunk
        turn = ir.simplify(row // (BANK_ROW_BYTES // self.swizzle) % (width // chunk))
        if swizzled and ir.static(turn) != 0:
            place = place ^ turn
        start = tile * self.pitch + column // width * (self.rows * width) + row * width
        return start + place * chunk + column % chunk


def allocate_tiles(buffer: Buffer, widest: int) -> Stmt:
    swizzle = TileLayout.fitted(buffer, widest).swizzle
    return tirx.AllocBuffer(buffer, {marks.SWIZZLE: swizzle})


def tile_layouts(launch: Stmt) -> dict[Buffer, TileLayout]:
    return {
        node.buffer: TileLayout.fitted(node.buffer, int(node.annotations[marks.SWIZZLE]))
        for node in ir.find(launch, tirx.AllocBuffer)
        if marks.SWIZZLE in node.annotations
    }


@per_launch
def swizzle_tiles(launch: Stmt) -> Stmt:
    """Tiles become flat, and each access goes where the layout puts its element."""
    for buffer, layout in tile_layouts(launch).items():
        launch = _flatten(launch, buffer, layout)
    return launch


def _flatten(launch: Stmt, old: Buffer, layout: TileLayout) -> Stmt:
    shape = ir.static_shape(old)
    size = prod(shape[:-2]) * layout.pitch
    new = ir.declare(old.name, (size,), old.dtype, old.scope(), data_alignment=layout.alignment)
    launch = ir.relocate(launch, old, lambda at: new[layout.offset(at, shape)])
    return ir.reallocate(launch, old, tirx.AllocBuffer(new))
