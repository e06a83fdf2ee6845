"""Router: send the input to the one step that fits it."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentlab.agents.decision import Chooser, Decision, menu
from agentlab.agents.prompts import briefing
from agentlab.agents.reader import UnreadableError, read_choice
from agentlab.core.authoring import current_call, note
from agentlab.core.checks import check_unique
from agentlab.core.errors import DecisionError, RoutingError
from agentlab.core.functions import function_name
from agentlab.core.result import derive
from agentlab.core.step import Step, StepLike, as_step, as_steps
from agentlab.core.structure import Structure
from agentlab.patterns._helpers import apply, as_helper
from agentlab.record.text import clip, to_text


class Router(Step):
    """Sends the input to one of several steps. `result.route` is the label that was chosen.

    agents: a dict from label to step, or a list of steps, whose names are then the labels.
    classifier: "auto" lets `model` choose from the labels and each step's description (else its
        instructions); or give a function from the input to a label, or any step that answers with one.
    default: the label or step that takes what fits nowhere. Without it that is a `RoutingError`.
    """

    kind = "pattern"

    def __init__(
        self,
        agents: Mapping[Any, StepLike] | Iterable[StepLike],
        classifier: Any = "auto",
        default: Any = None,
        model: Any = None,
        *,
        name: str | None = None,
        description: str | None = None,
        **model_options: Any,
    ) -> None:
        super().__init__(name=name, description=description)
        steps = as_steps(agents.values() if isinstance(agents, Mapping) else agents, "The router's agents")
        labels = list(agents) if isinstance(agents, Mapping) else [step.name for step in steps]
        check_unique("Routes", map(str, labels))
        self.agents: dict[Any, Step] = dict(zip(labels, steps, strict=True))
        if isinstance(classifier, str) and classifier != "auto":
            raise ValueError(f'classifier must be "auto", a function or a step, not {classifier!r}.')
        self.classifier = classifier if isinstance(classifier, str) else as_helper(classifier, "classifier")
        self.default = default
        self._chooser = Chooser(model, model_options)
        self._routes()

    def _routes(self) -> tuple[dict[str, Step], str | None]:
        """Every route by its label as text, and the default's label."""
        routes = {str(label): step for label, step in self.agents.items()}
        if self.default is None:
            return routes, None
        if not (callable(self.default) or isinstance(self.default, Step)):
            if str(self.default) not in routes:
                raise ValueError(
                    f"default={self.default!r} is neither a step nor one of {list(self.agents)}."
                )
            return routes, str(self.default)
        step = as_step(self.default)
        spare = "default" if "default" not in routes else "(default)"
        label = next(
            (label for label, route in routes.items() if route.graph_identity() is step.graph_identity()),
            spare,
        )
        return {**routes, label: routes.get(label, step)}, label

    def _decision(self, routes: Mapping[str, Step]) -> Decision:
        return Decision(self.name, self, routes, self._classify)

    def structure(self) -> Structure:
        routes, _ = self._routes()
        decision: Any = self._decision(routes)
        if isinstance(self.classifier, Step):
            decision = Structure([decision, self.classifier], links=[(0, 1), (1, 0)], last=[0])
        return Structure.choice(decision, routes)

    async def _classify(self, input: Any) -> str | None:
        choices = {str(label): step.description_for_models() for label, step in self.agents.items()}
        if isinstance(self.classifier, str):
            return await self._chooser.pick(input, choices)
        speaks = isinstance(self.classifier, Step) and self.classifier.kind != "function"
        if not isinstance(self.classifier, Step):
            current_call().record.marks.by = f"function {function_name(self.classifier)}"
        rules = f"Reply with one of these names, or with none:\n{menu(choices)}"
        for complaint in ("", "\nGive the name and nothing else.") if speaks else ("",):
            briefed = briefing(input, rules=rules + complaint) if speaks and type(input) is str else input
            verdict = await apply(self.classifier, briefed)
            if verdict is None or str(verdict) in choices:
                return None if verdict is None else str(verdict)
            try:
                return read_choice(to_text(verdict), list(choices))
            except UnreadableError:
                continue
        raise DecisionError(
            f"The classifier's answer {clip(to_text(verdict), 200)!r} could not be read as a route."
        )

    async def execute(self, input: Any) -> Any:
        routes, default = self._routes()
        decision = await self._decision(routes).arun(input, raises=False)
        if not (decision.ok or isinstance(decision.error, DecisionError)):
            raise decision.error
        label = default if decision.output is None else decision.output
        if label is None:
            cause = decision.error or f"No route fits {clip(to_text(input), 80)!r}."
            raise RoutingError(
                f"{self.name}: {cause} The routes are {', '.join(routes)}. Give default= to catch such inputs."
            )
        decision.record.marks.chosen = [label]
        note(route=next((each for each in self.agents if str(each) == label), label))
        return await routes[label].arun(derive(input, decision))
