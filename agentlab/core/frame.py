"""Opening, running and closing one call."""

import asyncio
import contextlib
import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from agentlab.core.budget import Budget, charge, refusal
from agentlab.core.clock import Clock
from agentlab.core.errors import AgentLabError, NestingError, RunCancelledError, RunEndingError
from agentlab.core.fingerprint import Fingerprint, is_ours, member_parts, reports_usage
from agentlab.core.input_copies import input_copy
from agentlab.core.interceptors import Interceptor, Interceptors, through
from agentlab.core.interface import StepInterface
from agentlab.core.loop import FRAME
from agentlab.core.result import ItemSources, Result, unwrap
from agentlab.core.run import Cuttable, Run
from agentlab.record.calls import KINDS, MAX_DEPTH, Attempt, Call
from agentlab.record.text import capture
from agentlab.record.writer import add_attempt, add_usage, adopt, end_call, write, write_output
from agentlab.store.typed_values import is_json, only_the_type, typed_form

# Characters. A longer value keeps its types only as a run's input, or where it was paid for.
_LONGEST_TYPED = 20_000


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


def actor_of(step: StepInterface, actors: dict[int, Any]) -> int:
    """A number for the object behind a step. `actors` keeps the object alive, so that it stays unique."""
    thing = step.graph_identity()
    actors[key := identity_of(thing)] = thing
    return key


def identity_of(thing: Any) -> int:
    # Each access to a bound method makes a new object.
    return hash((id(thing.__self__), id(thing.__func__))) if type(thing) is MethodType else id(thing)


class _PaidFunctions(dict[int, tuple[Any, bool]]):
    """Whether each function of a run reports usage. It is held, so that its id stays its own."""


def kind_of(step: StepInterface) -> str:
    kind = step.kind  # a user's subclass may have a `kind` that means something else
    return kind if type(kind) is str and kind in KINDS else "function"


