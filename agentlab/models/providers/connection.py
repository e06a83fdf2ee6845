"""How an `Endpoint` reaches its server: sessions, proxies, certificates, redirects and event streams."""

import asyncio
import codecs
import functools
import json
import os
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urljoin, urlsplit

from agentlab.core.errors import ModelError
from agentlab.core.loop import FRAME, close_at_exit, in_thread
from agentlab.models.base import public_url
from agentlab.record.secrets import remember_secrets
from agentlab.store.garbage import collector_paused

_CONNECT_SECONDS, _SILENT_SECONDS = 30, 600
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_DATA = (b"data:", codecs.BOM_UTF8 + b"data:")
_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_VARIABLES = (
    *_BUNDLES,
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
)  # fmt: skip
_sessions: dict[asyncio.AbstractEventLoop, Any] = {}
_environment: tuple[str | None, ...] = ()


@functools.cache
def _aiohttp() -> Any:
    """Its import is most of the time to a script's first reply."""
    with collector_paused():
        import aiohttp
    return aiohttp


def time_limit(total: float | None) -> Any:
    return _aiohttp().ClientTimeout(total, sock_connect=_CONNECT_SECONDS, sock_read=total or _SILENT_SECONDS)


class _Environment:
    """Read once a run, since that takes a tenth of the time that aiohttp needs for a call."""

    def __init__(self) -> None:
        self.values = tuple(map(os.environ.get, _VARIABLES))


async def open_session() -> None:
    global _environment
    frame = FRAME.get()
    _environment = (frame.run.state(_Environment) if frame else _Environment()).values
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        aiohttp = await in_thread(_aiohttp)
        if loop not in _sessions:
            _sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # max_concurrency is the one limit
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            close_at_exit(_sessions[loop].close)


def headers_of(options: dict[str, Any]) -> dict[str, str]:
    key = options.get("api_key")
    return {
        **(options.get("extra_headers") or {}),
        **({"Authorization": f"Bearer {key.strip()}"} if key else {}),
    }


async def post(url: str, data: bytes | None, headers: dict[str, str], timeout: Any) -> Any:
    """aiohttp's own redirects would turn the POST into a GET, and take an `api-key` header to any host."""
    if (
        loop := asyncio.get_running_loop()
    ) not in _sessions:  # a user's model may call an Endpoint unprepared
        await open_session()
    session = _sessions[loop]
    for _ in range(_MOST_REDIRECTS):
        response = await session.request(
            "POST" if data else "GET",
            url,
            data=data and _aiohttp().BytesPayload(data, content_type="application/json"),
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            **_route(url, _environment),
        )
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            return response
        response.release()
        target = urljoin(url, response.headers["Location"])
        if not _same_server(url, target):
            headers = {}
        if response.status == 303:  # the work is done, and its result is to be fetched there
            data = None
        url = target
    raise ModelError(f"{public_url(url)} keeps redirecting the request. Check the server's address.")


def _same_server(url: str, target: str) -> bool:
    old, new = urlsplit(url), urlsplit(target)
    upgraded = (old.scheme, new.scheme, new.port) == ("http", "https", None)
    return (old.hostname, old.port) == (new.hostname, new.port) and (old.scheme == new.scheme or upgraded)


@functools.lru_cache(maxsize=64)
def _route(url: str, variables: tuple[str | None, ...]) -> dict[str, Any]:
    """Found once for each state of the environment. aiohttp's `trust_env` takes a thread for every request."""
    bundle = next(filter(None, map(os.environ.get, _BUNDLES)), None)
    return {"proxy": _proxy(url), "ssl": _trusting(bundle) if bundle and url.startswith("https:") else True}


def _proxy(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    remember_secrets({"base_url": proxy})
    if not proxy.startswith("socks"):
        return proxy
    if parts.hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    raise ModelError(
        f"An Endpoint cannot use the SOCKS proxy {public_url(proxy)}. Set {parts.scheme.upper()}_PROXY to an "
        f"HTTP proxy, or add {parts.hostname} to NO_PROXY."
    )


def _trusting(bundle: str) -> Any:
    import ssl

    context = ssl.create_default_context()
    try:
        context.load_verify_locations(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})
    except OSError as error:
        raise ModelError(
            f"The certificates in {bundle} cannot be read ({error.strerror}). Mend or unset the variable that "
            f"names them: {' or '.join(_BUNDLES)}."
        ) from None
    return context


async def events(response: Any) -> AsyncIterator[Any]:
    """The JSON of each server-sent event, and None for `[DONE]`.

    An event ends where its JSON is whole: some servers spread it over lines, and some leave out the blank line.
    """
    rest = data = b""
    while (received := await response.content.readany()) or rest:
        *lines, rest = (rest + (received or b"\n")).replace(b"\r", b"\n").split(b"\n")
        for line in lines:
            if not line.startswith(_DATA):
                continue
            data += line.partition(b":")[2].strip()
            try:
                event = None if data == b"[DONE]" else json.loads(data.decode())
            except ValueError:
                continue
            data = b""
            yield event
    if data:
        raise ValueError("an event that is no JSON")
