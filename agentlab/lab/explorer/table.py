"""The explorer of an evaluation: its rows, two patterns' answers side by side, and the run of one answer."""

import functools
import json
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from agentlab.core.step import Step
from agentlab.lab.blame.answer import Blame
from agentlab.lab.blame.card import spending
from agentlab.lab.blame.inquiry import Inquiry
from agentlab.lab.blame.trials import FULL_MARKS
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import full_marks
from agentlab.lab.explorer.run import Explorer
from agentlab.lab.explorer.trail import Found, Trail, keywords, variable_of
from agentlab.record.calls import FAILURES
from agentlab.record.text import to_text
from agentlab.views.cards.markup import brief, chips, dim, div, esc, mark, panel, pre
from agentlab.views.cards.summary import Summary
from agentlab.views.widgets.row_list import RowList
from agentlab.views.widgets.side_by_side import calls_beside, columns, texts_beside
from agentlab.views.widgets.view import script, shared
from agentlab.views.words.wording import count, distinct_lines, line

_TEXT = 5000  # characters of an input or an output
_STILL_ROWS, _NAMED = 10, 6
_NOBODY = "(not found)"
_MARKS = {
    "right": "ok",
    "wrong": "failed",
    "failed": "failed",
    "unscored": "ignored",
    "unfinished": "planned",
}


