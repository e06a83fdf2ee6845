"""Cascade: try the cheap step first, and go on to the next only if its answer will not do."""

from collections.abc import Iterable
from typing import Any

from agentlab.agents.judging import ACCEPTANCE
from agentlab.agents.prompts import as_prompt, briefing
from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import note
from agentlab.core.result import Result, derive
from agentlab.core.step import Step, StepLike, as_steps
from agentlab.core.structure import Structure
from agentlab.patterns._check import Check, is_judge
from agentlab.patterns._helpers import as_helper
from agentlab.record.files import with_files

_ACCEPTED, _REFUSED = "accepted", "refused"


@adjustable
class Cascade(Step):
    """Gives the input to one tier after another, until an answer is accepted.

    A tier that is refused, or fails, passes to the next. The last tier's answer is taken as it is.
    `result.responder` names the tier that answered, and `result.facts["passed_over"]` says why the
    earlier ones did not.

    tiers: the steps to try, the cheapest first. Each gets the original input.
    accept: a function of a tier's output, or a judge (an agent, a pattern or a `Human`), which is shown
        the question and the answer and says yes or no.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> Cascade([small, large], accept=lambda answer: "not sure" not in answer).run(question).responder
    """

    kind = "pattern"

    def __init__(
        self,
        tiers: Iterable[StepLike],
        accept: StepLike,
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        self.tiers = as_steps(tiers, "The list of tiers")
        self.accept = as_helper(accept, "accept")
        self._checks = [
            self._check(tier, _LaterTiers(self, at)) for at, tier in enumerate(self.tiers[:-1], 1)
        ]

    def accept_run_input(self, input: Any) -> Any:
        return self.tiers[0].accept_run_input(input)

    def _check(self, tier: Step, later: Step) -> Check:
        return Check(
            f"check {tier.name}",
            later,
            self.accept,
            (_ACCEPTED, _REFUSED),
            {_REFUSED: later},
            form=ACCEPTANCE,
        )

    def _structure_from(self, first: int) -> Structure:
        parts: list[Any] = []
        links: list[tuple[Any, ...]] = []
        for position in range(first, len(self.tiers) - 1):
            at = len(parts)
            parts += [self.tiers[position], self._checks[position]]
            links += [(at, at + 1), (at + 1, at + 2, _REFUSED)]
        return Structure([*parts, self.tiers[-1]], links=links, last=range(0, len(parts) + 1, 2))

    def structure(self) -> Structure:
        return self._structure_from(0)

    async def execute(self, input: Any) -> Any:
        passed_over: list[str] = []
        given = input
        note(responder=None, passed_over=None)  # or those of a pattern inside would pass for this one's
        for tier, check in zip(self.tiers, self._checks, strict=False):
            answer = cause = await tier.arun(given, raises=False)
            if answer.ok:
                shown = derive(_brief(input, answer), answer) if is_judge(self.accept) else answer
                cause = await check.arun(shown)
                if cause.output == _ACCEPTED:
                    break
            passed_over.append(f"{tier.name} ({_REFUSED if answer.ok else answer.record.status})")
            note(passed_over=", ".join(passed_over))
            given = derive(input, cause)
        else:
            answer = await self.tiers[-1].arun(given)
        note(responder=answer.name)
        return answer


class _LaterTiers(Step):
    """Never runs. It lets the graph show all the tiers that an accepted answer spared."""

    kind = "group"

    def __init__(self, cascade: Cascade, first: int) -> None:
        self.name, self.cascade, self.first = cascade.name, cascade, first

    def structure(self) -> Structure:
        return self.cascade._structure_from(self.first)


def _brief(input: Any, answer: Result) -> str:
    question, reply = as_prompt(input), as_prompt(answer.output)
    request = "Is this answer good enough to accept? Reply with yes or no."
    text = with_files(f"Question: {question}\n\nAnswer: {reply}\n\n{request}", question, reply)
    return briefing(text, choices=("yes", "no"))
