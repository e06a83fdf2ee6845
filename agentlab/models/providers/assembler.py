"""Builds a `Reply` from a response in the OpenAI chat format, whole or streamed."""

import json
import math
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import OnText, Reply, ToolCall
from agentlab.models.failures import quoted, reported

FINISH_FIELDS = ("finish_reason", "native_finish_reason")  # the second is what a gateway was told
# Finish reasons, in lower case, as providers send them.
_CUT = ("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_FILTERED = (
    "content_filter", "content_filtered", "sensitive", "refusal", "guardrail_intervened", "error_toxic",
    "safety", "recitation", "language", "blocklist", "prohibited_content", "spii",
    "image_safety", "image_prohibited_content", "image_recitation",
)  # fmt: skip
_GAVE_UP = (
    "error", "abort", "aborted", "insufficient_system_resource", "network_error", "timeout", "other",
    "malformed_function_call", "malformed_response", "malformed_model_output", "malformed_tool_use",
    "unexpected_tool_call", "too_many_tool_calls", "missing_thought_signature",
)  # fmt: skip

# What providers need back after a tool call: text that streams in pieces, lists of blocks, and whole values.
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_REASONING_BLOCKS = ("reasoning_details", "thinking_blocks", "reasoning_items")
_SIGNATURES = ("extra_content", "provider_specific_fields")
_BLOCK_TEXTS = ("text", "summary", "thinking")


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return "" + (content or "")


def _cost(usage: Any) -> float | None:
    """In dollars, as OpenRouter and other gateways state it, and Perplexity in parts."""
    cost = usage.get("cost")
    amounts: list[Any] = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if usage.get(
        "is_byok"
    ):  # then `cost` is only the gateway's fee, and the provider bills the user's own key
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = all(type(amount) in (int, float) and 0 <= amount < math.inf for amount in amounts)
    return float(sum(amounts)) if known else None


def _is_whole(arguments: dict[str, Any] | str) -> bool:
    try:
        return isinstance(arguments, dict) or isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _signatures(part: Any) -> dict[str, Any]:
    return {name: part[name] for name in _SIGNATURES if part.get(name)}


def _add_block(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """A block of reasoning streams in pieces, and its signature comes last. It is valid only when joined."""
    last = blocks[-1] if blocks else {}
    text = next((name for name in _BLOCK_TEXTS if isinstance(last.get(name), str)), None)
    if (
        text
        and not last.get("signature")
        and all(piece.get(key) == last.get(key) for key in ("type", "index"))
    ):
        joined = last[text] + (piece.get(text) or "")
        last |= {name: value for name, value in piece.items() if value} | {text: joined}
    else:
        blocks.append(dict(piece))


class Assembler:
    """A whole response is one chunk, so that watching a run cannot change what is read."""

    def __init__(self, model: str, key_name: str, on_text: OnText | None) -> None:
        self._model, self._key_name, self._on_text = model, key_name, on_text
        self._reply = Reply()
        self.refusal = self.fingerprint = ""
        self._fields: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._latest: dict[Any, dict[str, Any]] = {}
        self.finished = False

    def add(self, chunk: Any, *, whole: bool) -> None:
        """Raises LookupError, TypeError or AttributeError on garbage."""
        if usage := chunk.get("usage"):
            self._count(usage)
        self.fingerprint = self.fingerprint or chunk.get("system_fingerprint") or ""
        choices = chunk.get("choices")
        if error := chunk.get("error") or (choices and choices[0].get("error")):
            self._reply._failure_ = reported(self._model, error, key_name=self._key_name)
            self.finished = True
        elif whole or choices:
            choice = choices[0]
            if whole or not choice.get("index"):  # with `n=`, the other choices stream in between
                self._add_message(choice["message"] if whole else choice.get("delta") or {}, whole=whole)
                for field in FINISH_FIELDS:
                    self.finish(choice.get(field))

    def finish(self, reason: str | None) -> None:
        if not reason:
            return
        reason = reason.lower().rpartition(": ")[2]  # Gemini's /openai puts a category in front
        reply, self.finished = self._reply, True
        reply.truncated |= reason in _CUT
        reply.filtered |= reason in _FILTERED
        if reason in _GAVE_UP and not reply._failure_:
            message = f"{self._model} gave up before its reply was whole (finish reason {reason!r})."
            reply._failure_ = ModelError(message, http_status=200, retryable=True)

    def fail(self, error: ModelError | None) -> None:
        """The reply is no answer, though its tokens count."""
        self._reply._failure_ = error or self._reply._failure_

    def reply(self) -> Reply:
        reply = self._reply
        reply.thinking = self._fields.get("reasoning_content") or self._fields.get("reasoning", "")
        if self._calls:
            reply.tool_calls, reply.provider_fields = [ToolCall(**call) for call in self._calls], self._fields
        if self.refusal:
            reply._failure_ = ModelError(f"{self._model} refused to answer: {quoted(self.refusal)}")
        return reply

    def _count(self, usage: Any) -> None:
        prompt, completion, total = (
            count if type(count := usage.get(name)) is int and 0 <= count < 2**63 else None
            for name in ("prompt_tokens", "completion_tokens", "total_tokens")
        )
        if prompt is not None and completion is not None:
            # xAI and Gemini count reasoning beside the completion, where OpenAI counts it within.
            reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
            beside = completion + reasoning if total is None and reasoning > completion else completion
            completion = max(beside, (total or 0) - prompt)
        self._reply.tokens_in, self._reply.tokens_out = prompt, completion
        if (cost := _cost(usage)) is not None:
            self._reply.cost = cost

    def _add_message(self, message: Any, *, whole: bool) -> None:
        if text := _text(message.get("content")):
            self._reply.text += text
            if self._on_text:
                self._on_text(text)
        if len(message) == 1 and text:  # most chunks of a stream
            return
        self.refusal += _text(message.get("refusal"))
        for name in _REASONING_TEXTS:
            if message.get(name) is not None:  # DeepSeek needs even an empty one back
                self._fields[name] = self._fields.get(name, "") + _text(message[name])
        for name in _REASONING_BLOCKS:
            for block in message.get(name) or ():
                blocks = self._fields.setdefault(name, [])
                if whole:
                    blocks.append(block)
                else:
                    _add_block(blocks, block)
        self._fields |= _signatures(message)
        for piece in message.get("tool_calls") or ():
            self._add_call(piece, whole=whole)

    def _add_call(self, piece: Any, *, whole: bool) -> None:
        function = piece.get("function") or {}
        index, id = piece.get("index"), str(piece.get("id") or "")
        name, arguments = _text(function.get("name")), function.get("arguments") or ""
        # Some servers stream every call at index 0 or with no index. Then a new id or name marks the next.
        call = self._latest.get((index, id))
        if call and name and not id and call["name"]:
            repeated = _is_whole(call["arguments"]) and (arguments or index is None)
            call = None if name != call["name"] or repeated else call
        if whole or call is None:
            call = {"name": "", "arguments": "", "id": id, "provider_fields": {}}
            self._calls.append(call)
        self._latest[index, id] = self._latest[index, ""] = call
        call["name"] = call["name"] or name
        if arguments:
            call["arguments"] = arguments if isinstance(arguments, dict) else call["arguments"] + arguments
        call["provider_fields"] |= _signatures(piece)
