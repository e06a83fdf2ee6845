"""A call in a task of its own, which can be timed out or cut off without waiting for it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context, copy_context
from typing import Any

from agentlab.core.errors import RunCancelledError
from agentlab.core.frame import Frame, current_frame, refuse_if_over
from agentlab.core.interface import StepInterface
from agentlab.core.result import Result
from agentlab.core.skipping_clock import Timer


class Member:
    __slots__ = (
        "_busy", "_clock", "_deadline", "_paused_at", "_timer", "_waiting", "ended", "frame", "group", "on_end",
        "outer", "requests", "step", "timeout", "value",
    )  # fmt: skip

    def __init__(
        self,
        outer: Frame,
        step: StepInterface,
        input: Any,
        on_end: "Callable[[Member], None]",
        timeout: float | None = None,
        group: "TimedGroup | None" = None,
    ) -> None:
        self.frame, self.value = outer.open(step, input)
        self.frame.place = outer.next_place()
        self.frame.member = self
        self.outer = outer.member
        self.step = step
        self.on_end = on_end
        self.timeout = timeout
        self.group = group
        self.ended = False
        self.requests: list[Any] = []  # the cache's notes on requests made inside it
        self._waiting = self._busy = 0
        self._paused_at: float | None = None
        self._clock = self.frame.clock or self.frame.run.loop
        self._timer: asyncio.TimerHandle | Timer | None = None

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
            call.marks.timeout = self.timeout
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
            self.frame.call.queued += self._clock.time() - self._paused_at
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

    def lineage(self) -> "Iterator[Member]":
        """This member and those that enclose it."""
        member: Member | None = self
        while member is not None:
            yield member
            member = member.outer

    def _count(self, waiting: int, busy: int) -> None:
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
            self.frame.call.queued += pause
            if self.timeout is not None:
                self._deadline += pause
                self._timer = clock.call_at(self._deadline, self.time_out)


class Activity:
    """Tells the enclosing timeouts that a request waits in our queues, or is being worked on."""

    __slots__ = ("_busy", "_members", "_waiting")

    def __init__(self, frame: Frame, *, waiting: bool) -> None:
        self._members = None if frame.run.trial else frame.member  # a simulation has no queues
        self._waiting, self._busy = int(waiting), int(not waiting)

    def _count(self, sign: int) -> None:
        for member in self._members.lineage() if self._members else ():
            member._count(sign * self._waiting, sign * self._busy)

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *exception: object) -> None:
        self._count(-1)


class TimedGroup:
    """Members whose status depends on timing. The cache records who was cut, to cut them again."""

    __slots__ = ("held_back", "members", "needed", "rule")

    def __init__(self, rule: object, needed: int = 1) -> None:
        self.rule = rule
        self.needed = needed
        self.members: list[Member] = []
        self.held_back: dict[Member, tuple[str, asyncio.Event]] = {}

    async def hold_back(self, member: Member, status: str) -> None:
        """Hold back a member that lost before. Returns only if the others cannot do without it."""
        _, turn = self.held_back.setdefault(member, (status, asyncio.Event()))
        self.settle()
        member._count(1, 0)  # only its own timeout stands still, since the others may hang
        try:
            await turn.wait()
        finally:
            member._count(-1, 0)

    def settle(self) -> None:
        if all(member.ended or member in self.held_back for member in self.members):
            held = sum(member.frame.result.ok for member in self.members) >= self.needed
            for member, (_, turn) in list(self.held_back.items()):
                if held:
                    self.dismiss(member)
                else:
                    del self.held_back[member]
                    turn.set()

    def dismiss(self, member: Member) -> None:
        if member in self.held_back and self.held_back[member][0] == "timeout":
            member.time_out()
        else:
            member.cut("cancelled", None)

    def conclude(self) -> None:
        for member in self.members:
            if member.requests and member.frame.call.status in ("timeout", "cancelled"):
                for request in [each for each in member.requests if each.open] or member.requests[-1:]:
                    request.record_cut(member)
        self.members = []


async def run_members(
    jobs: "Iterable[tuple[StepInterface, Any]]",
    *,
    window: int | None = None,
    timeout: float | None = None,
    group: TimedGroup | None = None,
    items: Iterable[int] = (),
    enough: Callable[[Result], bool] | None = None,
) -> list[Result]:
    """Run the jobs at once, at most `window` at a time, and give their results in order.

    `items` gives each job its position in a table.
    `enough` sees each result as it comes; when it says so, the rest are cancelled.
    """
    frame = current_frame()
    await refuse_if_over(frame)
    if frame.rerun:
        await frame.rerun.before_calls(frame)
    clock, outer_clock = frame.clock, frame.clock
    if frame.rerun and group and not clock:
        clock = frame.new_clock()
    pending, positions, of_item = iter(jobs), iter(items), frame.item_sources
    context = copy_context()  # later jobs start from an earlier one's task, and must not inherit from it
    results: list[Result] = []
    running: dict[Member, None] = {}
    done, batch = frame.run.loop.create_future(), frame.count + 1

    def launch() -> None:
        for step, input in pending:
            frame.clock = clock  # for the members alone
            member = Member(frame, step, input, ended, timeout, group)
            frame.clock = outer_clock
            results.append(member.frame.result)
            running[member] = None
            if group:
                group.members.append(member)
            call = member.frame.call
            call.item, call.marks.batch = next(positions, None), batch
            if call.item is not None and call.item < len(of_item) and call.sources is frame.call.sources:
                call.sources = behind.producers if (behind := of_item[call.item]) else call.sources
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
            elif group and group.held_back:
                group.settle()

    def cancel_rest() -> None:
        for member in list(running):
            if group:
                group.dismiss(member)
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
    if group:
        group.conclude()
    return results
