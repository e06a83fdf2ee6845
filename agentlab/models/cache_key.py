"""What makes two requests the same request."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from agentlab.models.base import PRICE_OPTIONS, Message, Model, Request, identity_of, public_query, public_url
from agentlab.record.secrets import is_secret
from agentlab.record.text import to_data

_NOT_IN_KEY = frozenset({*PRICE_OPTIONS, "timeout", "num_retries", "max_retries", "metadata"})
_ADDRESSES = ("api_base", "base_url")
# The names that version 1 left out of its keys.
_SECRET_IN_VERSION_1 = re.compile(
    r"(api.?key|access.?key(.?id)?|(^|[_-])key|secret|password|credentials|(?<!per_)token|auth(orization)?"
    r"|cookie|headers)$",
    re.IGNORECASE,
)


def digest(value: Any, length: int) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda step: step.name)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _described(model: Model, request: Request, is_left_out: Callable[[str], object]) -> dict[str, Any]:
    options = {name: value for name, value in request.options.items() if name not in _NOT_IN_KEY}
    for name, value in list(options.items()):
        if name.endswith("headers"):
            # Some headers switch features on, but none may be written down.
            options[name] = digest({key: str(text) for key, text in value.items() if not is_left_out(key)}, 8)
        elif is_left_out(name):
            del options[name]
        elif name in _ADDRESSES and value:
            options[name] = public_url(value)
    parts = {"options": options, "tools": request.tools, "schema": request.schema}
    return identity_of(model) | {name: to_data(part) for name, part in parts.items() if part}


def request_settings(model: Model, request: Request) -> dict[str, Any]:
    """All but the messages that changes the reply. It holds no key."""
    settings = _described(model, request, is_secret)
    if query := "".join(public_query(request.options.get(name) or "") for name in _ADDRESSES):
        settings["query"] = query
    # One that may be a credential is hidden in `options`, where two different ones would look alike.
    shown = settings.get("options", {})
    if hidden := [request.options[name] for name in sorted(shown) if shown[name] == "[redacted]"]:
        settings["hidden"] = digest(hidden, 8)
    return settings


def request_key(settings: Mapping[str, Any], messages: list[Message]) -> str:
    return digest({**settings, "messages": list(map(_without_provider_fields, messages))}, 24)


def version_1_key(model: Model, request: Request, recorded_messages: list[Message]) -> str:
    """It told fewer requests apart: not by a server's query or variable, nor by options named like secrets."""
    settings = _described(model, request, _SECRET_IN_VERSION_1.search)
    settings.pop("server", None)
    return request_key(settings, recorded_messages)


def _without_provider_fields(message: Message) -> Message:
    """Signatures and reasoning differ between equal replies."""
    if "tool_calls" not in message:
        return message
    calls = [
        {name: call[name] for name in ("id", "type", "function") if name in call}
        for call in message["tool_calls"]
    ]
    return {"role": message["role"], "content": message.get("content"), "tool_calls": calls}
