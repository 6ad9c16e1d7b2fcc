"""Which CTA takes which output tile: the order, persistence, and the launch's grid."""

from __future__ import annotations

from math import prod
from typing import Any

from tvm import tirx

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Expr, Stmt, launches
from ...ir.launches import per_launch
from ...ir.orders import TileOrder
from ...marks import GRID, RANK
from ..abi import with_parameters
from ..lowered import SM_COUNT

_FOR_THREADS = (marks.OVERLAP, marks.LATE_RELEASE, marks.SHARE, marks.RESIDENT)
_KEPT = (marks.PERSIST, *_FOR_THREADS)


@per_launch
def number_tiles(launch: Stmt) -> Stmt:
    """Replace the loops over tiles with one that counts them, in the order that was asked for.

    before:  for i_0 < ...:  # grid, raster=8
               for j_0 < ...:  # grid
    after:   for tile < ...:  # grid
               band = tile / (j_0_tiles * 8)
               i_0 = band * 8 + in_band % band_rows
               j_0 = ...
    """
    loops, tile = ir.annotated(launch, GRID), ir.index("tile")
    tiles = prod(loop.extent for loop in loops)
    body = place_of(tile, loops), loops[-1].body
    return ir.swap(
        launch, loops[0], ir.loop(tile, tiles, body, annotations=kept_annotations(loops))
    )


def kept_annotations(loops: list[Stmt]) -> dict[str, Any]:
    """For the one loop that takes the place of these."""
    annotations = ((key, loop.annotations) for loop in loops for key in _KEPT)
    return {GRID: 1} | {key: own[key] for key, own in annotations if key in own}


def place_of(tile: Expr, loops: list[Stmt]) -> list[Stmt]:
    """Give the loops' variables the values that they have for the tile with this number."""
    sizes, binds = [], []
    for loop in loops:
        size = ir.index(f"{loop.loop_var.name}_tiles")
        fixed = ir.static(loop.extent)
        sizes.append(size if fixed is None else loop.extent)
        binds += [tirx.Bind(size, loop.extent)] * (fixed is None)
    digits = [_digit(tile, sizes, n) for n in range(len(loops))]
    banded = [n for n in (-2, -1) if len(loops) > 1 and marks.RASTER in loops[n].annotations]
    ordered = [loop for loop in loops if marks.ORDER in loop.annotations]
    if ordered:
        rows = next(n for n, loop in enumerate(loops) if loop.same_as(ordered[0])) - len(loops)
        if len(loops) < 2 or rows < -2:
            raise ScheduleError(
                "order_tiles needs the two loops over tiles inside any over a batch"
            )
        within = tirx.truncmod(tile, sizes[-2] * sizes[-1]) if len(loops) > 2 else tile
        order = TileOrder.read(ordered[0].annotations[marks.ORDER])
        order.require_each_tile_once(sizes[rows], sizes[-3 - rows])
        digits[rows], digits[-3 - rows] = order.place(within, sizes[rows], sizes[-3 - rows])
    elif banded:
        down, across = banded[0], -3 - banded[0]
        height = int(loops[down].annotations[marks.RASTER])
        within = tirx.truncmod(tile, sizes[-2] * sizes[-1]) if len(loops) > 2 else tile
        notes = kept_annotations(loops)
        is_fixed = None not in map(ir.static, sizes)
        is_urgent = marks.OVERLAP in notes and marks.PERSIST not in notes and not is_fixed
        bands = _bands(within, sizes[down], sizes[across], height, is_urgent)
        steps, digits[down], digits[across] = bands
        binds += steps
    return binds + [tirx.Bind(loop.loop_var, n) for loop, n in zip(loops, digits, strict=True)]


def _digit(number: Expr, sizes: list[Expr], place: int) -> Expr:
    shifted = tirx.truncdiv(number, prod(sizes[place + 1 :]))
    return tirx.truncmod(shifted, sizes[place]) if place else shifted


