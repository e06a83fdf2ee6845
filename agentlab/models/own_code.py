"""The code of a user's own model, which tells its replies from those of an earlier version of the class."""

import contextlib
import inspect
import re
import sys
from types import MethodType
from typing import Any

from agentlab.core.fingerprint import CODE, Fingerprint, is_ours
from agentlab.models.cache_key import digest
from agentlab.models.fingerprint import attributes, is_key

_PYTHON = "{}.{}".format(*sys.version_info)
# Functions and methods that the code calls by name. What it reaches through an object may be made late.
_CALLED = re.compile(r"((self\.)?\w+\(\)\.?)+")


def code_of(model: Any) -> str:
    """Its methods, the user's functions that they call, and the texts that the class holds or captured."""
    held, parts = attributes(model), list[object]()
    for kind in type(model).__mro__:
        if is_ours(kind):
            continue
        texts = {name: value for name, value in vars(kind).items() if name[:2] != "__" and name != "name"}
        for method in ("complete", "prepare"):
            function = inspect.unwrap(vars(kind).get(method, object))
            if inspect.isfunction(function) and not is_ours(function):
                found = Fingerprint(MethodType(function, model), only_fixed=True).parts
                parts += [part for path, part in found.items() if _is_code(path, held)]
                with contextlib.suppress(ValueError):  # a variable around it is assigned later
                    around = inspect.getclosurevars(function).nonlocals
                    texts |= {name: around[name] for name in around.keys() & found.keys()}
        parts += sorted(pair for pair in texts.items() if type(pair[1]) is str and not is_key(*pair))
    return f"{_PYTHON} {digest(parts, 10)}"


def _is_code(path: str, held: dict[str, Any]) -> bool:
    """A function that the instance holds is one of its settings."""
    return path == CODE or bool(
        _CALLED.fullmatch(path) and held.keys().isdisjoint(re.findall(r"self\.(\w+)", path))
    )