class TableExplorer(Explorer):
    """`.result` is what your changes have made of the run that is open, or None while there are none."""

    _esm = script("table_explorer.js")
    title = shared("")
    sides = shared(None)  # the one or two patterns that are shown
    table = shared(None)
    row = shared(None)
    opened = shared(None)  # the side whose run is shown below
    searching = shared("")  # the progress of a search among a pattern's rows

    def __init__(
        self,
        evaluation: object,
        runner: EvaluationRun,
        patterns: Mapping[str, Step],
        score: str,
        inquire: Callable[[str, Collection[int]], Inquiry[Any]],
        options: Mapping[str, Any],
    ) -> None:
        """`patterns` are those whose runs can be changed. `inquire` prepares blame for the cases at some positions."""
        rows = count(len(runner.cases) // runner.repeats, "row")
        super().__init__(f"<Explorer of {', '.join(runner.patterns)}: {rows}>", options)
        self._inquire = inquire
        # With more help than the default, a search that found no culprit is worth making again.
        helped = not options.keys().isdisjoint(["truth", "helper", "tries"])
        self._unexplained = {each for each in runner.blames.values() if helped and each.agent is None}
        self._remarks: dict[str, str] = {}  # on each pattern's latest search
        self._evaluation, self._runner, self._patterns, self._score = evaluation, runner, patterns, score
        self._names = list(runner.patterns)
        self._shown = list(dict.fromkeys([self._names[0], self._names[-1]]))
        self._full = full_marks(
            each.grade.scores[score] for each in runner.answers.values() if each.grade.scores
        )
        self._verdicts = functools.cache(self._verdicts_of)
        self._trails: dict[tuple[int, str], Trail] = {}  # so that a change outlasts a look at another row
        self._case = runner.cases[0]
        repeats = f"each answered {runner.repeats} times" * (runner.repeats > 1)
        scripted = any(
            call.marks.scripted for each in runner.answers.values() for call in each.result.record.walk()
        )
        self.title = div(
            '<b class="al-name">Evaluation</b> &ensp;', dim(rows, repeats), chips(["scripted"] * scripted)
        )
        self._list = RowList(runner.cases, self._line, self._texts, {})
        self._show_sides()

    def _answer(self, case: Case, name: str) -> Answer | None:
        return self._runner.answers.get((case.position, name))

    def _verdicts_of(self, name: str) -> list[str]:
        """For each case, one of `_MARKS`."""

        def verdict(answer: Answer | None) -> str:
            status = answer.grade.status if answer else "unfinished"
            if answer and status == "ok":
                return "wrong" if answer.grade.scores[self._score] < self._full else "right"
            return "failed" if status in FAILURES else status if status in _MARKS else "unfinished"

        return [verdict(self._answer(case, name)) for case in self._runner.cases]

    def _scores(self, name: str, cases: Sequence[Case], *, without: Sequence[str]) -> list[float]:
        verdicts = self._verdicts(name)
        return [
            self._runner.answers[case.position, name].grade.scores[self._score]
            for case in cases
            if verdicts[case.position] not in without
        ]

    # The list

    def do_choose(self, side: int, pattern: int) -> None:
        name = self._names[pattern]
        if name in self._shown:
            self._shown[self._shown.index(name)] = self._shown[side]
        self._shown[side] = name
        self._show_sides()

    def do_table_find(self, filter: str, search: str) -> None:
        self._list.find(filter, search)
        self._show_list()

    def do_table_turn(self, by: int) -> None:
        self._list.turn(by)
        self.table = self._list.page()

    def do_table_step(self, by: int) -> None:
        if (number := self._list.beside(self._case.position, by)) is not None:
            self.do_table_pick(number)

    def do_table_pick(self, number: int) -> None:
        self._case = self._runner.cases[number]
        self._list.turn_to(number)
        self.table = self._list.page()
        self._show_row()

    def _show_sides(self) -> None:
        self.sides = {
            "names": [line(name, 100) for name in self._names],
            "shown": [
                {
                    "pattern": self._names.index(name),
                    "html": self._figures(name),
                    "unsearched": len(self._unsearched(name)),
                }
                for name in self._shown
            ],
        }
        self._list.offer(self._filters())
        self._show_list()

    def _show_list(self) -> None:
        kept = self._list.kept
        if kept:
            self.do_table_pick(self._case.position if self._case.position in kept else kept[0])
        else:
            self.table = self._list.page()
            self._show_row()
        self.keep_still()

    def _figures(self, name: str) -> str:
        verdicts = self._verdicts(name)
        scores = self._scores(name, self._runner.cases, without=["unfinished"])
        counts = [f"{verdicts.count(each):,} {each}" for each in _MARKS if each in verdicts]
        mean = f"{brief(self._score)} <b>{statistics.fmean(scores):.3f}</b> &ensp;" if scores else ""
        culprits = [
            f"<b>{brief(agent, 30)}</b> {rows:,}" for agent, rows in self._culprits(name).most_common(_NAMED)
        ]
        blamed = div("To blame:", " · ".join(culprits)) if culprits else ""
        return div(mean, dim(*counts)) + blamed + div(dim(brief(self._remarks.get(name, ""), 500)))

    def _filters(self) -> dict[str, Callable[[Case], bool]]:
        def having(name: str, *wanted: str) -> Callable[[Case], bool]:
            return lambda case: self._verdicts(name)[case.position] in wanted

        filters = {}
        for name, of in self._suffixes().items():
            filters[f"wrong{of}"] = having(name, "wrong", "failed")
            filters[f"failed{of}"] = having(name, "failed")
            filters |= {
                f"{each}{of}": having(name, each)
                for each in ("unscored", "unfinished")
                if each in self._verdicts(name)
            }
            culprits = list(self._culprits(name))
            for agent, shown in zip(culprits, distinct_lines(culprits, 24), strict=True):
                filters[f"culprit {shown}{of}"] = functools.partial(self._is_blamed_on, name, agent)
        if len(self._shown) == 2:
            better = self._better()
            filters["flipped"] = lambda case: better[case.position] is not None
            for name, of in self._suffixes().items():
                filters[f"better{of}"] = functools.partial(
                    lambda name, case: better[case.position] == name, name
                )
        return filters

    def _suffixes(self) -> dict[str, str]:
        """What follows a filter's name, to say which pattern it is about."""
        names = dict(zip(self._names, distinct_lines(self._names, 24), strict=True))
        return {name: f" in {names[name]}" * (len(self._names) > 1) for name in self._shown}

    def _better(self) -> list[str | None]:
        """For each case, the pattern that scored higher on its row, as in `Evaluation.flips`."""
        cases, repeats = self._runner.cases, self._runner.repeats
        better: list[str | None] = []
        for first in range(0, len(cases), repeats):
            a, b = (
                self._scores(name, cases[first : first + repeats], without=["unscored", "unfinished"])
                for name in self._shown
            )
            lead = sum(a) / len(a) - sum(b) / len(b) if a and b else 0
            better += [self._shown[lead < 0] if abs(lead) > 1e-12 else None] * repeats
        return better

    def _line(self, case: Case) -> str:
        marks = (self._mark(case, name) for name in self._shown)
        culprits = (blame.agent for name in self._shown if (blame := self._blame_of(case, name)))
        flags = chips(line(agent, 30) for agent in dict.fromkeys(filter(None, culprits)))
        return div(*marks, f"<b>{esc(self._row_name(case))}</b>", flags) + dim(brief(self._input(case), 80))

    def _mark(self, case: Case, name: str) -> str:
        verdict = self._verdicts(name)[case.position]
        return mark(_MARKS[verdict], f"{line(name)}: {verdict}")

    def _row_name(self, case: Case) -> str:
        which = f", occurrence {case.occurrence}" * bool(case.occurrence)
        return f"row {line(case.label, 30)}{which}" + f", repeat {case.repeat}" * (self._runner.repeats > 1)

    def _input(self, case: Case) -> str:
        """As it was recorded, which spares a search the work of putting each input into words."""
        answer = self._answer(case, self._shown[0])
        return answer.result.record.input if answer else to_text(case.input)

    def _texts(self, case: Case) -> list[str | None]:
        answers = filter(None, (self._answer(case, name) for name in self._shown))
        said = [text for each in answers for text in (each.result.record.output, each.error)]
        expected = None if case.expected is None else str(case.expected)
        return [f"row {case.label}", self._input(case), expected, *said]

    # The selected row

    def _show_row(self) -> None:
        self.row = {
            "number": self._case.position,
            "html": self._row_html() if self._list.kept else dim("No row fits."),
            "runs": [bool(self._list.kept and self._answer(self._case, name)) for name in self._shown],
        }
        if self.opened is not None and not self.running:  # a change that is under way keeps its run in view
            self.do_open(self._case.position, self.opened)

    def _row_html(self) -> str:
        case = self._case
        answers = [self._answer(case, name) for name in self._shown]
        roots = [answer.result.record if answer else None for answer in answers]
        outputs = texts_beside([root.output if root and not root.error else None for root in roots], _TEXT)
        sides = (self._side(name, output) for name, output in zip(self._shown, outputs, strict=True))
        parts = [div(f"<b>{esc(self._row_name(case))}</b>", dim("input")), pre(self._input(case), _TEXT)]
        if case.expected is not None:
            parts += [div(dim("expected")), pre(to_text(case.expected), _TEXT)]
        return "".join([*parts, columns(*sides), div(dim("calls")), calls_beside(roots)])

    def _side(self, name: str, output: str) -> str:
        case, answer = self._case, self._answer(self._case, name)
        title = [self._mark(case, name), f"<b>{brief(name)}</b>", self._verdicts(name)[case.position]]
        if answer is None:
            return div(*title)
        scores = [f"{brief(score)} {value:.3g}" for score, value in answer.grade.scores.items()]
        figures = dim(*scores, *Summary(answer.result.record).figures())
        blame = self._blame_of(case, name)
        error, verdict = answer.error or "", blame._story_.verdict if blame else ""
        return div(*title, figures) + output + div(brief(error, 1000), kind="error") + div(dim(esc(verdict)))

    def do_open(self, number: int, side: int | None) -> None:
        """Without a side, the run is put away."""
        if self.running:
            raise ValueError("A change is under way. Wait for it, or stop it.")
        case = self._runner.cases[number]
        if side is None or not (answer := self._answer(case, name := self._shown[side])):
            self.opened = None
            return
        if (number, name) not in self._trails:
            title = f"{line(name)}, {self._row_name(case)}"
            source = f"{self._variable()}.result({json.dumps(name, ensure_ascii=False)}, {self._which(case)})"
            self._trails[number, name] = Trail(answer.result, self._patterns.get(name), source, title)
        trail = self._trails[number, name]
        blame, first = self._blame_of(case, name), trail.versions[0]
        is_news = blame and (first not in trail.found or trail.found[first].blame is not blame)
        if blame and is_news:
            arguments = ", ".join([json.dumps(name, ensure_ascii=False), *keywords(self._options)])
            source = f"{self._variable()}.blame({arguments}).row({self._which(case)})"
            trail.found[first] = Found(blame, {}, source)
        if self.opened is None or trail is not self._trail or is_news:
            self._open = case, name
            self.open_run(trail)
        self.opened = side

    def _variable(self) -> str:
        return variable_of(self._evaluation, "evaluation")

    def _which(self, case: Case) -> str:
        """The arguments that name a case."""
        arguments = [repr(case.label)]
        if any(each.occurrence and each.label == case.label for each in self._runner.cases):
            arguments.append(f"occurrence={case.occurrence}")
        return ", ".join(arguments + [f"repeat={case.repeat}"] * (self._runner.repeats > 1))

    # Blaming

    def _blame_of(self, case: Case, name: str) -> Blame | None:
        return self._runner.blames.get((case.position, name, self._score))

    def _is_blamed_on(self, name: str, agent: str, case: Case) -> bool:
        blame = self._blame_of(case, name)
        return blame is not None and (blame.agent or _NOBODY) == agent

    def _culprits(self, name: str) -> Counter[str]:
        blames = (self._blame_of(case, name) for case in self._runner.cases)
        return Counter(each.agent or _NOBODY for each in blames if each)

    def _is_unsearched(self, case: Case, name: str) -> bool:
        if name not in self._patterns or self._verdicts(name)[case.position] not in ("wrong", "failed"):
            return False
        score = self._runner.answers[case.position, name].grade.scores[self._score]
        blame = self._blame_of(case, name)
        return score < FULL_MARKS and (blame is None or blame in self._unexplained)

    def _unsearched(self, name: str) -> set[int]:
        return {case.position for case in self._runner.cases if self._is_unsearched(case, name)}

    def may_blame(self) -> bool:
        return self._trail.at == 0 and self._is_unsearched(*self._open)

    def do_blame(self, stamp: int, expected: str) -> None:
        self._check(stamp)
        case, name = self._open
        self._search(name, {case.position}, "outcome")

    def do_blame_all(self, pattern: int) -> None:
        """Rows that have their answer are not paid for again, so this also goes on after Stop."""
        if self.running:
            raise ValueError("A change is under way. Wait for it, or stop it.")
        name = self._names[pattern]
        if positions := self._unsearched(name):
            self._search(name, positions, "searching")

    def _search(self, name: str, positions: Collection[int], trait: str) -> None:
        def show(remark: str) -> None:
            self._remarks[name] = remark
            if self.opened is not None:
                self.open_run(self._trail)
            self._show_sides()

        def report(found: Any) -> None:
            show(f"{found.stopped or ''} {spending(found.usage)}.".strip())

        self.inquire(lambda: self._inquire(name, positions), trait, report, show)

    def still(self) -> str:
        page = self.table
        figures = (
            f"<b>{brief(name)}</b>{side['html']}"
            for name, side in zip(self._shown, self.sides["shown"], strict=True)
        )
        which = [page["filter"], page["search"] and f"“{page['search']}”", count(page["total"], "row")]
        rows = (div(row["html"]) for row in page["rows"][:_STILL_ROWS])
        table = panel(self.title, columns(*figures), div(dim(*map(brief, which))), *rows, self.row["html"])
        return table + (super().still() if self.opened is not None else "")
