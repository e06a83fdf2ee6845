"""What tells one version of a tool from another: its code, and the settings that are bound to it.

Settings are the values that the code reads from outside: defaults, the arguments of a `partial`, variables
of an enclosing function or of its module, and attributes of its object. What a tool changes is state.
"""

import contextlib
import dataclasses
import datetime
import dis
import enum
import functools
import hashlib
import inspect
import re
import sysconfig
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Mapping
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from agentlab.core.settings import snapshot
from agentlab.record.secrets import is_secret, redact

CODE = "code"
MEMBER = "member "  # with a name: the part for a step that the code called, and that `replace` may change
_DEEPEST = 4  # helpers of helpers, and attributes of attributes
_MOST_VALUES = 5_000  # in one setting. A larger one is known by its size
_MOST_CELLS = 100_000  # likewise for a table
_MOST_STATES = 256
_SHORTEST_KEY = 16
FIXED = (
    str,
    bytes,
    Number,
    type(None),
    PurePath,
    enum.Enum,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    datetime.tzinfo,
    re.Pattern,
)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {"<frozen"})
# Variables and objects that were seen to change while a tool ran. Each is held, so that its id stays its own.
_states: OrderedDict[Hashable, object] = OrderedDict()


class _Code(NamedTuple):
    digest: str
    names: frozenset[str]  # of the global variables and attributes that it uses
    globals: frozenset[str]
    assigned: frozenset[str]  # variables outside it, and attributes with a dot in front


def _digest(text: str | bytes) -> str:
    data = text if isinstance(text, bytes) else text.encode(errors="surrogatepass")
    return hashlib.sha256(data).hexdigest()[:10]


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType) -> _Code:
    """By its instructions, so that comments, docstrings and line numbers do not count."""
    steps: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    names, used, assigned = set(code.co_names), set[str](), set[str]()
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            inner = _read(each.argval)
            steps.append(inner.digest)
            names, used, assigned = names | inner.names, used | inner.globals, assigned | inner.assigned
        elif each.opname != "NOP":
            value = sorted(map(repr, each.argval)) if isinstance(each.argval, frozenset) else each.argval
            steps.append((each.opname, each.arg if each.opcode in dis.hasjrel else value))
        if each.opname == "LOAD_GLOBAL":
            used.add(each.argval)
        elif each.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            each.opname == "STORE_DEREF" and each.argval in code.co_freevars
        ):
            assigned.add("." * (each.opname == "STORE_ATTR") + each.argval)
    return _Code(_digest(repr(steps)), frozenset(names), frozenset(used), frozenset(assigned))


def is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("agentlab.")


def is_users(thing: Any) -> bool:
    """Whether a function, class or module is the user's own, and not of a library."""
    if isinstance(thing, FunctionType):
        return not (is_ours(thing) or thing.__code__.co_filename.startswith(_LIBRARIES))
    module = thing if isinstance(thing, ModuleType) else inspect.getmodule(thing)
    if module is None or module.__name__ == "__main__":
        return True
    path = getattr(module, "__file__", None)
    return bool(path) and not (str(path).startswith(_LIBRARIES) or module.__name__.startswith("agentlab"))


