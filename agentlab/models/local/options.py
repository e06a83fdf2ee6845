"""The options that a user may give a local model. The engines would bend a bad value without a word."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from agentlab.core.errors import ModelError


def _number(value: Any) -> float:
    if not isinstance(value, Real) or math.isnan(value):
        raise ValueError
    return min(max(float(value), -1e30), 1e30)  # JSON has no infinity


def _whole(value: Any, least: float = -math.inf) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError
    return int(value)


def _limit(value: Any) -> int:
    return min(_whole(value, 1), 2**30)


def _texts(value: Any) -> list[str]:
    texts = [value] if isinstance(value, str) else list(value)
    if not all(isinstance(text, str) for text in texts):
        raise ValueError
    return texts


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError
    return value


def _biases(value: Any) -> dict[int, float]:
    return {int(token): _number(bias) for token, bias in dict(value).items()}


_NUMBERS = ("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
# What each must be, and how it is read.
_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(_NUMBERS, ("a number", _number)),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), ("a whole number above 0", _limit)),
    "top_k": ("a whole number", _whole),
    "seed": ("a whole number", lambda value: _whole(value) % (2**32 - 1)),  # the last one means "random"
    "stop": ("a string or a list of strings", _texts),
    "thinking": ("True or False", _switch),
    "logit_bias": ("a dict from token ids to numbers", _biases),
}


def checked(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - _OPTIONS.keys()):
        raise ModelError(
            f"{model} has no option {', '.join(map(repr, unknown))}. It takes {', '.join(sorted(_OPTIONS))}."
        )
    read = {}
    for name, value in given.items():
        expected, reader = _OPTIONS[name]
        try:
            read["max_tokens" if name == "max_completion_tokens" else name] = reader(value)
        except (TypeError, ValueError):
            raise ModelError(f"For {model}, {name} must be {expected}, not {value!r:.80}.") from None
    return read
