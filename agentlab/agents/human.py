"""Human: a step played by the person at the keyboard."""

import builtins
from typing import Any

from agentlab.agents.prompts import Briefing, as_prompt
from agentlab.core.errors import AgentLabError
from agentlab.core.frame import current_frame
from agentlab.core.loop import outcome_of, thread_job
from agentlab.core.member import Activity
from agentlab.core.step import Step


class Human(Step):
    """Shows its input to the person at the keyboard and gives what they type.

    Put it in any slot to play the router or the judge. No timeout runs while they think.
    """

    kind = "human"

    def __init__(self, name: str = "human", *, description: str | None = None) -> None:
        super().__init__(name=name, description=description)

    async def execute(self, input: Any) -> Any:
        frame = current_frame()
        if frame.run.ask_caller is None:
            raise AgentLabError(
                f"{self.name} needs a cell that waits for the answer. Use run() or await arun(), "
                "not start() or a simulation."
            )
        rules = input.rules if isinstance(input, Briefing) else None
        question = "\n".join(filter(None, [as_prompt(input), rules, f"{self.name}> "]))
        # Jupyter takes input only on the cell's own thread, which is waiting for this run.
        job, answer = thread_job(builtins.input, question)
        frame.run.ask_caller(job)
        with Activity(frame, waiting=True):
            return await outcome_of(answer)
