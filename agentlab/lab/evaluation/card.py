"""How an evaluation is shown: as a card, as text, and as a page for a colleague."""

import base64
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas

from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.evaluation.reports import with_interval
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import full_marks
from agentlab.lab.evaluation.tables import score_columns
from agentlab.record.text import to_text
from agentlab.views.cards.html_card import card_html, document
from agentlab.views.cards.html_items import column_kind, folded_text
from agentlab.views.cards.markup import CSS, badge, brief, dim, div, esc, fitting, fold, panel, table
from agentlab.views.words.wording import clock, count, line, money, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ON_CARD, _ON_PAGE, _RUNS_ON_PAGE = 5, 2000, 200  # wrong answers
_PAGE_ROOM = 10_000_000  # bytes, for the table and again for the runs
_LEADING = 6  # patterns whose score stands in the first line


@dataclass(slots=True)
class _Wrong:
    """An answer that fell short, with the patterns that gave it."""

    case: Case
    names: list[str]
    answer: Answer
    score: float

    @property
    def said(self) -> str:
        return to_text(self.answer.output) if self.answer.result.ok else self.answer.error or ""


class Display:
    def __init__(self, runner: EvaluationRun, summary: pandas.DataFrame, remarks: Sequence[str]) -> None:
        self._runner_, self._summary, self._remarks = runner, summary, remarks
        first = next(iter(runner.scorers))
        scored = [
            (case, name, answer, answer.grade.scores[first])
            for case in runner.cases
            for name in runner.patterns
            if (answer := runner.answers.get((case.position, name))) and answer.grade.status != "unfinished"
        ]
        scores = {score for *_, score in scored}
        self._is_graded = not scores <= {0, 1}
        full = full_marks(scores)
        found: dict[tuple[Any, ...], _Wrong] = {}
        for case, name, answer, score in scored:
            if score < full or answer.grade.status != "ok":
                key = case.position, answer.result.record.output, answer.error, score
                found.setdefault(key, _Wrong(case, [], answer, score)).names.append(name)
        self._wrong = sorted(found.values(), key=lambda each: each.score)

    def text(self) -> str:
        lines = [self._figures().to_string(), *self._remarks]
        if self._wrong:
            lines.append(f"{self._heading(_ON_CARD)}:")
        for each in self._wrong[:_ON_CARD]:
            expected = (
                "" if each.case.expected is None else f", expected {line(to_text(each.case.expected), 40)}"
            )
            lines.append(
                f"  {line(self._label(each.case), 30)} ({line(', '.join(each.names), 40)}): "
                f"{line(to_text(each.case.input), 50)} → {line(each.said, 60)}{expected}"
            )
        return printable("\n".join(lines))

    def card(self) -> str:
        more = "<code>.rows</code> has them all, and <code>.result(pattern, row)</code> opens a run."
        return panel(
            *self._top(),
            self._wrong_table(_ON_CARD, opening=120, length=2_000),
            div(dim(more)) if self._wrong else "",
        )

    def page(self, draw: "Callable[[Axes], object]") -> str:
        folds = (
            fold(
                f"<b>{brief(self._label(each.case))}</b> {dim(brief(', '.join(each.names)), brief(each.said, 80))}",
                card_html(each.answer.result.record).replace(f"<style>{CSS}</style>", "", 1),
            )
            for each in self._wrong[:_RUNS_ON_PAGE]
        )
        runs = fitting(folds, _PAGE_ROOM)
        heading = "Their runs" if len(runs) == len(self._wrong) else f"The runs of the first {len(runs):,}"
        body = panel(
            *self._top(),
            _picture(draw) if self._summary.rows.any() else "",
            self._wrong_table(_ON_PAGE, opening=300, length=20_000),
            div(f"<b>{heading}</b>", *runs) if runs else "",
        )
        return document(f"Evaluation of {', '.join(self._runner_.patterns)}", body)

    def _top(self) -> list[str]:
        scores = [
            f'<span class="al-fact">{brief(name, 40)} <b class="al-name">{score:.3f}</b></span>'
            for name, score in self._summary.score.dropna()[:_LEADING].items()
        ]
        usage, figures = self._runner_.usage, self._figures()
        spent = (
            f"{count(usage.calls, 'new call')}, {'cost unknown' if usage.cost is None else money(usage.cost)}"
        )
        # Only a rerun says what it paid: a replay from a cache must leave the same card as its recording.
        header = div(
            '<b class="al-name">Score</b>&ensp;', *scores, dim(spent if self._runner_.stamp.parent else "")
        )
        rows = ([f"<b>{brief(name)}</b>", *map(esc, cells)] for name, *cells in figures.itertuples())
        summary = table(rows, "t" + "n" * len(figures.columns), ["", *map(brief, figures.columns)])
        return [header, summary, *(div(esc(each)) for each in self._remarks)]

    def _figures(self) -> pandas.DataFrame:
        summary, scorers = self._summary, self._runner_.scorers
        shown = pandas.DataFrame(index=list(summary.index))
        for name in scorers:
            cells = summary[score_columns(name)].to_numpy()
            shown[f"{name} (95% interval)"] = [with_interval(each[:3], ".3f") for each in cells]
            if len(summary) > 1:
                heading = "gain over the first" if len(scorers) == 1 else f"{name}: gain over the first"
                shown[heading] = ["", *(with_interval(each[3:], "+.3f") for each in cells[1:])]
        shown["rows"], shown["failures"] = summary.rows, summary.failures
        shown["time a row"] = ["" if math.isnan(each) else clock(each) for each in summary.seconds]
        shown["calls"] = summary.calls
        shown["tokens"] = ["unknown" if pandas.isna(each) else f"{each:,}" for each in summary.tokens]
        shown["cost"] = [money(None if math.isnan(each) else each) for each in summary.cost]
        return shown

    def _heading(self, most: int) -> str:
        rows = len({each.case.position // self._runner_.repeats for each in self._wrong})
        what = f"{count(rows, 'row')} with a {'lower score' if self._is_graded else 'wrong answer'}"
        return what + (
            f", the {'lowest' if self._is_graded else 'first'} of them" if len(self._wrong) > most else ""
        )

    def _label(self, case: Case) -> str:
        return f"{case.label}" + (f", repeat {case.repeat}" if self._runner_.repeats > 1 else "")

    def _wrong_table(self, most: int, *, opening: int, length: int) -> str:
        def text(value: Any) -> str:
            return folded_text(value, opening, length)

        def outcome(each: _Wrong) -> str:
            if not each.answer.result.ok:
                return f"{badge(each.answer.result.record.status)} {text(each.said)}"
            unscored = div(dim("not scored:"), text(each.answer.error)) if each.answer.error else ""
            return (text(each.said) or dim("no output")) + unscored

        listed = self._wrong[:most]
        columns: dict[str, tuple[str, Callable[[_Wrong], str]]] = {
            "row": ("t", lambda each: dim(brief(self._label(each.case), 40))),
            "pattern": ("t", lambda each: brief(", ".join(each.names))),
            "input": (column_kind([each.case.input for each in listed]), lambda each: text(each.case.input)),
            "output": (column_kind([each.answer.error or each.said for each in listed]), outcome),
            "expected": (
                column_kind([each.case.expected for each in listed]),
                lambda each: text(each.case.expected),
            ),
            "score": ("n", lambda each: f"{each.score:.3g}"),
        }
        unneeded = {
            "pattern": len(self._runner_.patterns) == 1,
            "expected": all(each.case.expected is None for each in listed),
            "score": not self._is_graded,
        }
        columns = {name: column for name, column in columns.items() if not unneeded.get(name)}
        rows, room = [], _PAGE_ROOM
        for each in listed:
            cells = [cell(each) for _, cell in columns.values()]
            if (room := room - sum(map(len, cells))) < 0:
                break
            rows.append(cells)
        body = table(rows, "".join(letter for letter, _ in columns.values()), list(columns))
        return body and div(f"<b>{self._heading(len(rows))}</b>", body)


def _picture(draw: "Callable[[Axes], object]") -> str:
    from matplotlib.figure import Figure

    figure, file = (
        Figure(figsize=(7.5, 3.6), layout="constrained"),
        io.BytesIO(),
    )  # pyplot would show it in a cell
    draw(figure.subplots())
    figure.savefig(file, format="png", dpi=160, facecolor="white")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return div(
        f'<img alt="Each pattern\'s score against its cost" style="width:43em;max-width:100%" src="{source}">'
    )
