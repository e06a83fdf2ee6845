"""Values as the record keeps them: JSON where they allow it, else text."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from agentlab.core.secrets import redact


def _plain(value: Any) -> Any:
    if hasattr(value, "_snapshot_"):
        return value._snapshot_()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "iterrows"):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


_encode = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def _safe_str(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def snapshot(value: Any) -> tuple[str, str | None]:
    """The value's text, and its JSON where it is more than that text."""
    if type(value) is str:
        return redact(value), None
    try:
        data = redact(_encode(value))
    except Exception:  # cycles, odd keys, a failing __str__: recording must never fail a step
        return redact(_safe_str(value)), None
    if data[0] == '"':
        return json.loads(data), None
    if value is None:
        return "", data
    return (str(value) if isinstance(value, bool) else data), data


def to_text(value: Any) -> str:
    return snapshot(value)[0]


def to_data(value: Any) -> Any:
    """A copy of the value made of JSON types only."""
    text, data = snapshot(value)
    return text if data is None else json.loads(data)


def describe(error: BaseException) -> str:
    message = _safe_str(error)
    return redact(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def clip(text: str, length: int) -> str:
    """One line of at most `length` characters."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length and len(text) <= 4 * length else line[: length - 1] + "…"
