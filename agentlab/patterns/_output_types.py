"""The types of a mapper's output, which the record's JSON would lose and `result.items` gives back."""

import dataclasses
import datetime
import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any

from agentlab.core.step import Step
from agentlab.core.structure import Structure
from agentlab.record.calls import WHOLE_OUTPUT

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
        if hasattr(kind, "model_fields"):
            fields = {name: each.annotation for name, each in kind.model_fields.items() if not each.exclude}
        elif dataclasses.is_dataclass(kind):
            fields = {field.name: field.type for field in dataclasses.fields(kind)}
        else:
            fields = kind.__annotations__ if typing.is_typeddict(kind) else {}
        types |= {name: _name(_required(each)) for name, each in fields.items()}
    return types


def _output_types(part: Any, seen: dict[int, Any]) -> list[Any]:
    """Those of an agent or an annotated function, or of the steps whose output a pattern gives."""
    if isinstance(part, Step):
        if id(part) in seen:  # handoffs may form a circle
            return []
        seen[id(part)] = part
        returns = getattr(getattr(part, "function", None), "__annotations__", {}).get("return")
        if kind := getattr(part.graph_identity(), "output_type", None) or returns:
            return [_required(kind)]
        part = part.structure()
    if not (isinstance(part, Structure) and part.parts):
        return []
    return [kind for position in part.last for kind in _output_types(part.parts[position], seen)]


def _required(kind: Any) -> Any:
    """`int` for `int | None`."""
    if typing.get_origin(kind) in (typing.Union, UnionType):
        first, *others = (each for each in typing.get_args(kind) if each is not NoneType)
        return kind if others else first
    return kind


def _name(kind: Any) -> str:
    return next((each.__name__ for each in _NAMED if isinstance(kind, type) and issubclass(kind, each)), "")
