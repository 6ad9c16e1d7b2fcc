"""Tiles that are never stored: whoever reads one computes its elements, in registers."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import tvm
from tvm import tirx

from intrinsics.descriptors import LINES

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Buffer, Expr, Loop, Stmt, launches, ops
from ...ir.nests import conjuncts, or_zero
from ...ir.ops import Copy, LoopOp, Map
from ..abi import may_be_unaligned
from ..engines.tma import MAX_BOX
from ..lowered import ALIGNMENT
from ..memory.swizzle import BANK_ROW_BYTES, PLAIN_ALIGNMENT
from .magnitudes import is_finite

# Clusters and split-K take a loop over tiles or steps past its end.
_ANY_TILE = 2**24
# A box of so few rows is widened to aligned chunks, if it isn't made of them.
_MOST_WIDENED_ROWS = 4
# A deeper step uses its fragments again.
_MOST_FRAGMENTS = 16
# TVM encodes no tensor map of these.
_NOT_FOR_TMA = ("bool", "int1", "uint1", "int4", "uint4", "int16")


def compute_tiles(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Stage what a decode reads in place of what it gives, and decode in each Mma's registers.

    The promotion reads block scales in the same way. An input that is no aligned box, such as a
    table or a column of scales, is read from global memory, and each step then waits for that.

    before:  shared W_tile: float16[64, 64]
             copy.ldmatrix(...) W_fragment[ax0, ax1] = W_tile[...]
    after:   shared Q_tile: uint32[64, 8]
             copy.tma(row < 64, column < 8) Q_tile[row, column] = Q[...] or 0
             map(ax0 < 64, ax1 < 16) W_fragment_0[ax0, ax1] = ...Q_tile[...
    """

    def in_launch(launch: Stmt) -> Stmt:
        for fill in ir.annotated(launch, marks.COMPUTED) if ops.mmas(launch) else []:
            tile = ir.find(fill, tirx.BufferStore)[0].buffer
            launch = _compute(launch, tile, func)
        return launch

    return launches.rewrite_launches(func, in_launch)


def _compute(launch: Stmt, tile: Buffer, func: tirx.PrimFunc) -> Stmt:
    (fill,) = (op for op in ops.find(launch, LoopOp) if op.dst.buffer.same_as(tile))
    (step,) = (x for x in ir.annotated(launch, marks.STEP) if tile in ops.writes(x))
    is_whole = len(fill.loops) == 2 and ir.same(
        list(fill.dst.index), [loop.loop_var for loop in fill.loops]
    )
    if not is_whole or any(tile in ops.reads(mma.call()) for mma in ops.mmas(step)):
        raise ScheduleError(
            f"can't compute {ir.quote(fill.stmt)} in registers: leave its two loops as they are,"
            " and for wgmma make it A, by swap_operands"
        )
    is_operand = any(op.src.buffer.same_as(tile) for op in ops.find(step, Copy))
    known = _bounds(launch)
    value, in_k = _without_padding(fill, step, known, is_operand)
    fills = [op for op in ops.find(step, LoopOp) if ir.is_shared(op.dst.buffer)]
    # Scales go the operands' way.
    engine = next(
        op.engine for op in fills if is_operand or marks.COMPUTED not in op.stmt.annotations
    )
    moving = [loop.loop_var for loop in ir.annotated(launch, marks.GROUPS)]
    names = {each.buffer.name for each in ir.find(launch, tirx.AllocBuffer)} - {tile.name}
    staging = _Staging(fill, known, func, engine, moving, names)
    value = ir.rewrite(value, ir.Load, staging.read)
    if in_k is not None:
        value = tirx.Select(in_k, value, tirx.const(0, tile.dtype))

    def element(at: list[Expr]) -> Expr:
        own = ir.substitute(value, dict(zip(fill.dst.index, at, strict=True)))
        return ir.rewrite(own, ir.Load, lambda x: x.source[tuple(map(known.simplify, x.indices))])

    def computing(op: LoopOp) -> Stmt | None:
        if op.dst.buffer.same_as(tile):
            return ir.seq(staging.copies)
        if tile not in ops.reads(op.stmt):
            return None
        nest: Loop = ir.without_annotations(ir.relocate(op.stmt, tile, element), [marks.COPY])
        return ir.with_body(nest, nest.body, annotations={marks.OP: Map.kind, marks.FETCHES: 1})

    new = ir.reallocate(ops.rewrite(step, LoopOp, computing), tile, *staging.allocations)
    if not is_operand:  # unrolled here, two promotions would overlap in ptxas and spill
        return ir.swap(launch, step, new)
    is_async = any(mma.form.is_async for mma in ops.mmas(new))
    return ops.rewrite(ir.swap(launch, step, _written_out(new, is_async)), Map, along_rows)


