"""The types of a mapper's output, which the record's JSON would lose and `result.items` gives back."""

import dataclasses
import datetime
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from agentlab.core.chaining import shape_of
from agentlab.core.step import Step
from agentlab.core.structure import Structure
from agentlab.record.calls import WHOLE_OUTPUT
from agentlab.record.fields import declared_fields, required

# A subclass stands before its base.
_LOST_IN_JSON = (datetime.datetime, datetime.date, datetime.time, Decimal)
_NAMED = (*_LOST_IN_JSON, bool, int, float)


def types_in(output: Any) -> dict[str, str]:
    """By field, the types in one output that JSON turns into text."""
    fields: Iterable[tuple[Any, Any]] = [(WHOLE_OUTPUT, output)]
    if isinstance(output, Mapping):
        fields = output.items()
    elif hasattr(type(output), "model_fields"):
        fields = output
    elif dataclasses.is_dataclass(output):
        fields = [(field.name, getattr(output, field.name)) for field in dataclasses.fields(output)]
    return {str(name): _name(type(value)) for name, value in fields if isinstance(value, _LOST_IN_JSON)}


def declared_types(mapper: Step) -> dict[str, str]:
    """The fields that the mapper promises, so that their columns are there even if no item succeeds."""
    types: dict[str, str] = {}
    for kind in _output_types(mapper, {}):
        hidden = {name for name, each in getattr(kind, "model_fields", {}).items() if each.exclude}
        fields = kind if isinstance(kind, dict) else {} if hasattr(kind, "_fields") else declared_fields(kind)
        types |= {name: _name(required(each)) for name, each in (fields or {}).items() if name not in hidden}
    return types


def _output_types(part: Any, seen: dict[int, Any]) -> list[Any]:
    """Those of an agent or an annotated function, or of the steps whose output a pattern gives."""
    if isinstance(part, Step):
        if id(part) in seen:  # handoffs may form a circle
            return []
        seen[id(part)] = part
        if isinstance(shape := shape_of(part), dict):
            return [shape]
        returns = getattr(getattr(part, "function", None), "__annotations__", {}).get("return")
        if kind := getattr(part.graph_identity(), "output_type", None) or returns:
            return [required(kind)]
        part = part.structure()
    if not (isinstance(part, Structure) and part.parts):
        return []
    return [kind for position in part.last for kind in _output_types(part.parts[position], seen)]


def _name(kind: Any) -> str:
    return next((each.__name__ for each in _NAMED if isinstance(kind, type) and issubclass(kind, each)), "")
