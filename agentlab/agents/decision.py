"""A decision: one row of the transcript that says which way a pattern went, and who said so."""

import copy
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from agentlab.agents import matching, topics
from agentlab.agents.asking import ask_and_read, closed_object
from agentlab.agents.learning.examples import NOBODY, label_named, means_nobody
from agentlab.agents.learning.learner import Learner
from agentlab.agents.prompts import as_content, as_prompt, chat_in, transcript
from agentlab.core.authoring import offer
from agentlab.core.checks import check_unique
from agentlab.core.errors import DecisionError
from agentlab.core.frame import actor_of, current_frame
from agentlab.core.loop import FRAME
from agentlab.core.options import check_model_options
from agentlab.core.settings import check_model
from agentlab.core.step import Step, as_step
from agentlab.reading.choices import read_choice
from agentlab.record.routes import FOLLOW_UP
from agentlab.record.secrets import remember_secrets
from agentlab.record.text import clip
from agentlab.record.writer import write

# "At noon" answers "When shall we come?", though it is somewhat like the examples of an agent that tells the time.
_MARGIN_OVER_AN_ANSWER = 0.25


class Decision(Step):
    """Runs `choose`, which gives a label or None, as a node named after `owner`.

    `labels` are those of `routes` unless given. Without `may_refuse`, None is no verdict.
    """

    kind = "decision"

    def __init__(
        self,
        name: str,
        owner: object,
        routes: Mapping[str, Step],
        choose: Callable[[Any], Awaitable[Any]],
        *,
        labels: Collection[str] = (),
        may_refuse: bool = True,
    ) -> None:
        super().__init__(name=name)
        self.owner, self.routes, self.choose = owner, routes, choose
        self.labels, self.may_refuse = labels or routes, may_refuse

    def graph_identity(self) -> object:
        return self.owner

    def chosen(self, verdict: Any) -> list[str]:
        return [] if verdict is None else [verdict]

    def read_edit(self, output: Any) -> Any:
        """The verdict that a rerun's `outputs=` stands for."""
        if (label := label_named(output, self.labels)) is not None:
            return label
        if self.may_refuse and (means_nobody(output) or output == ""):  # the record shows None as ""
            return None
        raise ValueError(
            f"The output given for the decision {self.name!r}, {clip(repr(output), 80)}, names no route. "
            f"Give one of {clip(', '.join(self.labels), 300)}{f', or {NOBODY!r}' * self.may_refuse}."
        )

    def accept_edit(self, output: Any) -> Any:
        if self.routes:
            offer(self.routes)
        return self._announce(self.read_edit(output))

    async def execute(self, input: Any) -> Any:
        if self.routes:
            offer(self.routes)
        return self._announce(await self.choose(input))

    def _announce(self, verdict: Any) -> Any:
        frame = current_frame()
        if not frame.over:
            write(frame.call, chosen=self.chosen(verdict))
            frame.emit("decision", verdict)
        return verdict


