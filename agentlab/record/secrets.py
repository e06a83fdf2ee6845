"""Keeps keys out of records, caches and errors, even when a server echoes them."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

_SHORTEST = 8
# Placeholders such as "anything" also occur in ordinary text, so they are hidden in errors only.
_KEY_LIKE = re.compile(r"^sk-|\d|.{16}")
# Names that can only be a credential's.
_CREDENTIAL = re.compile(
    r"""(
        (api|access|secret|private|license|subscription|master|auth|app|functions).?key(.?id)?
        | (api|access|auth|bearer|session|refresh|security|bot|(^|[_-])(ad|id|hf|gh|hub|github|gitlab)).?token
        | ^(key|token|sig) | secret | password | credentials | (^|[_-])auth | authorization | cookie
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
# Names that may be one, as STRIPE_KEY is and PARTITION_KEY is not. The value decides.
_MAYBE = re.compile(r"((^|[_-])key|(?<!per_)token)$", re.IGNORECASE)
_NO_CREDENTIAL = re.compile(
    r"(cache|idempotency|partition|sort|primary|foreign|row|routing|public|gpg|stop|eos|bos|pad|unk).?(key|token)$",
    re.IGNORECASE,
)
_RANDOM = re.compile(
    r"""^(sk|pk|rk|hf|gsk|xai|pplx|gh[pousr]|xox[a-z]|tvly)[-_] | ^(AIza|AKIA)
    | (?=[A-Za-z]*\d+[A-Za-z]+\d)[A-Za-z0-9]{16} | ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$""",
    re.VERBOSE,
)
_secrets: tuple[str, ...] = ()  # hidden in errors
_keys: tuple[str, ...] = ()  # hidden everywhere


def is_secret(option: str) -> bool:
    """Whether whatever stands under this name holds a credential."""
    return option.endswith("headers") or bool(_CREDENTIAL.search(option))


def looks_random(name: str, value: str) -> bool:
    """Whether a name that merely may be a credential's has a value like one."""
    return _may_be_secret(name) and bool(_RANDOM.search(value))


def _may_be_secret(name: str) -> bool:
    return bool(_MAYBE.search(name)) and not _NO_CREDENTIAL.search(name)


def remember_secret(value: object, *, errors_only: bool = False) -> None:
    global _secrets, _keys
    if not isinstance(value, str):
        return
    secret = value.strip().removeprefix("Bearer ")
    if len(secret) < _SHORTEST:
        return
    if secret not in _secrets:
        _secrets = tuple(sorted((*_secrets, secret), key=len, reverse=True))
    if not errors_only and secret not in _keys and _KEY_LIKE.search(secret):
        _keys = tuple(sorted((*_keys, secret), key=len, reverse=True))


def remember_secrets(options: Mapping[str, Any]) -> None:
    """Learn the keys among model options, their headers and their URLs."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            remember_secrets({str(key): inner for key, inner in value.items()})
        elif is_secret(name):
            remember_secret(value)
        elif name in ("api_base", "base_url") and isinstance(value, str):
            url = urlsplit(value)
            remember_secret(url.password)
            remember_secrets(dict(parse_qsl(url.query)))
        elif isinstance(value, str) and _may_be_secret(name):
            remember_secret(value, errors_only=not _RANDOM.search(value))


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
