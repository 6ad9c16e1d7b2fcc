"""The lab for real kernels, on the GPU or the simulator."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from intrinsics.archs import Arch
from schedules.errors import ScheduleError
from schedules.lowering.lowered import ALIGNMENT

from ..bench import method, race
from ..errors import CompileError
from ..golden import check
from ..golden.expected import Case
from ..golden.guarded import run_guarded
from ..kernel import Kernel, build
from ..runtime.arrays import Array
from ..runtime.binary import Binary
from ..runtime.executable import Executable
from ..shapes import ShapeLike
from . import winners
from .lab import Lab, Timer
from .records import CRASHED, REFUSED, UNCHECKED, Built, Candidate, Outcome

# About the most that is simulated: several tiles with ragged edges, and a ring that wraps round.
_SIMULATED = (136, 264, 328)
_SIMULATED_BATCH, _SIMULATED_OTHERWISE = 3, 200


@dataclass(frozen=True)
class _Code:
    binary: Binary
    sizes: dict[str, int]


class KernelLab(Lab):
    def __init__(self, program: Any, shape: ShapeLike | None, arch: Arch, backend: str) -> None:
        self.program, self.shape, self.arch, self.backend = program, shape, arch, backend
        self.timed = backend == "gpu"
        self._software = winners.software()
        self._latest: tuple[Candidate, Executable] | None = None
        self._cases: Sequence[Case] = ()
        self._accepted: dict[tuple[int, int], Array] = {}

    def start(self) -> None:
        ours, theirs = self._software, winners.software()
        if differing := [name for name in ours if ours[name] != theirs[name]]:
            raise ValueError(
                f"its {' and '.join(differing)} is not the run's; every host needs the same"
                " tir-kernels, and it must not change during a run"
            )

    def build(self, candidate: Candidate) -> Built | Outcome:
        try:
            kernel = self._kernel(candidate)
            executable, sizes = kernel._at(self.shape, race.DEFAULT_SHAPE)
        except (ScheduleError, CompileError) as error:
            return Outcome(status=REFUSED, reason=str(error))
        except (Exception, SystemExit) as error:  # a user's function may raise anything
            status = CRASHED if isinstance(error, MemoryError | OSError) else REFUSED
            return Outcome(status=status, reason=f"{type(error).__name__}: {error}")
        self._latest = candidate, executable
        binary, used = executable.binary, executable.binary.resources
        outcome = Outcome(
            status=UNCHECKED,
            registers=used.registers,
            shared_bytes=used.shared_bytes,
            spill_bytes=used.spill_bytes,
            notices="\n".join(used.notices),
            kernel=hashlib.sha256((binary.cuda + binary.host).encode()).hexdigest(),
        )
        flops = kernel.problem.flops if kernel.problem else race._flops(kernel, sizes)
        if self.backend == "sim":
            sizes = _shrunk(kernel, sizes)
            try:
                executable.require_simulable(sizes)
            except ValueError as error:
                return replace(outcome, reason=str(error), kernel="")
        return Built(candidate, outcome, _Code(binary, sizes), flops)

    def work_out_the_golden(self, built: Built) -> None:
        if not self._cases:
            executable = self._runnable(built)
            self._cases = check._cases(self.program, executable, built.code.sizes, None, 0)

    def check(self, built: Built, runs: int) -> None:
        assert self._cases
        executable = self._runnable(built)
        for number, case in enumerate(self._cases):
            outputs = run_guarded(executable, built.code.sizes, case, self.backend, runs)
            # Most schedules give the very same bits, and bits are much quicker to compare.
            if not all(_same(self._accepted.get((number, i)), x) for i, x in outputs.items()):
                check.require_right(executable, case, outputs)
                self._accepted |= {(number, i): x for i, x in outputs.items()}

    @contextmanager
    def timer(self, kernels: list[Built]) -> Iterator[Timer]:
        contenders = [method.Contender(built.code.binary, built.code.sizes) for built in kernels]
        with method.prepared(contenders) as calls:
            yield partial(method.alternate, calls)

    def _kernel(self, candidate: Candidate) -> Kernel:
        if candidate.function is None:
            return build(self.program, candidate.schedule, arch=self.arch)
        function, knobs = map(pickle.loads, candidate.function)

        def schedule(sch: Any) -> None:
            function(sch, **knobs)

        schedule.__name__ = candidate.schedule
        return build(self.program, schedule, arch=self.arch)

    def _runnable(self, built: Built) -> Executable:
        """Only the simulator, and a fault's message, need more than the binary."""

        def lower() -> Any:
            if self._latest and self._latest[0].schedule == built.candidate.schedule:
                return self._latest[1].lowered
            return self._kernel(built.candidate)._at(self.shape, race.DEFAULT_SHAPE)[0].lowered

        return Executable(built.code.binary, lower)


def _shrunk(kernel: Kernel, sizes: dict[str, int]) -> dict[str, int]:
    """Rows stay as aligned as they were, so that the same kernel runs."""
    axes = zip(kernel._extents or (), _SIMULATED, strict=False)
    limits = {name: most for name, most in axes if isinstance(name, str)}

    def cut(name: str, size: int) -> int:
        if kernel.problem and name not in limits:
            return min(size, _SIMULATED_BATCH)
        most = limits.get(name, _SIMULATED_OTHERWISE)
        return min(size, most + (size - most) % ALIGNMENT)

    return {name: cut(name, size) for name, size in sizes.items()}


def _same(known: Array | None, got: Array) -> bool:
    bits = f"u{got.itemsize}"
    return known is not None and np.array_equal(known.view(bits), got.view(bits))
