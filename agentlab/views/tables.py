"""The record as DataFrames."""

import contextlib
import datetime
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import pandas

from agentlab.record.calls import WHOLE_OUTPUT, Call, Items
from agentlab.record.facts import fact
from agentlab.record.places import Placed, inner_path, item_label, placed_calls
from agentlab.record.tags import is_reused
from agentlab.record.text import as_label
from agentlab.record.timing import Schedule
from agentlab.record.usage import price_unknown
from agentlab.store.typed_values import NotRestorableError, restore
from agentlab.views.words.wording import shown_model, shown_output

# `None` leaves text to pandas' own default for strings.
_TRANSCRIPT = {
    "call": None, "parent": None, "path": None, "item": object, "agent": None, "kind": None, "status": None,
    "input": None, "output": None, "error": None, "model": None, "start": "float64", "seconds": "float64",
    "attempts": "int64", "tokens_in": "Int64", "tokens_out": "Int64", "cost": "float64", "cached": "bool",
}  # fmt: skip
_QUORUMS = {
    "path": None, "layer": "Int64", "item": object, "needed": "int64", "achieved": "int64",
    "timeout": "float64", "wait": None, "held": "bool",
}  # fmt: skip
_ATTEMPTS = {
    "call": None, "start": "float64", "queued": "float64", "seconds": "float64", "http_status": "Int64",
    "error": None,
}  # fmt: skip
_ITEMS = {
    "output": object,
    "status": None,
    "error": None,
    "route": object,
    "seconds": "float64",
    "cost": "float64",
}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
}
# The dtypes that can hold a gap, by the name of their cells' type.
_WITH_GAPS = {"int": "Int64", "bool": "boolean", "float": "float64", "datetime": "datetime64[us]"}


def typed_table(rows: Iterable[Sequence[Any]], dtypes: dict[str, Any]) -> pandas.DataFrame:
    columns = list(zip(*rows, strict=True)) or [()] * len(dtypes)
    text = pandas.Series([""]).dtype
    typed = zip(dtypes.items(), columns, strict=True)
    return pandas.DataFrame(
        {name: pandas.Series(list(cells), dtype=dtype or text) for (name, dtype), cells in typed}
    )


def _row_cost(call: Call) -> float | None:
    return None if price_unknown(call) else call.cost


def transcript_rows(root: Call) -> list[Placed]:
    return [each for each in placed_calls(root) if each.call.has_row and each.call.status != "planned"]


def transcript_of(placed: Sequence[Placed]) -> pandas.DataFrame:
    rows = (
        (
            call.id, each.parent.id if each.parent else None, each.path, each.item, each.name, call.kind,
            call.status, call.input, shown_output(call), call.error, shown_model(call), call.start, call.seconds,
            len(call.attempts), call.tokens_in, call.tokens_out, _row_cost(call), call.replayed,
        )
        for each in placed
        for call in [each.call]
    )  # fmt: skip
    return typed_table(rows, _TRANSCRIPT)


def transcript(root: Call) -> pandas.DataFrame:
    placed = transcript_rows(root)
    table = transcript_of(placed)
    # Only a rerun has these columns, so that any other run's table keeps its shape.
    origins = {
        name: [each.call.origin == origin for each in placed]
        for name, origin in (("reused", "reused"), ("edited", "edited"), ("live", "anew"))
    }
    return table.assign(**origins) if any(map(any, origins.values())) else table


def quorums(root: Call) -> pandas.DataFrame:
    rows = (
        (inner_path(each), tally.layer, each.item, tally.needed, tally.achieved, tally.timeout, tally.wait,
         bool(tally.held))
        for each in placed_calls(root)
        if (tally := each.call.tally) and each.call.status != "planned"
    )  # fmt: skip
    return typed_table(rows, _QUORUMS)


def attempts(root: Call) -> pandas.DataFrame:
    rows = (
        (call.id, each.start, each.queued, each.seconds, each.http_status, each.error)
        for call in root.walk()
        for each in call.attempts
    )
    return typed_table(rows, _ATTEMPTS)


def recorded_cost(root: Call) -> float | None:
    """What the replies below a call cost when they were made, cached or not; None if a price is unknown."""
    costs = [_row_cost(call) for call in root.walk() if call.answered]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _level(labels: list[Any], name: Any, dtype: str) -> Any:
    level = pandas.Index(labels, name=name, tupleize_cols=False)
    try:
        return (
            pandas.Index(pandas.to_datetime(level).date, name=name)
            if dtype == "date"
            else level.astype(dtype)
        )
    except (TypeError, ValueError):  # other objects were saved as text, and stay so
        return level


