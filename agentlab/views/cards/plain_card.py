"""The card as plain text, for terminals, diffs and nbval."""

import textwrap

from agentlab.record.calls import Call
from agentlab.record.places import Placed
from agentlab.views.cards.summary import (
    Summary,
    all_tags,
    error_text,
    handled_failures,
    is_turn,
    item_rows,
    speakers,
    turn_ending,
)
from agentlab.views.words.decision_reason import reason
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import (
    clock,
    count,
    decider,
    line,
    printable,
    shorten,
    shown_output,
    shown_status,
    status_word,
    tags,
)

_ANSWER, _DATA, _REPLY = 4000, 1000, 1000  # characters
_ROWS, _ITEMS, _TURNS = 16, 10, 20


def text_card(root: Call) -> str:
    summary = Summary(root)
    head = " · ".join([f"{line(root.name)}: {status_word(root.status)}", *summary.figures(), *summary.tags()])
    facts = [f"{name}: {value}" for name, value in summary.facts()]
    if (decision := summary.decision()) and (why := reason(decision.call)):
        facts.append(why)
    if root.status == "planned":
        parts = [[head], _members(summary)]
    elif root.marks.session or is_turn(root):
        turns = root.ordered_children() if root.marks.session else [root]
        earlier = [f"… {count(len(turns) - _TURNS, 'earlier turn')}"] if len(turns) > _TURNS else []
        parts = [[head], earlier, *map(_turn, turns[-_TURNS:])]
    else:
        body = shorten(error_text(root) or shown_output(root) or "", _DATA if root.data else _ANSWER)
        if summary.mapping and summary.answers_with_items():
            body = _items(summary.mapping)
        boards = summary.boards()
        verdicts = [f"{board.title}: {board.verdict}" for board in boards]
        parts = [
            [head, *facts],
            [body] if body else [],
            [*verdicts, *_calls(summary, {board.quorum for board in boards})],
        ]
    return printable("\n\n".join("\n".join(part) for part in parts if part))


def _items(holder: Call) -> str:
    assert holder.items is not None
    rows = item_rows(holder, _ITEMS)
    labels = [line(row.label, 30) for row in rows]
    lines = [
        f"{label:<{max(map(len, labels))}}  "
        + (line(row.call.output, 100) if row.call and row.status == "ok" else f"({row.status})")
        for label, row in zip(labels, rows, strict=True)
    ]
    left_out = len(holder.items.labels) - len(rows)
    return "\n".join([*lines, *[f"… and {left_out:,} more in .items"] * bool(left_out)])


def _members(summary: Summary) -> list[str]:
    lines = [
        f"  {line(name)} ({', '.join([share.first.kind, *map(line, share.models)])})"
        for name, share in summary.shares.items()
    ]
    return _capped(lines)


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _ROWS else [*lines[:_ROWS], f"  … and {len(lines) - _ROWS:,} more"]


def _calls(summary: Summary, explained: set[Call]) -> list[str]:
    rows = [row for row in summary.listed if row.call is not summary.root and row.call not in explained]
    if len(rows) <= _ROWS:
        return list(map(_row, rows))
    shares = [
        f"  {line(name)}: {', '.join(f'{number:,} {status}' for status, number in share.statuses.items())}"
        + "".join(f" ({number:,} {tag})" for tag, number in share.replayed.items() if tag != "cached")
        for name, share in summary.shares.items()
    ]
    troubles = [
        f"  {STYLES[each.first.call.status].mark} {each.who}: {line(each.first.call.error or '', 160)}"
        for each in summary.troubles([])
    ]
    return _capped(shares) + _capped(troubles)


def _row(row: Placed) -> str:
    call = row.call
    name = line(row.name) + ("" if row.item is None else f" [{line(row.item, 20)}]")
    notes = [call.status, clock(call.seconds), *tags(call)]
    if call.kind == "decision" and (by := decider(call)):
        notes.append(f"decided by {line(by)}")
    said = line(call.error, 160) if call.error else line(shown_output(call) or "", 70)
    return f"  {STYLES[shown_status(call)].mark} {name} ({', '.join(notes)}){': ' * bool(said)}{said}"


def _turn(turn: Call) -> list[str]:
    lines = [f"> {line(turn.input, 300)}"]
    for call in speakers(turn):
        notes = all_tags(call) if call.status == "ok" else [call.status, *all_tags(call)]
        name = line(call.name) + (f" ({', '.join(notes)})" if notes else "")
        said = shorten(call.error or (call.output if call.status == "ok" else "") or "", _REPLY)
        lines.append(textwrap.indent(f"{name}: {said}" if said else name, "  "))
        lines += [f"    {line(each.name)}: {line(each.error, 160)}" for each in handled_failures(call)]
    lines = _capped(lines)
    if not any(call.status in ("ok", "running") for call in speakers(turn)):
        lines.append(f"  {shorten(error_text(turn), _REPLY) or 'Nobody answered.'}")
    return [*lines, f"  ({ending})"] if (ending := turn_ending(turn)) else lines
