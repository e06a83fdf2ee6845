"""One of the runs that an explorer holds, ready to be shown."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentlab.record.calls import FAILURES, Call
from agentlab.record.comparison import compare
from agentlab.record.places import Placed, placed_calls
from agentlab.views.cards.markup import brief, chips, dim, mark
from agentlab.views.diff.changes import Changes
from agentlab.views.listing import listed_calls
from agentlab.views.widgets.graph_map import GraphMap
from agentlab.views.widgets.row_list import RowList
from agentlab.views.words.wording import shown_output, shown_status, tags


class Version:
    """A rerun is compared with the run `before`, which it started from."""

    def __init__(self, result: Any, before: "Version | None" = None, warnings: Sequence[str] = ()) -> None:
        self.result, self.warnings = result, warnings
        self.root: Call = result.record
        self.changes = Changes(compare(before.root, self.root)) if before else None
        pairs = self.changes.comparison.pairs if self.changes else []
        self.later = {pair.a: pair.b for pair in pairs if pair.a and pair.b}
        self.earlier = {b: a for a, b in self.later.items()}
        self._differing = {pair.b: pair.change for pair in pairs if pair.change != "same"}
        self.placed = {each.call: each for each in placed_calls(self.root) if each.call.status != "planned"}
        self.by_id = {call.id: call for call in self.placed}
        rows = listed_calls(self.placed.values())
        self.number_of = {row.call: number for number, row in enumerate(rows)}
        self.failures = [number for number, row in enumerate(rows) if row.call.status in FAILURES]
        filters = {"failed": lambda row: row.call.status in FAILURES}
        if before:
            filters["changed"] = lambda row: row.call in self._differing
        self.list = RowList(rows, self._line, _texts, filters)
        self._maps: dict[Call, GraphMap] = {}
        self._flags: Mapping[Call, str] = {}

    def flag(self, flags: Mapping[Call, str]) -> None:
        """Mark these calls, each with its word, in the graph and the list."""
        if flags != self._flags:
            self._flags, self._maps = flags, {}

    def place_of(self, id: str) -> str:
        """An id from the root on, which holds in a rerun too if the root is a row or an item of a larger run."""
        return id.removeprefix(self.root.id)

    def map_of(self, part: Call) -> GraphMap:
        if part not in self._maps:
            self._maps[part] = GraphMap(part, self.changes, self._flags)
        return self._maps[part]

    def rows_of(self, calls: list[Call]) -> set[int]:
        """Their numbers in the list. A pattern stands for the rows inside it."""
        inside = (each for call in calls for each in ([call] if call.has_row else call.walk()))
        return {self.number_of[each] for each in inside if each in self.number_of}

    def _line(self, row: Placed) -> str:
        call = row.call
        item = "" if row.item is None else f"item {brief(row.item, 30)}"
        flags = [
            *filter(None, [self._flags.get(call), self._differing.get(call)]),
            *(tag for tag in tags(call) if tag != "scripted"),
        ]
        said = dim(brief(call.error or shown_output(call) or "", 80))
        return (
            f"<div>{mark(shown_status(call))} <b>{brief(row.name)}</b> {dim(item)} {chips(flags)}</div>{said}"
        )


def _texts(row: Placed) -> list[str | None]:
    item = None if row.item is None else f"item {row.item}"
    return [row.name, item, row.call.error, row.call.output, row.call.input]
