"""One routing decision as HTML, for RoutingLab."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentlab.core.result import Result
from agentlab.lab.routing.probe import FAILED, STOPPED, destination
from agentlab.record.calls import Call
from agentlab.record.routes import ranked_scores
from agentlab.views.cards.markup import brief, chips, dim, div, esc, mark, table
from agentlab.views.words.decision_reason import reason
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import count, decider, shown_status, tags

_LISTED = 12


def _stack(*parts: str) -> str:
    return div(*parts, kind="turn")


def waiting(message: str) -> str:
    return div(dim(f"Deciding on “{brief(message, 80)}”…"))


def emptied(typed: Mapping[Any, str], used: Mapping[str, str]) -> str:
    """Says what stands in for each description whose box is empty."""
    return "".join(
        f"<div><code>{brief(label, 40)}</code> has no description, so "
        + (
            f"its instructions count: “{brief(rest, 120)}”"
            if (rest := used[str(label)])
            else "its label counts."
        )
        + "</div>"
        for label, text in typed.items()
        if not text.strip()
    )


def _scores(decision: Call) -> str:
    scores, threshold = ranked_scores(decision)[:_LISTED], decision.marks.threshold or 0.0
    # A poor best fit does not fill its bar.
    full = max([0.3, threshold * 1.2, *(score for _, score in scores)])

    def row(name: str, score: float, colour: str) -> list[str]:
        filled = f'<div style="width:{max(score, 0) / full:.0%};background:{colour}"></div>'
        return [name, f"{score:.2f}", f'<div class="al-bar" style="width:14em">{filled}</div>']

    rows = [
        row(f"<b>{brief(label)}</b>", score, STYLES["ok"].colour)
        if label == decision.output
        else row(brief(label), score, "grey")
        for label, score in scores
    ]
    if rows:
        place = sum(score >= threshold for _, score in scores)
        rows.insert(place, row(dim("<i>threshold</i>"), threshold, "currentColor"))
    return table(rows, "tnt")


def _explained(decision: Call) -> list[str]:
    remarks = [reason(decision) or ""]
    if decision.status == "ok":
        if not decision.output and decision.marks.nearest is None:
            remarks.insert(0, "No description fits this message.")
        elif not decision.marks.scores:
            remarks.append("This way of deciding gives no scores.")
    if not decision.output and decision.marks.chosen:
        remarks.append("The router's default takes it.")
    nearest = [
        (brief(text, 80), brief(label), f"{near:.2f}") for text, label, near in decision.marks.nearest or ()
    ]
    return [
        div(esc(" ".join(remarks).strip())),
        _scores(decision),
        table(nearest, "wtn", ["nearest examples", "route", "similarity"]),
    ]


def _earlier(before: Mapping[str, str], now: Mapping[str, str], changes: Sequence[str]) -> list[str]:
    known = {text: route for text, route in now.items() if not {route, before[text]} & {FAILED, STOPPED}}
    moved = {text for text, route in known.items() if route != before[text]}
    rows = [
        (
            brief(text, 80),
            f"{brief(was)} → <b>{brief(now[text])}</b>" if now.get(text, was) != was else brief(was),
        )
        for text, was in before.items()
    ]
    causes = brief(" and ".join(dict.fromkeys(changes)), 300)
    effect = f": {len(moved)} of {count(len(known), 'earlier message')} moved" if known else ""
    return [div(causes and f"With {causes}{effect}."), table(rows, "wt", ["earlier", "route"])]


def card(result: Result, before: Mapping[str, str], now: Mapping[str, str], changes: Sequence[str]) -> str:
    """`before` has the routes of earlier messages, and `now` of those routed again after the `changes`."""
    record = result.record
    if record.status == "cancelled":
        return _stack(
            div(mark("cancelled"), "Stopped before it had decided."), *_earlier(before, now, changes)
        )
    status = next(map(shown_status, record.children), "ok") if result.ok else "failed"
    head = [
        mark(status),
        f'Route: <b class="al-name">{brief(destination(result))}</b>',
    ]
    error, details = record.error, []
    for decision in record.children:
        head += [dim(f"by {brief(by)}" if (by := decider(decision)) else ""), chips(tags(decision))]
        error, details = error or decision.error, _explained(decision)
    return _stack(div(*head), div(esc(error or ""), kind="error"), *details, *_earlier(before, now, changes))