def _index(items: Items) -> Any:
    if items.index is not None:
        return items.index
    if not items.dtypes:
        return pandas.RangeIndex(len(items.labels))
    labels = [item_label(items, position) for position in range(len(items.labels))]
    levels = zip(*labels, strict=True) if len(items.dtypes) > 1 else [labels]
    rebuilt = [
        _level(list(level), as_label(name), dtype)
        for level, name, dtype in zip(levels, items.names, items.dtypes, strict=True)
    ]
    for at, form in enumerate(items.exact_levels):
        with contextlib.suppress(NotRestorableError):
            rebuilt[at] = restore(form, (), str) if form else rebuilt[at]
    return pandas.MultiIndex.from_arrays(rebuilt) if len(rebuilt) > 1 else rebuilt[0]


def _item_row(call: Call) -> tuple[Any, ...]:
    router = call.outermost(lambda each: each.facts and "route" in each.facts) if call.children else None
    route = router.facts["route"] if router and router.facts else None
    replayed = call.children and any(each.replayed for each in call.walk())
    seconds = Schedule(call).seconds(call) if replayed else call.seconds
    return call.value, call.status, call.error, route, seconds, recorded_cost(call)


def noted_facts(call: Call) -> dict[str, Any]:
    """An item's facts. Those of the items of a map inside it are not its own."""
    if not any(each.facts for each in call.walk()):
        return {}
    names = (name for each in placed_calls(call) if each.item is None for name in each.call.facts or ())
    return {name: fact(call, name) for name in dict.fromkeys(names) if name != "route"}


def _restored(cell: Any, kind: str) -> Any:
    """A cell as the type that JSON made text of."""
    if kind not in _FROM_TEXT or not isinstance(cell, str):
        return cell
    try:
        return _FROM_TEXT[kind](cell)
    except (ValueError, ArithmeticError):  # this item gave other text there
        return cell


def typed_column(cells: list[Any], kind: str = "") -> pandas.Series:
    """pandas alone would make floats of whole numbers beside a gap or a float, and so change large ones."""
    cells = [_restored(cell, kind) for cell in cells]
    kinds = {type(cell).__name__ for cell in cells if cell is not None}
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if largest >= (2**63 if kinds == {"int"} else 2**53):
        return pandas.Series(cells, dtype=object)
    if not kinds:
        return pandas.Series(cells, dtype=_WITH_GAPS.get(kind, object))
    if kinds in ({"int"}, {"bool"}) and None in cells:
        return pandas.Series(cells, dtype=_WITH_GAPS[kinds.pop()])
    return pandas.Series(cells)


def _columns(rows: list[dict[str, Any]], types: dict[str, str]) -> pandas.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row) or [name for name in types if name]
    columns = {name: typed_column([row.get(name) for row in rows], types.get(name, "")) for name in names}
    return pandas.DataFrame(columns, index=range(len(rows)))


def items(root: Call) -> pandas.DataFrame:
    holder = root.outermost(lambda call: call.items)
    if holder is None or holder.items is None:
        return typed_table([], _ITEMS)
    rows: list[tuple[Any, ...]] = [(None, "unstarted", None, None, None, None)] * len(holder.items.labels)
    for position in holder.items.skipped:
        rows[position] = (None, "skipped", None, None, None, None)
    facts: list[dict[str, Any]] = [{}] * len(rows)
    for call in holder.children:
        if call.item is not None:
            rows[call.item], facts[call.item] = _item_row(call), noted_facts(call)
    table = typed_table(rows, _ITEMS)
    types = holder.items.types
    outputs = [_restored(row[0], types.get(WHOLE_OUTPUT, "")) for row in rows]
    # As in `result.output`, a failed item is None, which only a column of objects can hold.
    whole = all(isinstance(each, int | float | datetime.datetime) for each in outputs)
    table["output"] = typed_column(outputs) if whole else pandas.Series(outputs, dtype=object)
    if any(call.origin in ("reused", "edited", "anew") for call in root.walk()):  # as in the transcript
        reused = {call.item for call in holder.children if is_reused(call)}
        table["reused"] = [position in reused for position in range(len(rows))]
    fields = _columns([each if isinstance(each, dict) else {} for each in outputs], types)
    noted = _columns(facts, {})
    # No name may repeat one of the input's, or `df.join(result.items)` would refuse.
    taken = set(holder.items.columns)
    for part, affix in ((table, "{}_result"), (fields, "output_{}"), (noted, "fact_{}")):
        renamed = []
        for name in part.columns:
            while name in taken:
                name = affix.format(name)
            taken.add(name)
            renamed.append(name)
        part.columns = renamed
    return pandas.concat([table, fields, noted], axis=1).set_axis(_index(holder.items))
