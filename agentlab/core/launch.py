"""Starting a run from any thread or loop, and waiting for it."""

import asyncio
import contextlib
import inspect
import queue
import threading
import warnings
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import Any

from agentlab.core.budget import Budget, used_up
from agentlab.core.clock import Clock
from agentlab.core.errors import AgentLabError, RunCancelledError, RunEndingError
from agentlab.core.frame import Event, Frame, refuse_if_over
from agentlab.core.history import file_name, history_folder, save_or_warn
from agentlab.core.interceptors import Interceptor
from agentlab.core.interface import StepInterface
from agentlab.core.loop import FRAME, background_loop, in_thread
from agentlab.core.member import Member
from agentlab.core.planning import note_planned_quorums
from agentlab.core.result import Result, checked, keep_input
from agentlab.core.run import Run
from agentlab.core.seam import replay, views
from agentlab.core.settings import Settings, check_budget, snapshot
from agentlab.record.calls import Call
from agentlab.record.host import wants_progress
from agentlab.record.questions import Question
from agentlab.record.secrets import remember_environment
from agentlab.record.stamps import Stamp
from agentlab.record.text import describe
from agentlab.record.writer import write

_TICK = 0.1  # between paints of a live view; also the time that cancelled work gets to wind up
_DONE = object()
_latest = threading.local()
_observing = ContextVar("agentlab_observing", default=False)


def last_result() -> Result | None:
    """The record of the latest run that this thread started, however it ended; None before any.

    >>> last_result().transcript
    """
    return getattr(_latest, "result", None)


def start_on(run: Run, step: StepInterface, input: Any, adding: Sequence[Interceptor]) -> Result:
    """Begin a run on its own loop, which is the current one. It is over once `run.root.ended`."""
    root = run.root = Member(Frame(run), step, input, lambda _: None, adding=adding)
    root.start()
    return root.frame.result


class Launch:
    """A step on its way: a new run, or a call that joins the caller's run from outside its task.

    `post` receives, on the run's loop, the events if wanted, jobs for the caller, and `_DONE`.
    `starter` is the call inside which a new run was started. Its budgets hold for that run too.
    """

    def __init__(
        self,
        step: StepInterface,
        input: Any,
        budget: Budget | None,
        post: Callable[[Any], None],
        *,
        outer: Frame | None,
        events: bool = False,
        attended: bool = True,
        adding: Sequence[Interceptor] = (),
        starter: Frame | None = None,
    ) -> None:
        check_budget(budget)
        self._post, self._events, self._outer = post, events, outer
        self._budgets = [budget] if budget else []
        self._borrowed = starter.budgets if starter else ()
        self._budgets += self._borrowed
        self._timers: list[asyncio.TimerHandle] = []
        self.member: Member | None = None
        self.view: Any = None
        if outer is not None:
            self.run = outer.run
            self.run.loop.call_soon_threadsafe(self._join, outer, step, input, adding)
            return
        remember_environment()
        input = step.accept_run_input(input)
        settings = snapshot()
        self.run = Run(Clock(background_loop()), settings)
        if settings.budget:
            self._budgets.append(settings.budget)
        if settings.cache or settings.cache_mode == "replay":
            adding = [*adding, replay.Cache(step)]
        self.member = self.run.root = Member(Frame(self.run), step, input, self._ended, adding=adding)
        parent = next((each.repeats for each in adding if each.repeats), None)
        write(self.member.call, stamp=Stamp(parent=parent, tags=settings.tags))
        self._folder = history_folder(settings)
        keep_input(self.member.frame.result, self.member.value)
        _latest.result = self.member.frame.result
        if attended:
            self.run.ask_caller = post
            if not events and wants_progress(self.run.settings.progress):
                self.view = views.live_view(self.member.frame.call, self.run.now)
        self.run.watched = self.view is not None or not attended
        self.run.loop.call_soon_threadsafe(self._begin, self.member)

    def _join(self, outer: Frame, step: StepInterface, input: Any, adding: Sequence[Interceptor]) -> None:
        if not outer.over:
            try:
                self.member = Member(outer, step, input, self._ended, adding=adding)
            except AgentLabError as error:
                self.run.abort(error)
            else:
                self._begin(self.member)
                return
        self._post(_DONE)

    def _begin(self, member: Member) -> None:
        frame = member.frame
        if self._events:
            frame.listeners += (self._post,)
        self._budgets = [budget for budget in dict.fromkeys(self._budgets) if budget not in frame.budgets]
        frame.budgets += tuple(self._budgets)
        for budget in self._budgets:
            if budget.seconds is not None:
                left, error = budget.seconds - budget.spent.seconds, used_up(budget, "seconds")
                if left <= 0:
                    self.run.abort(error)
                    return
                self._timers.append(self.run.loop.call_later(left, self._out_of_time, error))
        member.start()

    def _out_of_time(self, error: RunEndingError) -> None:
        """An action under way may finish, so that its outcome is known."""
        acting = any(call.marks.effect for call in self.run.under_way)
        (self.run.end_after_requests if acting else self.run.abort)(error)

    def _ended(self, member: Member) -> None:
        result = member.frame.result
        for timer in self._timers:
            timer.cancel()
        for budget in self._budgets:
            if budget not in self._borrowed:  # the starter's run counts that time
                budget.spent.seconds += self.run.now() - result.record.start
        if isinstance(result.error, AgentLabError):
            result.error.result = result
        if self._outer is None:
            if self.run.had_quorum or not result.ok:
                note_planned_quorums(member.step, result.record)
            if self.run.had_quorum:
                settings = self.run.settings
                write(
                    result.record,
                    limits=[settings.max_concurrency, settings.requests_per_minute, self.run.slots],
                )
            self._winding_up = asyncio.Task(self._wind_up(result), loop=self.run.loop)
        else:
            self._post(_DONE)

    async def _wind_up(self, result: Result) -> None:
        run = self.run
        run.stopped = True
        try:
            if run.cancelling:
                await asyncio.wait(run.cancelling, timeout=_TICK)
            if self._folder:
                name = file_name(result.started_at.timestamp(), result.name, result.id, result.record.status)
                await in_thread(save_or_warn, "run", result.save, self._folder / name)
        finally:
            if run.settings.on_result:
                await in_thread(tell_observer, run.settings, result)
            self._post(_DONE)

    def cancel(self, error: BaseException) -> None:
        """From any thread. No new call starts from this moment, even if the loop is busy."""
        if self._outer is None:
            self.run.stopped = True
            self.run.loop.call_soon_threadsafe(self.run.abort, error)
        else:
            self.run.loop.call_soon_threadsafe(self._leave)

    def _leave(self) -> None:
        if self.member:
            self.member.cut("cancelled", None)

    def outcome(self, *, raises: bool) -> Result:
        if self.member is None or (self._outer is not None and self._outer.over):
            raise asyncio.CancelledError
        result = self.member.frame.result
        if self._outer is None:
            _latest.result = result
        fatal = isinstance(result.error, MemoryError) or not isinstance(result.error, Exception | None)
        return checked(result) if raises or fatal else result

    def show(self, stage: str) -> None:
        if self.view is not None:
            getattr(self.view, stage)()


