"""A request in the OpenAI chat format, which both litellm and Endpoint speak."""

from typing import Any

from agentlab.models.base import Message, Request
from agentlab.models.providers import schemas


def tools(request: Request) -> list[dict[str, Any]]:
    """Adapted only here, so that the cache's keys keep the schemas as they were given."""
    return [
        tool
        | {"function": tool["function"] | {"parameters": schemas.for_tool(tool["function"]["parameters"])}}
        for tool in request.tools
    ]


def body(request: Request, *, stream: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"messages": request.messages}
    if request.tools:
        fields["tools"] = tools(request)
    if request.schema:
        schema, strict = schemas.for_reply(request.schema)
        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": schema, "strict": strict},
        }
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    return fields


def images(messages: list[Message]) -> list[str]:
    """The address of each image in the messages."""
    parts = (
        part
        for message in messages
        if isinstance(message.get("content"), list)
        for part in message["content"]
    )
    return [part["image_url"]["url"] for part in parts if part.get("type") == "image_url"]
