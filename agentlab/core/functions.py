"""Calling a user's function, sync or async."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from agentlab.core.frame import current_frame
from agentlab.core.input_copies import input_copy


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_function(function: Callable[[Any], Any], value: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop. It gets its own copy of the value."""
    value = input_copy(value)
    if is_async(function):
        return await function(value)
    output = await current_frame().run.clock.call_blocking(function, value)
    return await output if inspect.isawaitable(output) else output


def is_paid(function: Any) -> bool:
    """Whether a user's function reports usage."""
    return current_frame().is_paid(function)


def function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
