"""A run and the changes that an explorer has made to it, with the lines of Python that make them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentlab.core.step import Step
from agentlab.lab.blame.answer import Blame
from agentlab.record.host import shell
from agentlab.record.secrets import redact
from agentlab.views.widgets.versions import Version


class Found(NamedTuple):
    """The answer of blame, with the keywords that it was given, or else with the Python that gives it."""

    blame: Blame
    options: Mapping[str, Any]
    source: str = ""

    def code(self, pattern: str, result: str) -> str:
        return "blamed = " + (
            self.source or f"{pattern}.blame({', '.join([result, *keywords(self.options)])})"
        )


@dataclass(frozen=True)
class Change:
    """What clicks ask of a rerun. They name a call by its id, since a name would stand for all its calls."""

    words: Sequence[str] = ()
    outputs: Mapping[str, Any] = field(default_factory=dict)
    fresh: Sequence[str] = ()
    keep: Sequence[str] = ()
    typed: dict[str, str] | None = None  # the browser's draft from which the output was read
    is_proof: bool = False  # blame has made this rerun already

    def __add__(self, other: "Change") -> "Change":
        return Change(
            [*self.words, *other.words],
            {**self.outputs, **other.outputs},
            [*self.fresh, *other.fresh],
            [*self.keep, *other.keep],
            self.typed,
        )

    def code(self, pattern: str, result: str) -> str:
        if self.is_proof:
            return "changed = blamed.proof"
        outputs = ", ".join(f"{_quoted(which)}: {output!r}" for which, output in self.outputs.items())
        arguments = [result, *[f"outputs={{{outputs}}}"] * bool(outputs)]
        arguments += [
            f"{name}={_quoted(calls)}"
            for name, calls in (("fresh", self.fresh), ("keep", self.keep))
            if calls
        ]
        return f"changed = {pattern}.rerun({', '.join(arguments)}, raises=False)  # {', '.join(self.words)}"


def _quoted(names: str | Sequence[str]) -> str:
    return json.dumps(names, ensure_ascii=False)


class Trail:
    """Without `pattern` the run can only be read.

    `source` is the Python that gives the run, where no variable holds it, and `title` says which run it is.
    """

    def __init__(self, result: Any, pattern: Step | None, source: str = "", title: str = "") -> None:
        self.pattern, self.source, self.title = pattern, source, title
        self.versions, self.at = [Version(result)], 0
        self.found: dict[Version, Found] = {}
        self._changes: list[Change] = []

    @property
    def version(self) -> Version:
        return self.versions[self.at]

    @property
    def change(self) -> Change:
        """That which made the present version."""
        return self._changes[self.at - 1] if self.at else Change()

    def add(self, result: Any, change: Change, warnings: Sequence[str] = ()) -> None:
        """As the next version, in place of those that were undone."""
        self.versions[self.at + 1 :] = [Version(result, self.version, warnings)]
        self._changes[self.at :] = [change]

    def code(self) -> str:
        pattern = variable_of(self.pattern, "pattern")
        first = "result" if self.source else variable_of(self.versions[0].result, "result")
        lines = [f"result = {self.source}"] * bool(self.source)
        for at, version in enumerate(self.versions[: self.at + 1]):
            result = "changed" if at else first
            made = self._changes[at : self.at][:1]
            # A search that led to no change matters only while its answer is shown.
            if version in self.found and all(change.is_proof for change in made):
                lines.append(self.found[version].code(pattern, result))
            lines += [change.code(pattern, result) for change in made]
        return "\n".join(lines)


def keywords(options: Mapping[str, Any]) -> list[str]:
    """Plain data is written out. Anything else, such as a model with its key, is only named."""

    def written(name: str, value: Any) -> str:
        try:
            json.dumps(value)
        except (TypeError, ValueError):
            return variable_of(value, name)
        return redact(repr(value))

    return [f"{name}={written(name, value)}" for name, value in options.items()]


def variable_of(value: object, otherwise: str) -> str:
    """What the notebook calls this object."""
    variables = dict(getattr(shell(), "user_ns", {})) if value is not None else {}
    return next((name for name, each in variables.items() if each is value and name[0] != "_"), otherwise)
