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
    ended: set[int] = set()  # of those that end at the same moment, only the first may be waited for
    for place, ending in sorted(enumerate(members), key=lambda each: each[1].seconds):
        ended.add(place)
        achieved, failed, seconds = achieved + ending.ok, failed + (not ending.ok), ending.seconds
        if wait == "quorum" and rule.verdict(achieved, failed, len(members)) is not None:
            break
    held = bool(rule.verdict(achieved, failed, len(members)))
    heard = [each for place, each in enumerate(members) if each.ok and place in ended]
    right = held and not heard[blocs([Ballot(each.wrong) for each in heard])[0][0]].wrong
    return Verdict(held, achieved, seconds, right)
