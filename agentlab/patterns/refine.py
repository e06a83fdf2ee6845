"""Refine: write, critique and revise, until the critic is satisfied."""

import re
from contextlib import suppress
from typing import Any

from agentlab.agents.judging import APPROVAL, verdict_in
from agentlab.agents.prompts import as_prompt
from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import note
from agentlab.core.checks import check_count
from agentlab.core.errors import DecisionError
from agentlab.core.result import derive
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.patterns._check import Check
from agentlab.patterns._helpers import as_helper
from agentlab.reading.replies import UnreadableError, answer_of
from agentlab.record.files import TextWithFiles, files_of
from agentlab.record.text import to_text

_APPROVED, _REVISE = "approved", "revise"
# These decide nothing. They only say when it is worth asking the critic whether it approves.
_APPROVAL_IN_PROSE = re.compile(
    r"(?:^|[.!:] )\W{0,4}(?:approved[*_ ]*(?:[.!]|$)|(?:looks good|no changes needed)\W*\Z)",
    re.IGNORECASE | re.MULTILINE,
)


class _Assignment(TextWithFiles):
    """A prompt whose parts a function can have without parsing it."""

    task: Any
    draft: Any
    critique: Any


@adjustable
class Refine(Step):
    """A writer drafts, a critic comments, and the writer revises, until the critic approves.

    The output is the last draft, never the critique. `result.stop_reason` is "finished", or
    "max_iterations" if the last draft was not approved.

    writer: gets the task at first, and then the task, its draft and the critique.
    critic: gets the task and the draft. A function gets the same text as an agent, and finds the parts
        in its attributes `.task`, `.draft` and, for the writer, `.critique`.
    until: a function of the critique, or a step that says yes or no to it, which ends the work. Without
        it the critic is told to reply APPROVED when satisfied; True or an empty critique approves too.
    max_rounds: the most drafts, each with its critique.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> Refine(writer, critic, max_rounds=3).run("Write a slogan for a bakery.").stop_reason
    """

    kind = "pattern"

    def __init__(
        self,
        writer: StepLike,
        critic: StepLike,
        until: "StepLike | None" = None,
        max_rounds: int = 3,
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        check_count("max_rounds", max_rounds)
        self.writer, self.critic = as_step(writer), as_step(critic)
        self.until = None if until is None else as_helper(until, "until")
        self.max_rounds = max_rounds

    def _check(self, assignment: Any = None) -> Check:
        async def critic_approves(critique: Any) -> bool:
            return await _approves(critique, self.critic, assignment)

        test = critic_approves if self.until is None else self.until
        return Check(f"check {self.critic.name}", self, test, (_APPROVED, _REVISE), {})

    def structure(self) -> Structure:
        back = [(2, 0, _REVISE)] if self.max_rounds > 1 else []
        return Structure([self.writer, self.critic, self._check()], links=[(0, 1), (1, 2), *back], last=[0])

    async def execute(self, input: Any) -> Any:
        review = "Review the draft against the task. Say what should change, and do not rewrite it."
        if self.until is None:
            review += " If nothing needs to change, reply with only APPROVED."
        draft = await self.writer.arun(input)
        for number in range(1, self.max_rounds + 1):
            assignment = derive(_assignment(review, input, draft.output), draft)
            critique = await self.critic.arun(assignment)
            verdict = await self._check(assignment).arun(critique)
            if verdict.output == _APPROVED or number == self.max_rounds:
                break
            revise = "Revise your draft to meet the critique. Reply with the new version only."
            draft = await self.writer.arun(
                derive(_assignment(revise, input, draft.output, critique.output), verdict)
            )
        note(stop_reason="finished" if verdict.output == _APPROVED else "max_iterations", rounds=number)
        return draft


def _assignment(request: str, task: Any, draft: Any, critique: Any = None) -> _Assignment:
    parts = {"Task: ": as_prompt(task), "Draft:\n": as_prompt(draft)}
    if critique is not None:
        parts["Critique:\n"] = as_prompt(critique)
    assignment = _Assignment("\n\n".join([*(title + text for title, text in parts.items()), request]))
    assignment.files = files_of(*parts.values())
    assignment.task, assignment.draft, assignment.critique = task, draft, critique
    return assignment


async def _approves(critique: Any, critic: Step, assignment: Any) -> bool:
    """A critique without a verdict asks for changes. Where APPROVED stands among other words, the critic is asked."""
    text = to_text(critique)
    if text.strip() in ("", "[]"):
        return True
    with suppress(UnreadableError):
        return APPROVAL.read(text)
    if _APPROVAL_IN_PROSE.search(answer_of(text)):
        with suppress(DecisionError):
            return await verdict_in(critique, critic, assignment, APPROVAL)
    return False
