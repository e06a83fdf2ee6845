"""What is certain about the quorums of a played run, given the calls whose course the record cannot tell."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from agentlab.record.calls import FAILURES, SUCCESSES, Call
from agentlab.replay.as_recorded import Doubt
from agentlab.replay.cut_offs import timeout_that_cut


class Verdict(NamedTuple):
    held: bool | None
    achieved: int  # for certain
    seconds: float  # NaN where the record cannot tell
    note: str


class Outlook:
    """In the played run a call in doubt hung. It might instead have ended at any moment since, either way."""

    def __init__(self, root: Call, doubts: Mapping[Call, Doubt], slack: float) -> None:
        self._root = root
        self._stuck = (root.error or "").startswith("HangError")
        self._own = {call: doubt for call, doubt in doubts.items() if self._matters(call, doubt, slack)}
        self._inside: dict[Call, list[Doubt]] = {}  # the earliest first
        self._doubtful_children: dict[Call | None, list[Call]] = {}
        for call, doubt in sorted(self._own.items(), key=lambda each: each[1].since):
            for each in call.lineage():
                if each not in self._inside:
                    self._doubtful_children.setdefault(each.parent, []).append(each)
                self._inside.setdefault(each, []).append(doubt)

    @property
    def first_doubt(self) -> str | None:
        return self._inside[self._root][0].reason if self._inside else None

    def _end(self, call: Call) -> float:
        never = self._stuck and all(
            each.status == "cancelled" or each is self._root for each in call.lineage()
        )
        return math.inf if never else call.start + call.seconds

    def _matters(self, call: Call, doubt: Doubt, slack: float) -> bool:
        """Not if the call was cut off before anything could have happened."""
        if not call.was_cut_off and call is not self._root:
            return call.status not in SUCCESSES or not call.marks.needs_all
        limit = timeout_that_cut(call)
        if limit is not None and doubt.timeout is not None and limit <= doubt.timeout:
            return False
        return self._end(call) > doubt.since + slack

    def verdict(self, quorum: Call) -> Verdict:
        held, achieved = self._count(quorum)
        inside, end = self._inside.get(quorum, []), self._end(quorum)
        cut = quorum.tally is not None and quorum.tally.held is None and (end < math.inf or not inside)
        note = "; ".join(list(dict.fromkeys(each.reason for each in inside))[:3])
        if outside := self._from_outside(quorum, fails_anyway=held is False):
            return Verdict(None, 0, math.nan, outside)
        if cut and not inside:
            why = "it would be cut off before it ends" if end < math.inf else "it would wait for ever"
            return Verdict(False, achieved, end - quorum.start, why)
        return Verdict(None if cut and held else held, achieved, math.nan if inside else quorum.seconds, note)

    def _count(self, quorum: Call) -> tuple[bool | None, int]:
        assert quorum.tally is not None
        ends = [self._succeeds(member) for member in quorum.children]
        return quorum.tally.verdict(ends.count(True), ends.count(False), len(ends)), ends.count(True)

    def _succeeds(self, member: Call) -> bool | None:
        if member not in self._inside:
            return None if member.status not in SUCCESSES | FAILURES else member.status in SUCCESSES
        if member.tally is None:
            return None
        held = self._count(member)[0]
        return None if held and member.was_cut_off and self._end(member) < math.inf else held

    def _from_outside(self, quorum: Call, *, fails_anyway: bool) -> str:
        """Why it might get another input, never begin, or be cancelled."""
        by = quorum.start if fails_anyway else self._end(quorum)
        for call in quorum.lineage():
            if (holder := call.parent) is None:
                break
            if holder.items and call.item is not None:  # the items of a table leave each other alone
                continue
            if holder in self._own and self._own[holder].since < by:
                return self._own[holder].reason
            for other in self._doubtful_children.get(holder, ()):
                doubt = self._inside[other][0]
                before = holder.tally is None and self._end(other) <= call.start
                may_cancel = holder.tally is None or holder.tally.wait == "quorum"
                if other is not call and (before or (may_cancel and doubt.since < by)):
                    return doubt.reason
        return ""
