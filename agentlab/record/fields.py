"""The fields of a value or of a declared type, into which a template reaches with `{name.field}`."""

import dataclasses
import difflib
import typing
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Any

from agentlab.record.tables import column_values

_WITHOUT_FIELDS = (str, int, float, bool)


class NoFieldError(LookupError):
    """`rest` is the end of the path, for which a value of the type `kind` with these fields has nothing."""

    def __init__(self, rest: str, kind: type, fields: list[str]) -> None:
        super().__init__(rest)
        self.rest, self.kind, self.fields = rest, kind, fields

    def remedy(self, name: str, path: str) -> str:
        holder = f"{name}.{path}"[: -len(self.rest) - 1]
        if self.fields:
            near = difflib.get_close_matches(self.rest.partition(".")[0], self.fields, n=1)
            listed = ", ".join(f"{{{holder}.{each}}}" for each in near or self.fields[:30])
            return f"Did you mean {listed}?" if near else f"The fields are: {listed}."
        if issubclass(self.kind, str):
            return (
                f"{{{holder}}} is text, which has no fields. A dict has some, and so has a table's row "
                "or the output of an agent with an output_type."
            )
        what = "None" if self.kind is NoneType else f"of the type {self.kind.__name__}"
        return f"{{{holder}}} is {what}, which has no such field."


def _follow(start: Any, path: str, step: Callable[[Any, str], tuple[Any, str]]) -> Any:
    while path:
        start, path = step(start, path)
    return start


def _take(fields: Mapping[str, Any], path: str) -> tuple[Any, str] | None:
    """The longest start of the path that is a key, since a column's name may hold a dot, and the rest."""
    key = path
    while key and key not in fields:
        key = key.rpartition(".")[0]
    return (fields[key], path[len(key) + 1 :]) if key else None


def declared_fields(kind: Any) -> dict[str, Any] | None:
    """The types of a class's fields, by name."""
    if not isinstance(kind, type):
        return None
    if hasattr(kind, "model_fields"):
        return {name: each.annotation for name, each in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    if typing.is_typeddict(kind):
        return dict(kind.__annotations__)
    return dict.fromkeys(kind._fields) if hasattr(kind, "_fields") else None


def _public(thing: Any, name: str) -> bool:
    return not name.startswith("_") and hasattr(thing, name) and not callable(getattr(thing, name))


def _into_value(value: Any, path: str) -> tuple[Any, str]:
    kind = type(value)
    if hasattr(kind, "iloc") and not hasattr(kind, "columns"):  # a row, as from `table.loc[label]`
        value = dict(zip(value.index, column_values(value), strict=True))
    if isinstance(value, Mapping) or hasattr(kind, "iloc"):
        fields = {str(key): part for key, part in value.items()}
        if found := _take(fields, path):
            return found
        raise NoFieldError(path, kind, list(fields))
    name, _, rest = path.partition(".")
    if isinstance(value, list | tuple) and name.isdecimal() and int(name) < len(value):
        return value[int(name)], rest
    if _public(value, name):
        return getattr(value, name), rest
    own = declared_fields(kind) or getattr(value, "__dict__", {})
    raise NoFieldError(path, kind, [each for each in own if not each.startswith("_")])


def reach(value: Any, path: str) -> Any:
    """What the path leads to, by keys, positions and attributes. Raises NoFieldError."""
    return _follow(value, path, _into_value)


def required(kind: Any) -> Any:
    """`int` for `int | None`."""
    if typing.get_origin(kind) in (typing.Union, UnionType):
        first, *others = (each for each in typing.get_args(kind) if each is not NoneType)
        return kind if others else first
    return kind


def _into_shape(shape: Any, path: str) -> tuple[Any, str]:
    shape, name = required(shape), path.partition(".")[0]
    if typing.get_origin(shape) is typing.Literal:
        shape = type(typing.get_args(shape)[0])
    if shape in _WITHOUT_FIELDS and not _public(shape, name):
        raise NoFieldError(path, shape, [])
    fields = shape if isinstance(shape, dict) else declared_fields(shape)
    if fields is None:
        return None, ""
    if found := _take(fields, path):
        return found
    if _public(shape, name) or getattr(shape, "model_config", {}).get("extra") == "allow":
        return None, ""
    raise NoFieldError(path, object, list(fields))


def reach_in_shape(shape: Any, path: str) -> Any:
    """Raises NoFieldError where no value of that shape has the path.

    A *shape* is a type, a dict of shapes, or None where nothing is known.
    """
    return _follow(shape, path, _into_shape)
