"""A shorter way through scripted agents, for the trials whose record nobody will read."""

from collections.abc import Awaitable
from typing import Any

from agentlab.agents.agent import Agent
from agentlab.core.interceptors import Interceptor
from agentlab.core.interface import StepInterface
from agentlab.core.quorum import QuorumResult
from agentlab.models.scripted import Scripted, next_line
from agentlab.models.thinking import split_thinking
from agentlab.record.calls import Call
from agentlab.record.secrets import redact
from agentlab.record.writer import write


class FixedReplies(Interceptor):
    """Where an agent's output is its script's next line whatever the prompt, no prompt is written."""

    def __init__(self) -> None:
        self._scripts: dict[int, tuple[Agent, Scripted | None]] = {}

    def stand_in(self, call: Call, step: StepInterface, input: Any) -> Awaitable[Any] | None:
        if type(step) is not Agent:
            return None
        _, script = self._scripts.get(id(step)) or self._scripts.setdefault(id(step), (step, _script(step)))
        # Any other input may be refused as empty, or let the agent stay silent.
        if script and (_is_text(input) or (type(input) is QuorumResult and _are_texts(input))):
            return _next_line(script, call)
        return None


def _is_text(value: Any) -> bool:
    return type(value) is str and bool(value.strip())


def _are_texts(quorum: QuorumResult) -> bool:
    return _is_text(quorum.question) and all(type(each) is str for each in quorum.succeeded)


def _script(agent: Agent) -> Scripted | None:
    script = agent.model
    if type(script) is not Scripted or agent.kind != "agent" or not isinstance(agent.instructions, str):
        return None
    if agent.tools or agent.output_type or agent.model_options:
        return None
    verbatim = all(_is_text(line) and split_thinking(redact(line)) == (line, "") for line in script.replies)
    return script if verbatim else None


async def _next_line(script: Scripted, call: Call) -> Any:
    write(call, cost=0.0)
    return next_line(script, call.frame.run)
