"""Letting a CTA's warpgroups finish in turn, so that one stores while the next multiplies."""

from __future__ import annotations

from tvm import tirx

from intrinsics.archs import WARPGROUP
from intrinsics.sync import NamedArrive, NamedSync

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Stmt, launches
from ...ir.launches import per_launch
from ...ir.pipelines import pipelines

# One warpgroup takes about as long for so many steps as another does to store its results.
_STEPS = 3
# The barriers below it are the CTA's, and those of its warpgroups' stores.
_FIRST_BARRIER = 9


@per_launch
def stagger_consumers(launch: Stmt) -> Stmt:
    """Each warpgroup leaves its last steps until the one before it has issued all of its own.

    Those steps must fit in the stages that it doesn't hold, or the first would wait for it.

    before:  for k_0 < ...:  # ... stagger=1, ...
    after:   for k_0 < ...:
               named_sync(..., 256)
               mbarrier_wait(&full[read_slot], ...)
               named_arrive(..., 256)
    """
    if not ir.annotated(launch, marks.STAGGER):
        return launch
    pipeline, *others = pipelines(launch)
    loop, threads = pipeline.loop, launches.thread_loop(launch)
    is_repeated = any(
        ir.find(x.body, tirx.For, loop.same_as) for x in ir.find(threads.body, tirx.For)
    )
    if others or is_repeated or launches.worker_threads(launch) != WARPGROUP:
        raise ScheduleError(
            "stagger needs wgmma's warpgroups, and one mainloop that runs once; leave out persist"
        )
    if marks.SPECIALIZE not in loop.annotations:
        raise ScheduleError("staggered consumers can't also load; call specialize_warps")
    step, group = loop.loop_var, threads.loop_var // WARPGROUP
    last_group = launches.thread_count(launch) // WARPGROUP - 1
    if not last_group:
        return launch
    first_held = tirx.max(loop.extent - min(_STEPS, pipeline.stages - pipeline.in_flight), 0)
    wait = NamedSync()(_FIRST_BARRIER + group - 1, 2 * WARPGROUP)
    signal = NamedArrive()(_FIRST_BARRIER + group, 2 * WARPGROUP)
    body = (
        ir.when(tirx.all(group > 0, step == first_held), wait),
        loop.body,
        ir.when(tirx.all(group < last_group, step == loop.extent - 1), signal),
    )
    return ir.swap(launch, loop, ir.with_body(loop, *body))
