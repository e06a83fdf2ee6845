"""Changing a setting of a built-in step. Its constructor runs again, so a new value is checked and takes effect."""

import copy
import difflib
import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from agentlab.core.fingerprint import is_ours
from agentlab.record.secrets import is_secret

T = TypeVar("T", bound=type)

# Any other name may be a slip, which must not reach a server. `replace` takes them all.
_COMMON_OPTIONS = frozenset(
    {"temperature", "max_tokens", "top_p", "top_k", "frequency_penalty", "presence_penalty"}
    | {"reasoning_effort", "api_base", "api_key", "extra_body"}
)
_OPTIONS = "model_options"
_ADDRESSES = frozenset({"api_base", "base_url"})


def adjustable(cls: T) -> T:
    """For a built-in step: assigning one of its constructor's arguments works, and any other name is refused.

    The class keeps each argument in the attribute of that name, or gives it from `_arguments_()`.
    Where an argument is another way to say one of those, `_with_changes_(arguments, changes)` sorts that out.
    """
    build = cls.__init__  # type: ignore[misc]

    @functools.wraps(build)
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        vars(self).pop("_built", None)
        build(self, *arguments, **keywords)
        vars(self)["_built"] = True

    own = {"__init__": __init__, "__setattr__": _assign, "__getattr__": _read, "_built_by_": cls}
    for name, value in own.items():
        setattr(cls, name, value)
    return cls


def is_adjustable(step: object) -> bool:
    return "_built" in vars(step)


@functools.cache
def _parameters(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls.__init__).parameters)[1:]  # type: ignore[misc]


def arguments_of(step: Any) -> dict[str, Any]:
    """The keywords that would build this step as it now is."""
    names = _parameters(step._built_by_)
    found = {name: vars(step)[name] for name in names if name in vars(step)}
    found |= {"name": step.name, "description": step.description}
    found |= step._arguments_() if hasattr(type(step), "_arguments_") else {}
    options = found.pop(_OPTIONS, {})
    return {**options, **found}


def rebuild(step: Any, arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """In place, since the parts of a pattern may refer to it."""
    cls, names = step._built_by_, _parameters(step._built_by_)
    if "model" in changes and not _same_provider(arguments, changes["model"]):
        arguments = {
            name: value for name, value in arguments.items() if not (is_secret(name) or name in _ADDRESSES)
        }
    if hasattr(cls, "_with_changes_"):
        arguments = step._with_changes_(dict(arguments), dict(changes))
    else:
        arguments = {**arguments, **changes}
    if _OPTIONS in names:
        if _OPTIONS in arguments:
            own = {name: value for name, value in arguments.items() if name in names}
            options = own.pop(_OPTIONS)
            arguments = {**options, **own}
    elif unknown := [name for name in arguments if name not in names]:
        raise TypeError(f"{step.name!r} has no setting {unknown[0]}=. {_known(step, unknown[0])}")
    vars(step).pop("execute", None)  # `faulty` binds it to the original, which has the old settings
    cls.__init__(step, **arguments)
    vars(step).pop("_copied_from_", None)


def _same_provider(arguments: Mapping[str, Any], model: Any) -> bool:
    """One provider's key must not go to another with the next model. An address holds for any model's name."""
    before = arguments.get("model")
    if not isinstance(model, str):
        return before is model
    if not _ADDRESSES.isdisjoint(arguments):
        return True
    return isinstance(before, str) and re.split("[/-]", before)[0] == re.split("[/-]", model)[0]


def _known(step: Any, wanted: str) -> str:
    names = [name for name in _parameters(step._built_by_) if name != _OPTIONS]
    if close := difflib.get_close_matches(wanted, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Its settings are: {', '.join(names)}."


def _assign(step: Any, name: str, value: Any) -> None:
    if name[0] == "_" or "_built" not in vars(step) or name in ("name", "description"):
        object.__setattr__(step, name, value)
        return
    if hasattr(inspect.getattr_static(type(step), name, None), "__set__"):
        object.__setattr__(step, name, value)
        return
    arguments, names = arguments_of(step), _parameters(step._built_by_)
    if name in names or name in arguments or (_OPTIONS in names and name in _COMMON_OPTIONS):
        rebuild(copy.copy(step), arguments, {name: value})  # so that a bad value leaves it as it was
        rebuild(step, arguments, {name: value})
    elif hasattr(type(step), name) or not is_ours(type(step)):
        object.__setattr__(step, name, value)  # a method, or an attribute of the user's own subclass
    else:
        option = f" For an option of its model, use .replace({step.name!r}, {name}=...)."
        raise AttributeError(
            f"{step.name!r} has no setting {name!r}, so assigning it would do nothing. {_known(step, name)}"
            + (option if _OPTIONS in names else " To change a member, use .replace(its_name, ...).")
        )


def _read(step: Any, name: str) -> Any:
    """So that what can be assigned can be read."""
    if name[0] != "_" and "_built" in vars(step) and name in (arguments := arguments_of(step)):
        return arguments[name]
    return object.__getattribute__(step, name)
