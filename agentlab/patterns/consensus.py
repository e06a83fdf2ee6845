"""Consensus: experts answer alone, then a synthesizer merges their opinions or they vote."""

from collections.abc import Iterable
from typing import Any

from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import note
from agentlab.core.errors import QuorumError
from agentlab.core.quorum import Quorum
from agentlab.core.result import derive
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.patterns import voting
from agentlab.patterns._helpers import apply, as_helper


@adjustable
class Consensus(Step):
    """Asks all experts at once. A synthesizer merges their opinions; without one they vote.

    After a vote the output is the answer of the winning bloc's earliest expert, and `result.votes` is the
    tally. A tie goes to the earliest expert and sets `result.tie`.

    experts: the steps that answer, each by itself.
    synthesizer: gets the question and all opinions, and gives the output in place of the vote.
    key: a function or step from an answer to what it votes for, where None abstains. Without it they vote
        on the text, ignoring case, enclosing quotes, a closing full stop and how a number is spelled.
    min_success: how many experts must answer, or a share such as 0.5. Fewer raise `QuorumError`.
    timeout: seconds for each expert.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> Consensus([solver] * 5, key=lambda answer: answer.split()[-1]).run("6 * 7?").votes
    """

    kind = "pattern"

    def __init__(
        self,
        experts: Iterable[StepLike],
        synthesizer: "StepLike | None" = None,
        key: "StepLike | None" = None,
        min_success: float = 1,
        *,
        timeout: float | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        self._panel = Quorum(experts, min_success, timeout, name="experts", kind="group")
        self.experts = self._panel.members
        self.min_success, self.timeout = min_success, timeout
        self.synthesizer = None if synthesizer is None else as_step(synthesizer)
        self.key = None if key is None else as_helper(key, "key")

    def structure(self) -> Structure:
        return Structure.sequence(self._panel, self.synthesizer)

    async def execute(self, input: Any) -> Any:
        opinions = await self._panel.arun(input)
        if self.synthesizer is None or self.key is not None:
            blocs = await self._vote(opinions.output.succeeded, input)
            sizes = [len(answers) for _, answers in blocs]
            note(votes={vote: len(answers) for vote, answers in blocs}, tie=sizes[1:2] == sizes[:1] != [])
        if self.synthesizer is not None:
            return await self.synthesizer.arun(opinions)
        if not blocs:
            raise QuorumError(
                f"{self.name}: every expert abstained, as key() gave None for each answer. Check key."
            )
        return derive(blocs[0][1][0], opinions)

    async def _vote(self, answers: list[Any], question: Any) -> list[tuple[Any, list[Any]]]:
        """Each vote with the answers behind it, the largest bloc first."""
        keyed = self.key is not None
        votes = [await apply(self.key, answer) for answer in answers] if keyed else answers
        return [
            (voting.shown_vote(votes[bloc[0]], keyed=keyed), [answers[voter] for voter in bloc])
            for bloc in voting.blocs([voting.ballot(vote, keyed=keyed, question=question) for vote in votes])
        ]
