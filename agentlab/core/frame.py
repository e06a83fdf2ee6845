"""Opening, running and closing one call. Everything that enters the record passes through here."""

import asyncio
import inspect
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentlab.core.budget import Budget
from agentlab.core.errors import AgentLabError, NestingError, RunCancelledError, RunEndingError
from agentlab.core.interface import StepInterface
from agentlab.core.loop import FRAME
from agentlab.core.result import Result, unwrap
from agentlab.core.settings import Settings
from agentlab.record.calls import KINDS, MAX_DEPTH, UNFINISHED, Call
from agentlab.record.text import describe, snapshot

if TYPE_CHECKING:
    from agentlab.core.member import Member

# Cancelled tasks that have not stopped yet; asyncio itself holds only weak references.
_cancelling: "set[asyncio.Task[Any]]" = set()


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run, from `step.stream(x)`.

    `type` and its `data`: "started" (the input), "text" (a piece of a reply), "decision" (the choice),
    "completed" (the output) or "failed" (the exception). `agent` and `kind` say whose it is. `call` is
    the call's id, as in the transcript, and `parent` that of the enclosing call; patterns have ids too.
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
        self.watched = False  # by a live view, which wants replies streamed
        self.ask_caller: Callable[[Callable[[], None]], None] | None = None
        self.cancelling: set[asyncio.Task[Any]] = set()
        self.actors: dict[int, Any] = {}
        self.shared: dict[Any, Any] = {}  # for the layers above, by their own keys

    def now(self) -> float:
        return self.loop.time() - self.origin

    def abort(self, error: BaseException) -> None:
        self.stopped = True
        self.root.cut("failed" if isinstance(error, RunEndingError | MemoryError) else "cancelled", error)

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
        "budgets", "call", "chosen", "count", "depth", "forks", "listeners", "member", "place", "prefix",
        "result", "run", "streamed", "task",
    )  # fmt: skip

    call: Call
    result: Result

    def __init__(self, run: Run, outer: "Frame | None" = None) -> None:
        self.run = run
        self.prefix = ""
        self.count = self.forks = 0
        self.task: asyncio.Task[Any] | None = None  # to cancel when this call is cut short
        self.chosen: tuple[Call, Any] | None = None  # the latest decision made here, and for what
        self.streamed = ""  # the reply so far, for live views
        # `place` tells parallel branches apart, and so the samples of one prompt.
        self.place: tuple[int, ...] = outer.place if outer else ()
        self.depth: int = outer.depth if outer else 0
        self.member: Member | None = outer.member if outer else None
        self.budgets: tuple[Budget, ...] = outer.budgets if outer else ()
        self.listeners: tuple[Callable[[Event], None], ...] = outer.listeners if outer else ()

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
        return branch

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
        if sources:
            sources = (
                [source for source in sources if _root_of(source) is run.root.frame.call] if parent else ()
            )
        if self.chosen and self.chosen[1] in (step.name, actor):
            sources = (*sources, self.chosen[0])
        if parent and not sources:
            sources = (parent,) if parent.has_row else parent.sources
        self.count += 1
        id = f"{self.prefix}{self.count}"
        text, data = snapshot(value)
        call = Call(id, step.name, kind_of(step), actor, parent, run.now(), text, sources, input_data=data)
        frame = call.frame = Frame(run, self)
        frame.call, frame.result = call, Result(call, run.began)
        frame.prefix, frame.depth = id + ".", self.depth + 1
        if parent:
            parent.children.append(call)
            if self is not parent.frame:
                frame.task = self.task
        return frame, value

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
        call.output, call.data = snapshot(self.result.output)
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
        if call.attempts and call.attempts[-1].error == UNFINISHED:
            call.attempts[-1].seconds = self.run.now() - call.attempts[-1].start
        call.status = status
        if error is not None:
            self.result.error, call.error = error, describe(error)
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
