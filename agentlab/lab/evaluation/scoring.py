"""What an output is worth: by exact match, a function or a judge, or by several of them."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentlab.agents import judging
from agentlab.agents.prompts import as_prompt, briefing
from agentlab.core.checks import check_unique
from agentlab.core.errors import RunEndingError
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function
from agentlab.core.input_copies import input_copy
from agentlab.core.result import Result, derive, unwrap
from agentlab.core.step import Step, as_step, is_step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.exact import is_match
from agentlab.reading.verdicts import Mark
from agentlab.record.calls import Call
from agentlab.record.files import with_files
from agentlab.record.text import clip, describe, text_for_model
from agentlab.record.usage import Usage

Scorer = Callable[[Case, Result], Awaitable[float]]
Scorers = Mapping[str, Scorer]  # the first gives the score of cards and plots

SCORE = "score"  # the name of a score that was given none
_RULES = 'Judge the answer. Unless you were told to give a number, reply with "correct" or "incorrect".'


@dataclass(slots=True)
class Grade:
    """The scores of one answer. `settle` says what a failure, of the pattern or of a scorer, counts as."""

    status: str = "unfinished"
    scores: dict[str, float] = field(default_factory=dict)
    error: str | None = None


class _NoScore(float):
    """Stands where a scorer failed."""


async def grade(
    scorers: Scorers, case: Case, answer: Result, known: Mapping[str, float] | None = None
) -> Grade:
    """`known` are scores that stand, and whose scorers are not asked."""
    found = Grade(answer.record.status, dict.fromkeys(scorers, 0.0), answer.record.error)
    if not answer.ok:
        return found
    found.status = "ok"
    for name, scorer in scorers.items():
        try:
            found.scores[name] = known[name] if known and name in known else await scorer(case, answer)
        except (RunEndingError, MemoryError):
            raise
        except Exception as error:
            which = f"{name}: " if len(scorers) > 1 else ""
            _leave_unscored(found, name, which + describe(error))
    return found


def _leave_unscored(grade: Grade, name: str, cause: str) -> None:
    grade.status, grade.error, grade.scores[name] = "unscored", grade.error or cause, _NoScore()


def failure_score(scores: Iterable[float]) -> float:
    """0, unless answers score below it. Then twice the lowest, so that failing is worse than any answer."""
    return 2 * min([0.0, *scores])


def full_marks(scores: Iterable[float]) -> float:
    """The score of a right answer. Marks on an open scale have no "right", so there it is the best that was given."""
    given = set(scores)
    return 1 if all(0 <= each <= 1 for each in given) else max(given)


def settle(grades: Iterable[Grade]) -> None:
    """Work out the scores that depend on all the others: a failure's, and a judge's marks without a scale."""
    # Equal answers may share one grade, which must not be scaled twice.
    finished = {id(each): each for each in grades if each.status != "unfinished"}.values()
    for name in {name for each in finished for name in each.scores}:
        _put_on_one_scale([each for each in finished if isinstance(each.scores[name], Mark)], name)
        worst = failure_score(each.scores[name] for each in finished if each.status == "ok")
        for each in finished:
            if each.status not in ("ok", "unscored") or isinstance(each.scores[name], _NoScore):
                each.scores[name] = _NoScore(worst)


def _put_on_one_scale(grades: list[Grade], name: str) -> None:
    """A judge that says "8/10" for one answer and "8" for another means the same by both."""
    marks: list[Any] = [each.scores[name] for each in grades]
    scales = {mark.out_of for mark in marks if mark.out_of}
    bare = [each for each, mark in zip(grades, marks, strict=True) if not mark.out_of]
    highest = max((each.scores[name] for each in bare), default=0)
    if not scales or highest < 1:  # below 1 they are shares already
        return
    # A bare 1 could be full marks, and a bare 8 beside "80%" is hardly 8%.
    is_clear = len(scales) == 1 and max(1, max(scales) / 10) < highest <= max(scales)
    for each in bare:
        if is_clear:
            each.scores[name] = Mark.share(each.scores[name], max(scales))
        elif mark := each.scores[name]:
            _leave_unscored(
                each,
                name,
                f"The judge gave a bare {mark:g} here, and marks out of {max(scales):g} elsewhere. "
                "Tell it to always give the scale.",
            )


def as_scorer(score: Any, *, has_expected: bool) -> Scorers:
    named = score if isinstance(score, Mapping) else {SCORE: score}
    if not named:
        raise ValueError('score is empty. Give at least one, as in {"right": "exact"}.')
    check_unique("Scores", map(str, named))
    return {str(name): _scorer(each, has_expected) for name, each in named.items()}


def _scorer(score: Any, has_expected: bool) -> Scorer:
    if score is None or (isinstance(score, str) and score == "exact"):
        if not has_expected:
            raise ValueError("Exact match needs expected=. Name that column, or give a judge as score=.")
        return exact
    if is_step(score):
        return Judge(as_step(score))
    if not callable(score):
        raise TypeError(
            'score must be "exact", a function of (output, expected), a judge such as an Agent, or a dict '
            f"of these by name, not {score!r}."
        )
    return ByFunction(score)


class ByFunction:
    """A function of (output, expected) as a scorer. `extras` are those of `result` and `row` that it asks for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.extras: list[str] = []
        self._positional = ["output", "expected"]
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in functions have no signature
            return
        self._read(signature)
        try:
            signature.bind(
                *self._positional, **{name: name for name in self.extras if name not in self._positional}
            )
        except TypeError:
            raise TypeError(
                "The function given as score= must take two arguments: output, expected. It may also take "
                "`result`, the run, and `row`, the table's row, by those names."
            ) from None

    def _read(self, signature: inspect.Signature) -> None:
        listed = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        plain = [
            each.name for each in listed if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        asked = [
            each.name
            for each in listed
            if each.name in ("result", "row") and each.kind != each.VAR_POSITIONAL
        ]
        others = [name for name in plain if name not in asked]
        # In `lambda result, expected: result == expected`, as in any function of two, the first is the output.
        if plain[:1] == ["result"] and len(others) == 1 and "output" not in others:
            asked.remove("result")
        self.extras = asked
        if asked:
            # In `lambda output, row, limit=3`, the last is the function's own and no place for `expected`.
            while len(plain) > 1 and _is_own(signature.parameters[plain[-1]], asked):
                plain.pop()
            values = iter(["expected"] if others == ["expected"] else self._positional)
            self._positional = []
            for name in plain:
                if (value := name if name in asked else next(values, None)) is None:
                    break
                self._positional.append(value)

    async def __call__(self, case: Case, answer: Result) -> float:
        given = {"output": input_copy(answer.output), "expected": input_copy(case.expected)}
        if "row" in self.extras:
            given["row"] = input_copy(case.row)
        if "result" in self.extras:
            result = given["result"] = Result(answer.record, answer.began)
            result.output, result.input = given["output"], input_copy(case.input)
            result._charged_ = _as_if_alone(answer.record)
        named = {name: given[name] for name in self.extras if name not in self._positional}
        arguments = [given[name] for name in self._positional]
        with (frame := current_frame()).run.may_finish(frame.call):
            value = await call_function(lambda _: self._function(*arguments, **named), None)
        return as_number(unwrap(value)[0])


def _is_own(parameter: inspect.Parameter, asked: list[str]) -> bool:
    has_default = parameter.default is not parameter.empty
    return has_default and parameter.name not in ("output", "expected", *asked)


def _as_if_alone(record: Call) -> Usage:
    """As in `.rows`. Else a score that minds the cost would favour whichever pattern runs second."""
    from agentlab.views.tables import recorded_cost

    calls = [call for call in record.walk() if call.exchanges or call.marks.reports]
    return Usage(
        sum(call.tokens_in or 0 for call in calls),
        sum(call.tokens_out or 0 for call in calls),
        recorded_cost(record),
        sum(call.marks.reports or len(call.exchanges) for call in calls),
    )


def reads_result(scorer: Scorer) -> bool:
    """Whether two runs with the same output may score differently."""
    return isinstance(scorer, ByFunction) and "result" in scorer.extras


def reads_row(scorer: Scorer) -> bool:
    return isinstance(scorer, ByFunction) and "row" in scorer.extras


def as_number(value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise TypeError(f"A score must be True, False or a finite number, not {clip(repr(value), 80)}.")
    return float(value)


class Judge:
    """A step as a scorer."""

    def __init__(self, step: Step) -> None:
        self.step = step

    async def __call__(self, case: Case, answer: Result) -> float:
        if self.step.kind == "function":
            given = {"input": case.input, "output": answer.output, "expected": case.expected}
            shown = derive(input_copy(given), answer)
        else:
            shown = derive(briefing(_dossier(case, answer), rules=_RULES), answer)
        reply = (await self.step.arun(shown)).output
        if hasattr(reply, "__float__"):
            return as_number(reply)
        return await judging.verdict_in(reply, self.step, shown, judging.SCORE)


def _dossier(case: Case, answer: Result) -> str:
    question, expected, output = as_prompt(case.input), *map(text_for_model, (case.expected, answer.output))
    reference = "" if case.expected is None else f"Expected answer: {expected}\n\n"
    return with_files(
        f"Question: {question}\n\n{reference}Answer to judge: {output}", question, expected, output
    )


async def exact(case: Case, answer: Result) -> float:
    return float(is_match(answer.output, case.expected, case.input))
