"""How each call of a record would end if its quorums had other rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from agentlab.lab.quorum.verdicts import MemberEnd, Verdict, judge, member_ends
from agentlab.record.calls import SUCCESSES, Call, Tally
from agentlab.record.timing import clock_seconds, stages, was_cut_off


@dataclass(slots=True)
class Judged:
    rule: Tally
    verdict: Verdict
    doubt: str = ""  # why the verdict may not hold after all


@dataclass(slots=True)
class _Outlook:
    """One call under the new rules. Where `ok` is None the record cannot tell, and `delay` is a lower bound."""

    ok: bool | None
    delay: float = 0.0  # the seconds that it takes longer than recorded
    differs: str = ""  # what would reach the calls after it in another form
    quorums: list[tuple[Call, float]] = field(default_factory=list)  # those in it, and the latest end of each


def _recorded(call: Call) -> bool | None:
    return None if was_cut_off(call) else call.status in SUCCESSES


def _title(quorum: Call) -> str:
    return f"layer {quorum.tally.layer}" if quorum.tally and quorum.tally.layer else quorum.name


class Outlook:
    """`judged` has each quorum that ran. A call whose input would change says nothing about its new outcome."""

    def __init__(self, root: Call, new_rule: Callable[[Tally, int], Tally]) -> None:
        self._new_rule = new_rule
        self.judged: dict[Call, Judged] = {}
        self._holds_quorum: set[Call] = set()
        for call in reversed(list(root.walk())):
            if (call.tally and call.status != "planned") or not self._holds_quorum.isdisjoint(call.children):
                self._holds_quorum.add(call)
        self.differs = bool(self._of(root).differs)

    def _of(self, call: Call) -> _Outlook:
        if call not in self._holds_quorum:
            return _Outlook(_recorded(call))
        return self._of_quorum(call) if call.tally else self._of_holder(call)

    def _doubt(self, quorums: list[tuple[Call, float]], reason: str, after: float = -math.inf) -> None:
        for quorum, end in quorums:
            if end >= after and after < math.inf:
                self.judged[quorum].doubt = self.judged[quorum].doubt or reason

    def _of_quorum(self, call: Call) -> _Outlook:
        assert call.tally is not None
        members = call.ordered_children()
        rule = self._new_rule(call.tally, len(members))
        outlooks = [self._of(member) for member in members]
        ends = [
            MemberEnd(end.name, outlook.ok, max(end.seconds + outlook.delay, 0.0)) if outlook.quorums else end
            for end, outlook in zip(member_ends(call), outlooks, strict=True)
        ]
        verdict = judge(ends, rule.needed, rule.timeout, rule.wait)
        self.judged[call] = Judged(rule, verdict)
        limit = rule.timeout or math.inf
        cancel = verdict.at_least + 1e-9 if rule.wait == "quorum" else math.inf
        for member, outlook in zip(members, outlooks, strict=True):
            self._doubt(outlook.quorums, f"{member.name} might be cut off before it ends", min(limit, cancel))
        exact = not math.isnan(verdict.seconds)
        counted = [bool(end.ok) and end.seconds < min(limit, cancel) for end in ends]
        same = (
            exact
            and verdict.held == _recorded(call)
            and counted == [member.status in SUCCESSES for member in members]
            and not any(outlook.differs for outlook, counts in zip(outlooks, counted, strict=True) if counts)
        )
        as_recorded = rule == replace(call.tally, achieved=0, held=None, decided_at=None)
        if as_recorded and not any(each.differs or each.delay for each in outlooks):
            found = _Outlook(_recorded(call))
        else:
            differs = f"{_title(call)} would {'fail' if verdict.held is False else 'end otherwise'} before it"
            delay = verdict.at_least - clock_seconds(call)
            found = _Outlook(verdict.held if exact else None, delay, "" if same else differs)
        found.quorums = [
            *(each for outlook in outlooks for each in outlook.quorums),
            (call, verdict.at_most),
        ]
        return found

    def _of_holder(self, call: Call) -> _Outlook:
        """A call with a quorum somewhere below it, whose own code the record does not know."""
        found = _Outlook(_recorded(call))
        time = recorded_time = 0.0
        for lanes in stages(call, call.ordered_children()):
            ends, differs = [], found.differs
            for lane in lanes:
                end, doubt = time, found.differs
                for child in lane:
                    outlook = self._of(child)
                    found.quorums += [(quorum, end + offset) for quorum, offset in outlook.quorums]
                    if doubt:
                        self._doubt(outlook.quorums, doubt)
                        continue
                    end += clock_seconds(child) + outlook.delay
                    if doubt := outlook.differs:
                        differs = differs or doubt
                        # A layer or a panel that fails takes its pattern with it.
                        lost = outlook.ok is False and child.kind == "group" and child.tally
                        found.ok = False if lost else None
                ends.append(end)
            if not found.differs:
                time = min(ends) if differs else max(ends)
            found.differs = differs
            recorded_time += max(sum(map(clock_seconds, lane)) for lane in lanes)
        found.delay = time - recorded_time if abs(time - recorded_time) > 1e-9 else 0.0
        return found
