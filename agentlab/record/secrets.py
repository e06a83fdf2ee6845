"""Keeps keys out of records, caches and errors, even when a server echoes them."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

_SHORTEST = 8
# Placeholders such as "anything" also occur in ordinary text, so they are hidden in errors only.
_KEY_LIKE = re.compile(r"^sk-|\d|.{16}")
_SECRET_NAME = re.compile(
    r"(api.?key|access.?key(.?id)?|(^|[_-])key|secret|password|credentials|(?<!per_)token|auth(orization)?|cookie)$",
    re.IGNORECASE,
)
_secrets: tuple[str, ...] = ()
_keys: tuple[str, ...] = ()


def is_secret(option: str) -> bool:
    return option.endswith("headers") or bool(_SECRET_NAME.search(option))


def _remember(value: object) -> None:
    global _secrets, _keys
    if isinstance(value, str):
        secret = value.strip().removeprefix("Bearer ")
        if len(secret) >= _SHORTEST and secret not in _secrets:
            _secrets = tuple(sorted((*_secrets, secret), key=len, reverse=True))
            _keys = tuple(filter(_KEY_LIKE.search, _secrets))


def remember_secrets(options: Mapping[str, Any]) -> None:
    """Learn the keys among model options, their headers and their URLs."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            remember_secrets({str(key): inner for key, inner in value.items()})
        elif is_secret(name):
            _remember(value)
        elif name in ("api_base", "base_url") and isinstance(value, str):
            url = urlsplit(value)
            _remember(url.password)
            remember_secrets(dict(parse_qsl(url.query)))


def remember_environment() -> None:
    """Learn the keys that providers' clients read from the environment."""
    remember_secrets({name: os.environ[name] for name in os.environ if name.endswith(("KEY", "TOKEN"))})


def secrets_in(data: bytes) -> list[str]:
    """The known keys that the data holds, so that a process which receives it can hide them too."""
    return [secret for secret in _secrets if secret.encode(errors="surrogatepass") in data]


def redact(text: str, *, error: bool = False) -> str:
    for secret in _secrets if error else _keys:
        if secret in text:
            text = text.replace(secret, "[redacted]")
    return text
