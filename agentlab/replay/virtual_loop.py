"""An event loop on virtual time: when nothing is ready, the clock jumps to the next timer."""

import asyncio
import heapq
import math
import threading
import warnings
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, NoReturn

from agentlab.core.loop import fork_task
from agentlab.models.client import SimulationError
from agentlab.replay.virtual_clock import VirtualClock

_MOST_CALLBACKS = 2_000_000  # in one trial; beyond that, something polls for ever
_REMEDY = (
    "Stand in for it with a Scripted agent, or a function that uses asyncio.sleep or faulty(latency=...)."
)
_THREAD = f"A simulated step waits for a thread of its own, whose time a virtual clock cannot see. {_REMEDY}"


class Interrupted(BaseException):
    """The caller has stopped waiting."""


class _Handle:
    __slots__ = ("args", "callback", "context", "due")

    def __init__(self, callback: Any, args: tuple[Any, ...], context: Context | None, due: float) -> None:
        self.callback, self.args, self.due = callback, args, due
        self.context = copy_context() if context is None else context

    def cancel(self) -> None:
        self.callback = None

    def cancelled(self) -> bool:
        return self.callback is None

    def when(self) -> float:
        return self.due


class VirtualLoop(asyncio.AbstractEventLoop):
    """Timers that are due together fire in the order in which they were set, so a seed fixes a run."""

    def __init__(self) -> None:
        self.clock = VirtualClock(self)
        self.interrupted = False
        self.refusal: SimulationError | None = None  # kept, since a step may swallow what was raised
        self._thread: int | None = None
        self._ready: deque[_Handle] = deque()
        self._timers: list[tuple[float, int, _Handle]] = []
        self._now, self._count, self._callbacks = 0.0, 0, 0

    def __enter__(self) -> None:
        self._thread = threading.get_ident()
        asyncio._set_running_loop(self)

    def __exit__(self, *exception: object) -> None:
        asyncio._set_running_loop(None)
        self._thread = None
        self.rewind()

    def rewind(self) -> None:
        """Drop what an earlier trial abandoned, and start again at zero."""
        self._ready.clear()
        self._timers.clear()
        self._now, self._count, self._callbacks = 0.0, 0, 0

    def settle(self) -> None:
        """Run all that is ready, without moving the clock."""
        ready = self._ready
        while ready:
            self._callbacks += 1
            if self._callbacks > _MOST_CALLBACKS:
                self.refuse(
                    f"A trial has not ended after {_MOST_CALLBACKS:,} events. If a step polls or retries for "
                    "ever, give it a limit or a timeout, and a pause longer than asyncio.sleep(0)."
                )
            handle = ready.popleft()
            if handle.callback is not None:
                try:
                    handle.context.run(handle.callback, *handle.args)
                except Exception as error:
                    self.call_exception_handler({"message": "A callback failed", "exception": error})
        if self.interrupted:  # only here, where no task is left that has yet to start
            raise Interrupted
        if self.refusal:
            raise self.refusal

    def advance(self) -> bool:
        """Jump to the next timer. False if there is none, so that nothing can ever happen again."""
        timers, ready = self._timers, self._ready
        while timers and (not ready or timers[0][0] <= self._now):
            due, _, handle = heapq.heappop(timers)
            if handle.callback is not None:
                self._now = max(self._now, due)
                ready.append(handle)
        return bool(ready)

    def time(self) -> float:
        return self._now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        handle = _Handle(callback, args, context, 0.0)
        self._ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        handle = _Handle(callback, args, context, when)
        if when != math.inf:
            self._count += 1
            heapq.heappush(self._timers, (when, self._count, handle))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        if threading.get_ident() == self._thread:
            return self.call_soon(callback, *args, context=context)
        if self._thread is None:
            warnings.warn(f"The times of the last simulation are wrong. {_THREAD}", stacklevel=1)
        self.refusal = SimulationError(_THREAD)
        if self.clock.in_function():  # the loop waits for this thread, which must not wait for the loop
            raise self.refusal
        return _Handle(None, (), context, 0.0)

    def create_future(self) -> "asyncio.Future[Any]":
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        return fork_task(self, coro, **options)

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        return self.create_task(self.clock.call_blocking(lambda _: func(*args), None))

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self._thread is not None

    def is_closed(self) -> bool:
        return False  # so that a thread which answers late is still noticed

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Abandoned tasks are expected here; a failed callback is a fault in the simulated code.
        if "exception" in context and not {"task", "future"} & context.keys():
            self.refusal = SimulationError(f"{context['message']} in a simulation: {context['exception']!r}")

    def refuse(self, message: str) -> NoReturn:
        self.refusal = SimulationError(message)
        raise self.refusal

    def _no_io(self, *args: Any, **options: Any) -> NoReturn:
        self.refuse(f"A simulated step uses the network or a process, which needs real time. {_REMEDY}")

    getaddrinfo = getnameinfo = create_connection = create_server = create_datagram_endpoint = _no_io
    create_unix_connection = create_unix_server = subprocess_exec = subprocess_shell = _no_io
    sock_connect = sock_accept = sock_recv = sock_recv_into = sock_sendall = _no_io
    add_reader = add_writer = connect_read_pipe = connect_write_pipe = _no_io  # type: ignore[assignment]
