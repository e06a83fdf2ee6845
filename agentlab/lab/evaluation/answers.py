"""One pattern's go at one case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from agentlab.core.result import Result
from agentlab.lab.evaluation.changes import Changes
from agentlab.lab.evaluation.scoring import Grade
from agentlab.record.calls import Call
from agentlab.record.usage import Usage


@dataclass(slots=True)
class Answer:
    result: Result
    output: Any
    grade: Grade = field(default_factory=Grade)
    judging: Sequence[Result] = ()  # the calls that its scorers made
    spent: Usage = field(default_factory=Usage)  # by this evaluation, and not by one that it is a rerun of
    new: Literal["all", "score", "nothing"] = "all"  # what of it this evaluation made
    owed: Changes | None = None  # of a record to go on from: the changes that a stopped rerun has yet to make

    @property
    def error(self) -> str | None:
        return self.grade.error

    @property
    def records(self) -> list[Call]:
        return [self.result.record, *(each.record for each in self.judging)]


Answers = dict[tuple[int, str], Answer]  # by the case's position and the pattern's name


def spent_on(answers: Iterable[Answer], before: Usage | None = None) -> Usage:
    total = replace(before) if before else Usage()
    for spent in (answer.spent for answer in answers):
        total.tokens_in, total.tokens_out = (
            total.tokens_in + spent.tokens_in,
            total.tokens_out + spent.tokens_out,
        )
        total.cost = None if total.cost is None or spent.cost is None else total.cost + spent.cost
        total.calls += spent.calls
    return total


def sameness(result: Result) -> object:
    """Equal for equal answers. The text of an object that has no JSON may not tell it from another."""
    call = result.record
    return (call.output, call.data) if result.ok and (call.data or isinstance(result.output, str)) else result
