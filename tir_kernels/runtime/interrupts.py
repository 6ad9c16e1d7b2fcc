"""Ctrl-C, which TVM turns into some other error when it strikes in a call from C++."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def kept() -> Iterator[None]:
    """After a Ctrl-C, the body ends with KeyboardInterrupt, whatever became of the first one."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed, hook = False, sys.unraisablehook

    def handle(*_: Any) -> None:
        nonlocal pressed
        pressed = True
        sys.unraisablehook = lambda _: None  # it may strike in a destructor
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if pressed:
            sys.unraisablehook = hook
            raise KeyboardInterrupt from None
