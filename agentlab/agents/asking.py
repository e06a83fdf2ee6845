"""Asking a model for a reply that has to be read: bind it to a schema, and ask once more if it is unreadable."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from agentlab.agents.prompts import as_content, from_content, joined
from agentlab.core.errors import DecisionError
from agentlab.models.base import Message, Request
from agentlab.models.client import ask
from agentlab.models.failures import EmptyReplyError
from agentlab.reading.replies import UnreadableError, can_read
from agentlab.record.text import clip

T = TypeVar("T")


def with_complaint(messages: list[Message], reply: str, complaint: Exception) -> list[Message]:
    correction = f"That reply could not be used. {complaint}"
    if not reply.strip():  # providers refuse an empty assistant turn
        content = as_content(joined("\n\n", [from_content(messages[-1]["content"]), str(complaint)]))
        return [*messages[:-1], {**messages[-1], "content": content}]
    return [*messages, {"role": "assistant", "content": reply}, {"role": "user", "content": correction}]


async def ask_and_read(
    model: Any,
    options: Mapping[str, Any],
    messages: list[Message],
    schema: dict[str, Any],
    read: Callable[[str], T],
    narrow_schema: dict[str, Any] | None = None,
    *,
    is_needed: bool = True,
) -> T:
    """`is_needed`: the run fails without it, so a cached last try that cannot be read is asked anew."""
    for last_try in (False, True):
        try:
            request = Request(messages, dict(options), schema=schema, narrow_schema=narrow_schema)
            accept = (lambda cached: can_read(read, cached.text)) if last_try and is_needed else None
            reply = (await ask(model, request, stream=False, accept=accept)).text
        except EmptyReplyError:
            reply = ""
        try:
            return read(reply)
        except UnreadableError as complaint:
            if last_try:
                raise DecisionError(
                    f"The model's reply could not be read, even after asking again: {clip(reply, 200)!r}. "
                    f"It was told: {complaint} Try clearer descriptions or a stronger model."
                ) from None
            messages = with_complaint(messages, reply, complaint)
    raise AssertionError


def closed_object(**properties: Any) -> dict[str, Any]:
    """A JSON schema in the form that providers can enforce strictly."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
