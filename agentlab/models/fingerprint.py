"""A digest of a Python value that is the same in another process, and differs when the value does."""

import functools
import hashlib
import types
from collections import deque
from collections.abc import Hashable, Mapping, Set
from enum import Enum
from pathlib import PurePath
from typing import Any

from agentlab.record.secrets import is_secret

_MOST_OBJECTS = 3  # inside one another; further in, a client leads to its sockets and loggers
_SHORTEST_KEY = 8


def is_key(name: object, value: Any) -> bool:
    """A key changes no reply. What is short or no text, as in `Cipher(key=3)`, is a setting."""
    return (
        isinstance(name, str) and isinstance(value, str) and len(value) >= _SHORTEST_KEY and is_secret(name)
    )


def attributes(thing: Any) -> dict[str, Any]:
    slots = (
        (name, slot)
        for kind in type(thing).__mro__
        if "__slots__" in vars(kind)
        for name, slot in vars(kind).items()
        if isinstance(slot, types.MemberDescriptorType)
    )
    held = {name: getattr(thing, name) for name, _ in slots if hasattr(thing, name)}
    return held | dict(getattr(thing, "__dict__", {}))


def fingerprint(value: Any, most_items: int | None = None) -> str:
    """With `most_items` it is quick, and holds only in this process: what is larger counts by address and size."""
    text = repr(_Outline(most_items).of(value, _MOST_OBJECTS))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class _Outline:
    def __init__(self, most_items: int | None) -> None:
        self._most_items = most_items
        self._open: set[int] = set()

    def of(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | Enum | PurePath):
            return value
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        try:
            return self._inside(value, depth)
        except Exception:  # a lazy or closed object may raise anything when it is looked at
            return type(value).__name__
        finally:
            self._open.remove(id(value))

    def _inside(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if isinstance(value, Mapping | Set | list | tuple | deque):
            if self._most_items and len(value) > self._most_items:
                return id(value), len(value)
            if isinstance(value, Mapping):
                pairs = [pair for pair in list(value.items()) if not is_key(*pair)]
                return [(self.of(name, depth), self.of(part, depth)) for name, part in pairs]
            parts = [self.of(part, depth) for part in list(value)]
            return sorted(parts, key=repr) if isinstance(value, Set) else parts
        if isinstance(value, type | types.ModuleType):
            return value.__name__
        if hasattr(kind, "_fingerprint_"):  # a model inside a model
            return self.of(value._fingerprint_(), depth)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_names, self.of(value.co_consts, depth)
        if kind.__module__.partition(".")[0] in ("numpy", "pandas") and hasattr(kind, "shape"):
            is_large = self._most_items and value.size > self._most_items
            return (id(value), value.shape) if is_large else self._array(value, depth)
        parts_of = _parts_of(value)
        if parts_of is not None:
            return kind.__name__, depth and self.of(parts_of, depth - 1)
        if self._most_items:
            return hash(value) if isinstance(value, Hashable) else id(value)
        return kind.__name__ if " at 0x" in (text := repr(value)) else text

    def _array(self, value: Any, depth: int) -> Any:
        """Their own text leaves out the middle."""
        if hasattr(value, "to_csv"):
            return value.to_csv()
        if value.dtype == object or not hasattr(value, "tobytes"):
            return self.of(value.tolist(), depth)
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()


def _parts_of(value: Any) -> Any:
    if isinstance(value, types.FunctionType):
        return (
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            [*map(cell_content, value.__closure__ or ())],
        )
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, BaseException):
        return value.args, attributes(value)
    return attributes(value) or None


def cell_content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable is assigned later
        return None
