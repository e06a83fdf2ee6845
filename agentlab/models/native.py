"""A clean exit while daemon threads are inside native code.

A thread that returns from Rust or C++ into an interpreter that is shutting down aborts the process.
So the exit tells them to stop and gives them a moment.
"""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from agentlab.core.errors import ModelError

# Enough for a token. A thread that needs longer is reading a prompt or an image, and is left behind.
_GRACE_SECONDS = 3.0

exiting = threading.Event()
closers: list[Callable[[], None]] = []  # called at the exit, once no thread is inside
_inside: set[int] = set()


@contextlib.contextmanager
def native_call() -> Iterator[None]:
    _inside.add(threading.get_ident())
    try:
        if exiting.is_set():
            raise ModelError("A local model cannot run while the interpreter exits.")
        yield
    finally:
        _inside.discard(threading.get_ident())


@atexit.register
def _let_them_leave() -> None:
    exiting.set()
    deadline = time.monotonic() + _GRACE_SECONDS
    while _inside and time.monotonic() < deadline:
        time.sleep(0.005)
    while closers and not _inside:
        closers.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_inside.clear)
    os.register_at_fork(after_in_child=closers.clear)
