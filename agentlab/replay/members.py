"""Which steps a step holds, and which its code can reach, as far as that is known without running it."""

import builtins
import dis
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

from agentlab.agents.agent import Agent
from agentlab.agents.decision import Decision
from agentlab.agents.tools.tool import ToolSet
from agentlab.core.adjusting import arguments_of, is_adjustable
from agentlab.core.fingerprint import Fingerprint, is_ours
from agentlab.core.result import RecordViews
from agentlab.core.step import Step, as_step, is_step
from agentlab.core.structure import Structure
from agentlab.patterns.moa import Layer

_CALLS_A_STEP = frozenset({"run", "arun", "stream", "rerun", "arerun", "fan_out", "broadcast", "abroadcast"})
_CALLS_A_STEP |= {"ask", "aask", "converse", "aconverse"}
_MAKE_NO_STEP = frozenset({"note", "derive", "fan_out", "decide", "report_usage", "current_call"})


def is_part(step: Step) -> bool:
    """A piece of a pattern's own machinery, such as an agent's turn, as opposed to a member."""
    if isinstance(step, Agent) or not is_ours(type(step)):
        return False
    return isinstance(step, Decision) or step.kind in ("group", "agent")


def settings_of(step: Step) -> dict[str, Any]:
    """The values among which its members are."""
    if is_adjustable(step):
        return arguments_of(step)
    return {name: value for name, value in vars(step).items() if name != "execute" and name[-1] != "_"}


def with_members(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to the steps and functions in it. It is the same object if none changes."""
    if isinstance(value, Step) or callable(value):
        return change(value)
    if type(value) in (list, tuple):
        parts = [with_members(part, change) for part in value]
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else type(value)(parts)
    if type(value) is dict:
        values = list(value.values())
        changed = with_members(values, change)
        return value if changed is values else dict(zip(value, changed, strict=True))
    if isinstance(value, Layer):
        changed = with_members(vars(value), change)
        return value if changed is vars(value) else Layer(**changed)
    return value


def _inside(value: Any) -> list[Any]:
    found: list[Any] = []

    def keep(thing: Any) -> Any:
        found.append(thing)
        return thing

    with_members(value, keep)
    return found


def held_by(top: Step) -> Iterator[Step]:
    """The step and, at any depth, those in its settings."""
    seen, waiting = {id(top): top}, [top]
    while waiting:
        yield (step := waiting.pop())
        for member in _inside(settings_of(step)):
            if isinstance(member, Step) and id(member) not in seen:
                seen[id(member)] = member
                waiting.append(member)


def steps_inside(top: Any) -> Iterator[Step]:
    """All that can be found without running it: by its structure, and among the values that its code reads."""
    return (step for step, _ in with_replacements(top))


def with_replacements(top: Any) -> Iterator[tuple[Step, Any]]:
    """The `steps_inside`, each with the replacements that apply to what it calls."""
    seen: dict[int, object] = {}
    waiting: list[tuple[Any, Any]] = [(top, None)]
    while waiting:
        thing, around = waiting.pop()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        inner: list[Any]
        if isinstance(thing, Structure):
            inner = [part if isinstance(part, Structure) else as_step(part) for part in thing.parts]
        elif isinstance(thing, Step):
            thing = around.in_place_of(thing) if around else thing
            around = thing._replacements_ or around
            yield thing, around
            inner = [*_inside(settings_of(thing)), thing._code_(), thing.structure()]
        else:
            inner = [each for each in _read_by(thing) if isinstance(each, Step)]
        waiting += [(each, around) for each in inner]


def _read_by(function: Any) -> list[Any]:
    """The texts, functions and steps that a user's function reads, with the agents of a session."""
    if not callable(function) or isinstance(function, type) or is_ours(function):
        return []
    values = Fingerprint(function, only_fixed=True).found
    teams = [vars(value).get("agents") for value in values if isinstance(value, RecordViews)]
    return [*_inside([values, teams]), *(value for value in values if isinstance(value, str))]


class Reach:
    """`members` are the steps that can be found in the given ones.

    With `is_open`, their code may also call steps that it makes itself. `words` are the texts that it holds.
    """

    def __init__(self, tops: Sequence[Step]) -> None:
        self.members = [step for top in tops for step in steps_inside(top) if not is_part(step)]
        self.words: set[str] = set()
        self.is_open = False
        self.has_server = any(isinstance(step, ToolSet) for step in self.members)
        for step in self.members:
            for function in (*_inside(settings_of(step)), step._code_()):
                if _plain_function(function) and not is_ours(function):
                    self._read(function)

    def _read(self, function: Any) -> None:
        things = [function, *_read_by(function)]
        functions = [each for each in map(_plain_function, things) if each and not is_ours(each)]
        codes = [code for each in functions for code in _with_inner(each.__code__)]
        names = {name for code in codes for name in code.co_names}
        constants = [constant for code in codes for constant in code.co_consts]
        self.words.update(word for word in (*constants, *things) if isinstance(word, str))
        if not names.isdisjoint(_CALLS_A_STEP):
            makes = any(map(_may_make_steps, things)) or not names.isdisjoint({"Agent", "step"})
            finds_none = not any(isinstance(each, Step) for each in things)
            self.is_open |= makes or finds_none or any(map(_reads_the_unknown, functions))


def _may_make_steps(thing: Any) -> bool:
    if isinstance(thing, Step):
        return False
    return is_step(thing) or (
        inspect.isfunction(thing) and is_ours(thing) and thing.__name__ not in _MAKE_NO_STEP
    )


def _reads_the_unknown(function: FunctionType) -> bool:
    """A variable that a later cell will assign, or what the function imports."""
    return any(
        each.opname == "IMPORT_NAME"
        or (
            each.opname == "LOAD_GLOBAL"
            and each.argval not in function.__globals__
            and not hasattr(builtins, each.argval)
        )
        for code in _with_inner(function.__code__)
        for each in dis.get_instructions(code)
    )


def _plain_function(thing: Any) -> FunctionType | None:
    while isinstance(thing, functools.partial | MethodType):
        thing = thing.func if isinstance(thing, functools.partial) else thing.__func__
    if isinstance(thing, Step | type):
        return None
    thing = inspect.unwrap(thing if isinstance(thing, FunctionType) else type(thing).__call__)
    return thing if isinstance(thing, FunctionType) else None


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
