"""Debate: speakers take turns, then a judge rules."""

from collections.abc import Iterable
from itertools import permutations
from typing import Any

from agentlab.agents.prompts import as_prompt, conversation
from agentlab.core.adjusting import adjustable
from agentlab.core.checks import check_count
from agentlab.core.result import Result, derive
from agentlab.core.step import Step, StepLike, as_step, as_steps
from agentlab.core.structure import Structure
from agentlab.patterns._speakers import as_heard, label
from agentlab.record.files import with_files


@adjustable
class Debate(Step):
    """The debaters speak in turn for some rounds, each seeing all that was said. The judge's reply is the output.

    debaters: the speakers, in their order. A function among them gets the message dicts.
    judge: gets the question and the whole debate as text.
    rounds: how often each debater speaks.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> Debate([pro, con], judge, rounds=2).run("Should we rewrite it?")
    """

    kind = "pattern"

    def __init__(
        self,
        debaters: Iterable[StepLike],
        judge: StepLike,
        rounds: int = 3,
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        check_count("rounds", rounds)
        self.debaters = as_steps(debaters, "The list of debaters")
        self.judge = as_step(judge)
        self.rounds = rounds

    def structure(self) -> Structure:
        seats = range(len(self.debaters))
        links = [
            (speaker, hearer)
            for speaker, hearer in permutations(seats, 2)
            if speaker < hearer or self.rounds > 1
        ]
        return Structure.sequence(Structure(self.debaters, links=links, last=seats), self.judge)

    def _labels(self) -> list[str]:
        """Different debaters of one name are numbered, or nobody could tell the sides apart."""
        namesakes: dict[str, dict[int, int]] = {}
        labels = []
        for debater in self.debaters:
            numbers = namesakes.setdefault(name := label(debater.name), {})
            number = numbers.setdefault(id(debater.graph_identity()), len(numbers) + 1)
            labels.append(name if number == 1 else f"{name}#{number}")
        return labels

    async def execute(self, input: Any) -> Any:
        topic, size, labels = as_prompt(input), len(self.debaters), self._labels()
        speeches: list[Result] = []
        said: list[tuple[str, str]] = []
        for turn in range(self.rounds * size):
            speaker = labels[turn % size]
            turns = [(text, who, at % size == turn % size) for at, (who, text) in enumerate(said)]
            unheard = speeches[max(turn - size + 1, 0) :]
            heard = derive(conversation([(topic, None, False), *turns]), *unheard)
            speeches.append(await self.debaters[turn % size].arun(heard))
            said.append((speaker, as_heard(speeches[-1].record)))
        debate = "\n\n".join(f"{who}: {text}" for who, text in said)
        brief = f"Question: {topic}\n\nThe debate:\n\n{debate}\n\nAs the judge, give your verdict and explain why."
        brief = with_files(brief, topic, *(text for _, text in said))
        return await self.judge.arun(derive(brief, *speeches))
