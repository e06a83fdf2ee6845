"""Debate: speakers take turns, then a judge rules."""

from collections.abc import Iterable
from itertools import permutations
from typing import Any

from agentlab.agents.prompts import as_prompt, conversation
from agentlab.core.checks import check_count
from agentlab.core.result import Result, derive
from agentlab.core.step import Step, StepLike, as_step, as_steps
from agentlab.core.structure import Structure


class Debate(Step):
    """The debaters speak in turn for some rounds, each seeing all that was said. The judge's reply is the output.

    A function among the debaters gets the message dicts; the judge gets the whole debate as text.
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

    async def execute(self, input: Any) -> Any:
        topic, size = as_prompt(input), len(self.debaters)
        speeches: list[Result] = []
        for turn in range(self.rounds * size):
            said = [
                (str(speech), speech.name, at % size == turn % size) for at, speech in enumerate(speeches)
            ]
            unheard = speeches[max(turn - size + 1, 0) :]
            heard = derive(conversation([(topic, None, False), *said]), *unheard)
            speeches.append(await self.debaters[turn % size].arun(heard))
        debate = "\n\n".join(f"{speech.name}: {speech}" for speech in speeches)
        brief = f"Question: {topic}\n\nThe debate:\n\n{debate}\n\nAs the judge, give your verdict and explain why."
        return await self.judge.arun(derive(brief, *speeches))
