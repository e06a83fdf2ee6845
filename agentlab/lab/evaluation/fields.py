"""A typed output after `load`: its JSON, which a scorer can still read as `output.urgency`."""

import dataclasses
from typing import Any

from agentlab.store.typed_values import is_json


class Fields(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The saved output has no {name!r}. Its fields are: {', '.join(self)}.")
        return self[name]


def as_fields(data: Any) -> Any:
    if isinstance(data, dict):
        return Fields({name: as_fields(part) for name, part in data.items()})
    return list(map(as_fields, data)) if isinstance(data, list) else data


def reads_as_fields(value: Any, data: Any) -> bool:
    """Whether each field equals its JSON, `data`. A date does not, and a scorer would silently find it wrong."""
    if isinstance(value, list):
        return isinstance(data, list) and len(value) == len(data) and all(map(reads_as_fields, value, data))
    if isinstance(value, dict):
        parts = value
    elif dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields"):
        parts = getattr(value, "__dict__", {})
        if any(hasattr(dict, name) for name in parts):
            return False
    else:
        return (is_json(value) or isinstance(value, str | int)) and bool(value == data)
    same_names = isinstance(data, dict) and parts.keys() == data.keys()
    return same_names and all(reads_as_fields(part, data[name]) for name, part in parts.items())
