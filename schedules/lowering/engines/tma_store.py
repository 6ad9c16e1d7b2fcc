"""An epilogue through shared memory, whose stores are whole cache lines that TMA clips."""

from __future__ import annotations

from tvm import tirx

from intrinsics import markers
from intrinsics.archs import Arch

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Buffer, Expr, Stmt, launches, ops
from ...ir.fragments import Distributed, fragments
from ...ir.nests import inside, or_zero
from ...ir.views import View, clamped
from ..abi import may_be_unaligned, require_aligned
from ..memory.allocator import fits
from .store_staging import ROWS, Staging
from .stores import (
    PACKED_TYPES,
    output_origin,
    packed_pair,
    row_bounds,
)
from .views import wide_view


def store_by_tma(func: tirx.PrimFunc, arch: Arch) -> tirx.PrimFunc:
    """Compute an epilogue's results in registers, then stage and store them piece by piece.

    before:  map(...) C[...] = float16(Sum_local[ax0, ax1]) if inside  # ... store=auto
    after:   C_results[result] = pack_f16x2(Sum_local[...], Sum_local[...])
             for piece < 1:
               stmatrix_x4(&C_staging[...], ...)
               proxy_fence()
               tma_store_2d(&C_map, ...)
    """
    aligned: list[Buffer] = []

    def in_launch(launch: Stmt) -> Stmt:
        held = fragments(launch)
        for op in ops.outputs(launch):
            loop, asked = op.stmt, op.stmt.annotations.get(marks.STORE)
            if asked == marks.TMA and not held:
                raise ScheduleError(
                    "a TMA store takes its tile from tensor cores; call tensorize first"
                )
            if asked not in (marks.TMA, marks.AUTO) or not held:
                continue
            work = Distributed.of(op, held)
            output, view = work.op.store.buffer, wide_view(func, work.op.store.buffer)
            if view is None and may_be_unaligned(func, output):
                continue
            if asked == marks.TMA:
                by_tma, _ = _lower(launch, loop, work, view, arch)
            else:
                by_tma = _lower_if_able(launch, loop, work, view, arch)
            if by_tma is not None:
                aligned.append(view.access.buffer if view and view.access else output)
                launch = by_tma
        return launch

    lowered = launches.rewrite_launches(func, in_launch)
    return require_aligned(lowered, aligned)


def _lower_if_able(
    launch: Stmt, loop: Stmt, work: Distributed, view: View | None, arch: Arch
) -> Stmt | None:
    if not arch.has_tma or not ir.has_dense_rows(work.op.store.buffer):
        return None
    try:
        lowered, has_room = _lower(launch, loop, work, view, arch)
    except ScheduleError:
        if marks.BY_WARPGROUP in loop.annotations:
            raise
        return None
    return lowered if has_room else None


def _lower(
    launch: Stmt, loop: Stmt, work: Distributed, view: View | None, arch: Arch
) -> tuple[Stmt, bool]:
    """The launch with wide pieces, or else narrow ones; and whether it fits in shared memory."""
    for is_lean in (False, True):
        lowered = _in_pieces(launch, loop, work, view, is_lean)
        if fits(lowered, arch):
            return lowered, True
    return lowered, False


def _in_pieces(
    launch: Stmt, loop: Stmt, work: Distributed, view: View | None, is_lean: bool
) -> Stmt:
    output, origin = work.op.store.buffer, output_origin(work.op, work.row, work.column)
    is_turned = origin is None and str(output.dtype) in PACKED_TYPES
    if is_turned and view is None:
        origin = output_origin(work.op, work.column, work.row)
    if origin is None or work.held.layout.shape[0] % ROWS or (is_turned and row_bounds(work)):
        raise ScheduleError(
            f"TMA can't store {ir.quote(loop)}: it needs tiles of {ROWS} rows, untransposed"
            ' unless they are of 16 bits; use copy="threads"'
        )
    thread = launches.thread_index(launch)
    store = Staging.of(launch, work, origin, view, is_turned, is_lean)
    results, finish = _finish(work, origin, thread, is_turned)
    piece = ir.index("piece")
    body = store.piece(piece, results)
    annotations = {marks.PIECES: 1, marks.DEFER: loop.annotations.get(marks.DEFER, 0)}
    send = tirx.For(piece, 0, store.pieces, tirx.ForKind.UNROLLED, body, annotations=annotations)
    allocation = tirx.AllocBuffer(results, {marks.TRANSIENT: 1})
    return store.added_to(ir.swap(launch, loop, ir.seq(allocation, finish, send)))


def _finish(work: Distributed, origin: Expr, thread: Expr, is_turned: bool) -> tuple[Buffer, Stmt]:
    """Compute all of a thread's results first, so that the epilogue's own loads overlap."""
    store = work.op.store
    packed = str(store.buffer.dtype) in PACKED_TYPES
    count = work.held.elements // (1 + packed)
    dtype = "uint32" if packed else store.buffer.dtype
    results = ir.declare(f"{store.buffer.name}_results", (count,), dtype, "local")

    def compute(value: Expr) -> Stmt:
        def one(n: Expr) -> Stmt:
            result = packed_pair(work, value, thread, n) if packed else work.at(value, thread, n)
            return ir.assign(results[n], result)

        return ir.unrolled("result", count, one)

    if not ir.find(store.value, ir.Load, lambda load: load.source.scope() == "global"):
        return results, compute(store.value)
    last = [size - 1 for size in ir.static_shape(work.held.buffer)]
    corner = markers.offset(origin, *(last[::-1] if is_turned else last))
    at_edge = compute(_kept_inside(store))
    return results, tirx.IfThenElse(inside(corner), compute(store.value), at_edge)


def _kept_inside(store: Stmt) -> Expr:
    """The value, with no stray load where it is computed past the edge only to be clipped."""

    def keep(load: Expr, _: object) -> Expr:
        # The output's nearest element is another thread's to overwrite.
        return or_zero(load) if load.source.same_as(store.buffer) else clamped(load)

    return ir.mutate(store.value, [(ir.Load, keep)])
