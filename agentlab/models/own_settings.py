"""The settings of a user's own model, which tell its replies from those of another instance.

A setting is what the user gave it: an argument of its constructor, or a later change from outside. What the
model changes itself while it answers, such as a counter or a log, is state.
"""

import copy
import dataclasses
import functools
import inspect
import re
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

from agentlab.core.fingerprint import is_ours
from agentlab.models.fingerprint import attributes, fingerprint, is_key

_KEPT_AS = "_agentlab_settings"
# The cache's key has the name and the options anyway, and a rerun moves the place in a script.
_NO_SETTINGS = (_KEPT_AS, "name", "options", "slots", "_played")
_MOST_STATES = 64
_ITEMS_WATCHED, _ITEMS_WATCHED_IN_STATE = 1000, 16  # a log grows, and is looked at for each request


class _State:
    """An object that a model has changed in place. Handed to a second model, it is no other setting for that."""

    models_at_work = 0

    def __init__(self, value: Any, given: str | None) -> None:
        self.given, self._last = given, fingerprint(value, _ITEMS_WATCHED_IN_STATE)
        self.value: Callable[[], Any]
        try:
            self.value = weakref.ref(value)  # it may be an engine of gigabytes
        except TypeError:
            self.value = lambda: value

    def look(self) -> None:
        now = fingerprint(self.value(), _ITEMS_WATCHED_IN_STATE)
        if now != self._last and not _State.models_at_work:
            self.given = _fingerprint_if_any(self.value())
        self._last = now


_states: dict[int, _State] = {}  # the latest, by the id of the object


def _state_of(value: Any) -> _State | None:
    state = _states.get(id(value))
    return state if state and state.value() is value else None


def _own(model: Any) -> dict[str, Any]:
    held = attributes(model).items()
    return {name: value for name, value in held if name not in _NO_SETTINGS and not is_key(name, value)}


def _fingerprint_if_any(value: Any) -> str | None:
    """None for an empty container, which sets nothing."""
    is_empty = isinstance(value, Collection) and hasattr(value, "clear") and len(value) == 0
    return None if is_empty else fingerprint(value)


def _as_given(value: Any) -> str | None:
    if state := _state_of(value):
        state.look()
        return state.given
    return _fingerprint_if_any(value)


class _Settings:
    def __init__(self, model: Any, arguments: Mapping[str, str | None]) -> None:
        own = _own(model)
        self.owner, self.at_work = id(model), 0
        self.arguments = {name: given for name, given in arguments.items() if given}
        self.changes: dict[str, str | None] = {}
        self._first = {name: _as_given(value) for name, value in own.items()}
        self._last = {name: fingerprint(value, _ITEMS_WATCHED) for name, value in own.items()}
        self._ids = {name: id(value) for name, value in own.items()}
        self._in_state: set[str] = set()

    def look(self, model: Any) -> None:
        """Puts each change since the last look down to the model if it is at work, or else to the user."""
        for name, value in _own(model).items():
            in_place, self._ids[name] = self._ids.get(name) == id(value), id(value)
            if not in_place:
                self._in_state.discard(name)
            elif name in self._in_state or _state_of(value):
                self._look_at_state(name, value)
                continue
            if (now := fingerprint(value, _ITEMS_WATCHED)) == self._last.get(name):
                continue
            self._last[name] = now
            if not self.at_work:
                self._set(name, _as_given(value))
            elif in_place and not isinstance(value, str | bytes | int | float):
                self._look_at_state(name, value)

    def _look_at_state(self, name: str, value: Any) -> None:
        if not _state_of(value):
            _states[id(value)] = _State(value, self.changes.get(name, self._first.get(name)))
            if len(_states) > _MOST_STATES:
                del _states[next(iter(_states))]
        self._in_state.add(name)
        self._last.pop(name, None)
        self._set(name, _as_given(value))

    def _set(self, name: str, given: str | None) -> None:
        self.changes[name] = given
        if given == self._first.get(name):
            del self.changes[name]

    def for_copy(self, model: Any) -> "_Settings":
        settings = copy.deepcopy(self)
        settings.owner, settings.at_work = id(model), 0
        settings._ids = {name: id(value) for name, value in _own(model).items()}
        return settings


def _settings(model: Any) -> _Settings:
    found: _Settings | None = vars(model).get(_KEPT_AS)
    if found is None:
        found = _Settings(model, _without_constructor(model))
    elif found.owner != id(model):
        found = found.for_copy(model)
    vars(model)[_KEPT_AS] = found
    return found


def _without_constructor(model: Any) -> dict[str, str | None]:
    """The settings, at its first use, of a model whose `__init__` was generated, or is not its own."""
    if is_ours(type(model).__init__):
        return {}
    own = _own(model)
    if dataclasses.is_dataclass(model):
        fields = dataclasses.fields(model)
        own = {
            each.name: own[each.name]
            for each in fields
            if each.init and each.name in own and not _is_default(own[each.name], each.default)
        }
    return {name: _as_given(value) for name, value in own.items() if not _in_key_anyway(model, name, value)}


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and fingerprint(value) == fingerprint(default)


def _in_key_anyway(model: Any, name: str, value: Any) -> bool:
    if not isinstance(value, str | int | float):
        return value is getattr(model, "options", None)
    if name in model.options and model.options[name] == value:
        return True
    own_name = vars(model).get("name")
    return bool(
        isinstance(own_name, str)
        and value != ""
        and re.search(rf"(?<![^\W_]){re.escape(str(value))}(?![^\W_])", own_name)
    )


def settings_of(model: Any) -> dict[str, Any]:
    """A fingerprint for each setting, by its name."""
    settings = _settings(model)
    settings.look(model)
    return {**settings.arguments, **{f".{name}": given for name, given in settings.changes.items()}}


def noting_arguments(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def constructor(self: Any, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if inspect.unwrap(type(self).__init__) is inspect.unwrap(init):  # not when called through super()
            _note_arguments(self, init, args, kwargs)

    return constructor


def _note_arguments(model: Any, init: Callable[..., None], args: Any, kwargs: Any) -> None:
    signature = inspect.signature(init, follow_wrapped=False)
    given: dict[str, Any] = {}
    for name, value in list(signature.bind(model, *args, **kwargs).arguments.items()):
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            given |= value
        elif value is not model and not _is_default(value, parameter.default):
            given[name] = value
    arguments = {
        name: _as_given(value)
        for name, value in given.items()
        if name != "slots" and not is_key(name, value) and not _in_key_anyway(model, name, value)
    }
    vars(model)[_KEPT_AS] = _Settings(model, arguments)


def noting_state(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    async def at_work(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        settings = _settings(self)
        settings.look(self)
        settings.at_work += 1
        _State.models_at_work += 1
        try:
            return await method(self, *args, **kwargs)
        finally:
            settings.look(self)
            settings.at_work -= 1
            _State.models_at_work -= 1

    return at_work