def tell_observer(settings: Settings, result: Result) -> None:
    """Give a finished run to `on_result`. It blocks, so not on the loop."""
    if settings.on_result is not None and not _observing.get():
        copy_context().run(_observe, settings.on_result, result)


def _observe(observer: Callable[[Result], object], result: Result) -> None:
    FRAME.set(None)
    _observing.set(True)  # a run that the observer starts must not call it again, for ever
    try:
        if inspect.iscoroutine(outcome := observer(result)):
            asyncio.run_coroutine_threadsafe(outcome, background_loop()).result()
    except (Exception, SystemExit) as error:
        with contextlib.suppress(Warning):  # not even a filter that makes it an error may fail the run
            warnings.warn(f"on_result failed, and the run is unaffected: {describe(error)}", stacklevel=1)


def _stopped_by(error: BaseException) -> BaseException:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return error
    return RunCancelledError("The run was cancelled. The finished work is in agentlab.last_result().")


def refuse_on_loop(blocking: str, instead: str) -> None:
    loop = asyncio._get_running_loop()
    if loop is not None and (threading.current_thread().name == "agentlab-loop" or _is_runs_loop(loop)):
        raise AgentLabError(f"{blocking} would block inside an async step. Use `await {instead}` there.")


def _is_runs_loop(loop: asyncio.AbstractEventLoop) -> bool:
    frame = FRAME.get()
    return frame is not None and frame.run.loop is loop


def run_blocking(
    step: StepInterface, input: Any, raises: bool, budget: Budget | None, adding: Sequence[Interceptor] = ()
) -> Result:
    outer: Frame | None = FRAME.get()
    if outer and (
        waited := outer.run.clock.wait_blocking(lambda: run_async(step, input, raises, budget, adding))
    ):
        return waited  # type: ignore[no-any-return]
    refuse_on_loop(".run()", "step.arun(...)")
    mailbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    launch = Launch(step, input, budget, mailbox.put, outer=outer, adding=adding)
    try:
        while True:
            try:
                message = mailbox.get(timeout=_TICK)
            except queue.Empty:
                launch.show("paint")
                continue
            if message is _DONE:
                break
            launch.show("before_question")
            message()
    except BaseException as error:
        launch.cancel(_stopped_by(error))
        with contextlib.suppress(queue.Empty):
            while mailbox.get(timeout=1.0) is not _DONE:
                pass
        raise
    finally:
        launch.show("close")
    return launch.outcome(raises=raises)


