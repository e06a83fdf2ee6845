"""The clock of a simulation. It stands still while a sync function runs."""

import asyncio
import queue
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from agentlab.core.clock import Clock
from agentlab.core.frame import current_frame
from agentlab.core.result import Result

_SLOW = 0.005  # real seconds
_Outcome = tuple[Any, BaseException | None]


class _NeedsThread(BaseException):
    """A function that was called on the loop wants to wait for it."""


def _give(outcome: _Outcome) -> Any:
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


class VirtualClock(Clock):
    """Calls sync functions on the loop, which is quick. One that turns out to call `step.run` starts over
    in a thread that takes turns with the loop, so that the order of events stays fixed.
    """

    virtual = True

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._here = threading.local()
        self._threaded: set[str] = set()
        self._calls: Counter[str] = Counter()
        self._slow: Counter[str] = Counter()
        self._trials = self._idle_trials = 0
        self._sleepers: list[str] = []

    def trial_took(self, seconds: float, cpu_seconds: float) -> None:
        """A coroutine that blocks shows as trials in which the loop's thread is mostly idle."""
        self._trials += 1
        if seconds > max(_SLOW, 10 * cpu_seconds) and not self._threaded:
            self._idle_trials += 1 if seconds < 0.25 else 3

    def unseen_time(self) -> list[str]:
        """Warnings about real time that the steps have taken so far."""
        idle = self._idle_trials > max(self._trials / 2, 2)
        return [
            f"{name} takes real time (time.sleep, I/O or heavy work), which the virtual clock does not count, so "
            "the simulated times are too short. Give it its time with asyncio.sleep or faulty(latency=...)."
            for name in [repr(name) for name in self._sleepers] or ["A step"] * idle
        ]

    def in_function(self) -> bool:
        return getattr(self._here, "wait_for", None) is not None

    def wait_blocking(self, start: Callable[[], Awaitable[Any]]) -> Any:
        return self._here.wait_for(start) if self.in_function() else None

    async def call_blocking(self, function: Callable[[Any], Any], value: Any) -> Any:
        call = current_frame().call
        name = call.name
        self._calls[name] += 1
        if name not in self._threaded and call.marks.effect != "action":  # an action must not start over
            self._here.wait_for, began = self._ask_for_thread, time.perf_counter()
            try:
                output = function(value)
                if name not in self._threaded:  # else a bare `except` in it swallowed the request
                    return output
            except _NeedsThread:
                pass
            except RuntimeError as error:  # from asyncio.run or run_until_complete
                if not ("loop" in str(error) and "running" in str(error)):
                    raise
            finally:
                self._here.wait_for = None
                self._took(name, time.perf_counter() - began)
            self._threaded.add(name)
        return await self._take_turns(name, function, value)

    def _ask_for_thread(self, call: object) -> None:
        self._threaded.add(current_frame().call.name)
        raise _NeedsThread

    async def _take_turns(self, name: str, function: Callable[[Any], Any], value: Any) -> Any:
        to_loop: queue.SimpleQueue[Callable[[], Awaitable[Result]] | _Outcome] = queue.SimpleQueue()
        to_thread: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        began = 0.0

        def wait_for(call: Callable[[], Awaitable[Result]]) -> Any:
            nonlocal began
            self._took(name, time.perf_counter() - began)
            to_loop.put(call)
            outcome = to_thread.get()
            began = time.perf_counter()
            return _give(outcome)

        def work() -> None:
            nonlocal began
            self._here.wait_for, began = wait_for, time.perf_counter()
            outcome: _Outcome
            try:
                outcome = function(value), None
            except BaseException as error:
                outcome = None, error
            self._took(name, time.perf_counter() - began)
            to_loop.put(outcome)

        threading.Thread(target=copy_context().run, args=(work,), name="agentlab-trial", daemon=True).start()
        while callable(message := to_loop.get()):
            try:
                to_thread.put((await message(), None))
            except BaseException as error:
                to_thread.put((None, error))
                if isinstance(error, GeneratorExit):
                    raise
        return _give(message)

    def _took(self, name: str, seconds: float) -> None:
        if seconds > _SLOW and name not in self._sleepers:
            self._slow[name] += 1
            # A few slow calls among many are a busy machine, or a first import.
            if seconds > 1 or self._slow[name] >= max(self._calls[name] / 20, 1 if seconds > 0.25 else 3):
                self._sleepers.append(name)
