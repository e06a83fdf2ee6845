"""Finds the credentials in an MCP server's command, address and settings, and hides them in what it says."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from agentlab.record.secrets import is_secret, looks_random, redact, remember_secret, remember_secrets

_HIDDEN = "[redacted]"
_SHORTEST = 6  # characters; hiding "1" or "true" wherever it stands would garble every message
# Among a server's settings these names are a credential's, though among a model's options they may not be.
_CREDENTIAL = re.compile(r"(^|[_-])(token|pat|pass|passwd|passphrase|pw|pwd|bearer)$", re.IGNORECASE)
_FOLDERS = ("PWD", "OLDPWD")
# Passwords of sample databases. They are also the names of users and tables, which a result must keep.
_COMMON = frozenset({"postgres", "password", "secret", "example", "default", "database", "mariadb", "oracle"})
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_VALUE = r"""(?:"([^"]+)"|'([^']+)'|((?:(?:bearer|basic|token) +)?[^\s;&"']+))"""
# As in `--key x`, `KEY=x`, `?key=x`, `Key: x` and `"key": "x"`. It looks ahead, since one may hold another.
_NAMED = re.compile(
    rf"""(?<![\w-])(?=(?:--([\w-]+) +(?!-)|-*([\w-]+)["']? *[=:] *){_VALUE})""", re.IGNORECASE
)
_ISSUED = re.compile(r"(sk|rk|hf|gsk|xai|pplx|gh[pousr]|github_pat|glpat|xox[a-z]|tvly)[-_](?=.*\d)\S{16,}")
_MIXED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^-/\\\s][^/\\\s]{7,}")
_PACKAGE = re.compile(r"[@=:]v?\d+\.\d|\.[a-z]{2,6}$|^[a-z][a-z_.-]*\d[\d.]*[a-z_-]*$")


class Secrets:
    """target: the command or the address. settings: the environment or the headers."""

    def __init__(self, target: str | list[str], settings: Mapping[str, str]) -> None:
        words = [target] if isinstance(target, str) else target
        named = [*settings.items(), *_options(words)]
        for text in (*words, *settings.values()):
            named += _named_in(text)
        credentials = {(name, _SCHEME.sub("", value)) for name, value in named if _is_credential(name, value)}
        credentials |= {("key", word) for word in words if _ISSUED.fullmatch(word)}
        credentials = {(name, form) for name, value in credentials for form in _spellings(value) if form}
        distinct = {value for _, value in credentials if len(value) >= _SHORTEST and value not in _COMMON}
        self._everywhere = _longest_first(distinct)
        # The others are hidden only where they stand as a password: after their name, or in an address.
        self._named = sorted(pair for pair in credentials if pair[1] not in distinct)
        self._in_place = [
            re.compile(rf"""((?i:{name})["']?[ =:]+["']?|:(?={value}@)){value}(?!\w)""")
            for name, value in (map(re.escape, pair) for pair in self._named)
        ]
        self._in_errors = _longest_first(
            {value for value in _doubtful(target, settings) if len(value) >= _SHORTEST} | distinct
        )
        remember_secrets({**settings, "base_url": target})
        for value in distinct:
            remember_secret(value)

    def hide(self, value: Any) -> Any:
        """The text, or a copy of the JSON value, without what is known to be a credential."""
        if isinstance(value, dict):
            return {
                self.hide(name): _HIDDEN if (name, part) in self._named else self.hide(part)
                for name, part in value.items()
            }
        if isinstance(value, list):
            return [self.hide(part) for part in value]
        if isinstance(value, str):
            for secret in self._everywhere:
                value = value.replace(secret, _HIDDEN)
            for pattern in self._in_place:
                value = pattern.sub(rf"\1{_HIDDEN}", value)
        return value

    def hide_in_error(self, message: str) -> str:
        """A failing server tends to print its settings, so what merely might be a credential goes too."""
        for value in self._in_errors:
            message = message.replace(value, _HIDDEN)
        return redact(self.hide(message), error=True)


def _is_credential(name: str, value: str) -> bool:
    if name.endswith("headers") or name in _FOLDERS:
        return False
    return is_secret(name) or bool(_CREDENTIAL.search(name)) or looks_random(name, value)


def _options(command: list[str]) -> Iterator[tuple[str, str]]:
    """An argument's value is taken whole, since a password may hold spaces and quotes."""
    for word, following in zip(command, [*command[1:], "-"], strict=True):
        if found := re.fullmatch(r"-*([\w-]+)=([^;]+)", word):
            yield found[1], found[2]
        elif word.startswith("-") and not following.startswith("-"):
            yield word.lstrip("-"), following


def _named_in(text: str) -> Iterator[tuple[str, str]]:
    for option, name, *values in _NAMED.findall(text):
        yield option or name, "".join(values)
    for password in _PASSWORD_IN_URL.findall(text):
        yield "password", password


def _spellings(value: str) -> set[str]:
    """As a server may print it: decoded, in an address, in JSON or in Python's quotes."""
    plain = unquote(value)
    return {value, plain, quote(plain, safe=""), json.dumps(plain)[1:-1], repr(plain)[1:-1]}


def _doubtful(target: str | list[str], settings: Mapping[str, str]) -> list[str]:
    values = list(settings.values())
    if isinstance(target, str):
        url = urlsplit(target)
        values += [target, *(value for _, value in parse_qsl(url.query))]
        values += [value.partition(" ")[2] for value in settings.values()]  # after "Bearer"
        words = url.path.split("/")
    else:
        words = [part for word in target[1:] for part in re.split(r"[\s=]|^-p(?=\S)", word)]
    return values + [word for word in words if _MIXED.fullmatch(word) and not _PACKAGE.search(word)]


def _longest_first(values: set[str]) -> list[str]:
    return sorted(values, key=lambda value: (-len(value), value))