async def _follow(
    step: StepInterface,
    input: Any,
    raises: bool,
    budget: Budget | None,
    *,
    events: bool,
    adding: Sequence[Interceptor] = (),
) -> AsyncGenerator[Any, None]:
    """From a loop of the caller's: the events if wanted, then the result."""
    loop = asyncio.get_running_loop()
    mailbox: asyncio.Queue[Any] = asyncio.Queue()

    def post(message: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the caller's loop is closed
            loop.call_soon_threadsafe(mailbox.put_nowait, message)

    painter: asyncio.TimerHandle | None

    def paint() -> None:
        nonlocal painter
        launch.show("paint")
        painter = loop.call_later(_TICK, paint)

    launch = Launch(step, input, budget, post, outer=FRAME.get(), events=events, adding=adding)
    painter = loop.call_later(_TICK, paint) if launch.view else None
    try:
        while (message := await mailbox.get()) is not _DONE:
            if isinstance(message, Event):
                yield message
            else:
                launch.show("before_question")
                message()
    except BaseException as error:
        launch.cancel(_stopped_by(error))
        patience = loop.call_later(1.0, mailbox.put_nowait, _DONE)
        while await mailbox.get() is not _DONE:
            pass
        patience.cancel()
        raise
    finally:
        if painter:
            painter.cancel()
        launch.show("close")
    yield launch.outcome(raises=raises)


async def run_async(
    step: StepInterface, input: Any, raises: bool, budget: Budget | None, adding: Sequence[Interceptor] = ()
) -> Result:
    outer: Frame | None = FRAME.get()
    if outer is None or budget is not None or outer.run.loop is not asyncio.get_running_loop():
        followed = _follow(step, input, raises, budget, events=False, adding=adding)
        results: list[Result] = [last async for last in followed]
        return results[0]
    if outer.run.pending_error:
        await asyncio.sleep(0)  # steps that never wait would keep the run from ending
    if outer.over:
        await refuse_if_over(outer)
    if outer.interceptors:
        await outer.before_calls()
    try:
        step = outer.in_place_of(step)
        frame, value = outer.open(step, input, adding)
    except AgentLabError as error:
        outer.run.abort(error)
        raise asyncio.CancelledError from None
    frame.emit("started", value)
    result = await frame.perform(step, value)
    return checked(result) if raises else result


async def run_streaming(
    step: StepInterface, input: Any, raises: bool, budget: Budget | None
) -> AsyncGenerator[Event, None]:
    async with contextlib.aclosing(_follow(step, input, raises, budget, events=True)) as messages:
        async for message in messages:
            if isinstance(message, Event):
                yield message


class Handle:
    """A run in the background, from `step.start(x)`. As a cell's value it is a live view with Stop."""

    def __init__(
        self, step: StepInterface, input: Any, budget: Budget | None, adding: Sequence[Interceptor] = ()
    ) -> None:
        if (frame := FRAME.get()) and frame.run.clock.virtual:
            raise RunEndingError("start() would begin a real run inside a simulation. Use arun() there.")
        if frame and frame.interceptors:
            guards = (each.for_started_run(frame.call) for each in frame.interceptors.chain)
            adding = [*adding, *filter(None, guards)]
        self._finished: Future[None] = Future()
        self._launch = Launch(
            step,
            input,
            budget,
            self._finished.set_result,
            outer=None,
            attended=False,
            adding=adding,
            starter=frame,
        )

    @property
    def record(self) -> Call:
        """The tree of calls so far."""
        return self._launch.run.root.call

    @property
    def questions(self) -> list[Question]:
        """What a `Human` in this run is waiting to be told. Each has `.text` and `.answer(text)`."""
        return [each for each in self._launch.run.questions[:] if each.open]

    def elapsed(self) -> float:
        """The seconds since the run began.

        >>> handle.elapsed()
        """
        return self._launch.run.now()

    def wait(self, timeout: float) -> bool:
        """Wait for the run without raising its error, and say whether it has ended.

        timeout: the most seconds to wait.

        >>> handle.wait(5)
        """
        with contextlib.suppress(TimeoutError):
            self._finished.result(timeout)
        return self.done()

    def done(self) -> bool:
        """Whether the run has ended.

        >>> handle.done()
        """
        return self._finished.done()

    def cancel(self) -> None:
        """Stop the run. `result(raises=False)` then gives the work that was finished.

        >>> handle.cancel()
        """
        if not self.done():
            self._launch.cancel(
                RunCancelledError("The run was stopped. `.result(raises=False)` gives its work.")
            )

    def result(self, timeout: float | None = None, *, raises: bool = True) -> Result:
        """Wait for the run, and give its `Result`.

        timeout: the most seconds to wait before a `TimeoutError`, which leaves the run going.
        raises: with False, a failed or stopped run gives a `Result` whose `.ok` is false.

        >>> handle.result().output
        """
        if not self.done():
            refuse_on_loop(".result()", "step.arun(...)")
        try:
            while timeout is None and not self.wait(_TICK):
                for question in self.questions:  # a cell that blocks here gets no clicks from a widget
                    question.ask_at_prompt()
            self._finished.result(timeout)
        except TimeoutError:
            asking = "".join(f" It waits for an answer from {each.asker}." for each in self.questions[:1])
            raise TimeoutError(
                f"The run is still going after {timeout:g} s.{asking} Wait again, or cancel()."
            ) from None
        except KeyboardInterrupt:
            self.cancel()
            raise
        return self._launch.outcome(raises=raises)

    def __repr__(self) -> str:
        return f"<Handle {self.record.name}: {self.record.status}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return views.handle_widget(self)._repr_mimebundle_(**options)
