"""Messages and tools in a form that a small model can follow."""

import contextlib
import json
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import Message, ToolCall

Tool = dict[str, Any]  # the "function" part of a tool in the OpenAI format

NO_TOOL: Tool = {"name": "reply_to_user", "description": "Answer now, when no other function is needed."}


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


def read_call(text: str, messages: list[Message]) -> ToolCall | None:
    """The call that was written under `grammars.for_call`; None if the model chose to answer, or repeats itself."""
    written = json.loads(text)
    name, arguments = written["function"], written["arguments"]
    if name == NO_TOOL["name"] or ToolCall(name, arguments) in calls_since_question(messages):
        return None
    return ToolCall(name, arguments, id=f"call_{len(messages)}")
