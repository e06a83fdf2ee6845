"""Pausing Python's garbage collector for work that makes many objects and no garbage."""

import contextlib
import gc
import threading
from collections.abc import Iterator

_NEVER = 1 << 30
_holding = threading.Lock()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Each full pass of the collector reads every object of the process, and stops all threads meanwhile."""
    if not gc.isenabled():  # whoever paused it will resume it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def full_passes_put_off() -> Iterator[None]:
    """For work that may take long, such as a rerun. Young garbage is still collected."""
    if not _holding.acquire(blocking=False):
        yield
        return
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*gc.get_threshold()[:2], old)
        _holding.release()
