"""One routing decision as HTML, for RoutingLab."""

from collections.abc import Sequence

from agentlab.core.result import Result
from agentlab.lab.routing.probe import destination, scores_of
from agentlab.views.cards.markup import brief, chips, dim, div, esc, mark, panel, table
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import decider, tags


def waiting() -> str:
    return panel(dim("Deciding…"))


def _score_row(label: str, score: float, best: float, *, chosen: bool) -> list[str]:
    colour, width = STYLES["ok"].colour if chosen else "grey", 100 * max(score, 0) / best
    bar = f'<div class="al-bar" style="width:14em"><div style="width:{width:.0f}%;background:{colour}"></div></div>'
    return [f"<b>{brief(label)}</b>" if chosen else brief(label), f"{score:.2f}", bar]


def card(result: Result, earlier: Sequence[tuple[str, Result]]) -> str:
    chosen, scores = destination(result), scores_of(result) or {}
    head, remark = (
        [mark("ok" if result.ok else "failed"), f'Route: <b class="al-name">{brief(chosen)}</b>'],
        "",
    )
    for decision in result.record.children:
        head += [dim(f"by {brief(by)}" if (by := decider(decision)) else ""), chips(tags(decision))]
        if result.ok and not decision.marks.chosen:
            remark = "No description fits this message."
        elif result.ok and not scores:
            remark = "This way of deciding gives no scores."
    best = max([0.3, *scores.values()])  # so that a poor best fit does not fill its bar
    return panel(
        div(*head),
        div(esc(result.record.error or ""), kind="error"),
        div(dim(remark)),
        table(
            [_score_row(label, score, best, chosen=label == chosen) for label, score in scores.items()], "tnt"
        ),
        table(
            [(brief(text, 80), brief(destination(each))) for text, each in earlier],
            "wt",
            ["earlier", "route"],
        ),
    )
