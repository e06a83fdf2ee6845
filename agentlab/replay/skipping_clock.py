"""The clock of a rerun's races and timeouts. It skips the time in which nothing real is under way.

A reused reply arrives after its recorded time on this clock. So it wins or loses as it would in a fresh
run, and nobody waits for it.
"""

import asyncio
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable

from agentlab.core.clock import Clock
from agentlab.record.calls import Call
from agentlab.record.writer import write


class _Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class SkippingClock(Clock):
    """Serves the calls below `top`."""

    def __init__(self, loop: asyncio.AbstractEventLoop, top: Call, earlier_start: float) -> None:
        super().__init__(loop)
        self.top = top
        self._opened_at: dict[Call, float] = {}
        self.earlier_start = earlier_start  # the earlier run's time when this clock shows zero
        self._now = 0.0
        self._running_since: float | None = None
        self._timers: list[tuple[float, int, _Timer]] = []
        self._order = itertools.count()
        self._working: set[Call] = set()  # open calls that neither sleep here nor wait for other calls
        self._open_children: Counter[Call] = Counter()
        self._alarm: asyncio.TimerHandle | None = None
        self._turns_to_wait = 0

    def time(self) -> float:
        since = self._running_since
        if since is None:
            return self._now
        # Never past a timer, or a busy machine would make all that follows it late.
        return min(self._now + self.loop.time() - since, self._timers[0][0] if self._timers else math.inf)

    def call_at(self, when: float, callback: Callable[[], None]) -> _Timer:
        self._changed()
        timer = _Timer(callback)
        if when < math.inf:
            heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def age(self, call: Call) -> float:
        """The seconds since the call was opened."""
        return self.time() - self._opened_at.get(call, 0.0)

    def opened(self, call: Call) -> None:
        assert call.parent is not None
        self._opened_at[call] = self.time()
        self._open_children[call.parent] += 1
        self._working.discard(call.parent)
        self._working.add(call)
        self._changed()

    def closed(self, call: Call) -> None:
        assert call.parent is not None
        if call.replayed and call.was_cut_off:
            write(call, seconds=self.age(call))
        self._open_children[call.parent] -= 1
        self._working.discard(call)
        self._resume(call.parent)
        self._changed()
        if call.parent is self.top and call.marks.batch is None:
            self._turns_to_wait = 6  # the end of a task takes some turns to reach the code that gathers it

    def _resume(self, call: Call) -> None:
        if call.frame is not None and call is not self.top and not self._open_children[call]:
            self._working.add(call)

    async def sleep(self, call: Call, seconds: float) -> None:
        over = self.loop.create_future()

        def wake() -> None:
            self._resume(call)
            if not over.done():
                over.set_result(None)

        self._working.discard(call)
        timer = self.call_later(seconds, wake)
        try:
            await over
        finally:
            if over.cancelled():
                timer.cancel()
                self._resume(call)

    def _changed(self) -> None:
        """Stand still until the loop has calmed down, so that our own overhead decides no race."""
        self._now, self._running_since = self.time(), None
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        if not self._turns_to_wait:
            self.loop.call_soon(self._advance)
        self._turns_to_wait = max(self._turns_to_wait, 3 if self._working else 1)

    def _advance(self) -> None:
        self._turns_to_wait -= 1
        if self._turns_to_wait:
            self.loop.call_soon(self._advance)
            return
        timers = self._timers
        while timers and timers[0][2].callback is None:
            heapq.heappop(timers)
        if timers and (not self._working or timers[0][0] <= self._now):
            when, _, timer = heapq.heappop(timers)
            self._now = max(self._now, when)
            assert timer.callback is not None
            timer.callback()
            self._changed()
            return
        self._running_since = self.loop.time()
        if timers:
            self._alarm = self.loop.call_later(timers[0][0] - self._now, self._reach, timers[0][0])

    def _reach(self, when: float) -> None:
        """Rounding could leave the time a hair short of the timer for ever."""
        self._now, self._running_since = when, None
        self._changed()
