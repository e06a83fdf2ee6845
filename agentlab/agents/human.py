"""Human: a step played by a person."""

import asyncio
from typing import Any

from agentlab.agents.prompts import Briefing, as_prompt
from agentlab.core.adjusting import adjustable
from agentlab.core.errors import AgentLabError
from agentlab.core.frame import current_frame
from agentlab.core.member import Activity
from agentlab.core.step import Step
from agentlab.record.questions import Question
from agentlab.record.text import NoTextError, to_text


@adjustable
class Human(Step):
    """Shows its input to a person and gives what they type. No timeout runs while they think.

    Put it in any slot to play the router or the judge, or give it to a tool as `approve=`. Under `run()`
    it asks at a prompt; under `start()` and in `session.chat()` it asks in the widget.

    name: who is asked, as the prompt and the transcript show it.
    description: what routers and managers are told about them.

    >>> (writer >> Human("editor")).run("A title for a talk on tides")
    """

    kind = "human"

    def __init__(self, name: str = "human", *, description: str | None = None) -> None:
        super().__init__(name=name, description=description)

    async def execute(self, input: Any) -> Any:
        frame = current_frame()
        run = frame.run
        rules, choices = (input.rules, input.choices) if isinstance(input, Briefing) else ("", ())
        question = Question(self.name, "\n".join(filter(None, [_shown(input), rules])), choices)
        run.questions.append(question)
        if run.ask_caller:
            run.ask_caller(question.ask_at_prompt)
        try:
            with Activity(frame, waiting=True):
                return await asyncio.wrap_future(question._reply_)
        except (EOFError, OSError, NotImplementedError) as error:  # from input(): in a job, pytest, nbconvert
            raise AgentLabError(
                f"Nobody can type an answer for {self.name} here ({error}). Use run() in a notebook or a "
                "terminal, or start() and answer the handle's .questions."
            ) from None
        finally:
            run.questions.remove(question)


def _shown(input: Any) -> str:
    try:
        return as_prompt(input)
    except NoTextError:  # unlike a model, a person can tell a repr from the thing
        return to_text(input)
