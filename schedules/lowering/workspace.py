"""What passes ask of the caller: scratch memory, and aligned rows."""

from __future__ import annotations

from collections.abc import Iterable

from tvm import tirx

from .. import ir, marks
from ..errors import ScheduleError
from ..ir import Buffer, Expr
from .lowered import ALIGNED, ALIGNMENT, WORKSPACE


def declare_workspace(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """A buffer that launches share becomes a parameter, with each row padded into alignment."""
    body, scratch = func.body, []
    for allocation in ir.statements(func.body):
        if not isinstance(allocation, tirx.AllocBuffer):
            continue
        old = allocation.buffer
        if old.scope() != "global":
            raise ScheduleError(
                f"{old.name} is in {old.scope()} memory, which no two launches share"
            )
        step = max(1, ALIGNMENT // ir.itemsize(old))
        padded = [*list(old.shape)[:-1], tirx.ceildiv(old.shape[-1], step) * step]
        memory = ir.declare(f"{old.name}_workspace", padded, old.dtype, "global")
        view = ir.declare(old.name, old.shape, old.dtype, "global", strides=ir.strides(memory))
        body = ir.redirect(body, old, view)
        body = ir.reallocate(body, old, tirx.DeclBuffer(view, data=memory.data))
        scratch.append(memory)
    func = with_parameters(func.with_body(body), scratch)
    return func.with_attr({WORKSPACE: len(scratch), ALIGNED: []})


def with_parameters(func: tirx.PrimFunc, more: Iterable[Expr]) -> tirx.PrimFunc:
    return tirx.PrimFunc([*func.params, *more], func.body, func.ret_type, func.attrs)


def may_be_unaligned(func: tirx.PrimFunc, buffer: Buffer) -> bool:
    is_parameter = any(buffer.same_as(parameter) for parameter in func.params)
    return is_parameter and buffer.name in map(str, func.attrs[marks.UNALIGNED])


def require_aligned(func: tirx.PrimFunc, buffers: Iterable[Buffer]) -> tirx.PrimFunc:
    """Record that wide accesses touch these buffers. Workspace is aligned already."""
    needed = {int(position) for position in func.attrs[ALIGNED]}
    for buffer in buffers:
        if buffer.scope() != "global" or not ir.has_dense_rows(buffer):
            raise ScheduleError(
                f"TMA and cp.async copy global buffers whose last stride is 1, which {buffer.name}"
                ' is not; use copy="threads"'
            )
        needed |= {n for n, parameter in enumerate(func.params) if parameter.same_as(buffer)}
    return func.with_attr(ALIGNED, sorted(needed))
