"""The one background event loop, and the threads on which sync functions run."""

import asyncio
import atexit
import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from agentlab.core.errors import AgentLabError

T = TypeVar("T")

# The `Frame` of the call that the running code belongs to.
FRAME: ContextVar[Any] = ContextVar("agentlab_frame", default=None)

_IDLE_SECONDS = 10.0
_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_idle: "list[queue.SimpleQueue[Callable[[], None]]]" = []


def fork_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
    """A task factory: each task started inside a step gets its own branch of the record.

    That is what orders the calls under a user's `asyncio.gather` by structure, not by timing.
    """
    frame = FRAME.get()
    if frame is None:
        return asyncio.Task(coroutine, loop=loop, **options)
    context = options.pop("context", None) or copy_context()
    branch = frame.fork()
    context = context.copy()
    context.run(FRAME.set, branch)
    branch.task = task = asyncio.Task(coroutine, loop=loop, context=context, **options)
    return task


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    FRAME.set(None)
    while True:
        # These leave run_forever when a task raises them; whoever awaits that task still gets them.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    _refuse_broken_nesting()
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            _loop.set_task_factory(fork_task)
            _loop.set_default_executor(_DaemonExecutor())
            threading.Thread(target=_serve, args=(_loop,), name="agentlab-loop", daemon=True).start()
        return _loop


def close_at_exit(close: Callable[[], Coroutine[Any, Any, Any]]) -> None:
    """Close connections on the loop that owns them. One that is stuck does not hold up the exit."""
    loop, pid = background_loop(), os.getpid()

    @atexit.register
    def finish() -> None:
        if pid == os.getpid():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(close(), loop).result(timeout=1)


def _forget_threads() -> None:
    global _loop, _lock
    _loop, _lock = None, threading.Lock()
    _idle.clear()
    FRAME.set(None)  # a child of a step's fork cannot join the run, whose loop stayed behind


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _work(jobs: "queue.SimpleQueue[Callable[[], None]]") -> None:
    while True:
        try:
            job = jobs.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with contextlib.suppress(ValueError):  # taken this very moment: its job is on the way
                _idle.remove(jobs)
                return
            continue
        job()
        del job
        _idle.append(jobs)


def _settle(future: "asyncio.Future[Any]", outcome: tuple[Any, BaseException | None]) -> None:
    if not future.done():
        future.set_result(outcome)


def thread_job(function: Callable[..., Any], *args: Any) -> "tuple[Callable[[], None], asyncio.Future[Any]]":
    """A job for another thread, and the future of its (value, exception)."""
    loop, context = asyncio.get_running_loop(), copy_context()
    future = loop.create_future()

    def job() -> None:
        if future.cancelled():
            return
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function, *args), None
        except BaseException as error:
            outcome = None, error
        with contextlib.suppress(RuntimeError):  # the loop was closed meanwhile
            loop.call_soon_threadsafe(_settle, future, outcome)

    return job, future


async def outcome_of(future: "asyncio.Future[Any]") -> Any:
    value, error = await future
    if error is not None:
        raise error
    return value


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Call a blocking function off the loop.

    Not an executor: these threads are daemons and unlimited, so one that is stuck holds up
    neither other work nor the interpreter's exit.
    """
    job, future = thread_job(function, *args)
    _hand_over(job)
    value: T = await outcome_of(future)
    return value


def _hand_over(job: Callable[[], None]) -> None:
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=_work, args=(jobs,), name="agentlab-worker", daemon=True).start()
    jobs.put(job)


class _DaemonExecutor(ThreadPoolExecutor):
    """Puts `asyncio.to_thread` on the same threads. asyncio accepts only a subclass of this executor."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future: Future[T] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        _hand_over(job)
        return future


def _refuse_broken_nesting() -> None:
    if sys.version_info >= (3, 14) and getattr(asyncio.run, "__module__", "") == "nest_asyncio":
        raise AgentLabError(
            "nest-asyncio has been applied, and on Python 3.14 it breaks asyncio's timeouts. Restart "
            "the kernel and use its fork nest-asyncio2, which agentlab.allow_nested_loops() applies."
        )


def allow_nested_loops() -> None:
    """Let `asyncio.run(...)` work inside a notebook cell, by applying nest-asyncio2.

    agentlab itself never needs this: `step.run(x)` and `await step.arun(x)` work in any cell.

    >>> allow_nested_loops()
    """
    import nest_asyncio2

    nest_asyncio2.apply()
