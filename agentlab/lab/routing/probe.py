"""Where a message would go, found without answering it wherever that is possible."""

from typing import Any

from agentlab.agents import matching
from agentlab.agents.learning.examples import NOBODY
from agentlab.agents.prompts import as_prompt
from agentlab.core.result import Result, derive
from agentlab.core.step import Step
from agentlab.patterns.router import Router
from agentlab.patterns.session import OrchestrationAgent, Session
from agentlab.record.routes import ranked_scores

UNREADABLE, FAILED, STOPPED = "(unreadable)", "(failed)", "(stopped)"


class RouteProbe(Step):
    """Its output is the label of the route, as text."""

    kind = "group"

    def __init__(self, target: Router | Session) -> None:
        if not isinstance(target, Router | Session):
            raise TypeError(f"Expected a Router or a Session, not the {type(target).__name__} {target!r}.")
        super().__init__(name=target.name)
        self.target = target if isinstance(target, Router) else target.fork(0)
        routes, default = target._routes_() if isinstance(target, Router) else (target.agents, None)
        self.routes = routes
        self.rest = NOBODY if default is None else default  # where a message that was refused goes
        self.catch_all = matching.catch_all(
            {str(label): step.description_for_models() for label, step in target.agents.items()}
        )
        picker = target if isinstance(target, Router) else target.policy
        self.examples = (
            picker._chooser_.learner.examples if isinstance(picker, Router | OrchestrationAgent) else {}
        )

    def is_refusal(self, label: str) -> bool:
        """Whether a message that fits no route belongs there."""
        return label in (self.rest, self.catch_all)

    async def execute(self, input: Any) -> Any:
        target = self.target
        if isinstance(target, Router):
            label, result = await target._choose_(input)
            if label is None and result.error:
                raise result.error
        elif isinstance(target.policy, OrchestrationAgent):
            result = await target._decision_(target.policy).arun(as_prompt(input))
            label = result.output
        else:  # an agent's reply is its decision
            result = await target.fork(0).abroadcast(input)
            label = result.responder
        return derive(self.rest if label is None else label, result)


def destination(result: Result) -> str:
    """A probe's label, or the way in which it failed."""
    if result.ok:
        return str(result)
    if result.record.status == "cancelled":
        return STOPPED
    return UNREADABLE if (result.record.error or "").startswith("DecisionError") else FAILED


def scores_of(result: Result) -> dict[str, float] | None:
    """Each route's score, the best first, where the decision was made by nearness in meaning."""
    return next((dict(scores) for scores in map(ranked_scores, result.record.children) if scores), None)
