"""For the sliders of `QuorumLab`: one trial in which all members were heard, judged by each rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from agentlab.patterns.voting import Ballot, blocs
from agentlab.record.calls import SUCCESSES, Call, Tally


@dataclass(frozen=True, slots=True)
class MemberEnd:
    name: str
    ok: bool
    seconds: float  # infinite if it never ends
    wrong: bool = False  # it answered, but `faulty` made that a wrong answer


@dataclass(frozen=True, slots=True)
class Verdict:
    held: bool
    achieved: int
    seconds: float
    right: bool  # whether a vote among the answers that it waited for is right


def member_ends(quorum: Call) -> list[MemberEnd]:
    return [
        MemberEnd(
            each.name,
            each.status in SUCCESSES,
            math.inf if each.status == "cancelled" else each.seconds,
            each.marks.injected == "wrong",
        )
        for each in quorum.ordered_children()
    ]


def judge(members: Sequence[MemberEnd], needed: int, wait: str) -> Verdict:
    rule, achieved, failed, seconds = Tally(needed, None, wait), 0, 0, 0.0
    for ending in sorted(members, key=lambda ending: ending.seconds):
        achieved, failed, seconds = achieved + ending.ok, failed + (not ending.ok), ending.seconds
        if wait == "quorum" and rule.verdict(achieved, failed, len(members)) is not None:
            break
    held = bool(rule.verdict(achieved, failed, len(members)))
    heard = [each for each in members if each.ok and each.seconds <= seconds]
    right = held and not heard[blocs([Ballot(each.wrong) for each in heard])[0][0]].wrong
    return Verdict(held, achieved, seconds, right)