def _bounds(launch: Stmt) -> Any:
    known = tvm.sym.Analyzer()
    for loop in ir.find(launch, tirx.For):
        is_open = marks.GRID in loop.annotations or marks.STEP in loop.annotations
        extent = _ANY_TILE if is_open else ir.static(loop.extent) or _ANY_TILE
        known.update(loop.loop_var, tvm.sym.ConstIntBound(0, extent - 1), True)
    return known


def _without_padding(
    fill: LoopOp, step: Loop, known: Any, is_operand: bool
) -> tuple[Expr, Expr | None]:
    """The tile's value, and where it is inside K if it must be zeroed elsewhere.

    Rows past the edge only give results that aren't stored. Past K the other operand is 0, so any
    finite value will do.
    """
    value, along = fill.store.value, fill.loops[1]
    ends = [step.extent * along.extent]
    is_ragged = int(step.annotations.get(marks.SPLIT, 1)) > 1
    if fill.stmt.annotations[marks.COMPUTED] and (parts := ir.branches(value)):
        value = parts[1]
        limits = [x.b for x in conjuncts(parts[0]) if ir.uses(x, along.loop_var)]
        is_ragged |= bool(limits) and not ir.equal(limits[0], ends[0])
        ends = limits or ends
    if not is_ragged or not is_operand:
        return value, None
    first = step.loop_var * along.extent if ir.static(step.extent) != 1 else 0
    excess = ir.index("excess")
    known.update(excess, tvm.sym.ConstIntBound(0, _ANY_TILE))

    def zero_if_outside(load: Expr) -> Expr | None:
        sizes = zip(load.indices, load.source.shape, strict=True)
        is_outside = any(known.can_prove(index >= size) for index, size in sizes)
        return tirx.const(0, load.source.dtype) if is_outside else None

    beyond = ir.substitute(value, {along.loop_var: ends[0] + excess - first})
    if is_finite(ir.rewrite(beyond, ir.Load, zero_if_outside)):
        return value, None
    return value, first + along.loop_var < ends[0]


