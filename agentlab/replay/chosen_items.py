"""`rerun(items=...)`: which items of a `MapReduce` are made anew, and how the others keep their outcome."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from agentlab.core.frame import Frame
from agentlab.core.interface import StepInterface
from agentlab.core.member import members_around
from agentlab.record.calls import FAILURES, SUCCESSES, Call, Items
from agentlab.record.labels import Labels, label_key, mapping_of
from agentlab.record.places import item_label
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.tables import is_missing
from agentlab.record.text import to_data
from agentlab.record.writer import adopt, copy_whole, write
from agentlab.replay.earlier_runs import EarlierRuns, Match, Selection, was_stopped
from agentlab.replay.item_outputs import ItemOutputs

_FORMS = 'items= takes labels, a boolean Series, or "failed"'


def _is_flag(value: Any) -> bool:
    return type(value).__name__ in ("bool", "bool_")


def _read_choice(wanted: Any, items: Items, new_table: Any) -> set[int]:
    """The positions of the given labels, or of the true cells. `new_table` may have further labels."""
    labels = Labels(items.labels)
    added = Labels(to_data(new_table.index.tolist()) if hasattr(new_table, "iloc") else [])

    def positions(chosen: Iterable[Any]) -> set[int]:
        find = (labels.find(each) if added.find(each) else labels.positions(each) for each in chosen)
        return {position for found in find for position in found}

    if hasattr(wanted, "columns") or isinstance(wanted, Mapping) or callable(wanted) or _is_flag(wanted):
        hint = " For the rows of a table, give its .index." * hasattr(wanted, "columns")
        raise TypeError(f"{_FORMS}, not a {type(wanted).__name__}.{hint}")
    is_one = isinstance(wanted, str | bytes) or not isinstance(wanted, Iterable)
    if is_one or (isinstance(wanted, tuple) and labels.find(wanted)):
        try:
            return positions([wanted])
        except ValueError as error:
            raise ValueError(f"{error} {_FORMS}.") from None
    values = list(wanted)
    flags = [each for each in values if not is_missing(each)]
    is_series = hasattr(wanted, "iloc")
    is_mask = all(map(_is_flag, flags)) and (bool(flags) or (is_series and bool(values)))
    if not is_mask or (not is_series and any(map(_is_flag, items.labels))):
        return positions(values)
    true = [not is_missing(each) and bool(each) for each in values]
    index = wanted.index.tolist() if is_series else None
    if index is not None and label_key(to_data(index)) != label_key(items.labels):
        positions(index)  # a Series of another table is refused, whichever of its cells are true
        return positions(label for label, chosen in zip(index, true, strict=True) if chosen)
    if len(true) != len(items.labels):
        raise ValueError(
            f"items= has {len(true):,} flags for {len(items.labels):,} items. Give one for each, or labels."
        )
    return {position for position, chosen in enumerate(true) if chosen}


def _rows(holder: Call, columns: Sequence[str]) -> list[str] | None:
    """The items as they were before any template, with only these columns. None if the record lacks them."""
    assert holder.items is not None
    value = holder.input_value
    rows = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(rows, list) or len(rows) != len(holder.items.labels):
        return None
    wanted = set(columns)
    return [
        json.dumps([row[name] for name in columns] if is_row else row)
        for row in rows
        for is_row in [wanted and isinstance(row, dict) and wanted <= row.keys()]
    ]


def _counterparts(earlier: Call, later: Call) -> tuple[dict[int, int], set[int]]:
    """The earlier position of each later item, and the later ones whose row is known to be unchanged."""
    assert earlier.items is not None
    assert later.items is not None
    tables = earlier.items, later.items
    old, new = (_rows(call, earlier.items.columns) for call in (earlier, later))
    old_keys, new_keys = (list(map(label_key, each.labels)) for each in tables)
    numbered = all(keys == list(range(len(keys))) for keys in (old_keys, new_keys))
    # Mere positions shift with the table, so there a row is known by its cells before its place.
    ways: list[tuple[Sequence[Hashable], Sequence[Hashable]]] = [(old_keys, new_keys)]
    if old and new:
        both = list(zip(old_keys, old, strict=True)), list(zip(new_keys, new, strict=True))
        ways = [both, *[(old, new)] * numbered, *ways]
    found: dict[int, int] = {}
    for before, after in ways:
        taken, free = set(found.values()), defaultdict(list)
        for position in reversed(range(len(before))):
            if position not in taken:
                free[before[position]].append(position)
        for position, key in enumerate(after):
            if position not in found and free.get(key):
                found[position] = free[key].pop()
    return found, {at for at, was in found.items() if old and new and old[was] == new[at]}


class ChosenItems:
    """A part of `Rerun`. An item that is neither chosen nor kept, such as a new row, is rerun as usual."""

    def __init__(self, runs: EarlierRuns, wanted: Any, new_table: Any = None) -> None:
        self._runs = runs
        self._earlier, self._items = mapping_of(runs.root)
        self._calls = {call.item: call for call in self._earlier.children if call.item is not None}
        self._only_failed = isinstance(wanted, str) and wanted == "failed"
        if self._only_failed:
            done = {position for position, call in self._calls.items() if call.status in SUCCESSES}
            self._chosen = set(range(len(self._items.labels))) - done
        else:
            self._chosen = _read_choice(wanted, self._items, new_table)
        # The earlier calls in the items that are left alone, and in those that are made anew.
        self.left_alone: dict[Call, int] = {}
        self.outdated: set[Call] = set()
        for position, call in self._calls.items():
            if position not in self._chosen:
                self.left_alone.update(dict.fromkeys(call.walk(), position))
            elif not (self._only_failed and was_stopped(call)):
                self.outdated.update(call.walk())
        self._holder: Call | None = None
        self._was: dict[int, int] = {}
        self._unchanged: set[int] = set()
        self._kept: dict[Call, Call | None] = {}  # with its earlier call, unless it never started
        self._seconds: dict[Call, float] = {}
        self._offers: dict[int, dict[str, Call]] = {}
        self._outputs = ItemOutputs(self._items)

    def narrow(self, argument: str, selection: Selection) -> None:
        """A name stands only for the calls in the chosen items."""
        for call, (which, _) in list(selection.calls.items()):
            if call in self.left_alone:
                if which == call.id != call.name:
                    label = item_label(self._items, self.left_alone[call])
                    raise ValueError(
                        f"{argument} names {which!r}, a call in the item {label!r}, which items= leaves as it "
                        "is. Add that item to items=."
                    )
                del selection.calls[call]

    def readings(self) -> set[Call]:
        """The read-only tools' calls in the items that are made anew, except inside an action."""
        return {
            call
            for call in self.outdated
            if call.marks.effect == "read" and all(each.marks.effect != "action" for each in call.lineage())
        }

    def warnings(self, ok: bool) -> list[str]:
        lost = f"The rerun never came to {self._earlier.name!r}, so items= changed nothing."
        return [*[lost] * (ok and self._holder is None), *self._outputs.warnings()]

    def before_calls(self, call: Call, match: Match) -> None:
        """A MapReduce has its items by now. If it was renamed or moved, it is known by its labels."""
        if self._holder or not call.items:
            return
        is_outermost = all(each.item is None for each in call.lineage())
        renamed = not match.candidates and is_outermost
        renamed &= call.items.labels == self._items.labels or self._earlier is self._runs.root
        if not (renamed or self._earlier in match.candidates):
            return
        self._holder = call
        self._was, self._unchanged = _counterparts(self._earlier, call)
        call.items.types = self._items.types | call.items.types
        for position in self._unchanged:  # so that no other item claims what they hold
            if self._stays(position) and (earlier := self._calls.get(self._was[position])):
                self._runs.pass_on(earlier)

    def _stays(self, position: int) -> bool:
        was = self._was.get(position)
        return not (was is None or was in self._chosen or was in self._items.skipped)

    def opened(self, call: Call, match: Match) -> None:
        if call.item is None or call.parent is not self._holder or call.item not in self._was:
            return
        earlier = self._calls.get(self._was[call.item])
        if self._was[call.item] in self._chosen:
            # One that was stopped goes on from its replies, unless those are of a failure before that.
            failed_before = (
                match.earlier and match.earlier.status in FAILURES and not was_stopped(match.earlier)
            )
            match.fresh |= not self._only_failed or earlier in self.outdated or bool(failed_before)
            if call.kind == "function" and not call.is_tool:
                write(call, origin="anew")
        elif self._stays(call.item) and (
            call.item in self._unchanged or (earlier and earlier.input == call.input)
        ):
            self._kept[call] = earlier

    def keeps(self, call: Call) -> bool:
        return call in self._kept

    def outcome(self, frame: Frame, step: StepInterface) -> Any:
        """End a kept item as it ended before, without running it."""
        call, earlier = frame.call, self._kept[frame.call]
        if earlier:
            self._copy(earlier, call)
            self._seconds[call] = call.seconds
            if earlier.status in SUCCESSES:
                return self._outputs.of(earlier, step)
        else:
            write(call, origin="left_out")
        # Not raised, since an error such as a spent budget's would end this run too.
        error = rebuild_error(earlier.error, earlier.original) if earlier and earlier.error else None
        next(members_around(frame)).cut(earlier.status if earlier and error else "cancelled", error)
        raise asyncio.CancelledError

    def _copy(self, earlier: Call, call: Call) -> None:
        copy_whole(earlier, call, self._offers)
        self._runs.pass_on(earlier)
        if earlier.status == "cancelled":
            write(call, origin="left_out")

    def closed(self, call: Call) -> None:
        if call in self._seconds:
            write(call, seconds=self._seconds[call])
        elif call is self._holder:
            self._complete(call)

    def _complete(self, holder: Call) -> None:
        """The record is whole even if the run was stopped before it came to all kept items."""
        assert holder.items is not None
        begun = {call.item: call for call in holder.children}
        skipped = set(holder.items.skipped)
        positions = (each for each in range(len(holder.items.labels)) if each not in skipped)
        for number, position in enumerate(positions, 1):
            call = begun.get(position)
            if call is None and position in self._unchanged and self._stays(position):
                call = Call(f"{holder.id}.{number}", "", "group", 0, holder, holder.start, item=position)
                write(call, sources=holder.sources, batch=1)
                self._kept[call] = self._calls.get(self._was[position])
                adopt(call)
            if call and call not in self._seconds and (earlier := self._kept.get(call)):
                self._copy(earlier, call)
                write(call, status=earlier.status, error=earlier.error)
        write(holder, children=[call for call in holder.children if self._kept.get(call, call)])

    def join_actors(self, top: Call) -> None:
        """A changed agent and the one that it replaces are one node of the graph, and have one name."""
        copies = [call for kept in self._kept for call in kept.walk()]
        copies += [call for offer in self._offers.values() for plan in offer.values() for call in plan.walk()]
        copied = set(copies)
        live = [call for call in top.walk() if call not in copied]
        offers = {id(call.offered): call.offered for call in live if call.offered}
        live += [call for offer in offers.values() for plan in offer.values() for call in plan.walk()]
        old, new = (dict.fromkeys((call.name, call.actor) for call in calls) for calls in (copies, live))
        free, used = defaultdict(list), Counter[str]()
        for name, actor in new:
            if (name, actor) not in old:
                free[name].append(actor)
        successors = {}
        for name, actor in old:
            if (name, actor) not in new and used[name] < len(free[name]):
                successors[name, actor] = free[name][used[name]]
                used[name] += 1
        for call in copies:
            write(call, actor=successors.get((call.name, call.actor), call.actor))
