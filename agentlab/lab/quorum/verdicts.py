"""Judging what a quorum's members did by another rule."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from agentlab.record.calls import FAILURES, SUCCESSES, Call
from agentlab.record.timing import clock_seconds


@dataclass(frozen=True, slots=True)
class MemberEnd:
    """How a member ended. With `ok` None it was cut off, and all we know is that it takes over `seconds`."""

    name: str
    ok: bool | None
    seconds: float
    wrong: bool = False  # it answered, but `faulty` made that a wrong answer


@dataclass(frozen=True, slots=True)
class Verdict:
    held: bool | None
    achieved: int  # for certain
    seconds: float  # NaN where the record cannot tell
    unknown: list[MemberEnd]
    at_least: float = 0.0  # `seconds`, or a lower bound of it
    at_most: float = math.inf
    right: bool = False  # whether a vote among the answers that it waited for is right


def member_ends(quorum: Call) -> list[MemberEnd]:
    assert quorum.tally is not None
    timeout, found = quorum.tally.timeout, []
    for member in quorum.ordered_children():
        # Members start a moment apart, which must not change the order in which they ended.
        seconds, met = member.start - quorum.children[0].start + clock_seconds(member), member.marks.timeout
        if timeout is not None and met is not None and f"{met:g}" == f"{timeout:g}":
            found.append(MemberEnd(member.name, None, timeout))
            continue
        if timeout is not None:  # a busy loop can let it end a moment late, and still in time
            seconds = min(seconds, math.nextafter(timeout, 0))
        cut_from_outside = met is not None and met == quorum.marks.timeout
        ended = member.status in (*SUCCESSES, *FAILURES) and not cut_from_outside
        found.append(
            MemberEnd(
                member.name,
                member.status in SUCCESSES if ended else None,
                seconds,
                member.marks.injected == "wrong",
            )
        )
    # One that was cancelled outlasted those that ended, though replayed times may not show it.
    last = max((ending.seconds for ending in found if ending.ok is not None), default=0.0)
    return [
        MemberEnd(ending.name, None, max(ending.seconds, last))
        if ending.ok is None and not member.queued
        else ending
        for ending, member in zip(found, quorum.ordered_children(), strict=True)
    ]


def judge(members: Sequence[MemberEnd], needed: int, timeout: float | None, wait: str) -> Verdict:
    limit = math.inf if timeout is None else timeout
    members = [
        MemberEnd(ending.name, False, limit) if ending.seconds >= limit else ending for ending in members
    ]
    unknown = [ending for ending in members if ending.ok is None]
    achieved, spare, seconds = 0, len(members) - needed, 0.0
    decided = False
    for ending in sorted(
        (ending for ending in members if ending.ok is not None), key=lambda ending: ending.seconds
    ):
        achieved, spare, seconds = achieved + bool(ending.ok), spare - (not ending.ok), ending.seconds
        decided = achieved >= needed or spare < 0
        if decided and wait == "quorum":
            unknown = [each for each in unknown if each.seconds < seconds]
            break
    held = achieved >= needed if decided or spare < 0 else None
    bounds = [seconds, *(each.seconds for each in unknown)]
    at_least = max(bounds)
    if wait == "quorum" and unknown:  # any of them might decide it
        at_least = min(bounds if decided else bounds[1:])
    # The wrong answers agree, and a tie goes to the earliest member, as in Consensus.
    votes = Counter(each.wrong for each in members if each.ok and each.seconds <= seconds)
    right = bool(held) and not votes.most_common(1)[0][0]
    at_most = seconds if not unknown or (decided and wait == "quorum") else limit
    return Verdict(held, achieved, math.nan if unknown else seconds, unknown, at_least, at_most, right)