@dataclass
class _Staging:
    """Gives each load of a computed tile's value the place to read from.

    The `moving` loops over tiles will start where a group does, which is aligned to nothing.
    """

    fill: LoopOp
    known: Any
    func: tirx.PrimFunc
    engine: str | None
    moving: list[Expr]
    taken_names: set[str]

    def __post_init__(self) -> None:
        self.copies: list[Stmt] = []
        self.allocations: list[Stmt] = []
        self._staged: list[tuple[Expr, Expr]] = []

    def read(self, load: Expr) -> Expr:
        for source, staged in self._staged:
            if ir.same(source, load):
                return staged
        if box := self._box(load):
            self._staged.append((load, self._stage(load.source, *box)))
            return self._staged[-1][1]
        sizes = zip(load.indices, load.source.shape, strict=True)
        limits = [test for at, size in sizes for test in (ir.const(0) <= at, at < size)]
        tests = [test for test in limits if not self.known.can_prove(test)]
        return ops.Access.of(load, tests).value

    def _box(self, load: Expr) -> tuple[list[Expr], list[Expr], list[int]] | None:
        """Its first element, each element's offset from there and its extents, on each axis."""
        source, own = load.source, {loop.loop_var for loop in self.fill.loops}
        is_dense = ir.has_dense_rows(source) and not may_be_unaligned(self.func, source)
        if not is_dense or len(load.indices) < 2 or str(source.dtype) in _NOT_FOR_TMA:
            return None
        names = [let.var for let in ir.find(self.fill.store.value, tirx.Let)]
        if ir.find(list(load.indices), ir.Load) or any(ir.uses(load, name) for name in names):
            return None
        corner = dict.fromkeys(own, 0)
        first = [self.known.simplify(ir.substitute(at, corner)) for at in load.indices]
        offsets = [self.known.simplify(at - x) for at, x in zip(load.indices, first, strict=True)]
        ranges = [self.known.const_int_bound(offset) for offset in offsets]
        if set(ir.find(offsets, tirx.Var)) - own or any(x.min_value < 0 for x in ranges):
            return None
        if not all(self.known.can_prove(at >= 0) for at in first):
            return None
        *planes, rows, columns = extents = [int(x.max_value) + 1 for x in ranges]
        chunk, pitch = max(1, ALIGNMENT // ir.itemsize(source)), ir.strides(source)[-2]
        if (ir.static(pitch) or 0) % chunk or any(ir.uses(first[-1], x) for x in self.moving):
            return None
        if not all(self.known.can_prove(x % chunk == 0) for x in (first[-1], columns)):
            if prod(extents[:-1]) > _MOST_WIDENED_ROWS:
                return None
            excess = self.known.simplify(first[-1] % chunk)
            first[-1], offsets[-1] = first[-1] - excess, offsets[-1] + excess
            columns += int(self.known.const_int_bound(excess).max_value)
            columns = extents[-1] = -(-columns // chunk) * chunk
        plane_bytes = rows * columns * ir.itemsize(source)
        is_aligned = prod(planes) == 1 or plane_bytes % PLAIN_ALIGNMENT == 0
        is_small = columns <= MAX_BOX and prod(extents) <= prod(self.fill.dst.buffer.shape)
        return (first, offsets, extents) if is_aligned and is_small else None

    def _stage(
        self, source: Buffer, first: list[Expr], offsets: list[Expr], extents: list[int]
    ) -> Expr:
        """A box with more than two axes is staged plane under plane."""
        *planes, rows, columns = extents
        name = ir.fresh_name(f"{source.name}_tile", self.taken_names)
        self.taken_names.add(name)
        scope = self.fill.dst.buffer.scope()
        tile = ir.declare(name, (prod(planes) * rows, columns), source.dtype, scope)
        # A warp reads along a long row, where no swizzle is needed, but down short ones.
        is_short = columns * ir.itemsize(source) <= BANK_ROW_BYTES and prod(planes) == 1
        swizzle = self.fill.stmt.annotations[marks.SWIZZLE] if is_short and rows % LINES == 0 else 0
        notes = {marks.OP: Copy.kind, marks.COPY: self.engine, marks.SWIZZLE: swizzle}
        for number, plane in enumerate(product(*map(range, planes))):
            row, column = ir.index("row"), ir.index("column")
            at = (x + y for x, y in zip(first, (*plane, row, column), strict=True))
            store = ir.assign(tile[number * rows + row, column], or_zero(source[tuple(at)]))
            self.copies.append(
                ir.loop(row, rows, ir.loop(column, columns, store), annotations=notes)
            )
        self.allocations.append(tirx.AllocBuffer(tile))
        line = sum(at * prod(extents[n + 1 : -1]) for n, at in enumerate(offsets[:-1]))
        return tile[line, offsets[-1]]


def _written_out(step: Loop, outlive_step: bool) -> Stmt:
    """Unroll the loop around a decode, with register tiles of its own for each turn.

    A step's loads can then all come first, and one fragment be decoded while a wgmma reads another.
    """
    kept: list[Stmt] = []

    def written_out(loop: Loop) -> Stmt | None:
        parts = ir.statements(loop.body)
        if not any(marks.FETCHES in getattr(part, "annotations", ()) for part in parts):
            return None
        if marks.STEP in loop.annotations:
            return None
        own = [part.buffer for part in parts if isinstance(part, tirx.AllocBuffer)]
        work = ir.seq(part for part in parts if not isinstance(part, tirx.AllocBuffer))
        copies: list[Stmt] = []
        turns, made = int(loop.extent), {}
        cycle = _MOST_FRAGMENTS if outlive_step and turns % _MOST_FRAGMENTS == 0 else turns
        for number in range(turns):
            copy = ir.substitute(work, {loop.loop_var: number})
            for old in own:
                if number < cycle:
                    new = ir.declare(f"{old.name}_{number}", old.shape, old.dtype, old.scope())
                    made[old, number] = new
                    (kept if outlive_step else copies).append(tirx.AllocBuffer(new))
                copy = ir.redirect(copy, old, made[old, number % cycle])
            copies.append(copy)
        return ir.seq(copies)

    step = ir.rewrite(step, tirx.For, written_out)
    return ir.seq(kept, step)


def along_rows(op: Map) -> Stmt | None:
    """Turn a transposed epilogue's loops round, so that split-K's sums are read along rows."""
    if op.dst.buffer.scope() != "global" or len(op.loops) != 2:
        return None
    outer, inner = op.loops
    if not ir.uses(op.dst.index[-1], outer.loop_var):
        return None
    body = ir.loop(outer.loop_var, outer.extent, op.guarded_store)
    return ir.loop(inner.loop_var, inner.extent, body, annotations=outer.annotations)
