"""Calls that a race or a timeout cut off. They end in the same way again, and are not paid for again.

A rerun knows when each call ended, and waits for that moment on a clock that skips the waiting. The cache
knows only who was cut off under which rule, and holds those members back.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol

from agentlab.core.frame import Frame, refuse_if_over
from agentlab.core.member import Activity, Member, TimedGroup, members_around
from agentlab.record.calls import Call
from agentlab.replay.skipping_clock import SkippingClock

# How much later than recorded a function may end, by chance alone.
NOISE = 0.05
# Paid work that was cut off waits longer before it is made again.
_PAID_MARGIN = 0.25
_MOST_RIVALS = 100  # among more, a near tie may fall the other way; watching them all would be quadratic


def elapsed(frame: Frame) -> float:
    """The seconds since the frame's call began."""
    clock = frame.clock
    return clock.age(frame.call) if isinstance(clock, SkippingClock) else frame.run.now() - frame.call.start


async def _sleep(frame: Frame, seconds: float) -> None:
    await frame.clock.sleep(frame.call, seconds)
    await refuse_if_over(frame)


async def pass_time(frame: Frame, seconds: float) -> None:
    """Let recorded seconds go by for the timeouts and races around the call. Nobody waits for them."""
    if isinstance(frame.clock, SkippingClock):
        member, parent = next(members_around(frame), None), frame.call.parent
        # In an outermost quorum that waits for all, the order decides nothing, and only the timeout cares.
        in_any_order = parent and frame.clock.top is parent and parent.tally and parent.tally.wait == "all"
        if not (in_any_order and member and member.frame is frame and member.spend(seconds)):
            await _sleep(frame, seconds)


def timeout_that_cut(earlier: Call) -> float | None:
    while earlier.status == "cancelled" and earlier.parent is not None:
        earlier = earlier.parent
    return earlier.marks.timeout


async def wait_to_be_cut(frame: Frame, earlier: Call, *, paid: bool) -> None:
    """For a call that was cut off in the earlier run. Returns if that does not happen again."""
    members, limit = list(members_around(frame)), timeout_that_cut(earlier)
    if limit is not None and not any(each.timeout and each.timeout <= limit * (1 + 1e-5) for each in members):
        return  # it has more time now
    ended_by = next(each for each in earlier.lineage() if each.status != "cancelled" or each.parent is None)
    races = any(each.tally and each.tally.wait == "quorum" for each in frame.call.lineage())
    if limit is None and ended_by.tally and not races:
        return  # its quorum now waits for all
    began = elapsed(frame)
    left = earlier.seconds - began
    if isinstance(clock := frame.clock, SkippingClock):  # time that it spent in queues then is not spent now
        left = max(left, earlier.start + earlier.seconds - clock.earlier_start - clock.time())
    margin = (_PAID_MARGIN if paid else NOISE) + earlier.seconds / 5
    margin = max(margin - max(frame.call.marks.delay - earlier.seconds, 0.0), 0.0)  # an injected delay counts
    await _sleep(frame, max(left, 0.0) + (0.0 if limit is None else margin))
    waited = elapsed(frame) - began
    with Activity(frame, waiting=True):
        if limit is None:
            await _sleep(frame, margin)
        for member in members:
            member.extend_timeout(waited)


async def let_rivals_catch_up(
    frame: Frame, earlier: Call, has_caught_up: Callable[[Call], bool], *, ok: bool
) -> None:
    """For a call whose end cancels others: wait a moment, until they have come as far as they did."""
    if rivals := _cancelled_with(frame, earlier, ok=ok):
        with Activity(frame, waiting=True):
            for _ in range(100):
                if all(map(has_caught_up, rivals)):
                    return
                await _sleep(frame, NOISE / 100)


def _cancelled_with(frame: Frame, earlier: Call, *, ok: bool) -> list[Call]:
    """The earlier calls whose successors would be cancelled if this call ended now."""
    parent = earlier.parent
    if parent is None or not 1 < len(parent.children) <= _MOST_RIVALS:
        return []
    task = earlier.id.rpartition(".")[0]
    if earlier.marks.batch is None and task == parent.id:  # it ran alone
        return []
    others = [each for each in parent.children if each is not earlier]
    if earlier.marks.batch is not None:
        decides = _would_cancel_the_rest(frame, parent, ok=ok)
        return [each for each in others if each.marks.batch == earlier.marks.batch] if decides else []
    # A task of the user's own, as under `gather`. What their code does next shows only in the record.
    tasks = [each for each in others if each.id.rpartition(".")[0] not in (task, parent.id)]
    decided = any(each.status == "cancelled" for each in tasks) if ok else parent.error == earlier.error
    return tasks if decided else []


def _would_cancel_the_rest(frame: Frame, earlier_parent: Call, *, ok: bool) -> bool:
    """Whether this member's end decides a race, or fails a `parallel`, under the same rule as before."""
    member, parent = next(members_around(frame), None), frame.call.parent
    if not (member and member.group and member.frame is frame and parent):
        return False
    rule, earlier_rule = parent.tally, earlier_parent.tally
    if rule is None or earlier_rule is None:
        return not ok and rule is earlier_rule and len(member.group.members) > 1
    if (rule.needed, rule.wait, earlier_rule.wait) != (earlier_rule.needed, "quorum", "quorum"):
        return False
    members = member.group.members
    failed = sum(each.ended for each in members) - rule.achieved
    return rule.verdict(rule.achieved + ok, failed + (not ok), len(members)) is not None


class SentRequest(Protocol):
    open: bool

    def record_cut(self, member: Member) -> None: ...


class HoldBack:
    """For the cache: the referee of a group in which members lost before, or may lose now."""

    def __init__(self, group: TimedGroup) -> None:
        self._group = group
        self._held: dict[Member, tuple[str, asyncio.Event]] = {}
        self.requests: dict[Member, list[SentRequest]] = {}

    @classmethod
    def of(cls, member: Member) -> "HoldBack":
        group = member.group
        assert group is not None
        if not isinstance(group.referee, HoldBack):
            group.referee = cls(group)
        return group.referee

    async def hold(self, member: Member, status: str) -> None:
        """Hold back a member that ended with this status. Returns only if the others cannot do without it."""
        _, turn = self._held.setdefault(member, (status, asyncio.Event()))
        self.member_ended()
        member.count_activity(1, 0)  # only its own timeout stands still, since the others may hang
        try:
            await turn.wait()
        finally:
            member.count_activity(-1, 0)

    def member_ended(self) -> None:
        members = self._group.members
        if self._held and all(member.ended or member in self._held for member in members):
            enough = sum(member.frame.result.ok for member in members) >= self._group.needed
            for member, (_, turn) in list(self._held.items()):
                if enough:
                    self.dismiss(member)
                else:
                    del self._held[member]
                    turn.set()

    def dismiss(self, member: Member) -> None:
        if member in self._held and self._held[member][0] == "timeout":
            member.time_out()
        else:
            member.cut("cancelled", None)

    def concluded(self) -> None:
        for member in self._group.members:
            if member.call.status in ("timeout", "cancelled") and (requests := self.requests.get(member)):
                for request in [each for each in requests if each.open] or requests[-1:]:
                    request.record_cut(member)
