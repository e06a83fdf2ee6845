"""Rerunning a pattern's rows without each member of its quorums, and scoring what comes out."""

from dataclasses import dataclass, field
from typing import Any

from agentlab.core.errors import RunEndingError
from agentlab.core.input_copies import input_copy
from agentlab.core.interceptors import Interceptor
from agentlab.core.result import Result
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer, sameness
from agentlab.lab.evaluation.runner import EvaluationRun, TableRun
from agentlab.lab.evaluation.scoring import SCORE, Grade, Scorer, grade, reads_result
from agentlab.record.calls import FAILURES, SUCCESSES, Call
from agentlab.replay.experiments import BlockedError, LeaveOut, seat_names
from agentlab.replay.rerun import trial


def seat_name(call: Call) -> str:
    siblings = call.parent.children if call.parent else [call]
    return seat_names([each.name for each in siblings])[siblings.index(call)]


def seats(root: Call) -> dict[str, list[Call]]:
    """The calls of each member of a run's quorums, in the order of the structure."""
    found: dict[str, list[Call]] = {}
    for call in root.walk():
        if call is not root and call.parent and call.parent.tally and not _in_tool(call):
            found.setdefault(seat_name(call), []).append(call)
    return found


def _in_tool(call: Call) -> bool:
    """A rerun takes a tool's recorded outcome whole, so nothing inside it can be left out."""
    return call.parent is not None and any(each.is_tool for each in call.parent.lineage())


class _OtherPatternError(RunEndingError, ValueError):
    """It ends the run, so that the other rows are not paid for."""


@dataclass(slots=True)
class RowGrades:
    team: Grade
    alone: dict[str, Grade] = field(default_factory=dict)  # of the members whose answer is known
    without: dict[str, Grade] = field(default_factory=dict)  # of those that the row reached
    blocked: dict[str, str] = field(default_factory=dict)  # why the row could not be tried without them


class _Members(Interceptor):
    def __init__(self) -> None:
        self.results: dict[Call, Result] = {}

    def opened(self, call: Call) -> None:
        self.results[call] = call.frame.result


class LeaveOneOut(TableRun):
    def __init__(
        self, runner: EvaluationRun, name: str, pattern: Step, scorer: Scorer, score: str | None
    ) -> None:
        """`score` names the scorer among the evaluation's own, whose grades then hold."""
        self.answers = {
            position: answer
            for (position, of), answer in sorted(runner.answers.items())
            if of == name and answer.grade.status != "unfinished"
        }
        super().__init__("contributions", [runner.cases[position] for position in self.answers], width=4)
        self.pattern, self.scorer, self.score = pattern, scorer, score
        self.is_handed_in = pattern is not runner.patterns[name]
        self.grades: dict[int, RowGrades] = {}

    async def do_row(self, position: int, input: Any) -> None:
        case = self.cases[position]
        answer, members = self.answers[case.position], _Members()
        grader = _Grader(self.scorer, case)

        # The record has the members' outputs as JSON. A scorer needs them as they were, and gets them so.
        again = await trial(self.pattern, answer.result, input_copy(input), adding=[members])
        if isinstance(again.error, BlockedError):
            raise _OtherPatternError(
                f"Row {case.label!r} does not go as it did in the evaluation. {again.error}"
            )
        if self.is_handed_in and seats(again.record).keys() != seats(answer.result.record).keys():
            raise _OtherPatternError(
                f"pattern= is not the pattern that was evaluated: on row {case.label!r} its members are "
                f"{list(seats(again.record))}, not {list(seats(answer.result.record))}. Give that one, or "
                "evaluate this one."
            )
        if self.score is not None:
            grader.adopt(answer, self.score)
        grades = RowGrades(await grader(again))
        for name, (first, *_) in seats(again.record).items():
            # Its first answer, since a later layer has heard the others. One that was cancelled is unknown.
            if first.status in SUCCESSES | FAILURES:
                grades.alone[name] = await grader(members.results[first])
            without = await trial(self.pattern, again, input_copy(input), adding=[LeaveOut(name)])
            if isinstance(without.error, BlockedError):
                grades.blocked[name] = str(without.error)
            else:
                grades.without[name] = await grader(without)
        self.grades[case.position] = grades


class _Grader:
    """Grades an answer to one row only once, so that a judge's whims cannot pass for a member's effect."""

    def __init__(self, scorer: Scorer, case: Case) -> None:
        self._scorer, self._case = scorer, case
        self._known: dict[object, Grade] = {}

    def adopt(self, answer: Answer, score: str) -> None:
        own = Grade(answer.grade.status, {SCORE: answer.grade.scores[score]}, answer.grade.error)
        self._known[sameness(answer.result)] = own

    async def __call__(self, result: Result) -> Grade:
        key = result if reads_result(self._scorer) else sameness(result)
        if key not in self._known:
            self._known[key] = await grade({SCORE: self._scorer}, self._case, result)
        return self._known[key]
