"""From the markers in an epilogue's one store to an operation for each output."""

from __future__ import annotations

from tvm import tirx

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Expr, Stmt, epilogues, ops, printing
from ...ir.arithmetic import is_opaque
from ...ir.ops import Map

_WIDEST = 256


def form_epilogues(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Give each output a Map of its own, and each neighbour its place in the worker's tile.

    before:  map(...) Y[...] = outputs(Y[...], ...neighbour(acc_local[ax0, ax1], 0), ...) if inside
    after:   map(...) Y[...] = acc_local[ax0, ax1] - acc_local[ax0, ax1 ^ 1] if inside
             map(...) top_terms[...] = acc_local[ax0, ax1] if inside
    """
    columns = epilogues.columns(func)

    def split(op: Map) -> Stmt | None:
        if not epilogues.markers(op.store):
            return None

        def neighbour(call: Expr) -> Expr | None:
            if getattr(call.op, "name", None) != epilogues.NEIGHBOUR:
                return None
            return _in_tile(op, call.args[0], columns[int(call.args[1])])

        value = ir.rewrite(op.store.value, ir.Call, neighbour)
        is_several = bool(epilogues.markers(value))
        parts = list(value.args) if is_several else [ir.element(op.store), value]
        return ir.seq(_as_map(op, *pair) for pair in zip(parts[::2], parts[1::2], strict=True))

    body = ops.rewrite(func.body, Map, split)
    if left := epilogues.markers(body):
        raise ScheduleError(
            f"{ir.quote(left[0])} is in an epilogue that is no longer one loop nest of a worker"
        )
    return func.with_body(body).without_attr(marks.NEIGHBOURS)


def _as_map(op: Map, element: Expr, value: Expr) -> Stmt:
    guards = list(op.guards)
    if parts := ir.chosen(ir.assign(element, value)):
        guards.append(parts[0].args[0] if is_opaque(parts[0]) else parts[0])
        value = parts[1]
    guard = tirx.all(*guards) if guards else None
    return ir.inside_loops(op.loops, ir.when(guard, ir.assign(element, value)))


def _in_tile(op: Map, own: Expr, neighbour: epilogues.Neighbour) -> Expr:
    if not isinstance(own, ir.Load) or own.source.scope() != "local":
        raise ScheduleError(f"{ir.quote(op.stmt)} must take its neighbours from registers")
    width = int(own.source.shape[-1])
    if not neighbour.stays_within(width):
        needed = next(filter(neighbour.stays_within, range(2, _WIDEST + 1, 2)), None)
        cure = (
            f"give each worker a multiple of {needed} columns"
            if needed
            else "no tile holds both, so interleave the columns, or write a product for each"
        )
        raise ScheduleError(
            f"the epilogue of column j reads the column {printing.expression(neighbour.other)},"
            f" which may lie outside its worker's {width}; {cure}"
        )
    *leading, place = own.indices
    moved = ir.substitute(neighbour.other, {neighbour.column: place})
    if not neighbour.reads_inside(width):
        moved = tirx.Select(place < neighbour.count, moved, place)
    return own.source[(*leading, moved)]
