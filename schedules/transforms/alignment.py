"""Taking arrays whose rows don't start at multiples of 16 bytes."""

from __future__ import annotations

from collections.abc import Iterable

from tvm import s_tir

from .. import marks
from ..errors import ScheduleError
from .helpers import through_workspace
from .matmul import verb
from .recognise import find_matmul


@verb
def realign(sch: s_tir.Schedule, names: Iterable[str]) -> None:
    """Let these parameters lie anywhere. Apply it before any other verb.

    TMA and cp.async need aligned rows, so a launch of its own first copies such an operand to
    padded workspace. Such a result is stored an element at a time.
    """
    wanted = [names] if isinstance(names, str) else list(names)
    known = [param.name for param in sch.mod[sch.func_working_on].params]
    if unknown := [name for name in wanted if name not in known]:
        raise ScheduleError(f"realign: {unknown[0]!r} is not one of {', '.join(known)}")
    mm = find_matmul(sch)
    for operand in (mm.a, mm.b):
        if operand.name in wanted:
            through_workspace(mm, operand)
    root = sch.get_sblock(sch.mod[sch.func_working_on].body.block.name_hint)
    sch.annotate(root, marks.UNALIGNED, wanted)
