"""What wgmma's running on its own asks for: fences and waits, and in return no zeroing."""

from __future__ import annotations

import tvm
from tvm import tirx

from intrinsics import ptx
from intrinsics.instruction import Instruction
from intrinsics.sync import PinRegister, WgmmaCommit, WgmmaFence, WgmmaWait

from .. import ir, marks
from ..errors import ScheduleError
from ..ir import Buffer, Expr, Stmt
from .launches import per_launch
from .nests import Nest
from .ring import in_flight


def _wgmmas(root: Stmt) -> list[tuple[Expr, Instruction, list[Expr]]]:
    decoded = ((call, ptx.decode(call)) for call in ir.find(root, tvm.ir.Call))
    return [
        (call, found[0], found[1])
        for call, found in decoded
        if found and isinstance(found[0], Instruction) and found[0].form.warpgroup
    ]


def _batch(step: Stmt) -> Stmt | None:
    """The statement of a K step that issues its wgmmas, and does nothing else."""
    batches = [stmt for stmt in ir.statements(step.body) if _wgmmas(stmt)]
    if not batches:
        return None
    if len(batches) > 1 or not isinstance(ir.nest(batches[0])[1], tirx.Evaluate):
        raise ScheduleError(
            f"{ir.quote(batches[-1])} lies among a step's wgmmas, which may still be running;"
            " they need a loop nest to themselves"
        )
    return batches[0]


def _sums(batch: Stmt) -> Buffer:
    return _wgmmas(batch)[0][2][0].source


@per_launch
def overwrite_sums(launch: Stmt) -> Stmt:
    """A tile's first wgmma can ignore the old sums, so a loop that zeroes them can go."""
    steps = ir.noted(launch, marks.STAGES)
    batch = _batch(steps[0]) if steps else None
    if batch is None:
        return launch
    sums = _sums(batch)
    fills = ir.find(launch, tirx.For, lambda loop: _zeroes(loop, sums))
    if len(ir.stores(launch, sums)) != 1 or len(fills) != 1:
        return launch
    ((_, instruction, args),) = _wgmmas(batch)
    loops, issue = ir.nest(batch)
    along_k = [loop.loop_var for loop in (*steps, *loops) if not ir.uses(args[0], loop.loop_var)]
    later = instruction(*args[:-1], tirx.any(*(var > 0 for var in along_k)))
    return ir.swap(ir.swap(launch, fills[0], ir.seq()), issue, ir.seq(later))


def _zeroes(loop: Stmt, sums: Buffer) -> bool:
    nest = Nest.read(loop)
    if nest is None or nest.guards or not nest.store.buffer.same_as(sums):
        return False
    value = ir.simplify(nest.store.value)
    return isinstance(value, tirx.IntImm | tirx.FloatImm) and value.value == 0


@per_launch
def await_wgmmas(launch: Stmt) -> Stmt:
    """Each step's wgmmas are one group. All but `in_flight` groups end before a slot is freed."""

    def wait(step: Stmt) -> Stmt | None:
        batch = _batch(step)
        if batch is None:
            return None
        sums, lag = _sums(batch), in_flight(step)
        if lag and _wgmmas(batch)[0][1].form.a_source == "reg":
            raise ScheduleError(
                "the next step would reload A's registers too early; use in_flight=0"
            )
        pin = PinRegister(str(sums.dtype))
        pins = ir.unrolled("sum", int(sums.shape[0]), lambda n: pin(sums[n]))
        group = ir.seq(WgmmaFence()(), batch, WgmmaCommit()(), WgmmaWait(lag)())
        initialised = ir.static(_wgmmas(batch)[0][2][-1]) == 1
        return ir.seq(
            [pins] * initialised, ir.swap(step, batch, group), [WgmmaWait(0)()] * (lag > 0), pins
        )

    steps = ir.noted(launch, marks.STAGES)
    if len(_wgmmas(launch)) != sum(len(_wgmmas(step)) for step in steps):
        raise ScheduleError("a wgmma lies outside the loop whose tiles are staged; move it inside")
    return ir.rewrite_noted(launch, marks.STAGES, wait)
