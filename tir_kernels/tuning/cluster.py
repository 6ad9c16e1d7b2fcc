"""Stations on a Ray cluster. Each is an actor that keeps a worker, just as it would here."""

from __future__ import annotations

import re
import socket
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from ..database.records import CRASHED, Built, Candidate, Outcome, Trial
from .lab import Lab
from .stations import Pool, Station, caller_has_lock

try:
    import ray
except ImportError:
    raise ImportError('tuning on a cluster needs Ray: pip install "tir-kernels[ray]"') from None

PLACING_SECONDS = 120
_TRIES, _CONNECTING_SECONDS, _POLL_SECONDS = 3, 10, 0.1
_KILLED = f"its Ray actor died each of {_TRIES} times"


class _Keeper:
    """The actor."""

    _station: Station | None = None

    def answer(self, question: Callable[[], Any]) -> Any:
        return question()

    def call(self, settings: tuple[Any, ...], step: str, *arguments: Any) -> Any:
        if self._station is None:
            lab, timeout, is_meter, may_lock = settings
            # Ray shows an actor only its own GPU, whose lock is then that of device 0.
            self._station = Station(lab, timeout, is_meter, may_lock)
        return getattr(self._station, step)(*arguments)


def _nothing() -> None:
    pass


def _gpu() -> tuple[Any, str] | None:
    """The card that an actor was given, and its architecture."""
    from ..database import winners
    from ..runtime import backends

    card = winners.card()
    return (card, backends.default_arch().name) if card else None


class _Team:
    """Actors that all give one answer to `question`. A call goes to any that is idle.

    One that dies is replaced when the cluster has room, and the others carry on meanwhile.
    """

    def __init__(self, size: int, question: Callable[[], Any], **resources: int) -> None:
        self.size, self.answer = size, None
        self.settings: tuple[Any, ...] = ()
        self._question = question
        self._kind = ray.remote(**resources)(_Keeper)
        self._changed = threading.Condition()
        self._coming: dict[Any, Any] = {}
        self._idle: list[Any] = []
        self._busy: list[Any] = []
        self._is_closed = False
        for _ in range(size):
            self._recruit()

    def keep_commonest(self) -> None:
        try:
            answers = Counter(ray.get(list(self._coming), timeout=PLACING_SECONDS))
        except ray.exceptions.RayError as error:
            raise ValueError(f"on the Ray cluster: {error}") from None
        usable = [pair for pair in answers.most_common() if pair[0] is not None]
        self.answer, self.size = usable[0] if usable else (None, 0)
        for other in answers.keys() - {self.answer}:
            what = other[0] if other else "a GPU that is unusable"
            warnings.warn(f"leaving out {what} on the Ray cluster", RuntimeWarning, stacklevel=2)

    def start(self) -> None:
        self._call("start")

    def build(self, candidate: Candidate) -> Built | Outcome:
        return self._call("build", candidate) or Outcome(status=CRASHED, reason=_KILLED)

    def measure(self, trial: Trial) -> Outcome:
        lost = replace(trial.built.outcome, status=CRASHED, reason=_KILLED)
        return self._call("measure", trial) or lost

    def close(self) -> None:
        """It waits for the calls under way to fail, since Ray can't be shut down beneath them."""
        with self._changed:
            self._is_closed = True
            for actor in [*self._coming.values(), *self._idle, *self._busy]:
                ray.kill(actor)
            self._changed.wait_for(lambda: not self._busy, PLACING_SECONDS)

    def _call(self, step: str, *arguments: Any) -> Any:
        """None if the step seems to be what kills the actors."""
        tries = 0
        while tries < _TRIES:
            actor, is_alive = self._take(), True
            try:
                ray.get(actor.answer.remote(_nothing))  # one that died while idle costs no try
                tries += 1
                return ray.get(actor.call.remote(self.settings, step, *arguments))
            except ray.exceptions.RayTaskError as error:
                raise ValueError(f"on the Ray cluster: {error.cause}") from None
            except ray.exceptions.RayError:
                is_alive = False
            finally:
                self._give_back(actor, is_alive)
        return None

    def _take(self) -> Any:
        deadline = time.monotonic() + PLACING_SECONDS
        with self._changed:
            while not self._is_closed and time.monotonic() < deadline:
                self._admit()
                if self._idle:
                    self._busy.append(self._idle.pop())
                    return self._busy[-1]
                if self._busy:
                    deadline = time.monotonic() + PLACING_SECONDS
                self._changed.wait(_POLL_SECONDS)
        raise ValueError(
            f"the Ray cluster has had no worker for this run for {PLACING_SECONDS} s; what was"
            " measured is stored, so mend the cluster and run again"
        )

    def _give_back(self, actor: Any, is_alive: bool) -> None:
        with self._changed:
            self._busy = [other for other in self._busy if other is not actor]
            if is_alive:
                self._idle.append(actor)
            elif not self._is_closed:
                ray.kill(actor)  # it may only be out of reach
                self._recruit()
            self._changed.notify_all()

    def _recruit(self) -> None:
        actor = self._kind.remote()
        self._coming[actor.answer.remote(self._question)] = actor

    def _admit(self) -> None:
        for reply in ray.wait(list(self._coming), timeout=0)[0]:
            actor = self._coming.pop(reply)
            try:
                is_alike = ray.get(reply) == self.answer
            except ray.exceptions.RayError as error:
                if getattr(error, "actor_init_failed", True):
                    raise ValueError(f"on the Ray cluster: {error}") from None
                self._recruit()
                continue
            if is_alike:
                self._idle.append(actor)
            else:
                ray.kill(actor)


