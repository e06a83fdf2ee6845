"""Any OpenAI-compatible server, spoken to directly."""

import asyncio
import functools
import importlib
import json
from typing import Any
from urllib.parse import urlsplit

from agentlab.core.errors import ModelError
from agentlab.core.loop import close_at_exit, in_thread
from agentlab.models import wire
from agentlab.models.base import Model, OnText, Reply, Request, public_url
from agentlab.models.failures import broken, refusal, retry_after
from agentlab.record.secrets import remember_secrets

_sessions: dict[asyncio.AbstractEventLoop, Any] = {}


class Endpoint(Model):
    """A model on an OpenAI-compatible server such as Ollama, vLLM or a gateway. It needs no litellm.

    `Agent("a", "...", model=Endpoint("http://localhost:11434/v1", "mistral"))`
    Further keywords are model options. Its price is unknown unless they include
    `input_cost_per_token` and `output_cost_per_token`.
    """

    over_http = True

    def __init__(self, base_url: str, model: str, api_key: str | None = None, **model_options: Any) -> None:
        self.options = {**model_options, **({"api_key": api_key} if api_key else {})}
        remember_secrets({**self.options, "base_url": base_url})
        url = urlsplit(base_url.strip())
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError('base_url must be a web address, such as "http://localhost:11434/v1".')
        if not model:
            raise ValueError("An Endpoint needs the name under which the server knows the model.")
        url = url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions"))
        self.name = model
        self.base_url = public_url(url.geturl())
        self._url = url._replace(path=url.path + "/chat/completions").geturl()

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r}, {self.name!r})"

    def identity(self) -> dict[str, Any]:
        return {"model": self.name, "base_url": self.base_url}

    async def prepare(self) -> None:
        loop = asyncio.get_running_loop()
        if loop not in _sessions:
            aiohttp = await in_thread(importlib.import_module, "aiohttp")
            if loop not in _sessions:
                _sessions[loop] = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0),  # max_concurrency is the one limit
                    cookie_jar=aiohttp.DummyCookieJar(),
                )
                close_at_exit(_sessions[loop].close)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        import aiohttp

        options = dict(request.options)
        headers = {"Content-Type": "application/json", **options.pop("extra_headers", {})}
        if key := options.pop("api_key", None):
            headers["Authorization"] = f"Bearer {key.strip()}"
        extra = options.pop("extra_body", {})
        timeout = aiohttp.ClientTimeout(options.pop("timeout", None), sock_connect=30, sock_read=600)
        fields = {"model": self.name, **options, **extra, **wire.body(request, stream=on_text is not None)}
        data, status = json.dumps(fields).encode(), None
        session = _sessions[asyncio.get_running_loop()]
        try:
            async with session.post(
                self._url, data=data, headers=headers, timeout=timeout, proxy=_proxy(self.base_url)
            ) as response:
                status = response.status
                if status >= 300:
                    detail, wait = await response.text(errors="replace"), retry_after(response.headers)
                    raise refusal(self._label, status, detail, key_name="AGENTLAB_API_KEY", wait=wait)
                return await self._read(response, wire.Assembler(on_text))
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            failure = broken(self._label, f"{type(error).__name__}: {error}.", status)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            failure = broken(self._label, f"its body is no chat completion ({type(error).__name__}).", status)
        raise failure  # out here, so that it does not carry an exception that holds the request's headers

    @property
    def _label(self) -> str:
        return f"{self.name} at {self.base_url}"

    async def _read(self, response: Any, assembler: wire.Assembler) -> Reply:
        if response.content_type != "text/event-stream":
            assembler.add(self._parse(await response.read()), "message")
            return assembler.reply()
        rest = b""
        async for received in response.content.iter_any():
            *lines, rest = (rest + received).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (payload := line[5:].strip()):
                    if payload == b"[DONE]":
                        assembler.finished = True
                    else:
                        assembler.add(self._parse(payload), "delta")
        if not assembler.finished:
            raise broken(self._label, "the stream broke off midway.", response.status)
        return assembler.reply()

    def _parse(self, payload: bytes) -> Any:
        chunk = json.loads(payload)
        if chunk.get("error"):
            raise broken(self._label, f"it reported {chunk['error']}.", 200)
        return chunk


@functools.lru_cache(maxsize=64)
def _proxy(url: str) -> str | None:
    """aiohttp's own `trust_env` would look this up in a thread for every request."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return proxy if proxy and not proxy_bypass(parts.netloc) else None


def from_environment(model: str, base_url: str, api_key: str) -> Endpoint:
    if not model:
        raise ModelError("AGENTLAB_BASE_URL is set, so AGENTLAB_MODEL must name a model on that server.")
    return Endpoint(base_url, model, api_key or None)
