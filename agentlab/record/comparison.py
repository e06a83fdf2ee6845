"""How two runs differ, call by call."""

from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

from agentlab.record.calls import Call, Exchange, is_other_code
from agentlab.record.pairing import Pairing
from agentlab.record.text import to_text


@dataclass(frozen=True)
class Pair:
    """One call in both runs. `change` is "same", "changed", "added" (only in b) or "removed" (only in a)."""

    a: Call | None
    b: Call | None
    change: str

    @property
    def call(self) -> Call:
        """The one in b, where there is one."""
        call = self.b or self.a
        assert call is not None
        return call

    @cached_property
    def why(self) -> list[str]:
        """Which of "input", "instructions", "model" and "options" differ, whether or not the outcome does."""
        a, b = self.a, self.b
        if a is None or b is None:
            return []
        found = {"input": a.input != b.input}
        if a.exchanges and b.exchanges:
            found["instructions"] = instructions_of(a) != instructions_of(b)
            # A later request may be one to another model, or with other tools.
            pairs = list(zip(a.exchanges, b.exchanges, strict=False))
            found["model"] = any(starmap(_other_model, pairs))
            found["options"] = any(starmap(_other_options, pairs))
        return [name for name, differs in found.items() if differs]


def instructions_of(call: Call) -> list[Any]:
    """All that its model was first sent before the input: the system message, and examples."""
    messages = list(call.exchanges[0].messages)
    if to_text(messages[-1].get("content")) == call.input and not _in_session(call):
        return messages[:-1]
    return [each for each in messages if each.get("role") == "system"]


def _in_session(call: Call) -> bool:
    return any(each.marks.present is not None for each in call.lineage())


def _other_settings(a: Exchange, b: Exchange) -> bool:
    return (bool(a.settings and b.settings) and a.settings != b.settings) or is_other_code(a.code, b.code)


def _other_model(a: Exchange, b: Exchange) -> bool:
    """Two models may have one name, as on two servers."""
    renamed = bool(a.model and b.model) and a.model != b.model
    return renamed or (_other_settings(a, b) and a.options is not None and a.options == b.options)


def _other_options(a: Exchange, b: Exchange) -> bool:
    if a.options and b.options:
        return a.options != b.options
    return _other_settings(a, b) and a.model == b.model  # older files have one digest for both


@dataclass(frozen=True, slots=True)
class Comparison:
    """`pairs` are in the order of b, patterns too. A removed call follows the one that it followed in a."""

    a: Call
    b: Call
    pairs: list[Pair]

    @property
    def rows(self) -> list[Pair]:
        """Those with a row in the transcript."""
        return [pair for pair in self.pairs if pair.call.has_row]


def _outcome(call: Call) -> tuple[str | None, ...]:
    return call.status, call.output, call.error


def compare(a: Call, b: Call) -> Comparison:
    pairing = Pairing(a, b, else_by_place=True)
    found = [(pairing.pair(call), call) for call in b.walk()]
    removed: dict[Call | None, list[Pair]] = {}
    previous = None
    for call in a.walk():
        if call in pairing.later:
            previous = call
        else:
            removed.setdefault(previous, []).append(Pair(call, None, "removed"))
    pairs = removed.pop(None, [])
    for old, new in found:
        if old is None:
            pairs.append(Pair(None, new, "added"))
        else:
            pairs += [
                Pair(old, new, "same" if _outcome(old) == _outcome(new) else "changed"),
                *removed.get(old, ()),
            ]
    return Comparison(a, b, pairs)
