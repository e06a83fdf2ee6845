"""A request in the OpenAI chat format, which both litellm and Endpoint speak."""

import copy
from collections.abc import Iterator
from typing import Any

from agentlab.models.base import Message, Request

# What OpenAI's strict mode accepts in a schema.
_STRICT_KEYWORDS = frozenset(
    {
        "type",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "anyOf",
        "enum",
        "const",
        "$ref",
        "$defs",
    }
    | {"title", "description", "pattern", "format", "minItems", "maxItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_STRICT_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def body(request: Request, *, stream: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"messages": request.messages}
    if request.tools:
        fields["tools"] = request.tools
    if schema := request.schema:
        strict = schema.get("type") == "object" and all(map(_can_be_strict, _subschemas(schema)))
        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": {
                "name": "reply",
                "schema": _closed(schema) if strict else schema,
                "strict": strict,
            },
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


def _subschemas(schema: Any) -> Iterator[Any]:
    yield schema
    if isinstance(schema, dict):
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for inner in (*named, *schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])):
            yield from _subschemas(inner)


def _can_be_strict(schema: Any) -> bool:
    """Strict mode needs a type for every value, and objects whose fields are all named and required."""
    if not (isinstance(schema, dict) and schema.keys() <= _STRICT_KEYWORDS):
        return False
    if "$ref" in schema:
        return len(schema) == 1
    if schema.get("type") == "object":
        all_required = "properties" in schema and set(schema.get("required", ())) == set(schema["properties"])
        return all_required and schema.get("additionalProperties", False) is False
    if "format" in schema and schema["format"] not in _STRICT_FORMATS:
        return False
    return "type" in schema or "anyOf" in schema


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    closed = copy.deepcopy(schema)
    for each in _subschemas(closed):
        if each.get("type") == "object":
            each["additionalProperties"] = False
    return closed
