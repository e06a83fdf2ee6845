"""Keeps keys out of records, caches and errors, even when a server echoes them."""

import json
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
# A short or plain one may also be a word or a number in an answer, so it is hidden where it stands as a credential.
_in_place: dict[str, tuple[re.Pattern[str], re.Pattern[str]]] = {}  # for errors, and for all other text
_SENT = r"\b(?:Bearer|Basic) |://[^/:@\s]*:(?=[^@\s]*@)"
_NAMED = r"(?i:key|token|password|passwd|pwd|secret)(?: (?:is|was|provided|given))?[\\\"':= ]{1,6}"
_NO_WORD = re.compile(r"(?=.*[A-Za-z])(?=.*[\d!#$%&*@]).{4,}")


def is_secret(option: str) -> bool:
    """Whether whatever stands under this name holds a credential."""
    return option.endswith("headers") or bool(_CREDENTIAL.search(option))


def looks_random(name: str, value: str) -> bool:
    """Whether a name that merely may be a credential's has a value like one."""
    return _may_be_secret(name) and bool(_RANDOM.search(value))


def _may_be_secret(name: str) -> bool:
    return bool(_MAYBE.search(name)) and not _NO_CREDENTIAL.search(name)


def remember_secret(value: object, *, errors_only: bool = False) -> None:
    global _secrets, _keys, _in_place
    if not isinstance(value, str):
        return
    secret = value.strip().removeprefix("Bearer ")
    is_key = len(secret) >= _SHORTEST and _KEY_LIKE.search(secret)
    if len(secret) > 2 and not (is_key or errors_only or secret in _in_place):
        _in_place = {**_in_place, secret: _places_of(secret)}
    if len(secret) < _SHORTEST:
        return
    if secret not in _secrets:
        _secrets = tuple(sorted((*_secrets, secret), key=len, reverse=True))
    if not errors_only and secret not in _keys and is_key:
        escaped = json.dumps(secret, ensure_ascii=False)[1:-1]
        _keys = tuple(sorted({*_keys, secret, escaped}, key=len, reverse=True))


def _places_of(secret: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Placeholders such as "none" and "ollama" must not change an answer that reads `"key": "none"`."""
    named = f"{_SENT}|{_NAMED}"
    in_errors, elsewhere = (r"(?<![\w/-])", named) if _NO_WORD.match(secret) else (named, _SENT)
    end = rf"{re.escape(secret)}(?![\w/-])"
    return re.compile(f"({in_errors}){end}"), re.compile(f"({elsewhere}){end}")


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
    return [secret for secret in {*_secrets, *_in_place} if secret.encode(errors="surrogatepass") in data]


def redact(text: str, *, error: bool = False) -> str:
    for secret in _secrets if error else _keys:
        if secret in text:
            text = text.replace(secret, "[redacted]")
    for secret, (in_errors, elsewhere) in _in_place.items():
        if secret in text:
            text = (in_errors if error else elsewhere).sub(r"\1[redacted]", text)
    return text
