"""A decision: one row of the transcript that says which way a pattern went, and who said so."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from agentlab.agents import matching
from agentlab.agents.prompts import as_prompt
from agentlab.agents.reader import ask_and_read, closed_object, read_choice
from agentlab.core.authoring import offer
from agentlab.core.checks import check_unique
from agentlab.core.frame import actor_of, current_frame
from agentlab.core.loop import FRAME
from agentlab.core.settings import check_model
from agentlab.core.step import Step, as_step
from agentlab.record.secrets import remember_secrets


class Decision(Step):
    """Runs `choose`, which gives a label or None, as a node named after `owner`."""

    kind = "decision"

    def __init__(
        self, name: str, owner: object, routes: Mapping[str, Step], choose: Callable[[Any], Awaitable[Any]]
    ) -> None:
        super().__init__(name=name)
        self.owner, self.routes, self.choose = owner, routes, choose

    def graph_identity(self) -> object:
        return self.owner

    def chosen(self, verdict: Any) -> list[str]:
        return [] if verdict is None else [verdict]

    async def execute(self, input: Any) -> Any:
        frame = current_frame()
        if self.routes:
            offer(self.routes)
        verdict = await self.choose(input)
        if not frame.over:
            frame.call.marks.chosen = self.chosen(verdict)
            frame.emit("decision", verdict)
        return verdict


class Chooser:
    """A model that picks one label. With `by_meaning`, the embedder stands in for a local default model."""

    def __init__(self, model: Any, options: Mapping[str, Any], *, by_meaning: bool = True) -> None:
        check_model(model)
        remember_secrets(options)
        self.model, self.options = model, options
        self._by_meaning = by_meaning and model is None

    async def pick(
        self, input: Any, choices: Mapping[str, str], *, rules: str = "", earlier: Sequence[str] = ()
    ) -> str | None:
        """`choices` describes each label. `earlier` are the user's turns before this one."""
        text = as_prompt(input)
        if self._by_meaning and (matched := await matching.match(text, dict(choices), earlier=earlier)):
            label, scores = matched
            current_frame().call.marks.scores = scores
            return label
        labels = list(choices)
        nobody = next(word for word in ("none", "nobody", "neither") if word not in map(str.lower, labels))
        system = (
            "Decide which one of these options fits the user's message best. Do not answer the message.\n\n"
            f"{menu(choices)}\n\n{rules}"
            f'Reply with JSON only: {{"choice": "<option>"}}. If no option fits, choose "{nobody}".'
        )
        messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
        schema = closed_object(choice={"type": "string", "enum": [*labels, nobody]})
        return await ask_and_read(
            self.model, self.options, messages, schema, lambda reply: read_choice(reply, labels)
        )


def menu(choices: Mapping[str, str]) -> str:
    return "\n".join(f"- {label}: {about}" if about else f"- {label}" for label, about in choices.items())


async def decide(input: Any, choices: Iterable[Any], model: Any = None, **model_options: Any) -> Any:
    """Let a model pick one of `choices` for the input, and record that as a decision.

    `choices` is a list of labels, or a dict from each label to its description or its step.
    Gives the label, or None when the model says that none fits. A reply that cannot be read,
    even after asking again, raises `DecisionError`.
    """
    if isinstance(choices, str):
        raise TypeError("choices must be a list of labels or a dict, not one string.")
    given = dict(choices) if isinstance(choices, Mapping) else dict.fromkeys(choices, "")
    if not given:
        raise ValueError("decide() needs at least one choice.")
    check_unique("Choices", map(str, given))
    routes = {str(label): as_step(what) for label, what in given.items() if not isinstance(what, str)}
    described = {
        str(label): what if isinstance(what, str) else as_step(what).description_for_models()
        for label, what in given.items()
    }
    # Nearness in meaning cannot tell bare labels such as "yes" and "no" apart.
    chooser = Chooser(model, model_options, by_meaning=any(described.values()))
    frame = FRAME.get()
    name, owner = (frame.call.name, frame.run.actors[frame.call.actor]) if frame else ("decide", decide)
    result = await Decision(name, owner, routes, lambda value: chooser.pick(value, described)).arun(input)
    if frame:
        route = routes.get(result.output)
        frame.chosen = result.record, actor_of(route, frame.run.actors) if route else result.output
    return next((label for label in given if str(label) == result.output), None)
