"""Ollama gives no error for an image that a model cannot see, nor at /v1 for a prompt that it has cut.

It answers from the rest. So its own interface is asked, which stands beside the OpenAI-compatible one.
"""

import contextlib
import json
import re
from typing import Any
from urllib.parse import urlsplit

from agentlab.core.errors import ModelError
from agentlab.models.base import Message, Reply, Request
from agentlab.models.failures import blind, overflows
from agentlab.models.providers import connection, wire

FINGERPRINT = "fp_ollama"  # the `system_fingerprint` of the replies of its OpenAI-compatible interface
# Else it cuts a long prompt to fit, and drops the prompt's start when the reply outgrows the window.
KEEP_THE_PROMPT = {"truncate": False, "shift": False}

_MARGIN = 64  # tokens, for what a chat template adds to a message
_IMAGE_TOKENS = 4096  # at most


class Ollama:
    def __init__(self, model: str, address: str, request: Request) -> None:
        self._model, self._url, self._request = model, urlsplit(address), request

    async def blindness(self) -> ModelError | None:
        if not wire.images(self._request.messages):
            return None
        abilities = (await self._ask("show", {"model": self._model})).get("capabilities")
        return blind(self._model) if isinstance(abilities, list) and "vision" not in abilities else None

    async def objection(self, reply: Reply) -> ModelError | None:
        """Why a reply from /v1 is no answer to the request, if it is none."""
        if error := await self.blindness():
            return error
        if not (reply.tokens_in and await self._lost_text(reply.tokens_in, reply.tokens_out or 0)):
            return None
        return ModelError(
            f"Ollama dropped a part of the prompt, since prompt and reply overflow the context window of "
            f"{self._model}. Shorten them, start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or use "
            f'model="ollama/{self._model}" with num_ctx=.'
        )

    async def _lost_text(self, read: int, written: int) -> bool:
        messages = self._request.messages
        window = await self._window()
        if window is None:  # behind a gateway. No tokenizer makes do with much less than a token a word
            return read < 0.8 * sum(len(_text(message).split()) for message in messages)
        if read + written > window + 1:  # the last token is not read back
            return True
        # It drops whole messages from the start, and then cuts what is left to the window or to half of it.
        sizes = [_most_tokens(message) for message in messages]
        droppable = [
            size for size, each in zip(sizes[:-1], messages, strict=False) if each["role"] != "system"
        ]
        suspect = read + max(droppable, default=_MARGIN) >= window or abs(read - window / 2) < _MARGIN
        fits = sum(sizes) + len(json.dumps(self._request.tools)) < window / 2
        return suspect and not fits and await self._is_too_long()

    async def _window(self) -> int | None:
        names = (self._model.lower(), f"{self._model.lower()}:latest")
        for loaded in (await self._ask("ps")).get("models") or ():
            if str(loaded.get("name")).lower() in names:
                return loaded.get("context_length") or None
        return None

    async def _is_too_long(self) -> bool:
        """Only Ollama can count the tokens. It refuses at once, or writes one token from the prompt it has kept."""
        question = {
            "model": self._model,
            "messages": list(map(_in_own_format, self._request.messages)),
            "tools": wire.tools(self._request),
            "options": {"num_predict": 1},
            "stream": False,
        }
        answer = await self._ask("chat", question | KEEP_THE_PROMPT, seconds=600)
        return overflows(str(answer.get("error")), None)

    async def _ask(self, path: str, question: Any = None, *, seconds: float = 30) -> dict[str, Any]:
        """Empty where a gateway hides this interface."""
        await connection.open_session()
        import aiohttp

        root = re.sub(r"(/v1(/chat/completions)?|/api(/chat)?)?/?$", "", self._url.path, count=1)
        url = self._url._replace(path=f"{root}/api/{path}").geturl()
        data, headers = (
            question and json.dumps(question).encode(),
            connection.headers_of(self._request.options),
        )
        with contextlib.suppress(aiohttp.ClientError, OSError, ValueError, ModelError):
            async with await connection.post(url, data, headers, aiohttp.ClientTimeout(seconds)) as response:
                if isinstance(answer := json.loads(await response.read()), dict):
                    return answer
        return {}


def _text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n\n".join(part.get("text", "") for part in content)


def _most_tokens(message: Message) -> int:
    """A token has at least one byte."""
    written = _text(message) + str(message.get("tool_calls") or "")
    return len(written.encode(errors="replace")) + _IMAGE_TOKENS * len(wire.images([message])) + _MARGIN


def _in_own_format(message: Message) -> Message:
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return {
        "role": message["role"],
        "content": _text(message),
        "thinking": message.get("reasoning") or "",
        "images": [url.partition(",")[2] for url in wire.images([message])],
        "tool_calls": [{"function": call | {"arguments": json.loads(call["arguments"])}} for call in calls],
    }
