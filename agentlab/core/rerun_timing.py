"""When the calls of a rerun end, so that races and timeouts go as they did, unless something changed."""

import asyncio
from collections.abc import Callable

from agentlab.core.frame import Frame, refuse_if_over
from agentlab.core.member import Activity
from agentlab.record.calls import Call

# How much later than recorded a function may end, by chance alone.
NOISE = 0.05
# Paid work that was cut off waits longer before it is made again.
_PAID_MARGIN = 0.25


def elapsed(frame: Frame) -> float:
    """The seconds since the frame's call began."""
    return frame.clock.time() - frame.opened_at if frame.clock else frame.run.now() - frame.call.start


async def _sleep(frame: Frame, seconds: float) -> None:
    await (frame.clock.sleep(frame.call, seconds) if frame.clock else asyncio.sleep(seconds))
    await refuse_if_over(frame)


async def pass_time(frame: Frame, seconds: float) -> None:
    """Let recorded seconds go by for the timeouts and races around the call. Nobody waits for them."""
    if frame.clock and not (frame.member and _only_its_timeout_cares(frame) and frame.member.spend(seconds)):
        await _sleep(frame, seconds)


def _only_its_timeout_cares(frame: Frame) -> bool:
    """The call is itself a member of an outermost quorum that waits for all, so the order decides nothing."""
    parent = frame.call.parent
    is_member = frame.member and frame.member.frame is frame and frame.clock and frame.clock.top is parent
    return bool(is_member and parent and parent.tally and parent.tally.wait == "all")


def _timeout_that_cut(earlier: Call) -> float | None:
    while earlier.status == "cancelled" and earlier.parent is not None:
        earlier = earlier.parent
    return earlier.marks.timeout


async def wait_to_be_cut(frame: Frame, *, paid: bool) -> None:
    """For a call that was cut off in the earlier run. Returns if that does not happen again."""
    earlier, members = frame.earlier, list(frame.member.lineage() if frame.member else ())
    assert earlier is not None
    limit = _timeout_that_cut(earlier)
    if limit is not None and not any(each.timeout and each.timeout <= limit * (1 + 1e-5) for each in members):
        return  # it has more time now
    began = elapsed(frame)
    left = earlier.seconds - began
    if frame.clock:  # time that it spent in queues then has not been spent now
        left = max(left, earlier.start + earlier.seconds - frame.clock.earlier_start - frame.clock.time())
    margin = (_PAID_MARGIN if paid else NOISE) + earlier.seconds / 5
    margin = max(margin - max(frame.call.marks.delay - earlier.seconds, 0.0), 0.0)  # an injected delay counts
    await _sleep(frame, max(left, 0.0) + (0.0 if limit is None else margin))
    waited = elapsed(frame) - began
    with Activity(frame, waiting=True):
        if limit is None:
            await _sleep(frame, margin)
        for member in members:
            member.extend_timeout(waited)


async def let_others_catch_up(frame: Frame, behind: "Callable[[], bool]") -> None:
    """For the member whose end cancels others: wait a moment, until they have come as far as they did."""
    with Activity(frame, waiting=True):
        for _ in range(100):
            if not behind():
                return
            await _sleep(frame, NOISE / 100)
