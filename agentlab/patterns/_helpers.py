"""Slots that take a helper, such as a predicate or a key, which a step may also fill."""

from contextlib import suppress
from functools import partial
from typing import Any

from agentlab.agents.prompts import Briefing, as_prompt, briefing
from agentlab.core.errors import DecisionError
from agentlab.core.functions import call_function
from agentlab.core.result import Derived, unwrap
from agentlab.core.step import Step, as_step, is_step
from agentlab.reading.replies import UnreadableError
from agentlab.reading.verdicts import read_verdict
from agentlab.record.text import clip, to_data, to_text


def as_helper(thing: Any, slot: str) -> Any:
    """A step, or a plain function, which gets no row of its own."""
    if not (callable(thing) or isinstance(thing, Step)):
        raise TypeError(f"{slot} must be a function or a step, not {thing!r}.")
    return as_step(thing) if is_step(thing) else thing


async def apply(helper: Any, input: Any) -> Any:
    if isinstance(helper, Step):
        return (await helper.arun(input)).output
    return unwrap(await call_function(helper, unwrap(input)[0]))[0]


async def holds(predicate: Any, input: Any, *, graded: bool = False) -> bool:
    """A step's reply is read as yes or no, since "No." and `{"done": false}` would count as true.

    graded: the step judges a piece of work; see `read_verdict`.
    """
    verdict = await apply(predicate, input)
    if not isinstance(predicate, Step):
        return bool(verdict)
    speaks = predicate.kind != "function"
    for last_try in (not speaks, True):
        data = to_data(verdict) if speaks else None
        is_mark = graded and isinstance(data, int | float) and data not in (0, 1)  # 2 of 10 is no pass
        if not (isinstance(verdict, str) or isinstance(data, str | dict) or is_mark):
            return bool(verdict)
        with suppress(UnreadableError):
            return read_verdict(verdict, graded=graded)
        if last_try:
            break
        verdict = await apply(predicate, _asked_again(input, graded))
    raise DecisionError(
        f"{predicate.name} must answer yes or no, but said {clip(to_text(verdict), 200)!r}. Tell it so."
    )


def _asked_again(input: Any, graded: bool) -> Any:
    value, sources = unwrap(input)
    rules = f"{value.rules if isinstance(value, Briefing) else ''}\nReply with yes or no, and nothing else."
    again = briefing(as_prompt(value), rules=rules.strip(), choices=("yes", "no"))
    again.reader = partial(read_verdict, graded=graded)
    return Derived(again, sources)
