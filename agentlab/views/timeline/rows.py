"""The rows of the timeline: which calls share one, how tall it is, and the note beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from agentlab.record.calls import Call
from agentlab.record.timing import Schedule
from agentlab.views.graph.slots import Slot, foldings
from agentlab.views.words.captions import cause, counted, duration, provenance, score
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import count

BAR = 0.6  # of a row's height
_MAX_ROWS = 44


@dataclass(eq=False)
class Row:
    slot: Slot
    depth: int
    calls: list[Call]  # in the order in which they began
    abreast: bool  # its calls overlap, so each has a strip of its own
    top: float = 0.0
    end: float = 0.0  # the bottom of the last row inside it

    @property
    def height(self) -> float:
        return min(5.0, max(1.0, 0.35 * len(self.calls))) if self.abreast else 1.0

    @property
    def middle(self) -> float:
        return self.top + self.height / 2

    @property
    def is_quorum(self) -> bool:
        return self.slot.is_frame and self.slot.first.tally is not None

    @property
    def status(self) -> str:
        return score(self.calls)[0] if self.is_quorum and self.calls else self.slot.status

    def strips(self) -> Iterator[tuple[Call, float, float]]:
        """Each call with the middle and the thickness of its bar."""
        for at, call in enumerate(self.calls):
            if self.abreast:
                step = (self.height - 1 + BAR) / len(self.calls)
                yield call, self.top + (1 - BAR) / 2 + (at + 0.5) * step, step * (0.8 if step > 0.1 else 1)
            else:
                yield call, self.middle, BAR

    def notes(self, schedule: Schedule) -> list[str]:
        """How it went, and on a second line why it failed."""
        slot, calls = self.slot, self.calls
        words = []
        if self.is_quorum and (tally := slot.first.tally):
            words = [score(calls or slot.plans)[1], f"timeout {tally.timeout:g} s" if tally.timeout else ""]
        elif len(calls) > 1:
            words = [counted(calls)]
        elif calls:
            words = [duration(schedule.seconds(calls[0])), STYLES[slot.status].label * (slot.status != "ok")]
        if retried := [each for call in calls for each in call.attempts[:-1] if each.error]:
            codes = ", ".join(dict.fromkeys(str(each.http_status) for each in retried if each.http_status))
            words.append(count(len(retried), "retry", "retries") + f" ({codes})" * bool(codes))
        why = cause(calls, own=slot.is_frame)
        return [" · ".join(filter(None, [*words, *provenance(slot.contents())])), *filter(None, [why])]


def rows_of(top: Slot, schedule: Schedule) -> list[Row]:
    tree = next(each for each in foldings(top) if len(list(each.walk())) <= _MAX_ROWS)
    rows: list[Row] = []

    def add(slot: Slot, depth: int) -> None:
        calls = sorted(slot.calls, key=lambda call: schedule.spans[call][0])
        overlap = any(schedule.spans[b][0] < schedule.spans[a][1] - 1e-9 for a, b in pairwise(calls))
        row = Row(
            slot, depth, calls, overlap and not slot.is_frame, rows[-1].top + rows[-1].height if rows else 0
        )
        rows.append(row)
        for child in slot.children:
            add(child, depth + 1)
        row.end = rows[-1].top + rows[-1].height

    for slot in tree.children if tree.is_frame and not tree.first.tally else [tree]:
        add(slot, 0)
    return rows
