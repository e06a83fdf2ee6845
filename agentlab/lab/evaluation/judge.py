"""A step as a scorer: what it is shown, and how it is asked again."""

import contextlib

from agentlab.agents.prompts import as_prompt, briefing
from agentlab.core.errors import DecisionError
from agentlab.core.result import Result, derive
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.reading.grades import as_number, read_mark
from agentlab.reading.replies import UnreadableError
from agentlab.record.files import with_files
from agentlab.record.text import clip, text_for_model, to_text

_RULES = 'Judge the answer. Unless you were told to give a number, reply with "correct" or "incorrect".'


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
                return as_number(verdict) if hasattr(verdict, "__float__") else read_mark(to_text(verdict))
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
