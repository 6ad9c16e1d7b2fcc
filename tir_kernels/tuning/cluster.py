"""Stations on a Ray cluster. Each is an actor that keeps a worker, just as it would here."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .lab import Lab
from .records import Built, Candidate, Outcome, Trial
from .stations import Pool, Station, caller_has_lock

try:
    import ray
except ImportError:
    raise ImportError('tuning on a cluster needs Ray: pip install "tir-kernels[ray]"') from None

_RETRIES, _PLACING_SECONDS = 3, 120


class _Keeper:
    """The actor. It has no state that a restart would lose, for each call brings its settings."""

    _station: Station | None = None
    _described: Any = None

    def describe(self, is_meter: bool) -> tuple[Any, Any, Any]:
        """The software, and for a meter the card and its architecture."""
        from ..runtime import backends
        from . import winners

        if not is_meter:
            return winners.software(), None, None
        return winners.software(), winners.card(), backends.default_arch().name

    def call(self, settings: tuple[Any, ...], step: str, *arguments: Any) -> Any:
        lab, timeout, is_meter, may_lock, expected = settings
        if self._station is None:
            # A restart may have put this actor on another host.
            if (found := self.describe(is_meter)) != expected:
                raise ValueError(
                    f"a Ray host has {found}, and this run is for {expected}; install the same"
                    " tir-kernels on every host"
                )
            # The lock is for a machine's first GPU, which all else uses. Ray guards the others.
            locks = is_meter and may_lock and list(map(str, ray.get_gpu_ids())) in ([], ["0"])
            self._station = Station(lab, timeout, is_meter, locks)
        return getattr(self._station, step)(*arguments)


class _Remote:
    def __init__(self, actor: Any, settings: tuple[Any, ...]) -> None:
        self._actor, self._settings = actor, settings

    def start(self) -> None:
        self._call("start")

    def build(self, candidate: Candidate) -> Built | Outcome:
        return self._call("build", candidate)  # type: ignore[no-any-return]

    def measure(self, trial: Trial) -> Outcome:
        return self._call("measure", trial)  # type: ignore[no-any-return]

    def _call(self, step: str, *arguments: Any) -> Any:
        return _result(self._actor.call.remote(self._settings, step, *arguments))


class Cluster:
    """`card` and `arch` are those of its commonest GPU, or None if none is to be used."""

    def __init__(self, stack: ExitStack, wants_gpus: bool) -> None:
        from .winners import software

        self._stack, self._software = stack, software()
        free = ray.available_resources()
        self._cores, gpus = int(free.get("CPU", 0)), int(free.get("GPU", 0)) * wants_gpus
        if not self._cores or (wants_gpus and not gpus and ray.cluster_resources().get("GPU")):
            raise ValueError("the Ray cluster has no free CPU or no free GPU; try again later")
        meters = [self._actor(num_cpus=0, num_gpus=1) for _ in range(gpus)]
        answers = _result([meter.describe.remote(True) for meter in meters], _PLACING_SECONDS)
        kinds = Counter((card, arch) for _, card, arch in answers if card)
        self.card, self.arch = kinds.most_common(1)[0][0] if kinds else (None, None)
        self._meters = []
        for meter, (_, card, _) in zip(meters, answers, strict=True):
            if card and card == self.card:
                self._meters.append(meter)
            else:
                warnings.warn(f"leaving out {card or 'an unusable GPU'}", RuntimeWarning, 2)
                ray.kill(meter)

    def pool(self, lab: Lab, jobs: int | None, timeout: float | None) -> Pool:
        building = lab, timeout, False, False, (self._software, None, None)
        found = self._software, self.card, self.arch
        measuring = lab, timeout, True, not caller_has_lock(), found
        count = min(jobs or self._cores, self._cores)
        return Pool(
            [_Remote(self._actor(num_cpus=1), building) for _ in range(count)],
            [_Remote(meter, measuring) for meter in self._meters if lab.timed],
        )

    def _actor(self, **resources: int) -> Any:
        options = {"max_restarts": -1, "max_task_retries": _RETRIES}
        actor = ray.remote(**resources, **options)(_Keeper).remote()
        self._stack.callback(ray.kill, actor)
        return actor


@contextmanager
def connected(address: str, wants_gpus: bool) -> Iterator[Cluster]:
    """A connection that the caller has made already is used, and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address.strip() in ("", "local"):
                raise ValueError("give a running Ray cluster's address, as HOST:PORT or auto")
            try:
                ray.init(address.strip(), log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise ValueError(f"can't reach a Ray cluster at {address}: {error}") from None
            stack.callback(ray.shutdown)
        yield Cluster(stack, wants_gpus)


def _result(reference: Any, seconds: float | None = None) -> Any:
    try:
        return ray.get(reference, timeout=seconds)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise ValueError(f"on the Ray cluster: {cause}") from None
