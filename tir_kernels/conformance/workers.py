"""Processes that are replaced when a task crashes, hangs or leaves the GPU unusable.

A GPU fault ends every later launch of its process, and the standard pools either keep such a
process or give up on all tasks.
"""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task that raised, crashed or hung."""

    reason: str


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # there is a process for each core already
    while True:
        try:
            function, item = pipe.recv()
        except EOFError:
            return
        try:
            result = function(item)
        except Exception as error:
            result = Lost(f"{type(error).__name__}: {error}")
        pipe.send(result)


class _Worker:
    def __init__(self) -> None:
        self._process: BaseProcess | None = None

    def call(self, function: Callable[[Any], Any], item: Any, seconds: float) -> Any:
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # CUDA doesn't survive a fork
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            self._process = process
            theirs.close()
        try:
            self._pipe.send((function, item))
            answered = self._pipe.poll(seconds)
            result = self._pipe.recv() if answered else Lost(f"no result after {seconds:g} s")
        except (EOFError, OSError):
            result = Lost("its process crashed")
        if isinstance(result, Lost):
            self.stop()
        return result

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.join()


class Workers:
    """Use it in a `with`. Processes start when first needed, and serve every later `map`."""

    def __init__(self, jobs: int | None = None, seconds_per_task: float = 300) -> None:
        self._workers = [_Worker() for _ in range(jobs or len(os.sched_getaffinity(0)))]
        self._threads = ThreadPoolExecutor(len(self._workers))
        self._seconds = seconds_per_task
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result | Lost]:
        """Results in the items' order."""

        def call(item: Item) -> Any:
            worker = self._idle.get()
            try:
                return worker.call(function, item, self._seconds)
            finally:
                self._idle.put(worker)

        return self._threads.map(call, items)
