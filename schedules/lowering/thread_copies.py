"""Tile copies that all of a block's threads share: plain loads and stores, or cp.async."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from tvm import tirx

from intrinsics import markers
from intrinsics.copies import CopyAsync

from .. import ir, marks
from ..errors import ScheduleError
from ..ir import Buffer, Expr, Stmt
from . import launches
from .allocator import address
from .nests import Nest, TileCopy, copied, inside
from .workspace import require_aligned

CHUNK_BYTES = 16
# Enough loads in flight to hide latency, and few enough to leave the registers to the sums.
BATCH = 8


def share_copies(func: tirx.PrimFunc) -> tirx.PrimFunc:
    aligned: list[Buffer] = []

    def in_launch(launch: Stmt) -> Stmt:
        thread, threads = launches.thread_index(launch), launches.thread_count(launch)

        def lower(loop: Stmt) -> Stmt | None:
            engine = loop.annotations[marks.COPY]
            if engine == marks.CP_ASYNC:
                copy = TileCopy.read(loop)
                aligned.append(copy.source.source)
                return _by_cp_async(copy, thread, threads)
            return _by_elements(loop, thread, threads) if engine == marks.THREADS else None

        return ir.rewrite_noted(launch, marks.COPY, lower)

    func = launches.rewrite_launches(func, in_launch)
    return require_aligned(func, aligned)


def _by_elements(loop: Stmt, thread: Expr, threads: int) -> Stmt:
    nest = Nest.read(loop)
    if nest is None:
        raise ScheduleError(f"{ir.quote(loop)} must be the only statement of its copy's loops")
    extents = [int(each.extent) for each in nest.loops]

    def safe(load: Expr) -> Expr:
        # A prefetch or a part of K reaches past the last step, even where the sizes divide.
        return tirx.if_then_else(inside(load), load, tirx.const(0, load.source.dtype))

    plain = copied(nest.store.value)
    value = ir.rewrite(nest.store.value if plain is None else plain, ir.Load, safe)
    store = ir.assign(ir.element(nest.store), value)

    def copy(number: Expr) -> Stmt:
        digits = {
            each.loop_var: tirx.truncmod(tirx.truncdiv(number, prod(extents[n + 1 :])), extents[n])
            for n, each in enumerate(nest.loops)
        }
        return ir.substitute(ir.when(nest.guard, store), digits)

    turns, batch = -(-prod(extents) // threads), ir.index("batch")
    size = min(turns, BATCH)
    body = _in_turns(
        size, lambda turn: (batch * size + turn) * threads + thread, prod(extents), copy
    )
    return ir.loop(batch, -(-turns // size), body)


def _by_cp_async(copy: TileCopy, thread: Expr, threads: int) -> Stmt:
    itemsize = ir.itemsize(copy.source.source)
    each = CHUNK_BYTES // itemsize
    if copy.columns % each:
        raise ScheduleError(
            f"cp.async moves {CHUNK_BYTES} bytes at a time, and a row of"
            f" {copy.source.source.name}'s tile has {copy.columns * itemsize};"
            f" make it a multiple of {each} elements"
        )
    per_row = copy.columns // each

    def chunk(number: Expr) -> Expr:
        row, column = number // per_row, number % per_row * each
        source = markers.offset(copy.source, row, column)
        # Aligned rows with no gaps hold whole chunks, and all-or-nothing is the cheaper cp.async.
        valid = tirx.Select(inside(source), CHUNK_BYTES, 0)
        if source.source.strides:
            valid = tirx.min(
                valid, tirx.max(source.source.shape[-1] - source.indices[-1], 0) * itemsize
            )
        target = address(markers.offset(copy.target, row, column))
        return CopyAsync(CHUNK_BYTES)(target, tirx.address_of(source), valid)

    chunks = copy.rows * per_row
    return _in_turns(-(-chunks // threads), lambda turn: turn * threads + thread, chunks, chunk)


def _in_turns(
    turns: int, number: Callable[[Expr], Expr], count: int, body: Callable[[Expr], Stmt | Expr]
) -> Stmt:
    """Neighbouring threads take neighbouring pieces, so that their accesses coalesce."""
    return ir.unrolled(
        "turn", turns, lambda turn: ir.when(number(turn) < count, body(number(turn)))
    )