def _free(wants_gpus: bool) -> tuple[int, int]:
    """The cores and GPUs to use. Those of a run that has just ended take a moment to come free."""
    needs_gpu = wants_gpus and ray.cluster_resources().get("GPU")
    deadline = time.monotonic() + _CONNECTING_SECONDS
    while True:
        free = ray.available_resources()
        cores, gpus = int(free.get("CPU", 0)), int(free.get("GPU", 0)) * wants_gpus
        if cores and (gpus or not needs_gpu):
            return cores, gpus
        if time.monotonic() >= deadline:
            raise ValueError("the Ray cluster has no free CPU or no free GPU; try again later")
        time.sleep(_POLL_SECONDS)


class Cluster:
    """`gpu` is the commonest card and its architecture, or None if no GPU is to be used."""

    def __init__(self, stack: ExitStack, wants_gpus: bool) -> None:
        self._stack = stack
        self._cores, gpus = _free(wants_gpus)
        self._meters = stack.enter_context(closing(_Team(gpus, _gpu, num_cpus=0, num_gpus=1)))
        self._meters.keep_commonest()
        self.gpu: tuple[Any, str] | None = self._meters.answer

    def pool(self, lab: Lab, jobs: int | None, timeout: float | None) -> Pool:
        builders = _Team(min(jobs or self._cores, self._cores), _nothing, num_cpus=1)
        self._stack.callback(builders.close)
        builders.settings = lab, timeout, False, False
        self._meters.settings = lab, timeout, True, not caller_has_lock()
        return Pool([builders] * builders.size, [self._meters] * self._meters.size)


@contextmanager
def connected(address: str, wants_gpus: bool) -> Iterator[Cluster]:
    """A connection that the caller has made already is used, and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(address.strip())
            stack.callback(ray.shutdown)
        yield Cluster(stack, wants_gpus)


def _connect(address: str) -> None:
    place = re.fullmatch(r"(?:ray://)?\[?([\w.:-]+?)\]?:([0-9]{1,5})", address)
    if not place and address != "auto":
        raise ValueError(
            f"give a running Ray cluster's address as HOST:PORT or auto, not {address[:60]!r}"
        )
    try:
        if place:  # Ray would go on trying for minutes
            socket.create_connection((place[1], int(place[2])), _CONNECTING_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        raise ValueError(f"can't reach a Ray cluster at {address}: {error}") from None
