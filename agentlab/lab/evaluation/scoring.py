"""What an output is worth: by exact match, a function or a judge."""

import inspect
import math
import re
from collections.abc import Awaitable, Callable
from numbers import Real
from typing import Any

from agentlab.agents.prompts import as_prompt, briefing
from agentlab.agents.reader import UnreadableError, json_values, read_choice
from agentlab.core.errors import DecisionError
from agentlab.core.functions import call_function
from agentlab.core.result import Result, derive, unwrap
from agentlab.core.step import Step, as_step, is_step
from agentlab.lab.cases import Case
from agentlab.models.thinking import split_thinking
from agentlab.record.text import clip, to_text

Scorer = Callable[[Case, Result], Awaitable[float]]

_GOOD, _BAD = ("correct", "yes", "true", "pass"), ("incorrect", "no", "false", "fail", "wrong")
_RULES = 'Judge the answer. Unless you were told to give a number, reply with "correct" or "incorrect".'
_NO_VERDICT = re.compile(r"\bthe (correct|true) (?=\w)|^\W*correct (?=answer)|\bno (?=\w)", re.IGNORECASE)
_HEDGE = re.compile(
    r"\b(partly|partially|half|mostly|almost|nearly|somewhat)\W+(correct|true)\b", re.IGNORECASE
)
_NUMBER = re.compile(r"(?:score\W+?)?(-?\d+(?:\.\d+)?)\.?", re.IGNORECASE)


def as_scorer(score: Any, *, has_expected: bool) -> Scorer:
    if score is None or (isinstance(score, str) and score == "exact"):
        if not has_expected:
            raise ValueError("Exact match needs expected=. Name that column, or give a judge as score=.")
        return _exact
    if is_step(score):
        return _Judge(as_step(score))
    if not callable(score):
        raise TypeError(
            f'score must be "exact", a function of (output, expected) or a judge such as an Agent, not {score!r}.'
        )
    try:
        inspect.signature(score).bind("output", "expected")
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        raise TypeError("The function given as score= must take two arguments: output, expected.") from None

    async def by_function(case: Case, answer: Result) -> float:
        return _number(
            unwrap(await call_function(lambda output: score(output, case.expected), answer.output))[0]
        )

    return by_function


async def _exact(case: Case, answer: Result) -> float:
    got, wanted = to_text(answer.output).strip(), to_text(case.expected).strip()
    # pandas reads a column of whole numbers as floats as soon as one cell is empty.
    if isinstance(case.expected, Real) and re.fullmatch(r"-?\d+(\.\d+)?", got):
        return float(got == wanted or (float(got) if "." in got else int(got)) == case.expected)
    return float(got == wanted)


def _number(value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise TypeError(f"A score must be True, False or a finite number, not {clip(repr(value), 80)}.")
    return float(value)


class _Judge:
    def __init__(self, step: Step) -> None:
        self.step = step

    async def __call__(self, case: Case, answer: Result) -> float:
        speaks = self.step.kind != "function"
        for complaint in ("", " Give the verdict and nothing else.") if speaks else ("",):
            brief = (
                briefing(_dossier(case, answer), rules=_RULES + complaint)
                if speaks
                else {"input": case.input, "output": answer.output, "expected": case.expected}
            )
            verdict = (await self.step.arun(derive(brief, answer))).output
            try:
                return _read(verdict)
            except UnreadableError:
                continue
        raise DecisionError(
            f"The verdict of {self.step.name} could not be read: {clip(to_text(verdict), 200)!r}. "
            'Tell it to reply with "correct", "incorrect" or a number.'
        )


def _dossier(case: Case, answer: Result) -> str:
    reference = "" if case.expected is None else f"Expected answer: {to_text(case.expected)}\n\n"
    return f"Question: {as_prompt(case.input)}\n\n{reference}Answer to judge: {answer}"


def _read(verdict: Any) -> float:
    if hasattr(verdict, "__float__"):
        return _number(verdict)
    text = split_thinking(to_text(verdict))[0].strip()
    for fields in json_values(text):
        for name in ("score", "correct"):
            if isinstance(fields.get(name), int | float):
                return _number(fields[name])
    if number := _NUMBER.fullmatch(text.replace("*", "")):
        return float(number[1])
    # "No, the correct answer is 4" names two verdicts, and means its first word.
    first = re.match(r"\W*(\w+)[*_]*[,.;!]", text)
    # In prose, "the correct answer is 4" and "has no units" are no verdicts.
    prose = _NO_VERDICT.sub(" ", text)
    if _HEDGE.search(prose):  # "partially correct" must not get full marks
        prose = ""
    for part in (first[1], prose) if first else (prose,):
        try:
            choice = read_choice(part, [*_GOOD, *_BAD])
        except UnreadableError:
            continue
        if choice is not None:
            return float(choice in _GOOD)
    raise UnreadableError