class Frame:
    """The running state of a call, or of one task inside it."""

    __slots__ = (
        "budgets", "call", "chosen", "clock", "count", "depth", "forks", "in_agent", "interceptors",
        "item_sources", "listeners", "member", "place", "prefix", "replacements", "result", "run", "streamed",
        "task",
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
        self.in_agent: bool = outer.in_agent if outer else False  # so that a function here is a tool
        self.member: Cuttable | None = outer.member if outer else None
        self.budgets: tuple[Budget, ...] = outer.budgets if outer else ()
        self.listeners: tuple[Callable[[Event], None], ...] = outer.listeners if outer else ()
        self.interceptors: Interceptors | None = outer.interceptors if outer else None
        self.replacements: Any = outer.replacements if outer else None
        self.clock: Clock = outer.clock if outer else run.clock  # of the timeouts and races around it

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
        if self.interceptors:
            branch.clock = self.clock_for(own_tasks=True)
        return branch

    def clock_for(self, *, own_tasks: bool) -> Clock:
        """The clock of the calls that are started side by side from here."""
        if self.interceptors and self.clock is self.run.clock:
            for hook in self.interceptors.clock_for:
                if clock := hook(self.call, own_tasks=own_tasks):
                    return clock  # type: ignore[no-any-return]
        return self.clock

    def next_place(self) -> tuple[int, ...]:
        self.forks += 1
        return (*self.place, self.forks)

    async def before_calls(self) -> None:
        for hook in self.interceptors.before_calls if self.interceptors else ():
            await hook(self.call)

    def in_place_of(self, step: StepInterface) -> StepInterface:
        """The step to call from here, which is another if `replace` says so."""
        return self.replacements.in_place_of(step, self.run.state) if self.replacements else step

    def open(
        self,
        step: StepInterface,
        input: Any,
        adding: Sequence[Interceptor] = (),
        clock: Clock | None = None,
        item: int | None = None,
    ) -> "tuple[Frame, Any]":
        """Record the start of a call below this one. Gives its frame and its plain input.

        `adding` are interceptors for that call and those below it. `item` is its position in a table.
        """
        run = self.run
        if self.depth >= MAX_DEPTH:
            raise NestingError(
                f"Steps are nested more than {MAX_DEPTH} deep at {step.name!r}, which is the limit. "
                "If a step calls itself, give it a case that ends, or use loop()."
            )
        value, sources = unwrap(input)
        parent = self.call if self.depth else None
        actor = actor_of(step, run.actors)
        if sources and not (parent and all(_root_of(each) is run.root.call for each in sources)):
            sources = [each for each in sources if parent and _root_of(each) is run.root.call]
        if self.chosen and self.chosen[1] in (step.name, actor):
            sources = (*sources, self.chosen[0])
        if parent and not sources:
            sources = (parent,) if parent.has_row else parent.sources
        self.count += 1
        call_id = f"{self.prefix}{self.count}"
        text, data, files = capture(value)
        frame = Frame(run, self)
        call = Call(
            call_id, step.name, kind_of(step), actor, parent, run.now(), text, sources,
            input_data=data, item=item, files=files or (), frame=frame,
            exact_input=None if type(value) is str else _typed(value, text, always=parent is None),
        )  # fmt: skip
        if call.kind == "tool":  # so that the interceptors know its server
            step.describe_plan(call)
        frame.call, frame.result = call, Result(call, run.began)
        frame.result._source_ = step, run.settings
        frame.prefix, frame.depth = call_id + ".", self.depth + 1
        if type(sources) is ItemSources and sources.value_id == id(value):
            frame.item_sources = sources.of_item
        if parent:
            adopt(call)
            frame.in_agent = self.in_agent or parent.kind == "agent"
            if self is not parent.frame:
                frame.task = self.task
        if clock:
            frame.clock = clock
        if frame.clock is not run.clock:
            frame.clock.opened(call)
        if step._replacements_:
            frame.replacements = step._replacements_
            adding = [*adding, frame.replacements] if frame.replacements.awaited else adding
        if adding:
            frame.interceptors = Interceptors(
                [*adding, *(self.interceptors.chain if self.interceptors else ())]
            )
        if frame.interceptors:
            for hook in frame.interceptors.opened:
                hook(call)
        return frame, value

    def count_reported(self, attempt: Attempt) -> None:
        """A request that a user's function made by other means."""
        add_attempt(self.call, attempt)
        write(self.call, reports=self.call.marks.reports + 1)
        add_usage(self.call, attempt.tokens_in, attempt.tokens_out, attempt.cost)
        if self.call.frame is not None and self.run.pending_error is None:
            self.run.under_way.add(self.call)
        for budget in self.budgets:
            if error := refusal(budget, free=attempt.cost == 0):  # one of ours would not have been sent
                self.run.end_after_requests(error)
            budget.spent.calls += 1
            charge(budget, attempt)

    def emit(self, type: str, data: Any) -> None:
        if self.listeners:
            call = self.call
            event = Event(type, call.name, data, call.id, call.parent.id if call.parent else None, call.kind)
            for listener in self.listeners:
                listener(event)

    async def take_effect(self, step: StepInterface, work: Callable[[], Awaitable[Any]]) -> Any:
        """Run a tool's own function, and note in the record that it began and which version of it ran."""
        run, call = self.run, self.call
        await refuse_if_over(self)
        if not step.read_only:
            if run.pending_error:
                await run.await_end(call)
            run.under_way.add(call)
        fingerprint = Fingerprint(step._code_())
        write(call, effect="read" if step.read_only else "action", fingerprint=fingerprint.parts)
        approvals = len(call.children)
        try:
            return await work()
        finally:
            write(call, fingerprint=fingerprint.without_state() | self._members(approvals))

    def _members(self, first: int = 0) -> dict[str, str]:
        names = (each.name for child in self.call.children[first:] for each in child.walk())
        return member_parts(names, self.replacements)

    def execute(self, step: StepInterface, value: Any) -> Awaitable[Any]:
        """The step's own work, past all interceptors."""
        if type(value) is not str and not is_ours(type(step).execute):
            value = input_copy(value)
        if self.in_agent and self.call.kind == "function":
            return self.take_effect(step, lambda: step.execute(value))
        if self.call.kind == "function" and not self.run.clock.virtual and self.is_paid(step._code_()):
            return self._paid_work(step, value)
        return step.execute(value)

    def is_paid(self, function: Any) -> bool:
        known = self.run.state(_PaidFunctions)
        if (key := identity_of(function)) not in known:
            known[key] = function, reports_usage(function)
        return known[key][1]

    async def _paid_work(self, step: StepInterface, value: Any) -> Any:
        """Its settings are looked at before and after, as a tool's are, to tell them from its state."""
        fingerprint = Fingerprint(step._code_())
        try:
            return await step.execute(value)
        finally:
            settings = fingerprint.without_state()
            if self.call.marks.reports:
                write(self.call, fingerprint=settings | self._members())

    def _intercepted(self, step: StepInterface, value: Any) -> Awaitable[Any]:
        chain, call = self.interceptors, self.call

        def innermost() -> Awaitable[Any]:
            for hook in chain.stand_in if chain else ():
                if (stand_in := hook(call, step, value)) is not None:
                    return stand_in  # type: ignore[no-any-return]
            return self.execute(step, value)

        hooks = chain.around_call if chain else []
        if step._interceptors_:
            hooks = [*hooks, *(each.around_call for each in step._interceptors_)]
        return through(hooks, innermost, call, step, value)

    async def perform(self, step: StepInterface, value: Any) -> Result:
        """Run the step and close its call. An ordinary failure is in the result, not raised."""
        outer = FRAME.get()
        FRAME.set(self)
        try:
            plain = not (self.interceptors or step._interceptors_)
            output = await (self.execute(step, value) if plain else self._intercepted(step, value))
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
        if self.call.frame is None:
            raise asyncio.CancelledError
        self.result.output, outlets = unwrap(output)
        if self.call.output is None:  # a reused call has it already, in the very words of the earlier one
            self._keep(self.result.output)
        if outlets:
            write(self.call, outlets=outlets)
        self.close("ok")
        return self.result

    def _keep(self, output: Any) -> None:
        call = self.call
        write_output(call, output)
        if type(output) is str or call.kind not in ("function", "tool", "human") or call.origin == "edited":
            return
        reusable = bool(call.marks.effect or call.marks.reports)
        write(call, exact_output=_typed(output, call.output or "", always=reusable))
        if reusable and call.exact_output:
            write(call, original=own_copy(output))

    def close(self, status: str, error: BaseException | None = None) -> None:
        """Make the call's row final, and cancel whatever still runs below it."""
        call, run = self.call, self.run
        if call.frame is None:
            return
        call.frame = None
        if run.pending_error and call.parent is None and status != "cancelled":
            status, error = "failed", run.pending_error
            self.result.output = None
        # A pattern has no row, so the rows that were running inside it show its timeout.
        below = (status, error) if status == "timeout" and not call.has_row else ("cancelled", None)
        for child in call.children:
            if (inner := child.frame) is not None:
                if below[0] == "timeout":
                    write(child, timeout=call.marks.timeout)
                if inner.member is not self.member:
                    inner.member.cut(*below)
                    continue
                inner.close(*below)
                if inner.task:
                    run.cancel_task(inner.task)
        end_call(call, status, error, run.now())
        if self.clock is not run.clock:
            self.clock.closed(call)
        if call.marks.reports and call.marks.fingerprint is None:
            fixed = Fingerprint(self.result._source_[0]._code_(), only_fixed=True).parts
            write(call, fingerprint=fixed | self._members())
        if run.under_way and call in run.under_way:
            run.under_way.remove(call)
            run.end_if_drained()
        if error is not None:
            self.result.error = error
        if self.interceptors:
            for hook in self.interceptors.closed:
                hook(call)
        if self.listeners:
            if status == "ok":
                self.emit("completed", self.result.output)
            else:
                self.emit("failed", error or asyncio.CancelledError())


def _typed(value: Any, text: str, *, always: bool) -> str | None:
    if always or len(text) <= _LONGEST_TYPED:
        return typed_form(value)
    return None if is_json(value) else only_the_type(value)


def own_copy(value: Any) -> Any:
    """A copy that later changes of the value do not reach. What cannot be copied is given as it is."""
    with contextlib.suppress(Exception):
        return copy.deepcopy(value)
    return value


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
