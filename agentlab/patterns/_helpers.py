"""Slots that take a helper, such as a predicate or a key, which a step may also fill."""

from typing import Any

from agentlab.agents.reader import UnreadableError, read_choice
from agentlab.core.errors import DecisionError
from agentlab.core.functions import call_function
from agentlab.core.result import unwrap
from agentlab.core.step import Step, as_step, is_step
from agentlab.record.text import clip


def as_helper(thing: Any, slot: str) -> Any:
    """A step, or a plain function, which gets no row of its own."""
    if not (callable(thing) or isinstance(thing, Step)):
        raise TypeError(f"{slot} must be a function or a step, not {thing!r}.")
    return as_step(thing) if is_step(thing) else thing


async def apply(helper: Any, input: Any) -> Any:
    if isinstance(helper, Step):
        return (await helper.arun(input)).output
    return unwrap(await call_function(helper, unwrap(input)[0]))[0]


async def holds(predicate: Any, input: Any) -> bool:
    """A step's text is read as yes or no, since "No." would count as true."""
    verdict = await apply(predicate, input)
    if not (isinstance(predicate, Step) and isinstance(verdict, str)):
        return bool(verdict)
    words = ["yes", "true", "no", "false", "not"]
    for text in (verdict.strip().partition(" ")[0], verdict):
        try:
            return read_choice(text, words) in words[:2]
        except UnreadableError:
            continue
    raise DecisionError(
        f"{predicate.name} must answer yes or no, but said {clip(verdict, 200)!r}. Tell it so."
    )
