"""One program with one schedule: its compiled variants, and the steps that lead to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache as once
from functools import cached_property
from typing import Any

import tvm
from tvm import tirx

import schedules
from intrinsics.archs import Arch
from schedules import Pass, recipes
from schedules.errors import ScheduleError
from schedules.lowering import driver
from schedules.lowering.lowered import Lowered
from schedules.problem import BATCH, GROUPS, Shape
from schedules.transforms.alignment import realign
from schedules.transforms.blocks import ProgramRefused
from schedules.transforms.guarded import GuardedSchedule
from schedules.transforms.matmul import is_stale_handle, reason_of
from schedules.transforms.normal import as_matmul
from schedules.transforms.versions import single_assignment

from .codegen import cache, nvrtc, toolchain
from .codegen.binary import Binary
from .codegen.signature import Names, Size
from .problem import Problem
from .runtime import interrupts
from .runtime.executable import Executable
from .shapes import ShapeLike, sizes_for

Schedule = Callable[[tvm.s_tir.Schedule], Any]


class Build:
    """What a `Kernel` is made of. The rest of the package uses it; users don't.

    `any_shape` takes aligned arrays of every shape, and makes a variant for others when it must.
    """

    def __init__(
        self,
        source: Problem | tirx.PrimFunc,
        schedule: Schedule | None,
        arch: Arch,
        passes: Sequence[Pass] = (),
    ) -> None:
        if isinstance(schedule, recipes.Spec):
            schedule = replace(schedule, arch=arch)
        self._source, self.schedule, self.arch, self.passes = source, schedule, arch, passes
        self.problem = problem = source if isinstance(source, Problem) else None
        self.name = _name(schedule)
        self._variant = once(self._compile)
        self.any_shape = self._variant(())
        # What a kernel's text shows: for a ragged Problem, the variant that will really run.
        self.shown = self.at(None, problem.shape)[0] if problem else self.any_shape

    @property
    def program(self) -> tirx.PrimFunc:
        return self.problem.program() if self.problem else self._source

    @interrupts.kept()
    def _compile(self, realigned: tuple[str, ...]) -> Executable:
        scheduled = once(lambda: self.scheduled(realigned))

        @once
        @interrupts.deferred()  # one that is raised inside a TVM pass can corrupt its heap
        def lower() -> Lowered:
            return driver.lower(scheduled(), self.arch, self.passes)

        if any(each.version is None for each in self.passes):
            # Nothing short of running a user's pass tells what it does.
            lowered = lower()
            what: list[Any] = [tvm.ir.save_json([self.program, lowered.host, lowered.device])]
        else:
            what = [*self._texts(scheduled), realigned, *map(_identity, self.passes)]
        if tvm.transform.PassContext.current().instruments:
            lower()  # they are to see the passes, even if the result is cached
        key = [*what, self.arch.name, toolchain.source_digest(), tvm.__version__]
        key += [nvrtc.compiler(), nvrtc.FLAGS]
        stored = cache.fetch("builds", key, lambda: Binary.of(lower(), self.program).to_json())
        sibling = None if self.schedule is None else self._variant
        return Executable(Binary.from_json(stored), lower, sibling, realigned)

    def _texts(self, scheduled: Callable[[], tirx.PrimFunc]) -> list[str]:
        """A Problem's and a recipe's text say all, so a hit parses and schedules nothing."""
        program = self.problem.of_any_size() if self.problem else tvm.ir.save_json(self.program)
        is_recipe = isinstance(self.schedule, recipes.Spec)
        return [str(program), self.name if is_recipe else tvm.ir.save_json(scheduled())]

    def scheduled(self, realigned: tuple[str, ...]) -> tirx.PrimFunc:
        if self.schedule is None:
            return self.program
        try:
            sch = GuardedSchedule(self.prepared())
            self.apply(sch, realigned)
        except (tvm.s_tir.ScheduleError, tvm.error.InternalError, ValueError) as error:
            if isinstance(error, ValueError) and not is_stale_handle(error):
                raise
            reason = reason_of(error)
            raise ScheduleError(f"TVM refused the schedule {self.name}: {reason}") from error
        return sch.mod["main"]

    def prepared(self) -> tirx.PrimFunc:
        """The loops that the schedule starts from."""
        func = single_assignment(self.program)
        if isinstance(self.schedule, recipes.Spec):
            return self.schedule.prepare(func)
        return as_matmul(func) if self._needs_matmul(func) else func

    def _needs_matmul(self, func: tirx.PrimFunc) -> bool:
        """Only if a user's schedule looks for one in vain: it may name the program's own blocks."""
        try:
            schedules.find_matmul(tvm.s_tir.Schedule(func))
        except ProgramRefused:
            try:
                self.apply(GuardedSchedule(func), ())
            except ProgramRefused:
                return True
        return False

    def apply(self, sch: tvm.s_tir.Schedule, realigned: tuple[str, ...]) -> None:
        if realigned:
            realign(sch, realigned)
        if self.schedule:
            self.schedule(sch)

    @cached_property
    def extents(self) -> list[Size] | None:
        """M, N and K in terms of the program's sizes, if it is known to be a matmul."""
        if self.problem:
            return ["M", "N", "K"]
        if driver.has_threads(self.program):
            named = set(self.any_shape.signature.symbols) == {"M", "N", "K"}
            return ["M", "N", "K"] if named else None
        try:
            sch = tvm.s_tir.Schedule(single_assignment(self.program))
            extents = schedules.find_matmul(sch).extents
        except ScheduleError:
            return None
        names = Names()
        names.parameters(self.program.params)
        return [names.size(extent) for extent in extents]

    def at(self, shape: ShapeLike | None, default: Shape) -> tuple[Executable, dict[str, int]]:
        """The sizes that `shape` means, and what runs on fresh arrays of those sizes."""
        if shape is None and self.problem:
            shape = self.problem.shape
        per_word = self.problem.per_stored if self.problem else 1
        sizes = sizes_for(self.any_shape.signature, self.extents, shape, default, per_word)
        if self.problem and not isinstance(shape, Mapping):
            counts = {BATCH: self.problem.batch, GROUPS: self.problem.groups}
            sizes |= {name: count for name, count in counts.items() if count}
        executable = self.any_shape.suited_to(sizes)
        executable.signature.require_indexable(sizes)
        return executable, sizes


def _identity(own: Pass) -> list[Any]:
    return [own.name, own.phase, own.version, own.consumes]


def _name(schedule: Schedule | None) -> str:
    if isinstance(schedule, recipes.Spec):
        return str(schedule)
    return "none" if schedule is None else getattr(schedule, "__name__", type(schedule).__name__)
