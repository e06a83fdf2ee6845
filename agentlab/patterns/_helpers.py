"""Slots that take a helper, such as a predicate or a key, which a step may also fill."""

from typing import Any

from agentlab.agents.judging import ANSWER, Form, verdict_in
from agentlab.core.functions import call_function, is_paid
from agentlab.core.result import unwrap
from agentlab.core.step import Step, as_step, is_step
from agentlab.record.text import to_data


def as_helper(thing: Any, slot: str) -> Any:
    """A step, or a plain function, which gets no row of its own."""
    if not (callable(thing) or isinstance(thing, Step)):
        raise TypeError(f"{slot} must be a function or a step, not {thing!r}.")
    return as_step(thing) if is_step(thing) else thing


async def apply(helper: Any, input: Any) -> Any:
    if isinstance(helper, Step) or is_paid(helper):  # paid work gets a row, so that a rerun can reuse it
        return (await as_step(helper).arun(input)).output
    return unwrap(await call_function(helper, unwrap(input)[0]))[0]


async def holds(predicate: Any, input: Any, form: Form[bool] = ANSWER) -> bool:
    """A step's reply is read as yes or no, since "No." and `{"done": false}` would count as true."""
    reply = await apply(predicate, input)
    if not isinstance(predicate, Step):
        return bool(reply)
    data = None if predicate.kind == "function" else to_data(reply)
    is_mark = (
        form is not ANSWER and isinstance(data, int | float) and data not in (0, 1)
    )  # 2 of 10 is no pass
    if isinstance(reply, str) or isinstance(data, str | dict) or is_mark:
        return await verdict_in(reply, predicate, input, form)
    return bool(reply)
