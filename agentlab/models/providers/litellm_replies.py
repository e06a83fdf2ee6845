"""Reads litellm's responses, and puts back what it moves or loses of the server's reply."""

import contextlib
from typing import Any

from agentlab.models.providers.assembler import Assembler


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
    assembler.finish(lost.finish_reason)


def _as_sent(response: Any, part: str) -> dict[str, Any]:
    """A response or a chunk, with the fields that litellm files under `provider_specific_fields` put back."""
    chunk: dict[str, Any] = response.model_dump(exclude_none=True, warnings=False)
    for choice in chunk["choices"]:
        native = choice.get("provider_specific_fields", {}).get("native_finish_reason")
        if native and choice.get("finish_reason") == "stop":  # which it makes of any that OpenAI lacks
            choice["finish_reason"] = native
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
        self.refusal = self.finish_reason = ""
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
                    self.finish_reason = choice.get("finish_reason") or self.finish_reason
        return self._convert(chunk=chunk)
