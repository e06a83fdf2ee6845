"""Each of the user's functions gets its own copy of its input, so that a change in place stays with it.

Data is copied: containers, tables, arrays, images, and objects that compare by value or are the user's own.
What has an identity, such as a connection, a lock or a generator, is passed as it is, also inside data.
"""

import copy
import functools
import sys
from collections import deque
from types import MemberDescriptorType
from typing import Any

from agentlab.core.fingerprint import FIXED, is_ours, is_users

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_SIGNS_OF_IDENTITY = ("__call__", "__next__", "__del__", "__await__")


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
        self._identities = 0  # how many things were met that cannot be copied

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
        if treatment == "fixed":
            return value
        if treatment != "identity":
            before = self._identities
            try:
                made = self._filled(value)
            except (TypeError, ValueError, AttributeError, OSError, copy.Error):  # it refuses to be copied
                pass
            else:
                # An object around a connection or a lock is one thing too.
                if treatment == "value" or before == self._identities:
                    return made
        self._copies.pop(id(value), None)
        self._identities += 1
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
    """One of "fixed", "identity", "value", and "own", which is data only if all that it holds is."""
    if issubclass(kind, (*FIXED, type, frozenset)):
        return "fixed"
    if is_ours(kind) or any(sign in vars(base) for base in kind.__mro__ for sign in _SIGNS_OF_IDENTITY):
        return "identity"
    if kind.__eq__ is not object.__eq__ and not issubclass(kind, BaseException):
        return "value"
    own = kind is not object and all(
        is_users(base) or base.__module__ in ("abc", "typing") for base in kind.__mro__[:-1]
    )
    return "own" if own and not hasattr(kind, "__exit__") else "identity"


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
