"""A call in a task of its own, which can be timed out or cut off without waiting for it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context, copy_context
from typing import Any, Protocol, cast

from agentlab.core.clock import Clock, Timer
from agentlab.core.errors import RunCancelledError
from agentlab.core.frame import Frame, current_frame, refuse_if_over
from agentlab.core.interceptors import Interceptor
from agentlab.core.interface import StepInterface
from agentlab.core.result import Result
from agentlab.record.writer import write


class Member:
    __slots__ = (
        "_busy", "_clock", "_deadline", "_paused_at", "_timer", "_waiting", "call", "ended", "frame", "group",
        "on_end", "outer", "step", "timeout", "value",
    )  # fmt: skip

    def __init__(
        self,
        outer: Frame,
        step: StepInterface,
        input: Any,
        on_end: "Callable[[Member], None]",
        timeout: float | None = None,
        group: "TimedGroup | None" = None,
        *,
        adding: Sequence[Interceptor] = (),
        clock: Clock | None = None,
        item: int | None = None,
    ) -> None:
        step = outer.in_place_of(step)
        self.frame, self.value = outer.open(step, input, adding, clock, item)
        self.frame.place = outer.next_place()
        self.frame.member = self
        self.call = self.frame.call
        self.outer = cast("Member | None", outer.member)
        self.step = step
        self.on_end = on_end
        self.timeout = timeout
        self.group = group
        self.ended = False
        self._waiting = self._busy = 0
        self._paused_at: float | None = None
        self._clock = self.frame.clock
        self._timer: Timer | None = None

    def start(self, context: Context | None = None) -> None:
        if self.ended:
            return
        frame, loop = self.frame, self.frame.run.loop
        frame.emit("started", self.value)
        frame.task = asyncio.Task(self._main(), loop=loop, context=context)
        if self.timeout is not None:
            self._deadline = self._clock.time() + self.timeout
            self._timer = self._clock.call_at(self._deadline, self.time_out)

    async def _main(self) -> None:
        frame = self.frame
        try:
            await frame.perform(self.step, self.value)
        except asyncio.CancelledError:
            if not self.ended and frame.result.error is None:
                frame.result.error = RunCancelledError(f"{frame.call.name} was cancelled from inside.")
        self._end()

    def time_out(self) -> None:
        call = self.frame.call
        cause = f" (injected {fault})" if (fault := call.marks.injected) else ""
        message = f"{call.name} gave no answer within its timeout of {self.timeout:g} s{cause}."
        if not self.ended:
            write(call, timeout=self.timeout)
        self.cut("timeout", TimeoutError(message))

    def cut(self, status: str, error: BaseException | None) -> None:
        """End it now. Its task is cancelled, and abandoned if it will not stop."""
        if self.ended:
            return
        frame = self.frame
        frame.close(status, error)
        if frame.result.error is None and not frame.result.ok:
            frame.result.error = RunCancelledError(f"{frame.call.name} was cancelled.")
        if frame.task:
            frame.run.cancel_task(frame.task)
        self._end()

    def _end(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self._timer:
            self._timer.cancel()
        if self._paused_at is not None:
            write(self.call, queued=self.call.queued + self._clock.time() - self._paused_at)
        self.frame.task = self.value = self._timer = None
        self.frame.member = None  # without this cycle, a long MapReduce leaves the collector less to do
        self.on_end(self)

    def extend_timeout(self, seconds: float) -> None:
        """Only while the timeout stands still."""
        if self.timeout is not None:
            self._deadline += seconds

    def spend(self, seconds: float) -> bool:
        """Take the seconds off its timeout instead of letting them pass. False if it would run out."""
        if self.timeout is None:
            return True
        if self._paused_at is not None or not self._timer or self._clock.time() + seconds >= self._deadline:
            return False
        self._timer.cancel()
        self._deadline -= seconds
        self._timer = self._clock.call_at(self._deadline, self.time_out)
        return True

    def count_activity(self, waiting: int, busy: int) -> None:
        """The timeout stands still while a request of the member waits in our own queues."""
        self._waiting += waiting
        self._busy += busy
        if self.ended or self.group is None or not (self._waiting or self._paused_at is not None):
            return
        clock = self._clock
        if self._timer:
            self._timer.cancel()
        if self._waiting:
            self._paused_at = clock.time() if self._paused_at is None else self._paused_at
            if self._busy and self.timeout is not None:  # or one that hangs would keep the others waiting
                self._timer = clock.call_later(self.timeout, self.time_out)
        elif self._paused_at is not None:
            pause, self._paused_at = clock.time() - self._paused_at, None
            write(self.call, queued=self.call.queued + pause)
            if self.timeout is not None:
                self._deadline += pause
                self._timer = clock.call_at(self._deadline, self.time_out)


def members_around(frame: Frame) -> Iterator[Member]:
    """The member in whose task the frame runs, and those that enclose it."""
    member = cast("Member | None", frame.member)
    while member is not None:
        yield member
        member = member.outer


class Activity:
    """Tells the enclosing timeouts that a request waits in our queues, or is being worked on."""

    __slots__ = ("_busy", "_members", "_waiting")

    def __init__(self, frame: Frame, *, waiting: bool) -> None:
        # Only the members of a group have a timeout.
        self._members = [member for member in members_around(frame) if member.group is not None]
        self._waiting, self._busy = int(waiting), int(not waiting)

    def _count(self, sign: int) -> None:
        for member in self._members:
            member.count_activity(sign * self._waiting, sign * self._busy)

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *exception: object) -> None:
        self._count(-1)


class Referee(Protocol):
    """Has a say in how the members of a group end."""

    def member_ended(self) -> None: ...

    def dismiss(self, member: Member) -> None:
        """End a member that the group no longer needs."""

    def concluded(self) -> None:
        """All have ended, and not because the group itself was cancelled."""


class TimedGroup:
    """Members whose status depends on timing. `rule` tells one such group from another."""

    __slots__ = ("members", "needed", "referee", "rule")

    def __init__(self, rule: object, needed: int = 1) -> None:
        self.rule = rule
        self.needed = needed
        self.members: list[Member] = []
        self.referee: Referee | None = None


async def run_members(
    jobs: "Iterable[tuple[StepInterface, Any]]",
    *,
    window: int | None = None,
    timeout: float | None = None,
    group: TimedGroup | None = None,
    items: Iterable[int] = (),
    enough: Callable[[Result], bool] | None = None,
    adding: Sequence[Interceptor] = (),
) -> list[Result]:
    """Run the jobs at once, at most `window` at a time, and give their results in order.

    `items` gives each job its position in a table.
    `enough` sees each result as it comes; when it says so, the rest are cancelled.
    `adding` are interceptors for the jobs.
    """
    frame = current_frame()
    await refuse_if_over(frame)
    if frame.interceptors:
        await frame.before_calls()
    clock = frame.clock_for(own_tasks=False) if group else None
    pending, positions, of_item = iter(jobs), iter(items), frame.item_sources
    context = copy_context()  # later jobs start from an earlier one's task, and must not inherit from it
    results: list[Result] = []
    running: dict[Member, None] = {}
    done, batch = frame.run.loop.create_future(), frame.count + 1

    def launch() -> None:
        for step, input in pending:
            item = next(positions, None)
            member = Member(frame, step, input, ended, timeout, group, adding=adding, clock=clock, item=item)
            results.append(member.frame.result)
            running[member] = None
            if group:
                group.members.append(member)
            call = member.call
            write(call, batch=batch)
            behind = of_item[item] if item is not None and item < len(of_item) else None
            if behind and call.sources is frame.call.sources:
                write(call, sources=behind.producers)
            member.start(context.copy())
            if len(running) == window:
                return

    def ended(member: Member) -> None:
        del running[member]
        if done.done():
            return
        if frame.over:
            done.cancel()
        elif enough and enough(member.frame.result):
            done.set_result(None)
            cancel_rest()
        else:
            if window:
                launch()
            if not running:
                done.set_result(None)
            elif group and group.referee:
                group.referee.member_ended()

    def cancel_rest() -> None:
        for member in list(running):
            if group and group.referee:
                group.referee.dismiss(member)
            else:
                member.cut("cancelled", None)

    launch()
    try:
        if running:
            await done
    except asyncio.CancelledError:
        done.cancel()
        cancel_rest()
        raise
    finally:
        # It and `ended` refer to each other, and would keep the frame alive until the next collection.
        launch = None  # type: ignore[assignment]
    if group:
        if group.referee:
            group.referee.concluded()
        group.members, group.referee = [], None
    return results
