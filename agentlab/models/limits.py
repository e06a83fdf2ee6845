"""Concurrency and rate limits on model requests, shared by all runs of the process."""

import asyncio
import heapq
import itertools
from typing import Any

from agentlab.core.frame import Frame
from agentlab.models.base import Model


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


_semaphores: dict[tuple[Any, ...], OrderedSemaphore] = {}


def _semaphore(frame: Frame, purpose: object, size: int) -> OrderedSemaphore:
    key = (frame.run.loop, purpose, size)
    return _semaphores.get(key) or _semaphores.setdefault(key, OrderedSemaphore(size))


async def admit(frame: Frame, model: Model, held: list[OrderedSemaphore]) -> None:
    """Wait until a request may be sent. The caller must leave each semaphore that this puts in `held`."""
    settings = frame.run.settings
    semaphores = [_semaphore(frame, model.name, model.slots)] if model.slots else []
    for semaphore in (*semaphores, _semaphore(frame, None, settings.max_concurrency)):
        await semaphore.enter(frame.place)
        held.append(semaphore)
    if rate := settings.requests_per_minute:
        # Evenly spaced, since providers also count over windows much shorter than a minute.
        pace = _semaphore(frame, rate, 1)
        await pace.enter(frame.place)
        frame.run.loop.call_later(60 / rate, pace.leave)
