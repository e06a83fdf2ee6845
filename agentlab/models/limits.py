"""Concurrency and rate limits on model requests, shared by all runs of the process."""

import asyncio
import heapq
import itertools
from typing import Any

from agentlab.core.frame import Frame
from agentlab.models.base import Model


class Gate:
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


_gates: dict[tuple[Any, ...], Gate] = {}


def _gate(frame: Frame, purpose: object, size: int) -> Gate:
    key = (frame.run.loop, purpose, size)
    return _gates.get(key) or _gates.setdefault(key, Gate(size))


async def admit(frame: Frame, model: Model, held: list[Gate]) -> None:
    """Wait until a request may be sent. The caller must leave each gate that this puts in `held`."""
    settings = frame.run.settings
    gates = [_gate(frame, model.name, model.slots)] if model.slots else []
    for gate in (*gates, _gate(frame, None, settings.max_concurrency)):
        await gate.enter(frame.place)
        held.append(gate)
    if rate := settings.requests_per_minute:
        # Evenly spaced, since providers also count over windows much shorter than a minute.
        pace = _gate(frame, rate, 1)
        await pace.enter(frame.place)
        frame.run.loop.call_later(60 / rate, pace.leave)
