"""Who answers a broadcast."""

from typing import Any

from agentlab.agents.decision import Chooser
from agentlab.core.options import check_model_options


class IgnoreMessage:
    """A session policy: all agents are asked at once, and each may reply IGNORE_MESSAGE to stay silent.

    An agent's `ignore_trigger_prompt` tells it when. One that has none always answers.

    >>> Session([alice, bob], IgnoreMessage()).broadcast("Will it rain?").responder
    """

    def __repr__(self) -> str:
        return "IgnoreMessage()"


class OrchestrationAgent:
    """A session policy: a model reads every agent's name and instructions and picks one, or nobody.

    model: the model that picks, as for an `Agent`.
    examples: messages for each agent, as `{name: [texts]}` or a DataFrame with `text` and `route`; "nobody"
        holds those for no agent. The speaker is then picked as `Router(examples=)` picks a route, and
        `model` gets only the unclear messages.
    embedder: what compares messages with the examples: "local/<Hugging Face id>" or a litellm embedding name.
    model_options: further keywords, such as `temperature`, go to the model.

    >>> Session([alice, bob], OrchestrationAgent()).broadcast("Will it rain?").responder
    """

    def __init__(
        self, model: Any = None, *, examples: Any = None, embedder: str | None = None, **model_options: Any
    ) -> None:
        check_model_options(OrchestrationAgent, model_options)
        self._chooser_ = Chooser(model, model_options, examples=examples, embedder=embedder)

    def _changed_(self, changes: dict[str, Any]) -> "OrchestrationAgent":
        now = self._chooser_.arguments()
        own = {name: now[name] for name in ("model", "examples", "embedder")}
        return OrchestrationAgent(**{**now["model_options"], **own, **changes})

    def __repr__(self) -> str:
        return "OrchestrationAgent()"