class Chooser:
    """Picks one label: by its examples if it has any, else by asking the model.

    With `by_meaning`, the embedder stands in for a local default model.
    """

    def __init__(
        self,
        model: Any,
        options: Mapping[str, Any],
        *,
        by_meaning: bool = True,
        examples: Any = None,
        embedder: str | None = None,
        threshold: float | None = None,
    ) -> None:
        check_model(model)
        remember_secrets(options)
        self.model, self.options = model, options
        self.learner = Learner(examples, embedder, threshold)
        self._by_meaning = by_meaning and model is None

    def arguments(self) -> dict[str, Any]:
        """As a router takes them."""
        learner = self.learner
        taught = {"examples": learner.examples or None, "embedder": learner.embedder}
        return {"model": self.model, "model_options": self.options, "threshold": learner.threshold, **taught}

    def check_labels(self, labels: Collection[str]) -> None:
        """Refuse examples that do not go with these labels."""
        self.learner.by_route(labels)

    def with_examples(self, examples: Any) -> "Chooser":
        taught = copy.copy(self)
        taught.learner = Learner(examples, self.learner.embedder, self.learner.threshold)
        return taught

    async def pick(
        self,
        input: Any,
        choices: Mapping[str, str],
        *,
        rules: str = "",
        earlier: Sequence[str] = (),
        latest: tuple[str, str] | None = None,
    ) -> str | None:
        """`choices` describes each label. `earlier` are the user's turns before this one.

        `latest` is the label and the text of the reply that the input comes after.
        """
        text = as_prompt(input)
        if len(chat := chat_in(input)) > 1 and chat[-1].role == "user":
            text, earlier = chat[-1].text, [said.text for said in chat[:-1] if said.role == "user"]
            rules = f"{rules}The conversation before this message:\n{transcript(chat[:-1])}\n\n"
        if self.learner.decides:
            label = await self._pick_by_examples(text, choices, rules, earlier)
        elif self._by_meaning and (matched := await _match(text, choices, earlier)):
            label = matched[0]
        else:
            return await self._ask_model(text, choices, rules)
        return self._keep_speaker(text, label, matching.catch_all(choices), *latest) if latest else label

    def _keep_speaker(
        self, text: str, label: str | None, rest: str | None, speaker: str, reply: str
    ) -> str | None:
        """Scores see only the message. So a follow-up stays with its speaker, unless it is clearly for another."""
        marks = current_frame().call.marks
        if label == speaker or marks.handed_over or not topics.is_follow_up(text, reply):
            return label
        assert marks.scores is not None
        assert marks.threshold is not None
        scores, clear = dict(marks.scores), marks.threshold
        if not self.learner.decides:  # "Anything else" is near every message that says little
            scores.pop(rest or "", None)
        elif topics.asks_back(reply):
            clear += (1 - clear) * _MARGIN_OVER_AN_ANSWER
        if any(score >= clear for score in scores.values()):
            return label
        write(current_frame().call, by=FOLLOW_UP)
        return speaker

    async def _pick_by_examples(
        self, text: str, choices: Mapping[str, str], rules: str, earlier: Sequence[str]
    ) -> str | None:
        call, options = current_frame().call, self.options if self.model is None else {}
        for reading in filter(str.strip, topics.readings(text)):
            asked = topics.asked(reading, earlier) if earlier else reading
            scores, least, nearest = await self.learner.score(asked, choices, options)
            write(call, scores=scores, threshold=least, nearest=nearest)
            if passing := sum(score >= least for score in scores.values()):
                if passing == 1 or self.model is None:
                    best = matching.winner(scores, least, None)
                    return best if best in choices else matching.catch_all(choices)
                break
        if self.model is not None and text.strip():
            write(call, handed_over=True)
            return await self._ask_model(text, choices, rules)
        if call.marks.scores is None:
            raise DecisionError(
                "The input has no text to compare with the examples. For images, give a model= that can see."
            )
        return matching.catch_all(choices)

    async def _ask_model(self, text: str, choices: Mapping[str, str], rules: str) -> str | None:
        labels = list(choices)
        nobody = next(word for word in ("none", "nobody", "neither") if word not in map(str.lower, labels))
        system = (
            "Decide which one of these options fits the user's message best. Do not answer the message.\n\n"
            f"{menu(choices)}\n\n{rules}"
            f'Reply with JSON only: {{"choice": "<option>"}}. If no option fits, choose "{nobody}".'
        )
        messages = [{"role": "system", "content": system}, {"role": "user", "content": as_content(text)}]
        schema = closed_object(choice={"type": "string", "enum": [*labels, nobody]})
        return await ask_and_read(
            self.model, self.options, messages, schema, lambda reply: read_choice(reply, labels)
        )


async def _match(
    text: str, choices: Mapping[str, str], earlier: Sequence[str]
) -> tuple[str | None, dict[str, float]] | None:
    """`matching.match` for the first reading of the text that fits a label, else for the last."""
    call, matched = current_frame().call, None
    for reading in topics.readings(text):
        if (matched := await matching.match(reading, dict(choices), earlier=earlier)) is None:
            write(call, scores=None, threshold=None)
            break
        write(call, scores=matched[1], threshold=(least := matching.threshold(choices)))
        if max(matched[1].values()) >= least:
            break
    return matched


def menu(choices: Mapping[str, str]) -> str:
    return "\n".join(f"- {label}: {about}" if about else f"- {label}" for label, about in choices.items())


async def decide(input: Any, choices: Iterable[Any], model: Any = None, **model_options: Any) -> Any:
    """Let a model pick one of `choices` for the input, and record that as a decision.

    Gives the label, or None when the model says that none fits. A reply that cannot be read,
    even after asking again, raises `DecisionError`.

    input: what the choice is about.
    choices: a list of labels, or a dict from each label to its description or its step.
    model: the model that picks, as for an `Agent`.
    model_options: further keywords, such as `temperature`, which go to the model.

    >>> mood = await decide(review, ["pleased", "angry"], model="ollama/mistral")
    """
    check_model_options(decide, model_options)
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
    decision = Decision(name, owner, routes, lambda value: chooser.pick(value, described), labels=described)
    result = await decision.arun(input)
    if frame:
        route = routes.get(result.output)
        frame.chosen = result.record, actor_of(route, frame.run.actors) if route else result.output
    return next((label for label in given if str(label) == result.output), None)
