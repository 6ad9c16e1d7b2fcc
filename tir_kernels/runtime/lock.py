"""One user of the GPU at a time on this machine, so that timings mean something."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_threads = threading.RLock()
_held = False


def lock_path() -> Path:
    """The file that `tvm.testing.run_with_gpu_lock` locks. Importing that would need pytest."""
    moved = os.environ.get("TVM_TEST_LOCK_DIR")
    folder = Path(moved).expanduser() if moved else Path(tempfile.gettempdir(), "tvm-testing-locks")
    return folder / "gpu.lock"


def is_held() -> bool:
    """Whether some thread of this process has the lock."""
    return _held


@contextmanager
def gpu_lock() -> Iterator[None]:
    """Exclude other threads, other processes and TVM's `run_with_gpu_lock`. It is re-entrant."""
    global _held
    if not _threads.acquire(blocking=False):
        _say_waiting("another thread")
        _threads.acquire()
    try:
        if _held:
            yield
            return
        with _file_lock():
            _held = True
            try:
                yield
            finally:
                _held = False
    finally:
        _threads.release()


@contextmanager
def _file_lock() -> Iterator[None]:
    import fcntl

    path = lock_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    # flock needs no write access, so a file that another user made still serves.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say_waiting(f"whoever holds {path}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough once a child has forked
        os.close(descriptor)


def _say_waiting(holder: str) -> None:
    print(f"tirk: waiting for the GPU lock, behind {holder}", file=sys.stderr, flush=True)
