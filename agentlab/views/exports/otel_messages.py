"""Prompts and replies in the form that OpenTelemetry's GenAI conventions give them."""

import contextlib
import json
from typing import Any

from agentlab.record.calls import Call, Exchange


def call_content(call: Call) -> dict[str, Any]:
    if call.kind == "tool":
        return {"gen_ai.tool.call.arguments": call.input, "gen_ai.tool.call.result": call.output}
    if call.kind not in ("agent", "pattern"):  # with `gen_ai` messages, dashboards would show it as a model
        return {"agentlab.input": call.input, "agentlab.output": call.output}
    return {
        "gen_ai.input.messages": _json([{"role": "user", "parts": _parts(call.input)}]),
        "gen_ai.output.messages": None if call.output is None else _reply(_parts(call.output), "stop"),
    }


def exchange_content(exchange: Exchange, *, answered: bool) -> dict[str, Any]:
    if exchange.embeds:  # nothing was said to a model: a text was embedded, and scores came of it
        text = [each["content"] for each in exchange.messages][-1]
        return {"agentlab.input": text, "agentlab.output": exchange.reply if answered else None}
    thinking = [{"type": "reasoning", "content": exchange.thinking}] if exchange.thinking else []
    said = exchange.tool_reply or {"text": exchange.reply}
    parts = [*thinking, *_parts(said["text"]), *map(_tool_call, said.get("tool_calls", ()))]
    reply = _reply(parts, finish_reason(exchange))
    return {
        "gen_ai.input.messages": _json([_message(each) for each in exchange.messages]),
        "gen_ai.output.messages": reply if answered and exchange.reply is not None else None,
    }


def finish_reason(exchange: Exchange) -> str:
    return "length" if exchange.truncated else "tool_call" if exchange.tool_reply else "stop"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _reply(parts: list[dict[str, Any]], finish_reason: str) -> str:
    return _json([{"role": "assistant", "parts": parts, "finish_reason": finish_reason}])


def _message(message: dict[str, Any]) -> dict[str, Any]:
    parts = _parts(message.get("content"))
    if message["role"] == "tool":
        response = "\n\n".join(part["content"] for part in parts)
        parts = [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": response}]
    return {"role": message["role"], "parts": [*parts, *map(_tool_call, message.get("tool_calls") or ())]}


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    """From a message, or from a reply."""
    function = call.get("function", call)
    arguments = function["arguments"]
    with contextlib.suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    return {
        "type": "tool_call",
        "id": call.get("id") or None,
        "name": function["name"],
        "arguments": arguments,
    }


def _parts(content: Any) -> list[dict[str, Any]]:
    """An image is only named, since its megabytes would be in every span that saw it."""
    texts = [part.get("text", "[image]") for part in content] if isinstance(content, list) else [content]
    return [{"type": "text", "content": text} for text in texts if text]
