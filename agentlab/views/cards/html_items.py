"""The items of a `MapReduce` as an HTML table."""

from collections.abc import Iterator
from typing import Any

from agentlab.record.calls import Call
from agentlab.record.facts import fact
from agentlab.record.text import to_text
from agentlab.views.cards.markup import badge, brief, chips, dim, div, esc, fitting, table
from agentlab.views.cards.summary import ItemRow, item_rows
from agentlab.views.words.wording import shorten

_MOST_FIELDS = 8
_NARROW = 24  # characters up to which a column needs no room of its own to wrap in


def items_table(holder: Call, most: int, opening: int, length: int, room: int) -> str:
    """The first `most` items, in `room` bytes. A text shows its `opening`, and unfolds to `length` characters."""
    rows = item_rows(holder, most)
    columns = list(_columns(rows))
    # An error stands in place of the output, in its widest column.
    outputs = [values for name, values in columns[1:] if name != "route"] or [columns[-1][1]]
    widest = max(outputs, key=_width)
    for at, row in enumerate(rows):
        if row.call and row.call.error:
            widest[at] = row.call.error

    def cell(value: Any) -> str:
        if isinstance(value, dict) and value:
            lines = (
                div(folded_text(part, opening, length, lead=dim(brief(name, 40) + ":") + " "))
                for name, part in value.items()
            )
            return "".join(fitting(lines, 6 * length))
        return folded_text(value, opening, length)

    body = (
        [
            dim(brief(row.label, 40)),
            *(cell(values[at]) for _, values in columns),
            f"{badge(row.status)} {chips(row.tags)}" if row.call else dim(row.status),
        ]
        for at, row in enumerate(rows)
    )
    shown = []
    for cells in body:
        room -= sum(len(each.encode()) + 60 for each in cells)
        if room < 0:
            break
        shown.append(cells)
    kinds = "".join(column_kind(values) for _, values in columns)
    head = ["item", *(brief(name, 40) for name, _ in columns), "status"]
    assert holder.items is not None
    left_out = len(holder.items.labels) - len(shown)
    more = div(dim(f"… and {left_out:,} more in <code>.items</code>")) if left_out else ""
    return table(shown, f"t{kinds}t", head) + more


def _columns(rows: list[ItemRow]) -> Iterator[tuple[str, list[Any]]]:
    calls = [row.call for row in rows]
    yield "input", [call and call.input_value for call in calls]
    routes = [call and fact(call, "route") for call in calls]
    if any(route is not None for route in routes):
        yield "route", routes
    outputs = [call and call.value for call in calls]
    given = [each for each in outputs if each is not None]
    names = dict.fromkeys(name for each in given if isinstance(each, dict) for name in each)
    if 0 < len(names) <= _MOST_FIELDS and all(isinstance(each, dict) for each in given):
        yield from ((name, [(each or {}).get(name) for each in outputs]) for name in names)
    else:
        yield "output", outputs


def column_kind(values: list[Any]) -> str:
    if all(each is None or type(each) in (int, float) for each in values):
        return "n"
    return "t" if _width(values) <= _NARROW else "w"


def _width(values: list[Any]) -> int:
    """The characters of a column's longest line."""
    lines = (
        line
        for each in values
        for line in (
            map("{0[0]}: {0[1]}".format, each.items()) if isinstance(each, dict) else [to_text(each)]
        )
    )
    return max(map(len, lines), default=0)


def folded_text(value: Any, opening: int, length: int, lead: str = "") -> str:
    """`lead` is HTML that stands before it."""
    text = to_text(value)
    whole = esc(shorten(text, length)).replace("\n", "<br>")
    if len(text) <= opening and text.count("\n") < 6:
        return lead + (whole and f"<bdi>{whole}</bdi>")
    summary = f"<summary>{lead}<bdi>{brief(text, opening)}</bdi></summary>"
    return f'<details>{summary}<div dir="auto">{whole}</div></details>'