def _bands(
    tile: Expr, rows: Expr, columns: Expr, height: int, is_urgent: bool
) -> tuple[list[Stmt], Expr, Expr]:
    """Go down each column of a band. Alternate bands run backwards, from where L2 is still warm.

    It `is_urgent` in a short kernel, whose first load waits for it. Then the divisions are
    unsigned, and neither divisor depends on the other's result.
    """
    band, within, band_rows, column = map(ir.index, ("band", "in_band", "band_rows", "band_column"))
    its_band, its_column = tirx.truncdiv(tile, columns * height), tirx.truncdiv(within, band_rows)
    in_column = tirx.truncmod(within, band_rows)
    if is_urgent:
        in_last = _quotient(within, tirx.truncmod(rows - 1, height) + 1)
        its_band, in_column = _quotient(tile, columns * height), within - column * band_rows
        its_column = tirx.Select(band_rows == height, _quotient(within, height), in_last)
    binds = [
        tirx.Bind(band, its_band),
        tirx.Bind(within, tile - band * columns * height),
        tirx.Bind(band_rows, tirx.min(height, rows - band * height)),
        tirx.Bind(column, its_column),
    ]
    row = band * height + in_column
    return binds, row, tirx.Select(band % 2 == 0, column, columns - 1 - column)


def _quotient(number: Expr, divisor: Expr) -> Expr:
    """Of two that aren't negative."""
    unsigned = (ir.const(each).astype("uint32") for each in (number, divisor))
    return tirx.truncdiv(*unsigned).astype("int32")


def persist_blocks(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Launch what fits on the GPU, and let each CTA stride through the tiles.

    before:  for tile < ...:  # grid, ... persist=1
    after:   for block < min(..., max(sm_count / 2, 1)):  # grid, ...
               for wave < ...:  # tiles=1
                 tile = wave * max(sm_count / 2, 1) + block
    """
    if not ir.annotated(func.body, marks.PERSIST):
        return func
    sm_count = ir.index("sm_count")

    def persist(launch: Stmt) -> Stmt:
        (tiles,) = ir.annotated(launch, GRID)
        if marks.PERSIST not in tiles.annotations:
            return launch
        per_sm = int(tiles.annotations[marks.PERSIST])
        count, block, wave = resident(launch, sm_count, per_sm), ir.index("block"), ir.index("wave")
        waves = tirx.truncdiv(tiles.extent - block + count - 1, count)
        body = ir.seq(tirx.Bind(tiles.loop_var, wave * count + block), tiles.body)
        walk = ir.loop(wave, waves, body, annotations={marks.TILES: 1})
        return persistent(launch, block, tirx.min(tiles.extent, count), walk, per_sm)

    return with_sm_count(launches.rewrite_launches(func, persist), sm_count)


def resident(launch: Stmt, sm_count: Expr, per_sm: int) -> Expr:
    """How many CTAs, or clusters, run at once."""
    return tirx.max(tirx.truncdiv(sm_count * per_sm, _cluster_size(launch)), 1)


def persistent(launch: Stmt, block: Expr, blocks: Expr, walk: Stmt, per_sm: int) -> Stmt:
    """The launch, with so many CTAs or clusters that each `walk`, in place of its tiles."""
    (tiles,) = ir.annotated(launch, GRID)
    kept = {key: value for key, value in tiles.annotations.items() if key != marks.PERSIST}
    launch = ir.swap(launch, tiles, ir.loop(block, blocks, walk, annotations=kept))
    return launches.annotate_threads(launch, marks.RESIDENT, per_sm)


def with_sm_count(func: tirx.PrimFunc, sm_count: Expr) -> tirx.PrimFunc:
    return with_parameters(func, [sm_count]).with_attr(SM_COUNT, True)


@per_launch
def bind_blocks(launch: Stmt) -> Stmt:
    """The grid has one axis, x, since the others end at 65,535.

    before:  for thread < 128:
               for tile < ...:  # grid
    after:   for block_index < ...:  # blockIdx.x
               for thread < 128:
    """
    (blocks,) = ir.annotated(launch, GRID)
    size, index = _cluster_size(launch), ir.index("block_index")
    body = ir.substitute(blocks.body, {blocks.loop_var: tirx.truncdiv(index, size)})
    launch = ir.swap(launch, blocks, body)
    for key in _FOR_THREADS:
        if key in blocks.annotations:
            launch = launches.annotate_threads(launch, key, blocks.annotations[key])
    launch = ir.rewrite_annotated(
        launch,
        RANK,
        lambda rank: launches.bind_axis("clusterCtaIdx.x", rank.loop_var, size, rank.body),
    )
    return launches.bind_axis("blockIdx.x", index, blocks.extent * size, launch)


def _cluster_size(launch: Stmt) -> int:
    return prod(int(rank.extent) for rank in ir.annotated(launch, RANK))
