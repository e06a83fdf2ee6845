"""Fixed replies for lessons and tests."""

import copy
from types import CellType, CodeType
from typing import Any

from agentlab.core.frame import Trial, current_frame
from agentlab.core.functions import call_function
from agentlab.models.base import Model, OnText, Reply, Request, ToolCall
from agentlab.record.text import describe, to_text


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
        self._played: dict[Any, int] = {}
        # Taken now, since a function's state changes as it runs.
        self._captured = [text for reply in replies for text in _captured_texts(reply)]

    def __repr__(self) -> str:
        return f"Scripted({', '.join(map(repr, self.replies))})"

    def price(self, options: dict[str, Any]) -> tuple[float, float]:
        return 0.0, 0.0

    def _script(self) -> list[Any]:
        """What tells it from another script in a rerun."""
        return [*map(_script_line, self.replies), *self._captured]

    def _next(self, trial: Trial | None) -> Any:
        played = trial.state if trial else self._played
        key = self if trial else None
        position = played.get(key, 0)
        played[key] = position + 1
        return self.replies[min(position, len(self.replies) - 1)]

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        reply = self._next(current_frame().run.trial)
        if callable(reply) and not isinstance(reply, type):
            reply = await call_function(reply, copy.deepcopy(request.messages))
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


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable is assigned later
        return None
