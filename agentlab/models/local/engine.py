"""What the two engines share. Their interface blocks, so it is used off the event loop."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import Message, OnText, Reply
from agentlab.models.local.chat_format import ChatFormat
from agentlab.models.native import native_call

_SMALL, _TINY = 500_000_000, 200_000_000  # parameters
_MOST_THREADS = 8  # beyond that, writing waits for memory
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


@dataclass(frozen=True)
class Job:
    """One reply to write. It is held to `grammar`, and `variables` go to the chat template."""

    messages: list[Message]
    options: dict[str, Any]
    grammar: str | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    thinking: bool = False


class Engine:
    sees = False
    end_token: int | None = None

    def __init__(self, name: str, parameters: int, chat: ChatFormat) -> None:
        self.name, self.chat, self.pid = name, chat, os.getpid()
        self.small, self.tiny = parameters < _SMALL, parameters < _TINY
        self.busy = threading.Lock()  # on a CPU, several replies at once come no sooner

    def generate(self, job: Job, on_text: OnText, stop: threading.Event) -> Reply:
        """Write a reply, or as much of it as there is when `stop` is set."""
        with self.busy, native_call():
            return Reply() if stop.is_set() else self._write(job, on_text, stop)

    def _write(self, job: Job, on_text: OnText, stop: threading.Event) -> Reply:
        raise NotImplementedError

    def _too_long(self, window: int) -> ModelError:
        return ModelError(
            f"The prompt does not fit the context window of {self.name} ({window:,} tokens). "
            "Shorten it, or split it with MapReduce."
        )

    def _refused(self, cause: str) -> ModelError:
        return ModelError(f"{self.name} could not serve the request: {cause}")


def threads() -> int:
    """Threads wait for each other, so one without a core of its own slows them all."""
    for variable in ("AGENTLAB_THREADS", "CANDLE_NUM_THREADS"):
        if given := os.environ.get(variable, "").strip():
            if not given.isdecimal() or int(given) < 1:
                raise ModelError(f"{variable} must be a number of threads, 1 or more, not {given!r}.")
            return int(given)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Half, since most cores are counted twice; but two at least, since one writes at half the speed.
    count = min(max(cores // 2, 2), cores, _MOST_THREADS)
    with contextlib.suppress(OSError, ValueError):  # a container sees all cores, but may have the time of one
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


@contextlib.contextmanager
def environment(**wanted: str) -> Iterator[None]:
    """Variables that a native library reads once, at its start. The user's own values win."""
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
