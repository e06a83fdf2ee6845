"""The card: a run, a session or a planned pattern as HTML without JavaScript, and the same as a page."""

import json
from dataclasses import dataclass
from typing import Any

from agentlab.record.calls import FAILURES, Call
from agentlab.record.files import files_of
from agentlab.record.routes import ranked_scores
from agentlab.record.text import to_text
from agentlab.views import cell_output
from agentlab.views.cards.html_call import call_fold
from agentlab.views.cards.html_files import file_list
from agentlab.views.cards.html_items import items_table
from agentlab.views.cards.html_turn import conversation
from agentlab.views.cards.markup import (
    badge,
    box,
    brief,
    chips,
    dim,
    div,
    esc,
    fitting,
    fold,
    mark,
    panel,
    picture,
    pre,
    size,
    table,
)
from agentlab.views.cards.prose import markdown
from agentlab.views.cards.summary import Board, Summary, all_tags, error_text, is_turn, quorum_title, rule
from agentlab.views.graph.svg import graph_svg
from agentlab.views.words.decision_reason import reason
from agentlab.views.words.wording import clock, decider, money, shorten, shown_output


@dataclass(frozen=True)
class _Limits:
    answer: int  # characters
    message: int  # characters
    listed: int  # lines of a table
    items: int  # lines of a MapReduce's table
    opening: int  # characters of a cell that show before it is unfolded
    calls: int
    room: int  # bytes in all


_CARD = _Limits(answer=10_000, message=2_000, listed=10, items=10, opening=120, calls=60, room=280_000)
_PAGE = _Limits(
    answer=200_000, message=100_000, listed=200, items=10_000, opening=400, calls=5_000, room=20_000_000
)

