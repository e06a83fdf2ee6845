"""Refine: write, critique and revise, until the critic is satisfied."""

import re
from typing import Any

from agentlab.agents.prompts import as_prompt
from agentlab.core.authoring import note
from agentlab.core.checks import check_count
from agentlab.core.result import derive
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.patterns._check import Check
from agentlab.patterns._helpers import as_helper
from agentlab.reading.replies import UnreadableError, answer_of
from agentlab.reading.verdicts import read_verdict
from agentlab.record.files import TextWithFiles, files_of
from agentlab.record.text import to_text

_APPROVED, _REVISE = "approved", "revise"
# Each is a whole sentence. The word that was asked for may follow a clause, as in "Clear and short: APPROVED".
_APPROVAL = re.compile(
    r"(.*[,:–—-] )?\W{0,9}((i|it|s|this|the|draft|is|now)\W+)*(approved?|lgtm)( as is| with thanks)?\W*"
)
_CONTENT = re.compile(
    r"\W*((it|this|the draft) )?(yes|true|pass|(looks|is) (good|great)( to me| now)?"
    r"|no(thing)? (further )?(changes? )?(is |are )?(needed|required|needs to change|to change))\W*"
)
_RESERVATION = re.compile(r"\b(but|however|if|once|when|after|then|until|unless|otherwise|pending)\b")
_SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n")


class _Assignment(TextWithFiles):
    """A prompt whose parts a function can have without parsing it."""

    task: Any
    draft: Any
    critique: Any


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

    def _check(self) -> Check:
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
            critique = await self.critic.arun(derive(_assignment(review, input, draft.output), draft))
            verdict = await self._check().arun(critique)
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


async def critic_approves(critique: Any) -> bool:
    """A critique that gives no verdict asks for changes."""
    text = answer_of(to_text(critique)).casefold()
    if not to_text(critique).strip() or text == "[]":
        return True
    # Praise on the way, as in "The draft is correct. Add an example.", is a pass to the verdict reader.
    sentences = _SENTENCE_END.split(text)
    said = next((at for at, each in enumerate(sentences) if _APPROVAL.fullmatch(each)), None)
    if said is not None:
        text = "\n".join(sentences[said:])
        if _RESERVATION.search(text):
            return False
    elif not text.endswith(("}", "```")):
        return bool(_CONTENT.fullmatch(sentences[-1]))
    try:
        return read_verdict(text)
    except UnreadableError:
        return False
