"""Programmatic dependent launch: a CTA sets itself up while the previous kernel ends."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from intrinsics.sync import GridRelease, GridWait

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Stmt, launches
from .prologue import locate_early

LAUNCH_PARAMS = "tirx.kernel_launch_params"
LAUNCH_FLAG = "tirx.use_programtic_dependent_launch"  # TVM's spelling


def overlap_launches(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Wait for the previous kernel at the end of the prologue.

    TVM has one flag for all of a function's launches, so each of them must then wait.

    before:  cluster_wait()
             work:
    after:   cluster_wait()
             grid_wait()
             grid_release()
             work:
    """
    if not ir.annotated(func.body, marks.OVERLAP):
        return func

    def wait(launch: Stmt) -> Stmt:
        launch = locate_early(launch)
        if not ir.annotated(launch, marks.LATE_RELEASE):
            return launches.with_prologue(launch, GridWait()(), GridRelease()())
        producers = [int(fill.value) for fill in launches.sections(launch, marks.PRODUCER)]
        if not producers:
            raise ScheduleError("a late release is the producer's last act; call specialize_warps")
        release = launches.section(marks.PRODUCER, GridRelease()(), value=min(producers))
        return launches.with_ending(launches.with_prologue(launch, GridWait()()), release)

    return launches.rewrite_launches(func, wait).with_attr(LAUNCH_PARAMS, [LAUNCH_FLAG])


@tirx.transform.prim_func_pass(opt_level=0, name="tirk.drop_restrict")
def drop_restrict(kernel: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    """The compiler may move a load through a __restrict__ pointer above the wait."""
    overlaps = LAUNCH_FLAG in map(str, kernel.attrs.get(LAUNCH_PARAMS, []))
    return kernel.with_attr("tirx.noalias", False) if overlaps else kernel
