"""The OpenAI chat format, which both litellm and Endpoint speak."""

from typing import Any

from agentlab.models.base import OnText, Reply, Request, ToolCall


def body(request: Request, *, stream: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"messages": request.messages}
    if request.tools:
        fields["tools"] = request.tools
    if schema := request.schema:
        # Strict mode is refused unless every field is required and no other is allowed.
        closed = schema.get("additionalProperties") is False and "$defs" not in schema
        strict = closed and set(schema.get("required", ())) == set(schema.get("properties", ()))
        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": schema, "strict": strict},
        }
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    return fields


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return "" + (content or "")


class Assembler:
    """Builds a reply from a response, or from a stream's chunks. A whole response is one chunk."""

    def __init__(self, on_text: OnText | None = None) -> None:
        self._on_text = on_text
        self._reply = Reply()
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[Any, dict[str, Any]] = {}
        self.finished = False

    def add(self, chunk: Any, part: str) -> None:
        """`part` is "message" or "delta". Raises LookupError, TypeError or AttributeError on garbage."""
        reply = self._reply
        if usage := chunk.get("usage"):
            reply.tokens_in, reply.tokens_out = (
                count if isinstance(count := usage.get(name), int) else None
                for name in ("prompt_tokens", "completion_tokens")
            )
        if part == "delta" and not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        message = choice["message"] if part == "message" else choice.get("delta") or {}
        if text := _text(message.get("content")):
            reply.text += text
            if self._on_text:
                self._on_text(text)
        reply.thinking += _text(message.get("reasoning_content") or message.get("reasoning"))
        for piece in message.get("tool_calls") or ():
            self._add_call(piece, whole=part == "message")
        if reason := choice.get("finish_reason"):
            self.finished, reply.truncated = True, reply.truncated or reason == "length"
            reply.filtered = reply.filtered or reason == "content_filter"

    def _add_call(self, piece: Any, *, whole: bool) -> None:
        call, id = self._by_index.get(piece.get("index")), piece.get("id") or ""
        # Some servers stream every call at index 0, and only a new id marks the next.
        if whole or call is None or (id and id != call["id"]):
            call = self._by_index[piece.get("index")] = {"name": "", "arguments": "", "id": id}
            self._calls.append(call)
        function = piece.get("function") or {}
        call["name"] = call["name"] or _text(function.get("name"))
        arguments = function.get("arguments") or ""
        call["arguments"] = arguments if isinstance(arguments, dict) else call["arguments"] + arguments

    def reply(self) -> Reply:
        self._reply.tool_calls = [ToolCall(**call) for call in self._calls]
        return self._reply
