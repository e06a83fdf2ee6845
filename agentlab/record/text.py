"""Values as the record keeps them: JSON where they allow it, else text."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from agentlab.record.secrets import redact


def _plain(value: Any) -> Any:
    if hasattr(value, "_snapshot_"):
        return value._snapshot_()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, type):
        return value.model_json_schema() if hasattr(value, "model_json_schema") else str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "iloc"):
        return _from_pandas(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def _from_pandas(table: Any) -> Any:
    """The index is kept where it says something, as after `groupby` or `value_counts`."""
    index = table.index
    numbered = index.dtype.kind == "i" and index.name is None
    if hasattr(table, "columns"):
        return (table if numbered else table.reset_index(allow_duplicates=True)).to_dict("records")
    if numbered:
        return table.tolist()
    pairs = list(zip(map(str, index), table.tolist(), strict=True))
    return dict(pairs) if index.is_unique else pairs


_encode = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def _safe_str(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _render(value: Any) -> tuple[str, str | None]:
    try:
        data = _encode(value)
    except Exception:  # cycles, odd keys, a failing __str__: recording must never fail a step
        return _safe_str(value), None
    if data[0] == '"':
        return json.loads(data), None
    if value is None:
        return "", data
    return (str(value) if isinstance(value, bool) else data), data


def snapshot(value: Any) -> tuple[str, str | None]:
    """For the record, so without keys: the value's text, and its JSON where it is more than that text."""
    if type(value) is str:
        return redact(value), None
    text, data = _render(value)
    hidden = redact(text)
    if data is None or hidden == text:
        return hidden, data
    data = _encode(_without_keys(json.loads(data)))
    return data, data


def to_text(value: Any) -> str:
    return value if type(value) is str else _render(value)[0]


def to_data(value: Any) -> Any:
    """A copy of the value made of JSON types only."""
    text, data = _render(value)
    return redact(text) if data is None else _without_keys(json.loads(data))


def _without_keys(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _without_keys(part) for name, part in data.items()}
    if isinstance(data, list):
        return [_without_keys(part) for part in data]
    return redact(data) if isinstance(data, str) else data


def describe(error: BaseException) -> str:
    message = _safe_str(error)
    return redact(f"{type(error).__name__}: {message}" if message else type(error).__name__, error=True)


def clip(text: str, length: int) -> str:
    """One line of at most `length` characters."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length and len(text) <= 4 * length else line[: length - 1] + "…"


def as_label(value: Any) -> Any:
    """A hashable value back from its JSON form, which has lists for tuples."""
    return tuple(map(as_label, value)) if isinstance(value, list) else value