_DOCUMENT = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>:root{{color-scheme:light dark}}body{{max-width:56em;margin:2em auto;padding:0 1em}}
body:has(.al-answer th){{max-width:90em}}body:has(.al-answer th) .al.al{{max-width:none}}
body .al .al-answer{{max-height:none}}</style>
</head><body>
{card}
</body></html>
"""


def card(root: Call) -> str:
    cell_output.make_way(root)
    return card_html(root)


def card_html(root: Call, *, answer: bool = True, hint: str = "") -> str:
    """The card, for a caller that places it. Without `answer` it leaves out the output or the error."""
    return _render(root, _CARD, answer=answer, hint=hint)


def page(root: Call) -> str:
    return document(root.name, _render(root, _PAGE, answer=True))


def document(title: str, card: str) -> str:
    return _DOCUMENT.format(title=brief(title), card=card)


def _render(root: Call, limits: _Limits, *, answer: bool, hint: str = "") -> str:
    summary = Summary(root)
    if root.status == "planned":
        return panel(_header(summary), *_plan(summary, limits))
    if root.marks.session or is_turn(root):
        turns = root.ordered_children() if root.marks.session else [root]
        parts = [
            conversation(turns, limits.answer // 2, limits.room // 3),
            fold("Graph", _graph(summary, limits)),
        ]
    else:
        boards, items = summary.boards(), _items(summary, limits)
        is_table = answer and summary.answers_with_items()
        parts = [
            div(
                "" if is_table and root.items else _input(root),
                kind="user",
            ),
            file_list(files_of(*(file for each in summary.calls for file in each.call.files))),
            div(items, kind="answer") if is_table else _answer(root, limits) if answer else "",
            _facts(summary),
            *(_board(board, summary) for board in boards),
            _troubles(summary, boards, limits),
            "" if is_table else fold("Items", items, unfolded=limits is _PAGE),
            _graph(summary, limits),
        ]
    # Each part is bounded by itself, and this bounds their sum.
    parts = fitting([_header(summary), div(esc(hint)), *parts, _shares(summary, limits)], limits.room)
    return panel(*parts, _calls(summary, limits, limits.room - sum(map(size, parts))))


def _header(summary: Summary) -> str:
    root = summary.root
    status = "" if root.marks.session else badge(root.status)
    name = f'<b class="al-name">{brief(root.name, 100)}</b>'
    return div(
        name, status and "&ensp;" + status, "&ensp;", dim(*map(esc, summary.figures())), chips(summary.tags())
    )


def _input(root: Call) -> str:
    return root.input and f"<b>Input:</b> <bdi>{brief(root.input, 100 if root.items else 240)}</bdi>"


def _answer(root: Call, limits: _Limits) -> str:
    if root.error:
        return box(root.status, div(esc(shorten(error_text(root), limits.message)), kind="error"))
    if root.output is None:
        return ""
    value = root.value
    if root.kind == "decision":
        body = esc(shown_output(root))
    elif value is None or value == "":
        body = dim("no output")
    elif isinstance(value, list) and value:
        body = _listed(value, limits.listed)
    elif isinstance(value, dict):
        body = pre(json.dumps(value, indent=2, ensure_ascii=False), limits.answer)
    else:
        body = markdown(root.output, limits.answer)
    cut = any(call.exchanges[-1].truncated for call in root.producers if call.exchanges)
    notes = [
        "This reply was cut at the token limit." * cut,
        "This holds an edit, not a model's reply." * _is_edit(root),
    ]
    return div(body, kind="answer") + div(dim(*notes))


def _is_edit(call: Call) -> bool:
    return any(each.origin == "edited" for each in (call, *call.producers))


def _listed(values: list[Any], most: int) -> str:
    rows = (
        [dim(str(at)), brief(to_text(value), 300) or dim("none")] for at, value in enumerate(values[:most])
    )
    return table(rows, "nw") + _more(len(values) - most, ".output")


def _items(summary: Summary, limits: _Limits) -> str:
    if summary.mapping is None:
        return ""
    return items_table(summary.mapping, limits.items, limits.opening, limits.message, limits.room // 3)


def _more(number: int, where: str) -> str:
    return div(dim(f"… and {number:,} more in <code>{where}</code>")) if number > 0 else ""


def _facts(summary: Summary) -> str:
    facts = [f"{dim(esc(name) + ':')} <b>{esc(value)}</b>" for name, value in summary.facts()]
    why = None
    if decision := summary.decision():
        call, why = decision.call, reason(decision.call)
        scores = ranked_scores(call)[:6]
        by = f"{brief(decision.name)} decided by {brief(by)}" if (by := decider(call)) else ""
        facts.append(dim(by, ", ".join(f"{brief(label, 30)} {score:.2f}" for label, score in scores)))
    return div(*(f'<span class="al-fact">{fact}</span>' for fact in facts)) + div(dim(esc(why or "")))


def _board(board: Board, summary: Summary) -> str:
    rows = (
        [
            badge(call.status),
            f"<b>{brief(summary.names[call])}</b>",
            clock(call.seconds),
            f"{brief(call.error, 200) if call.error else dim(brief(call.output or '', 80))} {_chips(call)}",
        ]
        for call in board.members
    )
    status = {True: "ok", False: "failed", None: "cancelled"}[board.held]
    title = div(f"<b>{esc(board.title)}</b> · {board.verdict}")
    return box(status, title, table(rows, "ttnw"), _more(board.left_out, ".transcript"))


def _chips(call: Call) -> str:
    return chips(tag for tag in all_tags(call) if tag not in ("scripted", "cached"))  # the header has these


def _troubles(summary: Summary, boards: list[Board], limits: _Limits) -> str:
    troubles = summary.troubles(boards)
    if not troubles:
        return ""
    rows = (
        [badge(call.status), f"<b>{esc(each.who)}</b>", f"{brief(call.error or '', 200)} {_chips(call)}"]
        for each in troubles[: limits.listed]
        for call in [each.first.call]
    )
    return box("failed", table(rows, "ttw"), _more(len(troubles) - limits.listed, ".explore()"))


def _graph(summary: Summary, limits: _Limits) -> str:
    if len(summary.rows) < 2 and not any(row.call.offered for row in summary.rows):
        return ""
    svg = graph_svg(summary.root)
    if size(svg) > limits.room // 3:
        return div(dim("The graph is too large for a card. See <code>.plot()</code>."))
    return picture(svg)


def _shares(summary: Summary, limits: _Limits) -> str:
    shares = list(summary.shares.items())
    rows = (
        [
            f"<b>{brief(name)}</b>",
            brief(", ".join(share.models) or share.first.kind)
            + "".join(" " + chips([f"{number:,} {tag}"]) for tag, number in share.replayed.items()),
            " ".join(f"{mark(status)}&nbsp;{number:,}" for status, number in share.statuses.items()),
            clock(share.seconds),
            *("" if tokens is None else f"{tokens:,}" for tokens in (share.tokens_in, share.tokens_out)),
            money(share.cost) if share.models or share.reported else "",
        ]
        for name, share in shares[: 3 * limits.listed]
    )
    body = table(rows, "tttnnnn", ["agent", "model", "calls", "time", "tokens in", "tokens out", "cost"])
    for tag in ("cached", "reused"):
        if any(share.replayed[tag] for _, share in shares):
            body += div(
                dim(
                    f"{tag.title()} calls show what they took when they were recorded. They cost nothing now."
                )
            )
    return fold(
        "Time, tokens and cost by agent", body + _more(len(shares) - 3 * limits.listed, ".transcript")
    )


def _calls(summary: Summary, limits: _Limits, room: int) -> str:
    """Where not all calls fit: some edits and failures, the last call, and then the earliest."""
    rows = summary.listed
    edits = [at for at, row in enumerate(rows) if row.call.origin == "edited"]
    failures = [at for at, row in enumerate(rows) if row.call.status in FAILURES]
    notable = [*edits, *failures][: limits.calls // 3]
    wanted = list(dict.fromkeys([*notable, *range(len(rows))[-1:], *range(len(rows))[: limits.calls]]))
    folds = fitting((call_fold(rows[at], limits.message) for at in wanted[: limits.calls]), room)
    body = "\n".join(each for _, each in sorted(zip(wanted, folds, strict=False)))
    return fold("Prompts and replies", body + _more(len(rows) - len(folds), ".explore()"))


def _plan(summary: Summary, limits: _Limits) -> list[str]:
    rules = [
        div(f"<b>{esc(quorum_title(each.call))}</b>", dim(rule(each.call.tally, len(each.call.children))))
        for each in summary.calls
        if each.call.tally
    ]
    shares = list(summary.shares.items())
    rows = (
        [
            f"<b>{brief(name)}</b>",
            dim(share.first.kind, *map(brief, share.models)),
            brief(share.first.marks.description or "", 240),
        ]
        for name, share in shares[: 3 * limits.listed]
    )
    members = table(rows, "ttw") + _more(len(shares) - 3 * limits.listed, ".graph")
    about = "" if summary.root.has_row else brief(summary.root.marks.description or "", 240)
    return [div(dim(about)), _graph(summary, limits), div(*rules[: limits.listed]), div(members)]