class Fingerprint:
    """`parts` has a digest for the code and for each setting, by name.

    With `only_fixed`, lists and other values that can change in place are left out. That is for code that
    has already run, so that nobody saw whether it changes them.
    """

    def __init__(self, function: Any, *, only_fixed: bool = False) -> None:
        self.parts: dict[str, str] = {}
        self.found: list[Any] = []  # the values that the code reads
        self.names: set[str] = set()  # of the global variables and attributes that the code uses
        self._function, self._only_fixed = function, only_fixed
        self._places: dict[str, tuple[object, str, Any]] = {}  # holder, name and value of each setting
        self._assigned: set[str] = set()
        self._seen: set[tuple[int, int]] = set()
        self._follow(CODE, function, 0)
        for path, (holder, name, value) in self._places.items():
            if name in self._assigned:  # which makes it state for the tools that only read it, too
                _note_state((id(holder), name), holder)
            if (id(holder), name) in _states or id(value) in _states:
                continue
            with contextlib.suppress(Exception):  # another thread changes it, so it is state
                if (text := self._text(value)) is not None:
                    self.parts[path] = _digest(text)

    def without_state(self) -> dict[str, str]:
        """For the end of a call: the parts that have not changed since this was taken."""
        if not self._places:
            return self.parts
        now = Fingerprint(self._function)
        for path, (holder, name, value) in self._places.items():
            if path in self.parts and self.parts[path] != now.parts.get(path):
                _note_state((id(holder), name), holder)
                if not isinstance(value, FIXED):
                    _note_state(id(value), value)
        return {path: part for path, part in self.parts.items() if now.parts.get(path) == part}

    def objects(self) -> set[int]:
        """The ids of what the code works on, state included. Two shops' tools differ in these alone."""
        return {id(value) for _, _, value in self._places.values() if _can_change(value)}

    def _follow(self, path: str, function: Any, depth: int) -> None:
        given: tuple[Any, ...] = ()
        keywords: dict[str, Any] = {}
        while not isinstance(function, FunctionType):
            if isinstance(function, functools.partial):
                given, keywords, function = (
                    (*function.args, *given),
                    function.keywords | keywords,
                    function.func,
                )
            elif isinstance(function, MethodType):
                given, function = (function.__self__, *given), function.__func__
            elif hasattr(function, "__wrapped__"):
                function = function.__wrapped__
            elif isinstance(call := type(function).__call__, FunctionType):
                given, function = (function, *given), call
            else:
                self.parts[path] = _digest(str(getattr(function, "__qualname__", type(function).__name__)))
                return
        if (key := (id(function), id(given[0]) if given else 0)) in self._seen:
            return
        self._seen.add(key)
        code, read = function.__code__, _read(function.__code__)
        own = is_users(function)
        self.parts[path] = read.digest if own else _digest(code.co_name)
        self._assigned |= read.assigned
        self.names |= read.names
        positional = code.co_varnames[: code.co_argcount]
        arguments = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
        arguments |= (function.__kwdefaults__ or {}) | dict(zip(positional, given, strict=False)) | keywords
        variables: list[tuple[object, str, Any]] = [(function, *each) for each in arguments.items()]
        if given[len(positional) :]:
            variables.append((function, "args", given[len(positional) :]))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # its variable is assigned later
                variables.append((cell, name, cell.cell_contents))
        module = function.__globals__ if own else {}
        variables += [(module, name, module[name]) for name in sorted(read.globals) if name in module]
        prefix = "" if path == CODE else f"{path}."
        for holder, name, value in variables:
            self._setting(prefix + name, holder, name, value, read.names, depth)

    def _setting(
        self, path: str, holder: object, name: str, value: Any, names: frozenset[str], depth: int
    ) -> None:
        # A new key makes no other tool, and a digest can be guessed.
        if _is_key(name.lstrip("."), value) or depth > _DEEPEST:
            return
        path = f"{path} " if path == CODE else path
        self.found.append(value)
        if isinstance(value, FunctionType | MethodType | functools.partial) or (
            callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
        ):
            if is_users(inner := inspect.unwrap(getattr(value, "__func__", value))) or not inspect.isfunction(
                inner
            ):
                self._follow(f"{path}()", value, depth + 1)
            return
        kind = value if isinstance(value, type | ModuleType) else type(value)
        if isinstance(value, (*FIXED, dict, list, tuple)) or not (is_users(kind) or kind is SimpleNamespace):
            self._places[path] = holder, name, value
            return
        # An object of the user's own counts by those of its attributes that the code names.
        for attribute in sorted(names | {"__call__", "execute", *["__init__"] * isinstance(value, type)}):
            inner = inspect.getattr_static(value, attribute, _states)
            if isinstance(inner, property):
                inner = inner.fget
            if isinstance(inner, FunctionType) and kind is not value and attribute not in _attributes(value):
                inner = MethodType(inner, value)
            elif isinstance(inner, staticmethod | classmethod) or inspect.ismemberdescriptor(inner):
                inner = getattr(value, attribute, _states)
            if inner is not _states:
                self._setting(f"{path}.{attribute}", value, f".{attribute}", inner, names, depth + 1)

    def _text(self, value: Any) -> str | None:
        if isinstance(value, ModuleType | type):
            return None
        if self._only_fixed and not (isinstance(value, (*FIXED, tuple, frozenset)) or is_ours(type(value))):
            return None
        return _as_text(value)


