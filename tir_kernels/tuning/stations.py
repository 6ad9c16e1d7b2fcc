"""Where a lab's steps run: each in a process that can be killed."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

from ..conformance.workers import ONE_THREAD, Lost, Worker
from ..runtime import lock
from .lab import Lab
from .records import CRASHED, FAULT, HUNG, Built, Candidate, Outcome, Trial

# For importing and for goldens, which are no candidate's doing.
SET_UP_SECONDS = 1800
BUILD_SECONDS, GPU_SECONDS, SIMULATOR_SECONDS = 120, 20, 300


class Post(Protocol):
    """A Station, here or on another host. Calls wait for their result."""

    def start(self) -> None: ...

    def build(self, candidate: Candidate) -> Built | Outcome: ...

    def measure(self, trial: Trial) -> Outcome: ...


@dataclass(frozen=True)
class Pool:
    """There is a meter for each GPU. With none, the builders check what they build."""

    builders: Sequence[Post]
    meters: Sequence[Post]


class Station:
    """A worker and its keeper. The keeper holds the GPU lock, so that waiting for the lock is not
    taken for a hang, and lets go only when the worker is done or dead."""

    def __init__(
        self, lab: Lab, timeout: float | None, is_meter: bool = False, locks: bool = False
    ) -> None:
        self._lab, self._timeout, self._locks = pickle.dumps(lab), timeout, locks
        self._is_meter = is_meter
        self._folder = tempfile.TemporaryDirectory(prefix="tirk-tune-") if is_meter else None
        # The worker would wait for ever for its keeper's lock, so it gets one of its own.
        own = {"TVM_TEST_LOCK_DIR": self._folder.name} if self._folder else ONE_THREAD
        self._worker = Worker(own)

    def start(self) -> None:
        self._set_up(None, None)

    def build(self, candidate: Candidate) -> Built | Outcome:
        for _ in range(2):  # a crash may have been the machine's doing
            self._set_up(None, None)
            result = self._call("build", candidate, self._timeout or BUILD_SECONDS)
            if not _crashed(result):
                break
        if isinstance(result, Lost):
            return Outcome(status=_status(result), reason=f"while building: {result.reason}")
        return result  # type: ignore[no-any-return]

    def measure(self, trial: Trial) -> Outcome:
        seconds = self._timeout or (GPU_SECONDS if self._is_meter else SIMULATOR_SECONDS)
        for _ in range(2):
            self._set_up("prepare", trial)
            with lock.gpu_lock() if self._locks else nullcontext():
                result = self._call("measure", trial, seconds)
                if self._is_meter and isinstance(result, Outcome) and result.status == FAULT:
                    self._worker.stop()  # its CUDA context is beyond repair
            if not _crashed(result):
                break
        if isinstance(result, Lost):
            return replace(trial.built.outcome, status=_status(result), reason=result.reason)
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        self._worker.close()
        if self._folder:
            self._folder.cleanup()

    def _set_up(self, step: str | None, argument: Any) -> None:
        result = self._call(step, argument, SET_UP_SECONDS)
        if _crashed(result):
            result = self._call(step, argument, SET_UP_SECONDS)
        if isinstance(result, Lost):
            what = "work out the golden" if step else "start"
            raise ValueError(f"a tuning worker can't {what}: {result.reason}")

    def _call(self, step: str | None, argument: Any, seconds: float) -> Any:
        return self._worker.call(_take_step, (self._lab, step, argument), seconds)


@contextmanager
def local_pool(lab: Lab, jobs: int | None, timeout: float | None) -> Iterator[Pool]:
    with ExitStack() as stack:

        def station(**roles: bool) -> Station:
            return stack.enter_context(closing(Station(lab, timeout, **roles)))

        meters = [station(is_meter=True, locks=not caller_has_lock())] if lab.timed else []
        yield Pool([station() for _ in range(jobs or len(os.sched_getaffinity(0)))], meters)


def caller_has_lock() -> bool:
    if lock.is_held():
        with lock.gpu_lock():  # waits, if it is another thread's
            pass
    return lock.is_held()


def _crashed(result: object) -> bool:
    return isinstance(result, Lost) and result.how == "crashed"


def _status(lost: Lost) -> str:
    return HUNG if lost.how == "hung" else CRASHED


_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _take_step(task: tuple[bytes, str | None, Any]) -> Any:
    """In the worker. With no step, it only imports what the lab needs."""
    pickled, step, argument = task
    lab = _unpickled(pickled)
    return getattr(lab, step)(argument) if step else None
