"""Finding the items of a `MapReduce` by their labels."""

import datetime
import difflib
from collections.abc import Hashable
from typing import Any

from agentlab.record.calls import Call, Items
from agentlab.record.tables import is_missing
from agentlab.record.text import clip, to_data, to_text


def mapping_of(root: Call) -> tuple[Call, Items]:
    """The call whose items `result.items` lists."""
    holder = root.outermost(lambda call: call.items)
    if holder is None or holder.items is None:
        raise ValueError(
            f"This run of {root.name!r} has no items, since no MapReduce began in it. "
            "Its calls are in result.transcript."
        )
    return holder, holder.items


def label_key(label: Any) -> Hashable:
    """The same for a label and for its recorded JSON."""
    if isinstance(label, list | tuple):
        return tuple(map(label_key, label))
    if is_missing(label):
        return None
    return to_text(label) if isinstance(label, dict) else label


class Labels:
    def __init__(self, labels: list[Any]) -> None:
        self._positions: dict[Hashable, list[int]] = {}
        for position, label in enumerate(labels):
            self._positions.setdefault(label_key(label), []).append(position)
        self._midnights = {
            key[:10]: key for key in self._positions if isinstance(key, str) and key[10:19] == " 00:00:00"
        }

    def find(self, label: Any) -> list[int]:
        """The positions of the items that have this label. As in pandas, a day stands for its midnight."""
        key = label_key(to_data(label))
        if isinstance(key, str) and key not in self._positions:
            key = self._midnights.get(key) or _moment(key)
        return self._positions.get(key, [])

    def positions(self, label: Any) -> list[int]:
        if found := self.find(label):
            return found
        shown = {str(key): repr(key) for key in self._positions}
        near = difflib.get_close_matches(str(label), list(shown)[:10_000], n=3, cutoff=0.7)
        listed = clip(", ".join(shown[each] for each in near or list(shown)[:10]), 300)
        rest = ", …" * (len(shown) > 10)
        remedy = f"The nearest are: {listed}." if near else f"The labels are: {listed}{rest}."
        raise ValueError(f"No item has the label {clip(repr(label), 100)}. {remedy}")


def _moment(text: str) -> str | tuple[()]:
    try:
        return str(datetime.datetime.fromisoformat(text))
    except ValueError:
        return ()  # which is no label


def item_call(root: Call, label: Any) -> Call:
    holder, items = mapping_of(root)
    position, *others = Labels(items.labels).positions(label)
    calls = [call for call in holder.children if call.item in {position, *others}]
    if others:
        raise ValueError(
            f"{len(others) + 1:,} items have the label {label!r}. Give result.call() one of their ids: "
            f"{clip(', '.join(call.id for call in calls), 200)}."
        )
    if not calls:
        why = "was skipped for a missing cell" if position in items.skipped else "never started"
        raise ValueError(f"The item {label!r} {why}, so it has no record. Its row is in result.items.")
    return calls[0]
