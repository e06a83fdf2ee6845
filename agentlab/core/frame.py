"""Opening, running and closing one call. Everything that enters the record passes through here."""

import asyncio
import contextlib
import inspect
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from agentlab.core.budget import Budget
from agentlab.core.errors import AgentLabError, NestingError, RunCancelledError, RunEndingError
from agentlab.core.interface import StepInterface
from agentlab.core.loop import FRAME
from agentlab.core.result import ItemSources, Result, unwrap
from agentlab.core.settings import Settings
from agentlab.core.skipping_clock import SkippingClock
from agentlab.record.calls import KINDS, MAX_DEPTH, UNFINISHED, Attempt, Call
from agentlab.record.files import files_of
from agentlab.record.questions import Question
from agentlab.record.text import capture, describe

if TYPE_CHECKING:
    from agentlab.core.member import Member

_LONGEST_DRAIN = 30.0
# Cancelled tasks that have not stopped yet; asyncio itself holds only weak references.
_cancelling: "set[asyncio.Task[Any]]" = set()


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run, from `step.stream(x)`.

    type: "started", "text", "decision", "completed" or "failed".
    data: for those types, the input, a piece of a reply, the choice, the output or the exception.
    agent, kind: whose it is, as in the transcript.
    call: the call's id, as in the transcript. Patterns have ids too.
    parent: the id of the enclosing call.

    >>> words = [event.data async for event in agent.stream("Why?") if event.type == "text"]
    """

    type: str
    agent: str
    data: Any
    call: str
    parent: str | None
    kind: str


@dataclass(slots=True)
class Trial:
    """What a simulated run has in place of the real world."""

    rng: random.Random
    call_sync: Callable[[Callable[[Any], Any], Any], Awaitable[Any]]
    # Lets a sync function wait for a call, as `step.run` must. Gives None outside such a function.
    wait_for: Callable[[Callable[[], Awaitable[Result]]], Result | None]
    # Gives something to await in place of a step's `execute`, or None to let it run.
    stand_in: "Callable[[Any, Frame, Any], Awaitable[Any] | None] | None" = None
    state: dict[Any, Any] = field(default_factory=dict)  # of scripts and faults, fresh for each trial


class Rerunner(Protocol):
    """What a rerun is told and asked; see `core/rerun.py`."""

    def opened(self, frame: "Frame") -> None: ...

    async def before_calls(self, frame: "Frame") -> None: ...

    async def perform(self, frame: "Frame", step: StepInterface, value: Any) -> Any: ...

    def after_approval(self, frame: "Frame") -> tuple[Any] | None: ...


class Run:
    """What all calls of one run share."""

    root: "Member"

    def __init__(
        self, loop: asyncio.AbstractEventLoop, settings: Settings, trial: Trial | None = None
    ) -> None:
        self.loop = loop
        self.settings = settings
        self.trial = trial
        self.began = time.time()
        self.origin = loop.time()
        self.stopped = False
        self.pending_error: RunEndingError | None = None  # it ends with this once its paid requests are in
        self.in_flight = 0
        self.reporting: set[Call] = set()  # functions that have reported usage, and so are paid work too
        self._patience: asyncio.TimerHandle | None = None
        self.had_quorum = False
        self.watched = False  # by a live view, which wants replies streamed
        self.ask_caller: Callable[[Callable[[], None]], None] | None = None
        self.questions: list[Question] = []  # to a person, oldest first
        self.cancelling: set[asyncio.Task[Any]] = set()
        self.actors: dict[int, Any] = {}
        self.shared: dict[Any, Any] = {}  # for the layers above, by their own keys

    def now(self) -> float:
        return self.loop.time() - self.origin

    def abort(self, error: BaseException) -> None:
        self.stopped = True
        self.root.cut("failed" if isinstance(error, RunEndingError | MemoryError) else "cancelled", error)

    def end_after_requests(self, error: RunEndingError) -> None:
        """Send no further request, and end once the replies that are already paid for have arrived."""
        if self.pending_error is None:
            self.pending_error = error
            self._patience = self.loop.call_later(_LONGEST_DRAIN, self.abort, error)
            self.end_if_drained()

    def end_if_drained(self) -> None:
        if self.pending_error and not (self.in_flight or self.reporting):
            if self._patience:
                self._patience.cancel()
            self.loop.call_soon(self.abort, self.pending_error)

    def cancel_task(self, task: "asyncio.Task[Any]") -> None:
        if task.cancel():
            for tasks in (self.cancelling, _cancelling):
                tasks.add(task)
                task.add_done_callback(tasks.discard)


def actor_of(step: StepInterface, actors: dict[int, Any]) -> int:
    """A number for the object behind a step. `actors` keeps the object alive, so that it stays unique."""
    thing = step.graph_identity()
    # Each access to a bound method makes a new object.
    key = hash((id(thing.__self__), id(thing.__func__))) if inspect.ismethod(thing) else id(thing)
    actors[key] = thing
    return key


def kind_of(step: StepInterface) -> str:
    kind = step.kind  # a user's subclass may have a `kind` that means something else
    return kind if type(kind) is str and kind in KINDS else "function"


class Frame:
    """The running state of a call, or of one task inside it."""

    __slots__ = (
        "budgets", "call", "chosen", "clock", "count", "depth", "earlier", "forks", "fresh", "item_sources",
        "listeners", "member", "opened_at", "place", "prefix", "rerun", "result", "run", "streamed", "task",
        "task_clock",
    )  # fmt: skip

    call: Call
    result: Result

    def __init__(self, run: Run, outer: "Frame | None" = None) -> None:
        self.run = run
        self.prefix = ""
        self.count = self.forks = 0
        self.task: asyncio.Task[Any] | None = None  # to cancel when this call is cut short
        self.chosen: tuple[Call, Any] | None = None  # the latest decision made here, and for what
        self.item_sources: Sequence[Call | None] = ()  # where its input is a list of results
        self.streamed = ""  # the reply so far, for live views
        # `place` tells parallel branches apart, and so the samples of one prompt.
        self.place: tuple[int, ...] = outer.place if outer else ()
        self.depth: int = outer.depth if outer else 0
        self.member: Member | None = outer.member if outer else None
        self.budgets: tuple[Budget, ...] = outer.budgets if outer else ()
        self.listeners: tuple[Callable[[Event], None], ...] = outer.listeners if outer else ()
        self.rerun: Rerunner | None = outer.rerun if outer else None
        self.clock: SkippingClock | None = outer.clock if outer else None  # inside a rerun's race or timeout
        self.task_clock: SkippingClock | None = None  # the one for the tasks that its own code starts
        self.opened_at: float = outer.opened_at if outer else 0.0  # on that clock
        self.earlier: Call | None = outer.earlier if outer else None  # this call in the run that is run again
        self.fresh: bool = outer.fresh if outer else False  # nothing recorded may answer for it

    @property
    def over(self) -> bool:
        """Whether code that runs here has been abandoned."""
        return self.run.stopped or self.call.frame is None

    def fork(self) -> "Frame":
        branch = Frame(self.run, self)
        self.count += 1
        branch.call, branch.result, branch.chosen = self.call, self.result, self.chosen
        branch.prefix = f"{self.prefix}{self.count}."
        branch.place = self.next_place()
        if self.rerun and not self.clock:
            branch.clock = self.task_clock = self.task_clock or self.new_clock()
        return branch

    @contextlib.contextmanager
    def rerunning(self, rerun: Rerunner | None) -> Iterator[None]:
        """The call that is opened in this block is a rerun, inside a run that need not be one."""
        own, self.rerun = self.rerun, rerun or self.rerun
        try:
            yield
        finally:
            self.rerun = own

    def new_clock(self) -> SkippingClock:
        later = self.earlier.children[len(self.call.children) :] if self.earlier else []
        return SkippingClock(self.run.loop, self.call, later[0].start if later else math.inf)

    def next_place(self) -> tuple[int, ...]:
        self.forks += 1
        return (*self.place, self.forks)

    def open(self, step: StepInterface, input: Any) -> "tuple[Frame, Any]":
        """Record the start of a call below this one. Gives its frame and its plain input."""
        run = self.run
        if self.depth >= MAX_DEPTH:
            raise NestingError(
                f"Steps are nested more than {MAX_DEPTH} deep at {step.name!r}, which is the limit. "
                "If a step calls itself, give it a case that ends, or use loop()."
            )
        value, sources = unwrap(input)
        parent = self.call if self.depth else None
        actor = actor_of(step, run.actors)
        if sources and not (parent and all(_root_of(each) is run.root.frame.call for each in sources)):
            sources = [each for each in sources if parent and _root_of(each) is run.root.frame.call]
        if self.chosen and self.chosen[1] in (step.name, actor):
            sources = (*sources, self.chosen[0])
        if parent and not sources:
            sources = (parent,) if parent.has_row else parent.sources
        self.count += 1
        call_id = f"{self.prefix}{self.count}"
        text, data, files = capture(value)
        call = Call(
            call_id, step.name, kind_of(step), actor, parent, run.now(), text, sources, input_data=data
        )
        call.files = files or ()
        if call.kind == "tool":  # before a rerun looks for its earlier call
            step.describe_plan(call)
        frame = call.frame = Frame(run, self)
        frame.call, frame.result = call, Result(call, run.began)
        frame.prefix, frame.depth = call_id + ".", self.depth + 1
        if type(sources) is ItemSources and sources.value_id == id(value):
            frame.item_sources = sources.of_item
        if parent:
            parent.children.append(call)
            if self is not parent.frame:
                frame.task = self.task
        if frame.clock:
            frame.opened_at = frame.clock.time()
            frame.clock.opened(call)
        if frame.rerun:
            frame.rerun.opened(frame)
        return frame, value

    def count_reported(self, attempt: Attempt) -> None:
        """A request that a user's function made by other means."""
        self.call.attempts = (*self.call.attempts, attempt)
        self.call.marks.reported = True
        self.call.add_usage(attempt.tokens_in, attempt.tokens_out, attempt.cost)
        if self.call.frame is not None and self.run.pending_error is None:
            self.run.reporting.add(self.call)
        for budget in self.budgets:
            if error := budget._refusal(free=attempt.cost == 0):  # one of ours would not have been sent
                self.run.end_after_requests(error)
            budget.spent.calls += 1
            budget.spent._add(attempt)

    def emit(self, type: str, data: Any) -> None:
        if self.listeners:
            call = self.call
            event = Event(type, call.name, data, call.id, call.parent.id if call.parent else None, call.kind)
            for listener in self.listeners:
                listener(event)

    async def perform(self, step: StepInterface, value: Any) -> Result:
        """Run the step and close its call. An ordinary failure is in the result, not raised."""
        outer, trial = FRAME.get(), self.run.trial
        FRAME.set(self)
        try:
            stand_in: Awaitable[Any] | None
            if self.rerun:
                stand_in = self.rerun.perform(self, step, value)
            else:
                stand_in = trial.stand_in(step, self, value) if trial and trial.stand_in else None
            output = await (stand_in or step.execute(value))
            if type(output) is Result and isinstance(output.error, Exception):
                raise output.error
        except GeneratorExit:  # being collected, in whatever context happens to be current
            raise
        except asyncio.CancelledError:
            FRAME.set(outer)
            task = asyncio.current_task()
            if task and not task.cancelling() and not self.over:  # nobody asked: it is the step's own failure
                self.close("failed", RunCancelledError(f"{step.name} awaited something that was cancelled."))
                return self.result
            self.close("cancelled")
            raise
        except BaseException as error:
            FRAME.set(outer)
            if self.call.frame is None:
                raise asyncio.CancelledError from None
            if isinstance(error, RunEndingError | MemoryError) or not isinstance(error, Exception):
                self.close("failed", error)
                self.run.abort(error)
                raise asyncio.CancelledError from None
            self.close("timeout" if isinstance(error, TimeoutError) else "failed", error)
            return self.result
        FRAME.set(outer)
        call = self.call
        if call.frame is None:
            raise asyncio.CancelledError
        self.result.output, outlets = unwrap(output)
        call.output, call.data, files = capture(self.result.output)
        if files:
            call.files = files_of(*call.files, *files)
        if outlets:
            call.outlets = outlets
        self.close("ok")
        return self.result

    def close(self, status: str, error: BaseException | None = None) -> None:
        """Make the call's row final, and cancel whatever still runs below it."""
        call = self.call
        if call.frame is None:
            return
        call.frame = None
        if self.run.pending_error and call.parent is None and status != "cancelled":
            status, error = "failed", self.run.pending_error
            self.result.output = call.output = call.data = None
        # A pattern has no row, so the rows that were running inside it show its timeout.
        below = (status, error) if status == "timeout" and not call.has_row else ("cancelled", None)
        for child in call.children:
            if (inner := child.frame) is not None:
                if below[0] == "timeout":
                    child.marks.timeout = call.marks.timeout
                if inner.member is not self.member:
                    inner.member.cut(*below)
                    continue
                inner.close(*below)
                if inner.task:
                    self.run.cancel_task(inner.task)
        if not call.cached:  # a replayed row keeps its recorded time
            call.seconds = self.run.now() - call.start
        if self.clock:
            if call.cached and (status == "cancelled" or call.marks.timeout is not None):
                call.seconds = self.clock.time() - self.opened_at
            self.clock.closed(call)
        if call.attempts and call.attempts[-1].error == UNFINISHED:
            call.attempts[-1].seconds = self.run.now() - call.attempts[-1].start
        call.status = status
        if call.marks.reported:
            self.run.reporting.discard(call)
            self.run.end_if_drained()
        if error is not None:
            self.result.error = call.original = error
            call.error = describe(error)
        if self.listeners:
            if status == "ok":
                self.emit("completed", self.result.output)
            else:
                self.emit("failed", error or asyncio.CancelledError())


def _root_of(call: Call) -> Call:
    while call.parent is not None:
        call = call.parent
    return call


def current_frame(user: str = "This") -> Frame:
    frame: Frame | None = FRAME.get()
    if frame is None:
        raise AgentLabError(f"{user} works only inside a running step. Wrap your code in @agentlab.step.")
    return frame


async def refuse_if_over(frame: Frame) -> None:
    if frame.over:
        await asyncio.sleep(0)  # so that code which swallows this in a loop cannot block all else
        raise asyncio.CancelledError
