"""Messages, tools and schemas in a form that a small model can follow."""

import contextlib
import json
import re
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import Message, ToolCall

Tool = dict[str, Any]  # the "function" part of a tool in the OpenAI format

NO_TOOL: Tool = {"name": "reply_to_user", "description": "Answer now, when no other function is needed."}

# Models do best on JSON that looks like what they have read, and left free they lose themselves in
# whitespace. `lenient` skips keywords that the engine cannot enforce; the caller validates anyway.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
_LABEL = re.compile(r"(?:^|\n\n)(\w[\w ]{0,30}): ")
_BOUNDS = {"string": ("minLength", "maxLength", 400), "array": ("minItems", "maxItems", 8)}


def _parts(message: Message) -> list[Message]:
    content = message.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if other := {part.get("type") for part in parts} - {"text", "image_url"}:
        raise ModelError(
            f"A local model cannot read a part of type {other.pop()!r}. Give it to another model."
        )
    return parts


def text_of(message: Message) -> str:
    text = "\n".join(part["text"] for part in _parts(message) if part["type"] == "text")
    return text.encode(errors="replace").decode()  # the engines refuse lone surrogates


def images_of(message: Message) -> list[Message]:
    return [part for part in _parts(message) if part["type"] == "image_url"]


def plain(messages: list[Message]) -> list[Message]:
    """The conversation in the three roles that every chat template has, with tool results as prose."""
    turns: list[tuple[str, list[Message], list[str]]] = []
    calls: dict[str, str] = {}
    for message in messages:
        role, text = message["role"], text_of(message)
        for call in message.get("tool_calls") or ():
            calls[call["id"]] = _in_words(call["function"])
        if role == "tool":
            role, text = "user", f"I looked it up. {calls.get(message['tool_call_id'], 'Result')}: {text}"
        elif message.get("tool_calls"):
            continue  # so that the results follow the question within one turn
        if not turns or turns[-1][0] != role:
            turns.append((role, [], []))
        turns[-1][1].extend(images_of(message))
        turns[-1][2].append(text)
    return [_turn(role, images, "\n\n".join(texts)) for role, images, texts in turns]


def _turn(role: str, images: list[Message], text: str) -> Message:
    """Images come before the text, which is how vision models are trained."""
    return {"role": role, "content": [*images, {"type": "text", "text": text}] if images else text}


def _in_words(call: dict[str, str]) -> str:
    """Shown code, a small model talks about the code and not about its result."""
    arguments = call["arguments"]
    with contextlib.suppress(ValueError, AttributeError):  # another model's, and malformed
        arguments = ", ".join(map(str, json.loads(arguments).values()))
    return call["name"].replace("_", " ") + (f" ({arguments})" if arguments else "")


def for_answer(messages: list[Message], *, brief: bool) -> list[Message]:
    if brief and messages[-1]["role"] == "tool":
        messages = [*messages, {"role": "user", "content": "Tell me this result in one sentence."}]
    return plain(messages)


def for_call(messages: list[Message], tools: list[Tool]) -> list[Message]:
    lines = ["Call the function that serves the user's message. Functions:"]
    for tool in tools:
        arguments = ", ".join(tool.get("parameters", {}).get("properties", ()))
        lines.append(f"- {tool['name']}({arguments}): {tool.get('description', '')}")
    first = int(messages[0]["role"] == "system")
    return plain([*messages[:first], {"role": "system", "content": "\n".join(lines)}, *messages[first:]])


def calls_since_question(messages: list[Message]) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for message in reversed(messages):
        if message["role"] == "user":
            break
        for call in message.get("tool_calls") or ():
            arguments = call["function"]["arguments"]
            with contextlib.suppress(ValueError):
                arguments = json.loads(arguments)
            calls.append(ToolCall(call["function"]["name"], arguments))
    return calls


def call_schema(tools: list[Tool]) -> dict[str, Any]:
    """The schema of a call to any one of the tools."""
    calls, definitions = [], {}
    for tool in tools:
        # Each tool's parameters become a definition, and their references move with them.
        home = f"#/$defs/{tool['name']}"
        parameters = json.dumps({"type": "object", "properties": {}, **tool.get("parameters", {})})
        definitions[tool["name"]] = json.loads(parameters.replace('"$ref": "#', f'"$ref": "{home}'))
        fields = {"function": {"const": tool["name"]}, "arguments": {"$ref": home}}
        calls.append({"type": "object", "properties": fields, "required": list(fields)})
    return {"anyOf": calls, "$defs": definitions}


def read_call(text: str, messages: list[Message]) -> ToolCall | None:
    """The call that was written under `call_schema`; None if the model chose to answer, or repeats itself."""
    written = json.loads(text)
    name, arguments = written["function"], written["arguments"]
    if name == NO_TOOL["name"] or ToolCall(name, arguments) in calls_since_question(messages):
        return None
    return ToolCall(name, arguments, id=f"call_{len(messages)}")


def enforced(schema: dict[str, Any], *, bounded: bool) -> dict[str, Any]:
    """The schema to which an engine holds the reply."""
    return {**_closed(schema, bounded), "x-guidance": _STYLE}


def prose_grammar(messages: list[Message]) -> str:
    """A grammar that keeps a small model from stopping at "Here it is:", or opening with another's label."""
    banned = [r"(?s:.*):[*\s]*"]
    heard = (text_of(message) for message in messages if message["role"] == "user")
    labels = sorted({label for text in heard for label in _LABEL.findall(text)})
    if "User" in labels:  # outside a conversation of several, a label may be the format asked for
        banned.append(f" *({'|'.join(labels)}):(?s:.*)")
    return "start: TEXT\nTEXT: /(?s:.*)/" + "".join(f" & ~/{pattern}/" for pattern in banned)


def _closed(node: Any, bounded: bool) -> Any:
    """Forbid invented fields and, if `bounded`, endless strings, lists and integers, so that the JSON ends."""
    if isinstance(node, list):
        return [_closed(item, bounded) for item in node]
    if not isinstance(node, dict):
        return node
    node = {
        key: value if key in ("const", "enum") else _closed(value, bounded) for key, value in node.items()
    }
    kind = node.get("type")
    if kind == "object" and "properties" in node:
        node.setdefault("additionalProperties", False)
    elif bounded and kind in ("string", "array") and not node.keys() & {"const", "enum", "format", "pattern"}:
        least, most, bound = _BOUNDS[kind]
        node.setdefault(most, max(bound, node.get(least, 0)))
    elif bounded and kind == "integer" and not node.keys() & {"const", "enum"}:
        node.setdefault("maximum", max(node.get("minimum", 0), 0) + 10**15)
        node.setdefault("minimum", min(node["maximum"], 0) - 10**15)
    return node
