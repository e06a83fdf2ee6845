"""Judging what a quorum's members did by another rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from agentlab.core.record import FAILURES, SUCCESSES, Call
from agentlab.lab.timing import clock_seconds, timeout_met


@dataclass(frozen=True, slots=True)
class Fate:
    """How a member ended. With `ok` None it was cut off, and all we know is that it takes over `seconds`."""

    name: str
    ok: bool | None
    seconds: float


@dataclass(frozen=True, slots=True)
class Verdict:
    held: bool | None
    achieved: int  # for certain
    seconds: float  # NaN where the record cannot tell
    unknown: list[Fate]


def fates(quorum: Call) -> list[Fate]:
    assert quorum.tally is not None
    timeout, found = quorum.tally.timeout, []
    for member in quorum.ordered_children():
        # Members start a moment apart, which must not change the order in which they ended.
        seconds, met = member.start - quorum.children[0].start + clock_seconds(member), timeout_met(member)
        if timeout is not None and met == float(f"{timeout:g}"):
            found.append(Fate(member.name, None, timeout))
            continue
        if timeout is not None:  # a busy loop can let it end a moment late, and still in time
            seconds = min(seconds, math.nextafter(timeout, 0))
        ended = member.status in (*SUCCESSES, *FAILURES)
        found.append(Fate(member.name, member.status in SUCCESSES if ended else None, seconds))
    # One that was cancelled outlasted those that ended, though replayed times may not show it.
    last = max((fate.seconds for fate in found if fate.ok is not None), default=0.0)
    return [
        Fate(fate.name, None, max(fate.seconds, last)) if fate.ok is None and not member.queued else fate
        for fate, member in zip(found, quorum.ordered_children(), strict=True)
    ]


def judge(members: Sequence[Fate], needed: int, timeout: float | None, wait: str) -> Verdict:
    limit = math.inf if timeout is None else timeout
    members = [Fate(fate.name, False, limit) if fate.seconds >= limit else fate for fate in members]
    unknown = [fate for fate in members if fate.ok is None]
    achieved, spare, seconds = 0, len(members) - needed, 0.0
    decided = False
    for fate in sorted((fate for fate in members if fate.ok is not None), key=lambda fate: fate.seconds):
        achieved, spare, seconds = achieved + bool(fate.ok), spare - (not fate.ok), fate.seconds
        decided = achieved >= needed or spare < 0
        if decided and wait == "quorum":
            unknown = [each for each in unknown if each.seconds < seconds]
            break
    held = achieved >= needed if decided or spare < 0 else None
    return Verdict(held, achieved, math.nan if unknown else seconds, unknown)
