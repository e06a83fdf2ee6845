"""Router: send the input to the one step that fits it."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentlab.agents.agent import Agent
from agentlab.agents.decision import Chooser, Decision, menu
from agentlab.agents.prompts import as_prompt, briefing
from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import current_call, note
from agentlab.core.checks import check_unique
from agentlab.core.errors import DecisionError, RoutingError
from agentlab.core.functions import function_name
from agentlab.core.options import check_model_options
from agentlab.core.result import Result, derive
from agentlab.core.step import Step, StepLike, as_step, as_steps
from agentlab.core.structure import Structure
from agentlab.patterns._helpers import apply, as_helper
from agentlab.reading.choices import read_choice
from agentlab.reading.replies import UnreadableError
from agentlab.record.text import clip, to_text
from agentlab.record.writer import write


@adjustable
class Router(Step):
    """Sends the input to one of several steps. `result.route` is the label that was chosen.

    agents: a dict from label to step, or a list of steps, whose names are then the labels.
    classifier: "auto" lets `model` choose from the labels and each step's description (else its
        instructions); or give a function from the input to a label, or any step that answers with one.
    default: the label or step that takes what fits nowhere. Without it that is a `RoutingError`.
    model: the model that chooses. With examples, it gets only the messages that they leave unclear.
    examples: messages for each route, as `{label: [texts]}` or a DataFrame with the columns `text` and
        `route`, or (text, label) pairs. The label "nobody" holds those that fit no route. With examples,
        a classifier on embeddings chooses, and it refuses what is unlike every route.
    embedder: what compares messages with the examples: "local/<Hugging Face id or folder>", or a litellm
        embedding name such as "openai/text-embedding-3-small". By default a small local one, for English.
    threshold: the score that a route must reach, in place of the one that is set from the examples.
    name: its name in the transcript and the graph.
    description: what other routers and managers are told about it.
    model_options: further keywords, such as `api_base`. They go to the model, or to a litellm embedder if
        there are examples and no `model`.

    >>> examples = {"billing": ["I was charged twice"], "bugs": ["The app crashes"]}
    >>> Router([billing, bugs], examples=examples, default=front_desk).run("Refund me").route
    """

    kind = "pattern"

    def __init__(
        self,
        agents: Mapping[Any, StepLike] | Iterable[StepLike],
        classifier: Any = "auto",
        default: Any = None,
        model: Any = None,
        *,
        examples: Any = None,
        embedder: str | None = None,
        threshold: float | None = None,
        name: str | None = None,
        description: str | None = None,
        **model_options: Any,
    ) -> None:
        super().__init__(name=name, description=description)
        check_model_options(Router, model_options)
        steps = as_steps(agents.values() if isinstance(agents, Mapping) else agents, "The router's agents")
        labels = list(agents) if isinstance(agents, Mapping) else [step.name for step in steps]
        check_unique("Routes", map(str, labels))
        self.agents: dict[Any, Step] = dict(zip(labels, steps, strict=True))
        if isinstance(classifier, str) and classifier != "auto":
            raise ValueError(f'classifier must be "auto", a function or a step, not {classifier!r}.')
        self.classifier = classifier if isinstance(classifier, str) else as_helper(classifier, "classifier")
        self.default = default
        self._chooser_ = Chooser(
            model, model_options, examples=examples, embedder=embedder, threshold=threshold
        )
        if self._chooser_.learner.decides and not isinstance(classifier, str):
            raise ValueError(
                "A classifier of your own uses neither examples= nor embedder=. Drop one or the other."
            )
        self._chooser_.check_labels(self._choices_())
        self._routes_()

    def _arguments_(self) -> dict[str, Any]:
        return self._chooser_.arguments()

    def _with_changes_(self, arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        classifier = changes.get("classifier", self.classifier)
        idle = changes.keys() - {"agents", "classifier", "default", "name", "description"}
        if idle and not isinstance(classifier, str):
            own = f"Change {classifier.name!r} instead, or give" if isinstance(classifier, Step) else "Give"
            raise TypeError(
                f"{self.name} has a classifier of its own, so {min(idle)}= would do nothing. "
                f'{own} classifier="auto" as well.'
            )
        if not isinstance(classifier, str):
            arguments |= {"examples": None, "embedder": None, "threshold": None}
        return arguments | changes

    def _routes_(self) -> tuple[dict[str, Step], str | None]:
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

    def _decision_(self, routes: Mapping[str, Step]) -> Decision:
        return Decision(self.name, self, routes, self._classify)

    def structure(self) -> Structure:
        routes, _ = self._routes_()
        decision: Any = self._decision_(routes)
        if isinstance(self.classifier, Step):
            decision = Structure([decision, self.classifier], links=[(0, 1), (1, 0)], last=[0])
        return Structure.choice(decision, routes)

    def _choices_(self) -> dict[str, str]:
        return {str(label): step.description_for_models() for label, step in self.agents.items()}

    async def _classify(self, input: Any) -> str | None:
        choices, classifier = self._choices_(), self.classifier
        if isinstance(classifier, str):
            return await self._chooser_.pick(input, choices)
        speaks = isinstance(classifier, Step) and classifier.kind != "function"
        if not isinstance(classifier, Step):
            write(current_call().record, by=f"function {function_name(classifier)}")
        # A pattern may need a row or a list as it is, so only text carries the labels to one.
        is_told = speaks and (isinstance(input, str) or _reads_prompts(classifier))
        rules = f"Reply with one of these names, or with none:\n{menu(choices)}"
        for _ in range(2 if speaks else 1):
            told = briefing(as_prompt(input), rules=rules, choices=[*choices, "none"]) if is_told else input
            verdict = await apply(classifier, told)
            if verdict is None or str(verdict) in choices:
                return None if verdict is None else str(verdict)
            try:
                return read_choice(to_text(verdict), list(choices))
            except UnreadableError:
                if speaks and classifier.kind == "human":
                    rules += f"\n{clip(to_text(verdict), 60)!r} is not one of these."
                rules += "\nGive the name and nothing else."
        raise DecisionError(
            f"The classifier's answer {clip(to_text(verdict), 200)!r} could not be read as a route."
        )

    async def _choose_(self, input: Any) -> tuple[str | None, Result]:
        """The label of the route to take, which is the default's if no other was chosen, and the decision."""
        routes, default = self._routes_()
        decision = await self._decision_(routes).arun(input, raises=False)
        if not (decision.ok or isinstance(decision.error, DecisionError)):
            raise decision.error
        label = default if decision.output is None else decision.output
        if label is not None:
            write(decision.record, chosen=[label])
        return label, decision

    async def execute(self, input: Any) -> Any:
        routes, _ = self._routes_()
        label, decision = await self._choose_(input)
        if label is None:
            cause = decision.error or f"No route fits {clip(to_text(input), 80)!r}."
            raise RoutingError(
                f"{self.name}: {cause} The routes are {', '.join(routes)}. Give default= to catch such inputs."
            )
        note(route=next((each for each in self.agents if str(each) == label), label))
        return await routes[label].arun(derive(input, decision))


def _reads_prompts(step: Step) -> bool:
    return step.kind in ("agent", "human") or isinstance(step.graph_identity(), Agent)
