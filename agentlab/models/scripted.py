"""Fixed replies for lessons and tests."""

from collections import Counter
from types import CellType, CodeType
from typing import Any

from agentlab.core.fingerprint import Fingerprint
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function
from agentlab.core.run import Run
from agentlab.models.base import Model, OnText, Reply, Request, ToolCall
from agentlab.record.text import describe, to_text

_NUMBERS = (int, float, bool)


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
        self._numbers = [number for reply in replies for number in _captured_numbers(reply)]

    def __repr__(self) -> str:
        return f"Scripted({', '.join(map(repr, self.replies))})"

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


def numbers_of(model: Model) -> list[float]:
    """These tell scripts apart too, but files of format version 2 do not have them."""
    return model._numbers if isinstance(model, Scripted) else []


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
    values = [*(getattr(reply, "__defaults__", None) or ()), *map(_content, cells)]
    return [value for value in values if type(value) is str]


def _captured_numbers(reply: Any) -> list[float]:
    """Without counters, which the function itself assigns."""
    cells = getattr(reply, "__closure__", None) or ()
    variables = zip(reply.__code__.co_freevars if cells else (), map(_content, cells), strict=True)
    numbers = {name: value for name, value in variables if type(value) in _NUMBERS}
    settings = Fingerprint(reply, only_fixed=True).parts if numbers else {}
    defaults = [value for value in getattr(reply, "__defaults__", None) or () if type(value) in _NUMBERS]
    return [*defaults, *(value for name, value in numbers.items() if name in settings)]


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable is assigned later
        return None
