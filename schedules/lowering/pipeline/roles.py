"""Warp specialisation: the consumers are one role, and each pipeline's producer is another."""

from __future__ import annotations

from tvm import tirx

from intrinsics.archs import WARP, WARPGROUP
from intrinsics.sync import ElectOne, SetMaxRegisters, WarpUniform

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Stmt, launches
from ...ir.launches import per_launch
from ..memory import budget
from ..work.workers import check_threads
from .ping_pong import alternate_tiles


@per_launch
def split_roles(launch: Stmt) -> Stmt:
    """Give each pipeline's producer sections, with the loops around them, a warp of their own.

    before:  for thread < 256:
               for k_0 < ...:
                 producer 0:
                   tma_load_2d(...)
                 wgmma_commit()
    after:   for thread < 384:
               if warp_uniform(thread) < 256:
                 for k_0 < ...:
                   wgmma_commit()
               else:
                 if thread // 32 == 8:
                   if elect_one() != 0:
                     for k_0 < ...:
                       tma_load_2d(...)
    """
    roles = sorted({int(fill.value) for fill in launches.sections(launch, marks.PRODUCER)})
    if not roles:
        return launch
    threads = launches.thread_loop(launch)
    thread, consumers = threads.loop_var, int(threads.extent)
    # Registers change hands by the warpgroup, so the producers take a whole one.
    extra = WARP * len(roles) if consumers % WARPGROUP else WARPGROUP
    if extra < WARP * len(roles):
        raise ScheduleError(f"a producer warpgroup serves 4 pipelines, and there are {len(roles)}")
    total = check_threads(consumers + extra, f"{consumers} consumer threads and the producer's")
    teams = {
        int(loop.annotations[marks.PIPELINE]): int(loop.annotations[marks.COPIERS])
        for loop in ir.annotated(launch, marks.COPIERS)
    }
    apart = max(teams.values(), default=WARP)
    split = (
        None if consumers % WARPGROUP else budget.split_registers(launch, consumers, bool(teams))
    )
    more, fewer = None, None
    if split is not None:
        more, fewer = SetMaxRegisters(split[0], True)(), SetMaxRegisters(split[1], False)()

    (work,), prologue = launches.sections(threads, marks.WORK), None
    consume = launches.rewrite_sections(work.body, marks.PRODUCER, lambda _: ir.seq())
    if launches.consumer_sets(launch) > 1:
        consume, prologue = alternate_tiles(consume, launch)

    def run_by(role: int, first: int) -> Stmt:
        own = _slice(work.body, role)
        if role in teams:
            return ir.when(thread // apart == first // apart, own)
        return ir.when(thread // WARP == first // WARP, ir.when(ElectOne()() != 0, own))

    produce = [run_by(role, consumers + apart * place) for place, role in enumerate(roles)]
    # Consumers first: the other way round, ptxas may serialise their wgmmas.
    is_consumer = WarpUniform()(thread) < consumers
    either = tirx.IfThenElse(is_consumer, ir.seq(more, consume), ir.seq(fewer, produce))
    body = prologue, ir.swap(threads.body, work, either)
    return ir.swap(launch, threads, ir.loop(thread, total, body, annotations=threads.annotations))


def _slice(stmt: Stmt, role: int) -> Stmt:
    """What one producer runs: its own sections, and the control flow that leads to them."""
    if launches.is_for_every_role(stmt):
        return stmt
    if isinstance(stmt, tirx.SeqStmt):
        return ir.seq(_slice(each, role) for each in stmt.seq)
    if all(int(fill.value) != role for fill in launches.sections(stmt, marks.PRODUCER)):
        return ir.seq()
    if isinstance(stmt, tirx.IfThenElse) and stmt.else_case is None:
        return ir.when(stmt.condition, _slice(stmt.then_case, role))
    return ir.with_body(stmt, _slice(stmt.body, role)) if isinstance(stmt, tirx.For) else stmt.body
