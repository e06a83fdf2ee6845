"""Getting a verdict or a mark from a step. Prose is not interpreted: the judge is asked again, bound to a schema."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from agentlab.agents.asking import closed_object
from agentlab.agents.prompts import Briefing, as_prompt, briefing, joined
from agentlab.core.errors import DecisionError
from agentlab.core.result import Derived, unwrap
from agentlab.core.step import Step
from agentlab.reading.replies import UnreadableError, answer_of
from agentlab.reading.verdicts import read_mark, read_verdict
from agentlab.record.text import clip, to_text

T = TypeVar("T")

_MARK = {"type": "string", "pattern": r"^-?[0-9]{1,6}(\.[0-9]{1,4})?(/[0-9]{1,4}|%)?$"}


@dataclass(frozen=True)
class Form(Generic[T]):
    """The form in which a verdict is wanted."""

    read: Callable[[Any], T]
    words: tuple[str, str]
    may_mark: bool = False

    @property
    def wanted(self) -> str:
        return "{} or {}".format(*self.words) + ", or a number" * self.may_mark

    @property
    def request(self) -> str:
        # A small model copies whichever verdict the request names first, so it names none.
        brief = "word or mark" if self.may_mark else "word"
        return f'State that same verdict in one {brief}, as JSON with the one field "verdict".'

    @property
    def schema(self) -> dict[str, Any]:
        words = {"type": "string", "enum": list(self.words)}
        return closed_object(verdict={"anyOf": [words, _MARK]} if self.may_mark else words)


ANSWER = Form(partial(read_verdict, graded=False), ("yes", "no"))  # to whatever the judge was asked
ACCEPTANCE = Form(read_verdict, ("yes", "no"))
APPROVAL = Form(read_verdict, ("approved", "rejected"))
SCORE = Form(read_mark, ("correct", "incorrect"), may_mark=True)


async def verdict_in(reply: Any, judge: Step, input: Any, form: Form[T]) -> T:
    """What the judge meant by its reply to `input`. Raises DecisionError if asking again does not tell."""
    with suppress(UnreadableError):
        return form.read(reply)
    said = f"said {clip(to_text(reply), 200)!r}"
    if judge.kind != "function":
        second = (await judge.arun(_asked_again(judge, input, reply, form))).output
        with suppress(UnreadableError):
            return form.read(second)
        said += f", and when asked again {clip(to_text(second), 200)!r}"
    raise DecisionError(
        f"The verdict of {judge.name} could not be read. It must answer {form.wanted}, but {said}. "
        "Tell it to reply with that alone, or use a stronger model."
    )


def _asked_again(judge: Step, input: Any, reply: Any, form: Form[Any]) -> Derived:
    """The judge sees its first reply, so that the verdict follows from the reasons that it gave there."""
    value, sources = unwrap(input)
    request = "Give the verdict and nothing else." if judge.kind == "human" else form.request
    text = joined("\n\n", [as_prompt(value), f"You replied: {answer_of(to_text(reply))}", request])
    rules = value.rules if isinstance(value, Briefing) else ""
    again = briefing(text, rules=f"{rules}\nA verdict is {form.wanted}.".strip(), choices=form.words)
    again.reader, again.schema = form.read, form.schema
    return Derived(again, sources)
