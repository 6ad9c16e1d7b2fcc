"""Measuring in fresh processes, each of which runs this module."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import KernelFault
from ..runtime.lock import gpu_lock
from . import method
from .method import Contender

# Libraries print on stdout too.
_ANSWER = "tirk-answer:"


def measure(contenders: Sequence[Contender], rounds: int, processes: int) -> list[list[float]]:
    """Each process's times. They start together, since importing is slow, and take turns."""
    with worker_command(contenders, rounds) as command, ExitStack() as stack:
        workers = [stack.enter_context(_Worker(command)) for _ in range(processes)]
        for worker in workers:
            worker.answer()
        # Taken here and not by the workers, for our caller may hold it already.
        with gpu_lock():
            return [worker.run() for worker in workers]


@contextmanager
def worker_command(contenders: Sequence[Contender], rounds: int) -> Iterator[list[str]]:
    """With no rounds, the worker just calls each contender once, for a profiler."""
    root = str(Path(__file__).resolve().parents[2])
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.json")
        job.write_text(json.dumps([rounds, [contender.to_json() for contender in contenders]]))
        start = f"import sys; sys.path.insert(0, {root!r}); import {__name__} as m; m.work()"
        yield [sys.executable, "-P", "-c", start, str(job)]


class _Worker:
    def __init__(self, command: list[str]) -> None:
        self._command = command

    def __enter__(self) -> _Worker:
        self._errors = tempfile.TemporaryFile("w+")
        self._process: Any = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._process, self._errors:
            self._process.kill()

    def run(self) -> Any:
        print(file=self._process.stdin, flush=True)
        times = self.answer()
        self._process.wait()  # its memory and context are gone before the next one starts
        return times

    def answer(self) -> Any:
        for line in self._process.stdout:
            if _ANSWER in line:
                return json.loads(line.partition(_ANSWER)[2])
        status = self._process.wait()
        self._errors.seek(0)
        last = "".join(self._errors.readlines()[-8:]).rstrip()
        raise KernelFault(f"a benchmark process ended with status {status}:\n{last}")


def work() -> None:
    rounds, stored = json.loads(Path(sys.argv[1]).read_text())
    contenders = [Contender.from_json(contender) for contender in stored]
    if not rounds:
        with method.prepared(contenders) as calls:
            for enqueue in calls:
                enqueue(0)
        return
    print(_ANSWER, "null", flush=True)
    if sys.stdin.readline():  # empty if the parent has gone
        print(_ANSWER, json.dumps(method.measure(contenders, rounds)), flush=True)
    os._exit(0)  # tearing torch and TVM down would only keep the lock for longer
