"""Concurrency and rate limits on model requests, shared by all runs of the process."""

import asyncio
import heapq
import itertools
from typing import Any
from weakref import WeakKeyDictionary

from agentlab.core.frame import Frame


class OrderedSemaphore:
    """A semaphore that serves earlier places first, so that a stopped MapReduce leaves whole items."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: list[tuple[tuple[int, ...], int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def enter(self, place: tuple[int, ...]) -> None:
        if self._free and not self._waiting:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (place, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self._free += 1
        if self._waiting:
            # A moment later, so that the leaving item's next request is in the queue by then.
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        while self._free and self._waiting:
            turn = heapq.heappop(self._waiting)[2]
            if not turn.done():
                self._free -= 1
                turn.set_result(None)


_semaphores: "WeakKeyDictionary[Any, dict[tuple[object, int], OrderedSemaphore]]" = (
    WeakKeyDictionary()
)  # by loop


def _semaphore(frame: Frame, purpose: object, size: int) -> OrderedSemaphore:
    own = _semaphores.get(frame.run.loop) or _semaphores.setdefault(frame.run.loop, {})
    return own.get((purpose, size)) or own.setdefault((purpose, size), OrderedSemaphore(size))


async def admit(frame: Frame, model: str, slots: int | None, held: list[OrderedSemaphore]) -> None:
    """Wait for a free slot. The caller must leave each semaphore that this puts in `held`."""
    settings = frame.run.settings
    semaphores = [_semaphore(frame, model, slots)] if slots else []
    for semaphore in (*semaphores, _semaphore(frame, None, settings.max_concurrency)):
        await semaphore.enter(frame.place)
        held.append(semaphore)


async def keep_pace(frame: Frame) -> None:
    if rate := frame.run.settings.requests_per_minute:
        # Evenly spaced, since providers also count over windows much shorter than a minute.
        pace = _semaphore(frame, rate, 1)
        await pace.enter(frame.place)
        frame.run.loop.call_later(60 / rate, pace.leave)
