"""Each of the user's functions gets its own copy of its input, so that a change in place stays with it.

Data is copied: containers, tables, arrays, images, and objects that compare by value or are the user's own.
A resource, such as a connection, a lock or a generator, is passed as it is, also inside data. So is a
library's object that is no container.
"""

import copy
import functools
import sys
from collections import deque
from types import MemberDescriptorType
from typing import Any

from agentlab.core.fingerprint import FIXED, is_users

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_SIGNS_OF_A_RESOURCE = ("__next__", "__del__", "__await__", "__exit__", "__aexit__", "close", "put_nowait")


def input_copy(value: Any) -> Any:
    if type(value) in _ATOMS:
        return value
    try:
        return _Copier().copy(value)
    except RecursionError:
        return value


class _Copier:
    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}  # the original is held, so that its id stays its own
        self._resources = 0  # how many were met

    def copy(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind in _ATOMS:
            return value
        if known := self._copies.get(id(value)):
            return known[1]
        if isinstance(value, tuple):
            parts = list(map(self.copy, value))
            changed = any(new is not old for new, old in zip(parts, value, strict=True))
            return tuple.__new__(kind, parts) if changed else value
        treatment = _treatment(kind)
        if treatment == "as it is":
            return value
        if treatment != "resource":
            before = self._resources
            try:
                made = copy.deepcopy(value) if treatment == "container" else self._filled(value)
            except (TypeError, ValueError, AttributeError, OSError, copy.Error):  # it refuses to be copied
                pass
            else:
                # An object around a connection or a lock is one thing too.
                if treatment != "own" or before == self._resources:
                    return made
        self._copies.pop(id(value), None)
        self._resources += 1
        return value

    def _filled(self, value: Any) -> Any:
        pandas, pydantic = sys.modules.get("pandas"), sys.modules.get("pydantic")
        if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
            return self._table(value)
        if hasattr(type(value), "__deepcopy__") and not (pydantic and isinstance(value, pydantic.BaseModel)):
            return copy.deepcopy(value)
        made = copy.copy(value)
        self._copies[id(value)] = value, made
        if made is value:
            return value
        if isinstance(made, dict | list | deque):
            for key, part in list(made.items() if isinstance(made, dict) else enumerate(made)):
                if type(part) not in _ATOMS:
                    made[key] = self.copy(part)
        if state := getattr(made, "__dict__", None):
            state.update({name: self.copy(part) for name, part in state.items()})
        for name in _slots(made.__class__):
            if hasattr(made, name):
                object.__setattr__(made, name, self.copy(getattr(made, name)))
        return made

    def _table(self, table: Any) -> Any:
        """pandas copies no list or dict that stands in a cell."""
        made = table.copy()
        for position, dtype in enumerate(table.dtypes if table.ndim == 2 else [table.dtype]):
            if str(dtype) != "object":
                continue
            cells = (table.iloc[:, position] if table.ndim == 2 else table).to_numpy(copy=True)
            for row, cell in enumerate(cells):
                cells[row] = self.copy(cell)
            column = sys.modules["pandas"].Series(cells, index=table.index, dtype=object)
            if table.ndim == 1:
                column.name, column.attrs = table.name, made.attrs
                return column
            made.isetitem(position, column)
        return made


@functools.lru_cache(maxsize=1024)
def _treatment(kind: Any) -> str:
    """How to pass it on. An object of the user's "own" is data unless it holds a "resource"."""

    def has(*names: str) -> bool:
        return any(name in vars(base) for base in kind.__mro__ for name in names)

    if issubclass(kind, (*FIXED, type, frozenset, BaseException)) or has("__call__"):
        return "as it is"
    if has("_is_data_") or (kind.__eq__ is not object.__eq__ and not has("__del__")):
        return "value"
    if kind is not object and all(
        is_users(base) or base.__module__ in ("abc", "typing") for base in kind.__mro__[:-1]
    ):
        return "resource" if has("__next__", "__del__", "__exit__", "__aexit__") else "own"
    if has(*_SIGNS_OF_A_RESOURCE):
        return "resource"
    return "container" if has("__len__") and has("__setitem__", "clear") else "as it is"


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
