"""From a program and a schedule to a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import tvm
from tvm import tirx

from intrinsics import archs
from intrinsics.archs import Arch
from schedules import Pass, choose, recipes
from schedules.errors import ScheduleError
from schedules.lowering import driver
from schedules.transforms.narrow_types import narrow_parameters, on_bytes
from schedules.transforms.versions import overwritten, single_assignment

from .building import Build, Schedule
from .codegen.resources import Resources
from .codegen.signature import Sizes
from .problem import Problem
from .runtime import backends, interrupts
from .runtime.narrow import as_bytes


class Kernel:
    """A compiled program. Call it with the program's buffers, in order. `tirk.build` makes one.

    `schedule` is the recipe with its knobs, or a function's name, or "none".
    """

    def __init__(
        self,
        source: Problem | tirx.PrimFunc,
        schedule: Schedule | None,
        arch: Arch,
        passes: Sequence[Pass] = (),
    ) -> None:
        self._narrow = {}
        if schedule is not None and not isinstance(source, Problem):
            self._narrow, source = narrow_parameters(source), on_bytes(source)
        self._build = made = Build(source, schedule, arch, passes)
        self.problem, self.arch, self.schedule = made.problem, arch, made.name

    def __call__(self, *arrays: Any, backend: str = "auto") -> None:
        if self._narrow:
            types = self._narrow
            arrays = tuple(as_bytes(x, types[n]) if n in types else x for n, x in enumerate(arrays))
        self._build.any_shape.call(arrays, backend)

    def torch_op(self, *, backend: str = "auto") -> Any:
        """A torch op that takes the inputs and returns the outputs, which torch.compile can trace.

        An output that the loops read, or write only in part, is an input too, and isn't changed.
        """
        from .runtime.torch_op import torch_op

        backends.require_known(backend)
        if driver.has_threads(self.program):
            raise ValueError(
                "torch_op needs plain loops, which show what is written, and this function has"
                " threads; wrap the kernel's call in torch.library.custom_op"
            )
        return torch_op(self._build.any_shape, overwritten(self.program), backend)

    @property
    def program(self) -> tirx.PrimFunc:
        return self._build.program

    @property
    def tir(self) -> str:
        """The host function, then the kernels that the CUDA is printed from."""
        return self._build.shown.tir

    @property
    def cuda(self) -> str:
        return self._build.shown.binary.cuda

    @property
    def ptx(self) -> str:
        return self._build.shown.binary.cubin.ptx

    @cached_property
    def sass(self) -> str:
        return self._build.shown.binary.cubin.sass()

    @property
    def resources(self) -> Resources:
        return self._build.shown.binary.resources

    def __repr__(self) -> str:
        signature = self._build.any_shape.signature
        return f"<Kernel {signature} for {self.arch}, schedule {self.schedule}>"


def build_of(kernel: Kernel) -> Build:
    return kernel._build


@interrupts.kept()
def build(
    program: Problem | tirx.PrimFunc | tvm.IRModule,
    schedule: str | Schedule | None = None,
    *,
    arch: str | Arch | None = None,
    passes: Iterable[Pass] = (),
) -> Kernel:
    """Schedule and compile a Problem or a prim_func. It needs no GPU.

    `schedule` is a recipe, such as "wgmma:stages=3", or a function that takes a
    `tvm.s_tir.Schedule`. None picks the best recipe, or leaves alone a function that has threads.
    `passes` are your own `schedules.Pass`es, which run among ours.
    """
    problem = program if isinstance(program, Problem) else None
    source = problem or prim_func_of(program, "build")
    if arch is None:
        arch = (problem and problem.arch) or backends.default_arch()
    arch = archs.parse(arch)
    added = (passes,) if isinstance(passes, Pass) else tuple(passes)
    if strays := [each for each in added if not isinstance(each, Pass)]:
        raise TypeError(f"passes takes schedules.Pass(name, run), not {strays[0]!r}")
    if schedule is None and (problem or not driver.has_threads(source)):
        loops = problem or single_assignment(on_bytes(source))
        *fitted, last = choose.ranked(loops, arch, backends.sm_count(arch), most=1)
        for choice in fitted:
            with suppress(ScheduleError):  # a function's epilogue may rule that tile out
                return Kernel(source, recipes.resolve(choice.spec), arch, added)
        schedule = last.spec
    if isinstance(schedule, str):
        schedule = recipes.resolve(schedule)
    if schedule is not None and not callable(schedule):
        kind = type(schedule).__name__
        raise TypeError(f"schedule must be a recipe's name or a function, and is a {kind}")
    return Kernel(source, schedule, arch, added)


def best(
    program: Problem | tirx.PrimFunc, arch: Arch, backend: str = "auto", device: int = 0
) -> choose.Choice:
    """The schedule to use when none is named, fitted to the GPU if one will run it."""
    return choose.ranked(program, arch, backends.sm_count(arch, backend, device), most=1)[0]


def matmul_like(kernel: Kernel, sizes: Sizes, layout: str | None) -> Problem | None:
    """The problem whose arrays a kernel takes, if there is one."""
    parameters = build_of(kernel).any_shape.signature.parameters
    shapes = [parameter.shape(sizes) for parameter in parameters]
    if [len(shape) for shape in shapes] != [2, 2, 2] or any(p.is_packed for p in parameters):
        return None
    a, b, c = (parameter.dtype for parameter in parameters)
    for order in [layout.strip().lower()] if layout else ("nt", "nn", "tn", "tt"):
        (m, k), (rows, n) = (shapes[i][:: 1 if order[i] == "n" else -1] for i in (0, 1))
        if k == rows and shapes[2] == (m, n):
            with suppress(ValueError):  # of types that no Problem has
                return Problem("matmul", (a, b), (m, n, k), out_dtype=c, layout=order)
    return None


def prim_func_of(program: Any, taker: str) -> tirx.PrimFunc:
    if isinstance(program, tvm.IRModule) and len(program.functions) == 1:
        (program,) = program.functions.values()
    if not isinstance(program, tirx.PrimFunc):
        raise TypeError(
            f"{taker} takes a Problem, a prim_func or an IRModule of one function,"
            f" and got a {type(program).__name__}"
        )
    return program
