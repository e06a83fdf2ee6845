"""Parts of a request that a strict server may refuse, and that it can do without.

A refused part is left out and the request is sent again. If that works, it stays out for that server.
"""

import re
from dataclasses import replace
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import Message, Model, Request

_SCHEMA = re.compile(r"response.format|schema|output.format|grammar", re.I)
_UNKNOWN_FIELD = re.compile(
    r"unsupported|not permitted|extra.(forbidden|input|field)|unknown|unrecognized", re.I
)
_STREAM = re.compile(r"\bstream|include_usage", re.I)
_MESSAGE_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id"})
_CALL_KEYS = frozenset({"id", "type", "function"})

STREAMING, _PROVIDER_FIELDS = "streaming", "provider fields"
_refused: dict[str, set[str]] = {}  # for each server, these two and schemas


class Concessions:
    """What one request leaves out."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model, self._request = model, request
        self.left_out: set[str] = set(_refused.get(self._server(), ())) if _refused else set()

    def _server(self) -> str:
        options = self._request.options
        return str((self._model.identity(), options.get("api_base"), options.get("base_url")))

    def request(self) -> Request:
        """A copy, which the model may change."""
        request = self._request
        bare = _PROVIDER_FIELDS in self.left_out
        return replace(
            request,
            messages=list(map(_without_provider_fields if bare else dict, request.messages)),
            options=dict(request.options),
            schema=None if request.schema and str(request.schema) in self.left_out else request.schema,
        )

    def give_up_part(self, error: ModelError) -> bool:
        """Whether the error is about the schema or the provider's fields, which are then left out."""
        if error.http_status not in (400, 422):
            return False
        request, said = self.request(), str(error)
        if _UNKNOWN_FIELD.search(said) and any(name in said for name in _provider_fields(request.messages)):
            self.left_out.add(_PROVIDER_FIELDS)
        elif request.schema and _SCHEMA.search(said):
            self.left_out.add(str(request.schema))
        else:
            return False
        return True

    def remember(self) -> None:
        if self.left_out:
            _refused.setdefault(self._server(), set()).update(self.left_out)


def may_refuse_streaming(error: ModelError) -> bool:
    """A 422 may name no field. An unstreamed request then shows whether streaming was the cause."""
    return error.http_status == 422 or (error.http_status == 400 and bool(_STREAM.search(str(error))))


def _provider_fields(messages: list[Message]) -> set[str]:
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    return set().union(*messages) - _MESSAGE_KEYS | set().union(*calls) - _CALL_KEYS


def _without_provider_fields(message: Message) -> Message:
    kept = _only(message, _MESSAGE_KEYS)
    if calls := kept.get("tool_calls"):
        kept["tool_calls"] = [_only(call, _CALL_KEYS) for call in calls]
    return kept


def _only(fields: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in names}
