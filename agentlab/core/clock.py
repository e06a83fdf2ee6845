"""Time as a run sees it. This clock is the real one; those in `replay` skip the waiting."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from agentlab.core.loop import in_thread
from agentlab.record.calls import Call


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    virtual = False  # nothing outside the process can keep up with it
    random = random.Random()  # for pauses. Not the module's generator, which users seed

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop

    def time(self) -> float:
        return self.loop.time()

    def call_at(self, when: float, callback: Callable[[], None]) -> Timer:
        return self.loop.call_at(when, callback)

    def call_later(self, delay: float, callback: Callable[[], None]) -> Timer:
        return self.call_at(self.time() + delay, callback)

    async def sleep(self, call: Call, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def opened(self, call: Call) -> None:
        """A clock that serves only a part of a run is told of the calls in that part."""

    def closed(self, call: Call) -> None:
        pass

    def call_blocking(self, function: Callable[[Any], Any], value: Any) -> Awaitable[Any]:
        """Call a sync function without holding up the other calls."""
        return in_thread(function, value)

    def wait_blocking(self, start: Callable[[], Awaitable[Any]]) -> Any:
        """Let such a function wait for `start()`. None if it may simply block its thread."""
        return None
