"""Telling L2 which operands no other CTA will ask for."""

from __future__ import annotations

from math import prod

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Stmt, ops
from ...ir.launches import per_launch
from ...ir.ops import LoopOp


@per_launch
def mark_single_reads(launch: Stmt) -> Stmt:
    """Give each TMA load the condition under which only one CTA, or one cluster, fetches its tile.

    before:  for i_0 < (M + 127) // 128:  # evict_first=1, ...
    after:   copy.tma(...) B_tile[ax0, ax1] = ...  # read_once=M <= 128
    """
    if not ir.annotated(launch, marks.EVICT_FIRST):
        return launch
    grid = ir.annotated(launch, marks.GRID)

    def is_tma_load(op: LoopOp) -> bool:
        return op.engine == marks.TMA and ir.is_shared(op.dst.buffer)

    def marked(op: LoopOp) -> Stmt | None:
        if not is_tma_load(op):
            return None
        readers = [loop.extent for loop in grid if not ir.uses(op.stmt, loop.loop_var)]
        is_once = ir.simplify(prod(readers, start=ir.const(1)) <= 1)
        return ir.with_body(op.stmt, op.stmt.body, annotations={marks.READ_ONCE: is_once})

    if not any(map(is_tma_load, ops.find(launch, LoopOp))):
        raise ScheduleError('evict_first is a hint on TMA\'s loads; stage with copy="tma"')
    return ops.rewrite(launch, LoopOp, marked)
