"""The steps that a worker takes for one candidate: build it, check it, time it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

from ..errors import KernelFault, WrongResult
from .records import FAULT, OK, SLOW, WRONG, Built, Candidate, Outcome, Trial

SCREENING_ROUNDS, CONTENDING_ROUNDS, FINAL_ROUNDS = 1, 2, 5
SEARCH_SEED, FINAL_SEED = 0, 1


class Lab(ABC):
    """Each worker has a copy, and may keep things in it. The rest of the tuner knows no TVM.

    A lab that is `timed` gets the GPU lock, and one candidate at a time.
    """

    timed = True

    @abstractmethod
    def build(self, candidate: Candidate) -> Built | Outcome:
        """An Outcome says why there is no kernel."""

    @abstractmethod
    def work_out_golden(self, built: Built, seed: int) -> None:
        """Called before `check`, with no lock held. An error ends the run."""

    @abstractmethod
    def check(self, built: Built, seed: int) -> None:
        """Raises WrongResult or KernelFault."""

    @abstractmethod
    def time(self, kernels: list[Built], rounds: int) -> list[float]:
        """Seconds a call, with the kernels taking turns."""

    def flops(self, built: Built) -> int | None:
        return None

    def prepare(self, trial: Trial) -> None:
        self.work_out_golden(trial.built, _seed(trial))

    def measure(self, trial: Trial) -> Outcome:
        built = trial.built
        try:
            self.check(built, _seed(trial))
            outcome = self._timed(trial) if self.timed else replace(built.outcome, status=OK)
        except KernelFault as fault:
            status = WRONG if isinstance(fault, WrongResult) else FAULT
            return replace(built.outcome, status=status, reason=str(fault))
        if outcome.seconds and (flops := self.flops(built)):
            return replace(outcome, tflops=flops / outcome.seconds / 1e12)
        return outcome

    def _timed(self, trial: Trial) -> Outcome:
        built, passed = trial.built, replace(trial.built.outcome, status=OK)
        if trial.final:
            own, *rival = self.time([built, *filter(None, [trial.default])], FINAL_ROUNDS)
            gain = rival[0] / own if rival else None
            return replace(passed, seconds=own, vs_default=gain, confirmed=True)
        (first,) = self.time([built], SCREENING_ROUNDS)
        if trial.cutoff is not None and first > trial.cutoff:
            return replace(passed, status=SLOW, seconds=first)
        return replace(passed, seconds=self.time([built], CONTENDING_ROUNDS)[0])


def _seed(trial: Trial) -> int:
    return FINAL_SEED if trial.final else SEARCH_SEED
