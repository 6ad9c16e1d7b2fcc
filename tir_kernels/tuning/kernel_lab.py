"""The lab for real kernels, on the GPU or the simulator."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Sequence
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
from .lab import Lab
from .records import REFUSED, UNCHECKED, Built, Candidate, Outcome

# About the most that is simulated: several tiles with ragged edges, and a ring that wraps round.
_SIMULATED = {"M": 136, "N": 264, "K": 328}
_SIMULATED_OTHERWISE = 200


@dataclass(frozen=True)
class _Code:
    binary: Binary
    sizes: dict[str, int]
    flops: int | None


class KernelLab(Lab):
    def __init__(self, program: Any, shape: ShapeLike | None, arch: Arch, backend: str) -> None:
        self.program, self.shape, self.arch, self.backend = program, shape, arch, backend
        self.timed = backend == "gpu"
        self._latest: tuple[Candidate, Executable] | None = None
        self._golden: tuple[int, Sequence[Case]] | None = None
        self._accepted: dict[tuple[str, int], Array] = {}

    def build(self, candidate: Candidate) -> Built | Outcome:
        try:
            kernel = self._kernel(candidate)
            executable, sizes = kernel._at(self.shape, race.DEFAULT_SHAPE)
        except (ScheduleError, CompileError) as error:
            return Outcome(status=REFUSED, reason=str(error))
        except Exception as error:  # a user's function may raise anything
            return Outcome(status=REFUSED, reason=f"{type(error).__name__}: {error}")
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
            sizes = {name: _shrunk(name, size) for name, size in sizes.items()}
            try:
                executable.require_simulable(sizes)
            except ValueError as error:
                return replace(outcome, reason=str(error), kernel="")
        return Built(candidate, outcome, _Code(binary, sizes, flops))

    def work_out_golden(self, built: Built, seed: int) -> None:
        if self._golden is None or self._golden[0] != seed:
            self._golden, self._accepted = None, {}  # two may not fit in memory
            cases = check._cases(self.program, self._runnable(built), built.code.sizes, None, seed)
            self._golden = seed, cases

    def check(self, built: Built, seed: int) -> None:
        assert self._golden and self._golden[0] == seed
        executable = self._runnable(built)
        for case in self._golden[1]:
            outputs = run_guarded(executable, built.code.sizes, case, self.backend, runs=1)
            # Most schedules give the very same bits, and bits are much quicker to compare.
            if not all(self._was_accepted(case, i, got) for i, got in outputs.items()):
                check.require_right(executable, case, outputs)
                self._accepted |= {(case.data, i): got for i, got in outputs.items()}

    def time(self, kernels: list[Built], rounds: int) -> list[float]:
        contenders = [method.Contender(built.code.binary, built.code.sizes) for built in kernels]
        return method.measure(contenders, rounds)

    def flops(self, built: Built) -> int | None:
        return built.code.flops  # type: ignore[no-any-return]

    def _was_accepted(self, case: Case, place: int, got: Array) -> bool:
        known = self._accepted.get((case.data, place))
        return known is not None and np.array_equal(_bytes(known), _bytes(got))

    def _kernel(self, candidate: Candidate) -> Kernel:
        if candidate.function is None:
            return build(self.program, candidate.schedule, arch=self.arch)
        pickled, knobs = candidate.function
        return build(self.program, partial(pickle.loads(pickled), **knobs), arch=self.arch)

    def _runnable(self, built: Built) -> Executable:
        """Only the simulator, and a fault's message, need more than the binary."""

        def lower() -> Any:
            if self._latest and self._latest[0].schedule == built.candidate.schedule:
                return self._latest[1].lowered
            return self._kernel(built.candidate)._at(self.shape, race.DEFAULT_SHAPE)[0].lowered

        return Executable(built.code.binary, lower)


def _shrunk(name: str, size: int) -> int:
    """Rows stay as aligned as they were, so that the same kernel runs."""
    most = _SIMULATED.get(name, _SIMULATED_OTHERWISE)
    return min(size, most + (size - most) % ALIGNMENT)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
