"""Pausing Python's garbage collector for work that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator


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
