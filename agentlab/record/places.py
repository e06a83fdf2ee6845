"""The rows of a record, with the names and places that every view shares."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentlab.record.calls import Call, Items
from agentlab.record.text import as_label


class Names:
    """Gives each agent or function its node name. Of two with one name, the later gets `name#2`."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, int], str] = {}
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def of(self, call: Call) -> str:
        key = (call.name, call.actor)
        while key not in self._names:
            self._uses[call.name] += 1
            name = call.name if self._uses[call.name] == 1 else f"{call.name}#{self._uses[call.name]}"
            if name not in self._taken:
                self._names[key] = name
                self._taken.add(name)
        return self._names[key]


@dataclass(slots=True)
class Placed:
    call: Call
    name: str  # as in `transcript.agent`; for a call without a row, just its name
    path: str
    parent: Call | None  # the nearest enclosing call that has a row
    item: Any  # the label of the innermost MapReduce item


def item_label(items: Items, position: int) -> Any:
    return as_label(items.labels[position])


def inner_path(placed: Placed) -> str:
    """The `path` of the calls directly below. A function that calls steps is a pattern too."""
    if placed.call.kind not in ("pattern", "function"):
        return placed.path
    return f"{placed.path}/{placed.call.name}" if placed.path else placed.call.name


def placed_calls(root: Call, names: Names | None = None) -> Iterator[Placed]:
    """Every call, with or without a row, in the order of the structure."""
    names = names or Names()
    stack = [Placed(root, root.name, "", None, None)]
    while stack:
        placed = stack.pop()
        call = placed.call
        if call.has_row:
            placed.name = names.of(call)
        yield placed
        if call.children:
            path, parent = inner_path(placed), call if call.has_row else placed.parent
            for child in reversed(call.ordered_children()):
                item = (
                    placed.item
                    if child.item is None or not call.items
                    else item_label(call.items, child.item)
                )
                stack.append(Placed(child, child.name, path, parent, item))


class Directory:
    """Finds calls by what a user types: an id, else the rows of that name, else the patterns of that name."""

    def __init__(self, root: Call) -> None:
        self._root = root

    @cached_property
    def _by_id(self) -> dict[str, Call]:
        return {call.id: call for call in self._root.walk()}

    @cached_property
    def _by_name(self) -> dict[str, list[Call]]:
        named: dict[str, list[Call]] = {}
        for each in placed_calls(self._root):
            for name in {each.name, each.call.name}:
                named.setdefault(name, []).append(each.call)
        return named

    def find(self, which: str) -> list[Call]:
        if which[:1].isdigit() and which in self._by_id:
            return [self._by_id[which]]
        named = self._by_name.get(which, [])
        return [call for call in named if call.has_row] or named


def list_names(root: Call, most: int = 20) -> str:
    names = list(dict.fromkeys(each.name for each in placed_calls(root)))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
