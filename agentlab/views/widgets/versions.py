"""The runs that an explorer holds: the one that it was given, and one more for each change."""

import json
from dataclasses import dataclass
from typing import Any

from agentlab.record.calls import FAILURES, Call
from agentlab.record.comparison import compare
from agentlab.record.host import shell
from agentlab.record.places import Placed, placed_calls
from agentlab.views.cards.markup import brief, chips, dim, mark
from agentlab.views.diff.changes import Changes
from agentlab.views.listing import listed_calls
from agentlab.views.widgets.graph_map import GraphMap
from agentlab.views.widgets.row_list import RowList
from agentlab.views.words.wording import line, shown_output, shown_status, tags


@dataclass(frozen=True)
class Change:
    """What a click asks of a rerun. `how` is "edited", "failed" or "drawn anew"."""

    row: Placed
    how: str
    output: Any = None
    typed: str | None = None  # the text from which the output was read

    @property
    def outputs(self) -> dict[str, Any]:
        return {} if self.how == "drawn anew" else {self.row.call.id: self.output}

    @property
    def fresh(self) -> list[str]:
        return [] if self.outputs else [self.row.call.id]

    @property
    def words(self) -> str:
        item = "" if self.row.item is None else f" of item {line(self.row.item, 30)}"
        return f"{line(self.row.name)}{item} {self.how}"

    def code(self, pattern: str, result: str) -> str:
        """By the call's id, since a name would stand for all its calls."""
        which = json.dumps(self.row.call.id)
        argument = f"outputs={{{which}: {self.output!r}}}" if self.outputs else f"fresh=[{which}]"
        return f"changed = {pattern}.rerun({result}, {argument}, raises=False)  # {self.words}"


class Version:
    """One run, ready to be shown. That of a change is compared with the run that it started from."""

    def __init__(self, result: Any, change: Change | None = None, before: "Version | None" = None) -> None:
        self.result, self.change = result, change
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

    def map_of(self, part: Call) -> GraphMap:
        if part not in self._maps:
            self._maps[part] = GraphMap(part, self.changes)
        return self._maps[part]

    def rows_of(self, calls: list[Call]) -> set[int]:
        """Their numbers in the list. A pattern stands for the rows inside it."""
        inside = (each for call in calls for each in ([call] if call.has_row else call.walk()))
        return {self.number_of[each] for each in inside if each in self.number_of}

    def _line(self, row: Placed) -> str:
        call = row.call
        item = "" if row.item is None else f"item {brief(row.item, 30)}"
        flags = [
            *filter(None, [self._differing.get(call)]),
            *(tag for tag in tags(call) if tag != "scripted"),
        ]
        said = dim(brief(call.error or shown_output(call) or "", 80))
        return (
            f"<div>{mark(shown_status(call))} <b>{brief(row.name)}</b> {dim(item)} {chips(flags)}</div>{said}"
        )


def _texts(row: Placed) -> list[str | None]:
    item = None if row.item is None else f"item {row.item}"
    return [row.name, item, row.call.error, row.call.output, row.call.input]


def variable_of(value: object, otherwise: str) -> str:
    """What the notebook calls this object."""
    variables = dict(getattr(shell(), "user_ns", {})) if value is not None else {}
    return next((name for name, each in variables.items() if each is value and name[0] != "_"), otherwise)
