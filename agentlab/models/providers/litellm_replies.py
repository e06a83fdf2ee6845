"""Reads litellm's responses, and puts back what it moves or loses of the server's reply."""

import contextlib
from typing import Any

from agentlab.models.providers.assembler import FINISH_FIELDS, Assembler


def read_response(response: Any, assembler: Assembler) -> None:
    assembler.add(_as_sent(response, "message"), whole=True)


async def read_stream(response: Any, assembler: Assembler) -> None:
    lost = _Lost(response)
    async with contextlib.aclosing(response):
        async for chunk in response:
            assembler.add(_as_sent(chunk, "delta"), whole=False)
    assembler.add({"usage": lost.usage}, whole=False)
    assembler.refusal = lost.refusal
    assembler.finished = False  # litellm makes up a finish reason for a stream that just stops
    assembler.finish(response.received_finish_reason or response.intermittent_finish_reason)
    for reason in lost.finish_reasons:
        assembler.finish(reason)


def _as_sent(response: Any, part: str) -> dict[str, Any]:
    """A response or a chunk, with the fields that litellm files under `provider_specific_fields` put back."""
    chunk: dict[str, Any] = response.model_dump(exclude_none=True, warnings=False)
    for choice in chunk["choices"]:
        # It makes "stop" of any reason that OpenAI lacks.
        choice["native_finish_reason"] = choice.get("provider_specific_fields", {}).get(
            "native_finish_reason"
        )
        own = choice[part].pop("provider_specific_fields", {})
        choice[part] = own | choice[part]
        if "reasoning_content" in choice[part]:
            choice[part].pop("reasoning", None)  # the same text
        if signatures := own.get("thought_signatures"):
            choice[part]["provider_specific_fields"] = {"thought_signatures": signatures}
    return chunk


class _Lost:
    """What litellm drops from a stream in the OpenAI format, and keeps of a whole response.

    It offers no hook for the server's own chunks, so this wraps the method that gets them: that of the
    provider's parser, or where the OpenAI SDK does the parsing, that of the stream.
    """

    def __init__(self, response: Any) -> None:
        self.refusal = ""
        self.finish_reasons: list[str] = []
        self.usage: dict[str, Any] | None = None
        parses = hasattr(response.completion_stream, "chunk_parser")
        owner, method = (
            (response.completion_stream, "chunk_parser") if parses else (response, "chunk_creator")
        )
        self._convert = getattr(owner, method)
        setattr(owner, method, self._read)

    def _read(self, chunk: Any) -> Any:
        sent = chunk.model_dump(warnings=False) if hasattr(chunk, "model_dump") else chunk
        if isinstance(sent, dict):
            if "prompt_tokens" in (sent.get("usage") or {}):
                self.usage = dict(sent["usage"])
            for choice in sent.get("choices") or ():
                if not choice.get("index"):
                    self.refusal += (choice.get("delta") or {}).get("refusal") or ""
                    self.finish_reasons += filter(None, map(choice.get, FINISH_FIELDS))
            for candidate in (sent.get("candidates") or ())[:1]:  # Gemini's own format
                self.finish_reasons += filter(None, [candidate.get("finishReason")])
        return self._convert(chunk=chunk)
