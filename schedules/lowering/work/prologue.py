"""Shortening the way from a CTA's start to its first load."""

from __future__ import annotations

from itertools import pairwise, takewhile

from tvm import tirx

from intrinsics import sync
from intrinsics.archs import WARP
from intrinsics.copies import TmaPrefetch

from ... import ir, marks
from ...ir import Expr, Stmt, launches


def locate_early(launch: Stmt) -> Stmt:
    """Find a CTA's one tile in the prologue, while the first warp sets up the pipeline.

    That warp finds it later, while the first load is on its way.
    """
    (work,), threads = launches.sections(launch, marks.WORK), launches.thread_loop(launch)
    whole, steps = ir.statements(threads.body), ir.statements(work.body)
    prologue = list(takewhile(lambda stmt: not stmt.same_as(work), whole))
    later = {bind.var for bind in ir.find(threads, tirx.Bind)}

    def can_lead(stmt: Stmt) -> bool:
        if not isinstance(stmt, tirx.Bind) or ir.find(stmt.value, ir.Load):
            return False
        later.discard(stmt.var)
        return later.isdisjoint(ir.find(stmt.value, ir.Var))

    first, set_up = list(takewhile(can_lead, steps)), list(filter(_is_set_up, prologue))
    if not set_up or not ir.find(first, tirx.Div, lambda x: ir.static(x.b) is None):
        return launch
    rest = ir.seq(steps[len(first) :])
    found = {x.var: launches.variable(x.var.name, x.var.ty) for x in first if ir.uses(rest, x.var)}
    locate = ir.substitute(ir.seq(_assigning(bind, found) for bind in first), found)
    is_first_warp = sync.WarpUniform()(threads.loop_var // WARP) == 0
    leader = ir.when(set_up[0].condition, (stmt.then_case for stmt in set_up))
    body = (
        filter(_is_shared, prologue),
        (launches.declaration(place, 0) for place in found.values()),
        tirx.IfThenElse(is_first_warp, leader, locate),
        _after_set_up(prologue),
        launches.section(marks.WORK, ir.when(is_first_warp, locate), ir.substitute(rest, found)),
        whole[len(prologue) + 1 :],
    )
    return ir.swap(launch, threads, ir.with_body(threads, *body))


def _assigning(bind: Stmt, variables: dict[Expr, Expr]) -> Stmt:
    return ir.assign(variables[bind.var], bind.value) if bind.var in variables else bind


def _after_set_up(prologue: list[Stmt]) -> list[Stmt]:
    """With all mbarriers set up at once, a cluster's barrier stands in for the CTA's own."""
    has_cluster = any(_is_call(stmt, sync.ClusterWait) for stmt in prologue)
    return [
        stmt
        for before, stmt in pairwise([ir.seq(), *prologue])
        if not (_is_shared(stmt) or _is_set_up(stmt))
        and not (has_cluster and _is_set_up(before) and _is_call(stmt, sync.BlockSync))
    ]


def _is_shared(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and ir.is_shared(stmt.buffer)


def _is_set_up(stmt: Stmt) -> bool:
    """These are the first thread's jobs, and depend on nothing before them."""
    return isinstance(stmt, tirx.IfThenElse) and _calls(stmt, TmaPrefetch, sync.BarrierInit)


def _is_call(stmt: Stmt, kind: type) -> bool:
    return isinstance(stmt, tirx.Evaluate) and _calls(stmt, kind)


def _calls(stmt: Stmt, *kinds: type) -> bool:
    return any(isinstance(primitive, kinds) for primitive, _ in ir.primitives(stmt))
