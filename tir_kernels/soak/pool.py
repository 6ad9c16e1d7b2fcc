"""Trials on every core, which take turns on the GPU."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from ..runtime.lock import gpu_lock
from ..runtime.workers import Lost, Worker
from . import trials
from .draws import Trial
from .layers import Layer

_HOST_SECONDS = 600
# A trial counts as hung after the first, plus the second for each run.
_GPU_SECONDS, _SECONDS_A_RUN = 30, 0.05


@dataclass(frozen=True)
class Failure:
    trial: Trial
    reason: str


@dataclass
class Tally:
    """`kernels` has a digest of each distinct kernel that passed."""

    passed: int = 0
    refused: list[Failure] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    kernels: set[str] = field(default_factory=set)


class _Soak:
    def __init__(self, backend: str, runs: int, report: Callable[[Failure], None]) -> None:
        self.backend, self.runs, self.report = backend, runs, report
        self.tally = Tally()
        self.counting, self._turn = threading.Lock(), threading.Lock()

    def run(self, worker: Worker, trial: Trial) -> None:
        digest = worker.call(trials.prepare, (trial, self.backend), _HOST_SECONDS)
        wrong: Any = digest if isinstance(digest, Lost) else None
        if isinstance(digest, str):
            wrong = self._on_gpu(worker) or worker.call(trials.judge, self.runs, _HOST_SECONDS)
            if wrong and self.backend == "gpu":
                opinion = worker.call(trials.second_opinion, trial, _HOST_SECONDS)
                wrong = f"{_text(wrong)}\n{_text(opinion)}"
        if wrong and isinstance(trial.problem, Layer):  # its command names only a seed
            wrong = f"{trial.problem}, by {trial.schedule or 'default'}: {_text(wrong)}"
        with self.counting:
            if wrong:
                self.tally.failures.append(Failure(trial, _text(wrong)))
                self.report(self.tally.failures[-1])
            elif isinstance(digest, str):
                self.tally.passed += 1
                self.tally.kernels.add(digest)
            else:
                self.tally.refused.append(Failure(trial, str(digest)))

    def _on_gpu(self, worker: Worker) -> Any:
        if self.backend != "gpu":
            return None
        with self._turn, gpu_lock():
            return worker.call(
                trials.run_on_gpu, self.runs, _GPU_SECONDS + self.runs * _SECONDS_A_RUN
            )


def _text(outcome: Any) -> str:
    return outcome.reason if isinstance(outcome, Lost) else str(outcome)


def soak(
    waiting: Iterator[Trial],
    backend: str,
    runs: int,
    seconds: float,
    jobs: int,
    report: Callable[[Failure], None],
) -> Tally:
    """No trial starts after so many seconds. `report` gets each failure as it is found."""
    state, deadline = _Soak(backend, runs, report), time.monotonic() + seconds

    def work(worker: Worker) -> None:
        while True:
            with state.counting:
                trial = next(waiting, None) if time.monotonic() < deadline else None
            if trial is None:
                return
            state.run(worker, trial)

    with ThreadPoolExecutor(jobs) as threads, ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker())) for _ in range(jobs)]
        try:
            list(threads.map(work, workers))
        finally:  # after Ctrl-C, the trials that are cut short are no failures
            deadline, state.report = 0, lambda _: None
    return state.tally
