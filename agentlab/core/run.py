"""What all calls of one run share, and how a run is brought to its end."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol, TypeVar

from agentlab.core.clock import Clock
from agentlab.core.errors import RunEndingError
from agentlab.core.interface import StepInterface
from agentlab.core.settings import Settings
from agentlab.record.calls import Call
from agentlab.record.questions import Question

T = TypeVar("T")

_LONGEST_DRAIN = 30.0
# Cancelled tasks that have not stopped yet; asyncio itself holds only weak references.
_cancelling: "set[asyncio.Task[Any]]" = set()


class Cuttable(Protocol):
    """A call in a task of its own, as `member.py` makes it."""

    step: StepInterface
    call: Call
    ended: bool

    def cut(self, status: str, error: BaseException | None) -> None: ...


class Run:
    root: Cuttable

    def __init__(self, clock: Clock, settings: Settings) -> None:
        self.clock, self.loop = clock, clock.loop
        self.settings = settings
        self.began = time.time()
        self.origin = self.loop.time()
        self.stopped = False
        self.error: BaseException | None = None  # what it was aborted with
        self.pending_error: RunEndingError | None = None  # it ends with this once the work under way is in
        self.in_flight = 0  # model requests
        self.under_way: set[Call] = set()  # actions, and functions that have reported usage
        self._patience: asyncio.TimerHandle | None = None
        self.had_quorum = False
        self.slots: dict[str, int] = {}  # of the models that serve only so many requests at once
        self.watched = False  # by a live view, which wants replies streamed
        self.ask_caller: Callable[[Callable[[], None]], None] | None = None
        self.questions: list[Question] = []  # to a person, oldest first
        self.cancelling: set[asyncio.Task[Any]] = set()
        self.actors: dict[int, Any] = {}
        self._states: dict[type, Any] = {}

    def state(self, kind: type[T]) -> T:
        """The run's one object of this class, made at the first use."""
        if kind not in self._states:
            self._states[kind] = kind()
        found: T = self._states[kind]
        return found

    def now(self) -> float:
        return self.loop.time() - self.origin

    def abort(self, error: BaseException) -> None:
        self.stopped, self.error = True, self.error or error
        self.root.cut("failed" if isinstance(error, RunEndingError | MemoryError) else "cancelled", error)

    def end_after_requests(self, error: RunEndingError) -> None:
        """Start no further request or action, and end once those under way have."""
        if self.pending_error is None:
            self.pending_error = error
            self._patience = self.loop.call_later(_LONGEST_DRAIN, self.abort, error)
            self.end_if_drained()

    def end_if_drained(self) -> None:
        if self.pending_error and not (self.in_flight or self.under_way):
            self.loop.call_soon(self._end_if_still_drained, self.pending_error)

    def _end_if_still_drained(self, error: RunEndingError) -> None:
        if not (self.in_flight or self.under_way):
            if self._patience:
                self._patience.cancel()
            self.abort(error)

    @contextlib.contextmanager
    def may_finish(self, call: Call) -> Iterator[None]:
        """For free work on what was paid for, such as scoring it. A spent budget waits for that."""
        self.under_way.add(call)
        try:
            yield
        finally:
            self.under_way.discard(call)
            self.end_if_drained()

    async def await_end(self, call: Call) -> NoReturn:
        """For a call that may not go on because of `pending_error`."""
        assert self.pending_error is not None
        self.under_way.difference_update(call.lineage())  # they wait for this call, so they cannot finish
        if not (self.in_flight or self.under_way):
            raise self.pending_error
        await asyncio.Event().wait()
        raise AssertionError

    def cancel_task(self, task: "asyncio.Task[Any]") -> None:
        if task.cancel():
            for tasks in (self.cancelling, _cancelling):
                tasks.add(task)
                task.add_done_callback(tasks.discard)
