"""A step as a scorer: what it is shown, and how its verdict or its mark is read."""

import contextlib
import math
import re
from typing import Any

from agentlab.agents.prompts import as_prompt, briefing
from agentlab.agents.reader import UnreadableError, answer_of, json_spans
from agentlab.agents.verdict import read_verdict
from agentlab.core.errors import DecisionError
from agentlab.core.result import Result, derive
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.record.files import with_files
from agentlab.record.text import clip, text_for_model, to_text

_RULES = 'Judge the answer. Unless you were told to give a number, reply with "correct" or "incorrect".'
_DECORATION = re.compile(r"[*_`#]|\[\[|\]\]")
_MARK = r"(?P<mark>-?(?:\d+(?:\.\d+)?|\.\d+))(?: *(?:/|out of) *(?P<scale>\d+(?:\.\d+)?)| *(?P<percent>%))?"
_END = r"(?: stars?| points?)?(?= *(?:$|[.,;:!)](?!\d)|[-–—(] *[^\d\s]|(?:because|since|as|for|overall)\b))"
# A number is a mark only where it is called one or stands alone: "the answer 3/4 is wrong" has none.
_CALLED_A_MARK = re.compile(
    r"\b(?:(?P<final>overall|(?:final|overall|total) (?:score|rating|grade|verdict))|score|rating|grade|verdict"
    r"|(?:rate|give|score|grade) (?:it|this|th(?:e|is) (?:answer|response)))"
    rf"(?: +(?:is|of|as|a|an))*[\s:=]*{_MARK}{_END}",
    re.IGNORECASE | re.MULTILINE,
)
_STANDING_ALONE = re.compile(rf"(?:^|(?<=[.!] )){_MARK}{_END}", re.IGNORECASE | re.MULTILINE)


class Share(float):
    """A mark that came with its scale, as "8/10" does."""


def as_number(value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise TypeError(f"A score must be True, False or a finite number, not {clip(repr(value), 80)}.")
    return float(value)


class Judge:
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
            with contextlib.suppress(UnreadableError):
                return as_number(verdict) if hasattr(verdict, "__float__") else _read(to_text(verdict))
        raise DecisionError(
            f"The verdict of {self.step.name} could not be read: {clip(to_text(verdict), 200)!r}. "
            'Tell it to reply with "correct", "incorrect" or a number.'
        )


def _dossier(case: Case, answer: Result) -> str:
    question, expected, output = as_prompt(case.input), *map(text_for_model, (case.expected, answer.output))
    reference = "" if case.expected is None else f"Expected answer: {expected}\n\n"
    return with_files(
        f"Question: {question}\n\n{reference}Answer to judge: {output}", question, expected, output
    )


def _read(reply: str) -> float:
    text, marks, rest, position = answer_of(reply), [], "", 0
    for start, end, fields in json_spans(text):
        if isinstance(fields, dict) and (mark := _in_fields(fields)) is not None:
            marks.append(mark)
            rest, position = f"{rest}{text[position:start]}\n", end
    prose = rest + text[position:]
    marks += _in_prose(_DECORATION.sub("", prose).strip())
    if not marks:
        return float(read_verdict(text))
    mark = marks[-1]
    # Two marks, or words against the mark: one may be quoted from the answer, and nothing says which.
    if len(set(marks)) > 1 or _contradicts(prose, mark):
        raise UnreadableError
    return mark


def _in_fields(fields: dict[str, Any]) -> float | None:
    for name in ("score", "correct"):
        value = fields.get(name)
        if isinstance(value, int | float):
            return as_number(value)
        if isinstance(value, str) and (found := _STANDING_ALONE.fullmatch(value.strip())):
            return _value(found)
    return None


def _in_prose(prose: str) -> list[float]:
    if whole := _STANDING_ALONE.fullmatch(prose.removesuffix(".")):
        return [_value(whole)]
    called = list(_CALLED_A_MARK.finditer(prose))
    # Without a scale, a number that opens a line may be that of a list's item.
    alone = [found for found in _STANDING_ALONE.finditer(prose) if found["scale"]]
    return [_value(found) for found in [each for each in called if each["final"]] or called or alone]


def _value(found: re.Match[str]) -> float:
    mark, scale = float(found["mark"]), 100 if found["percent"] else found["scale"]
    if scale is None:
        return mark
    if not 0 <= mark <= float(scale) != 0:
        raise UnreadableError
    return Share(mark / float(scale))


def _contradicts(prose: str, mark: float) -> bool:
    try:
        right = read_verdict(prose)
    except UnreadableError:
        return False
    if isinstance(mark, Share):
        return mark < 0.5 if right else mark > 0.5
    return mark == (0 if right else 1)
