"""Fixed replies for lessons and tests."""

import functools
from collections import Counter, OrderedDict
from types import CodeType, FunctionType
from typing import Any

from agentlab.core.fingerprint import FIXED, Fingerprint
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function
from agentlab.core.run import Run
from agentlab.models.base import Model, OnText, Reply, Request, ToolCall
from agentlab.models.fingerprint import cell_content, fingerprint
from agentlab.record.text import describe, to_text

_NUMBERS = (int, float, bool)
_TABLES = (dict, list, tuple, set, frozenset)
_DEEPEST = 8
_MOST_TABLES = 256
# Each is held, so that its id stays its own.
_first_seen: OrderedDict[int, tuple[Any, str | None]] = OrderedDict()


class Scripted(Model):
    """A model that plays fixed replies in order, repeating the last. Every view shows it as scripted.

    Scripted replies cost nothing and are never cached.

    replies: each is text, an exception to raise, a `ToolCall` or a list of them, or a function (sync or
        async) that gets the list of message dicts and returns one of these. Other values are sent as JSON.

    >>> Agent("oracle", model=Scripted("Yes.", "No.")).run("Will it rain?").output
    'Yes.'
    """

    name = "scripted"
    scripted = True

    def __init__(self, *replies: Any) -> None:
        if not replies:
            raise ValueError('Scripted needs at least one reply, as in Scripted("Hello").')
        self.replies = replies
        self._played = 0
        # Taken now, since a function's state changes as it runs.
        self._captured = [text for reply in replies for text in _captured_texts(reply)]
        self._bound = [value for reply in replies for value in _bound_values(reply, set())]

    def __repr__(self) -> str:
        return f"Scripted({', '.join(map(repr, self.replies))})"

    def _settings_(self) -> Any:
        return script_of(self), self._bound

    def price(self, options: dict[str, Any]) -> tuple[float, float]:
        return 0.0, 0.0

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        reply = next_line(self, current_frame().run)
        if callable(reply) and not isinstance(reply, type):
            reply = await call_function(reply, request.messages)
        if type(reply) is not str:
            if isinstance(reply, BaseException):
                raise reply.with_traceback(None)
            if isinstance(reply, type) and issubclass(reply, BaseException):
                raise reply
            calls = reply if isinstance(reply, list) else [reply]
            if calls and all(isinstance(call, ToolCall) for call in calls):
                return Reply(tool_calls=list(calls))
            reply = to_text(reply)
        if on_text:
            on_text(reply)
        return Reply(reply)


class _TrialPositions(Counter[Scripted]):
    """On a virtual clock each run plays the scripts from their start, and leaves them as they were."""


def next_line(script: Scripted, run: Run) -> Any:
    if run.clock.virtual:
        played = run.state(_TrialPositions)
        position, played[script] = played[script], played[script] + 1
    else:
        position, script._played = script._played, script._played + 1
    return script.replies[min(position, len(script.replies) - 1)]


def skip_to(script: Scripted, run: Run, position: int) -> None:
    """So that the next live reply goes on where reused ones left off."""
    if run.clock.virtual:
        played = run.state(_TrialPositions)
        played[script] = max(played[script], position)
    else:
        script._played = max(script._played, position)


def script_of(model: Model) -> list[Any] | None:
    """What tells one script from another in a rerun."""
    return [*map(_script_line, model.replies), *model._captured] if isinstance(model, Scripted) else None


def bound_values_of(model: Model) -> list[Any]:
    """These tell scripts apart too, but files of format version 2 do not have them."""
    return model._bound if isinstance(model, Scripted) else []


def _script_line(reply: Any) -> Any:
    code = getattr(reply, "__code__", None)
    if isinstance(code, CodeType):
        constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
        return [code.co_code.hex(), code.co_names, constants]
    if callable(reply):
        return getattr(reply, "__name__", type(reply).__name__)
    return describe(reply) if isinstance(reply, BaseException) else to_text(reply)


def _captured_texts(reply: Any) -> list[str]:
    """Functions from one factory share their code, and differ in these."""
    cells = getattr(reply, "__closure__", None) or ()
    values = [*(getattr(reply, "__defaults__", None) or ()), *map(cell_content, cells)]
    return [value for value in values if type(value) is str]


def _bound_values(reply: Any, seen: set[int]) -> list[Any]:
    """The numbers, tables of answers and functions that it captured, or was given by `partial`."""
    if id(reply) in seen:
        return []
    seen.add(id(reply))
    found: list[Any] = []
    if isinstance(reply, functools.partial):
        values = [reply.func, *reply.args, *reply.keywords.values()]
        found += [value for value in values if type(value) in (str, *_NUMBERS)]
    else:
        cells = getattr(reply, "__closure__", None) or ()
        values = [*(getattr(reply, "__defaults__", None) or ()), *map(cell_content, cells)]
        found += _captured_numbers(reply)
    for value in values:
        if isinstance(value, FunctionType | functools.partial):
            found += [_script_line(value), *_captured_texts(value), *_bound_values(value, seen)]
        elif isinstance(value, _TABLES) and (digest := _as_first_seen(value)):
            found.append(digest)
    return found


def _as_first_seen(table: Any) -> str | None:
    """A log or a count that several scripts share has grown by the time that the later ones are made."""
    known = _first_seen.pop(id(table), None)
    digest = known[1] if known else fingerprint(table) if _is_data(table) else None
    _first_seen[id(table)] = table, digest
    if len(_first_seen) > _MOST_TABLES:
        _first_seen.popitem(last=False)
    return digest


def _is_data(value: Any, depth: int = 0) -> bool:
    """An empty container holds no answers."""
    if not isinstance(value, _TABLES):
        return isinstance(value, FIXED)
    parts = value.items() if isinstance(value, dict) else value
    return bool(value or depth) and depth < _DEEPEST and all(_is_data(part, depth + 1) for part in parts)


def _captured_numbers(reply: Any) -> list[float]:
    """Without counters, which the function itself assigns."""
    cells = getattr(reply, "__closure__", None) or ()
    variables = zip(reply.__code__.co_freevars if cells else (), map(cell_content, cells), strict=True)
    numbers = {name: value for name, value in variables if type(value) in _NUMBERS}
    settings = Fingerprint(reply, only_fixed=True).parts if numbers else {}
    defaults = [value for value in getattr(reply, "__defaults__", None) or () if type(value) in _NUMBERS]
    return [*defaults, *(value for name, value in numbers.items() if name in settings)]
