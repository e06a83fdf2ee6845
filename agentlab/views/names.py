"""The rows of a record, with the names and places that every view shares."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentlab.core.record import Call, Items
from agentlab.core.result import as_label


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


def ranked_scores(call: Call) -> list[tuple[str, float]]:
    """A decision's labels with their scores, the best first; empty unless it went by nearness in meaning."""
    return sorted((call.marked("scores") or {}).items(), key=lambda pair: -pair[1])


def shown_output(call: Call) -> str | None:
    """The output's text. A decision's says when nobody was chosen, and gives the scores if there are any."""
    if call.kind != "decision" or call.output is None:
        return call.output
    scores = ranked_scores(call)
    listed = ", ".join(f"{label} {score:.2f}" for label, score in scores)
    return (call.output or "nobody") + (f" (scores: {listed})" if scores else "")


def shown_model(call: Call) -> str | None:
    """The model, or the function that made a decision."""
    shown: str | None = call.model or call.marked("by")
    return shown