def _as_text(value: Any) -> str:
    try:
        return _Text().of(value)
    except OverflowError:
        return f"{type(value).__name__} of {len(value) if hasattr(value, '__len__') else 'many'}"


def digest_of(*values: Any) -> str:
    """The same in every process, as a setting's is."""
    return _digest(" ".join(map(_as_text, values)))


def member_parts(names: Iterable[str], replacements: Any) -> dict[str, str]:
    """For the steps that a call's code called. It may have made them itself, so only its record shows them."""
    return {MEMBER + name: replacements.version_of(name) if replacements else "" for name in names}


def _note_state(key: Hashable, held: object) -> None:
    _states[key] = held
    _states.move_to_end(key)
    if len(_states) > _MOST_STATES:
        _states.popitem(last=False)


def _can_change(value: Any) -> bool:
    return not (isinstance(value, (*FIXED, tuple, frozenset, ModuleType, type)) or callable(value))


def _is_key(name: str, value: Any) -> bool:
    """`key="price"` is a setting like any other."""
    return is_secret(name) and not (name in ("key", "token") and len(str(value)) < _SHORTEST_KEY)


def reports_usage(function: Any) -> bool:
    """Whether its code, or that of the user's functions that it calls, names `report_usage`."""
    return "report_usage" in Fingerprint(function, only_fixed=True).names


def _attributes(value: Any) -> Mapping[str, Any]:
    return getattr(value, "__dict__", {})


class _Text:
    """A value as text that is the same in every process. An object of a library is known only by its type."""

    def __init__(self) -> None:
        self._left = _MOST_VALUES
        self._open: set[int] = set()

    def of(self, value: Any) -> str:
        self._left -= 1
        if self._left < 0:
            raise OverflowError
        if isinstance(value, re.Pattern):  # its repr is cut short
            return f"{value.pattern!r} {value.flags}"
        if isinstance(value, FIXED) and type(value).__repr__ is not object.__repr__:
            return redact(repr(value))
        if id(value) in self._open:
            return "..."
        self._open.add(id(value))
        text = f"{type(value).__name__}({self._inside(value)})"
        self._open.remove(id(value))
        return text

    def _inside(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, dict):
            pairs = (
                (key, part)
                for key, part in value.items()
                if not (isinstance(key, str) and _is_key(key, part))
            )
            return ", ".join(f"{self.of(key)}: {self.of(part)}" for key, part in pairs)
        if isinstance(value, list | tuple | deque):
            return ", ".join(map(self.of, value))
        if isinstance(value, set | frozenset):
            return ", ".join(sorted(map(self.of, value)))
        if isinstance(value, FunctionType | MethodType):
            return (
                _read(value.__code__).digest
                if is_users(getattr(value, "__func__", value))
                else value.__name__
            )
        if kind.__name__ in ("DataFrame", "Series", "ndarray"):
            return _table_text(value)
        if hasattr(kind, "_settings_"):
            return self.of(value._settings_())
        if (
            is_ours(kind)
            or dataclasses.is_dataclass(kind)
            or hasattr(kind, "model_fields")
            or is_users(kind)
            or kind is SimpleNamespace
        ):
            held = {name: part for name, part in _attributes(value).items() if not name.startswith("_")}
            if is_ours(kind) and "model" in held and held["model"] is None:  # it has the default model
                default = snapshot()
                held["model"] = default.model or default.environment[0], dict(default.model_options)
            return self.of(held)
        return ""


def _table_text(table: Any) -> str:
    if table.size > _MOST_CELLS:
        return str(table.shape)
    import pandas

    cells = pandas.Series(table.ravel()) if type(table).__name__ == "ndarray" else table
    hashes = pandas.util.hash_pandas_object(cells).to_numpy()
    return f"{table.shape} {list(getattr(table, 'columns', ()))} {_digest(hashes.tobytes())}"


def changes(recorded: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The names of the parts that differ. One that either side lacks is state."""
    return [name.strip() for name, part in recorded.items() if now.get(name, part) != part]
