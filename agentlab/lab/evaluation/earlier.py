"""What a rerun of an evaluation takes from the earlier one, and what it refuses before anything is spent."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agentlab.core.errors import UnsafeRerunError
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer
from agentlab.record.calls import Call
from agentlab.record.places import Directory, placed_calls
from agentlab.record.text import clip
from agentlab.replay.rerun import Rerun


@dataclass(frozen=True)
class Changes:
    """The arguments of a rerun that name calls."""

    outputs: Mapping[str, Any] = field(default_factory=dict)
    fresh: Sequence[str] = ()
    keep: Sequence[str] = ()

    @classmethod
    def given(cls, outputs: Any, fresh: Any, keep: Any) -> "Changes":
        if not isinstance(outputs, Mapping | None):
            raise TypeError('outputs must be a dict from a call to its output, as in {"critic": "Fine."}.')
        edits = {str(name): edit for name, edit in (outputs or {}).items()}
        return cls(edits, _names("fresh", fresh), _names("keep", keep))

    def __bool__(self) -> bool:
        return bool(self.outputs or self.fresh or self.keep)

    def check_names(self, records: Iterable[Call]) -> None:
        """Each must match a call in one of the records, which may be plans."""
        unmatched = {
            name: argument for argument in ("outputs", "fresh", "keep") for name in getattr(self, argument)
        }
        names: dict[str, None] = {}
        for record in records:
            if not unmatched:
                return
            for each in placed_calls(record):
                names[each.name] = None
                for name in (each.name, each.call.name, None if record.status == "planned" else each.call.id):
                    unmatched.pop(name, None)
        for name, argument in unmatched.items():
            near = difflib.get_close_matches(name, names)
            raise ValueError(
                f"{argument}= names {name!r}, but no call has that name or id. "
                + (f"Did you mean {' or '.join(map(repr, near))}? " if near else "")
                + f"The names are: {clip(', '.join(names), 300)}. The ids are in evaluation.transcript.call."
            )

    def within(self, records: Sequence[Call], planned: Call) -> "Changes":
        """Those that concern one row, which may have taken another route. An id counts only in the first record."""
        directories, plan = list(map(Directory, records)), Directory(planned)

        def is_there(name: str) -> bool:
            named = (call for each in (*directories, plan) for call in each.find(name))
            return bool(directories[0].find(name)) or any(
                call.name == name or call.id != name for call in named
            )

        outputs = {name: edit for name, edit in self.outputs.items() if is_there(name)}
        return Changes(outputs, list(filter(is_there, self.fresh)), list(filter(is_there, self.keep)))


def _names(argument: str, names: Any) -> list[str]:
    if not isinstance(names, Iterable):
        raise TypeError(f'{argument} must be a list of names, as in {argument}=["critic"], not {names!r}.')
    return [names] if isinstance(names, str) else list(map(str, names))


@dataclass
class Earlier:
    """The earlier evaluation's answers, finished or not, by the position of their case and their pattern's name."""

    rows: dict[int, dict[str, Answer]]
    forebears: dict[str, list[str]]  # of each pattern that runs: the earlier ones, the most alike first
    changes: Changes
    same_scorers: bool

    def of_cases(self, cases: Iterable[Case]) -> "Earlier":
        return replace(self, rows={case.position: self.rows[case.position] for case in cases})

    def followed(self, case: Case, name: str) -> Answer | None:
        """The answer whose record the pattern's rerun of that row follows."""
        row = self.rows[case.position]
        return next((row[each] for each in self.forebears[name] if each in row), None)

    def rerun(self, case: Case, name: str, pattern: Step, planned: Call) -> Rerun | None:
        if (followed := self.followed(case, name)) is None:
            return None
        record, changes = followed.result.record, self.changes
        others = [
            each.result.record
            for each in self.rows[case.position].values()
            if each is not followed and any(map(_is_more_than_a_reply, _all_calls(each.result.record)))
        ]
        if changes:
            changes = changes.within([top for run in (record, *others) for top in _tops(run)], planned)
        return Rerun(pattern, record, changes.outputs, changes.fresh, changes.keep)

    def refuse_unsafe(self, case: Case, name: str, pattern: Step, planned: Call) -> None:
        followed = self.followed(case, name)
        acted = followed and any(call.marks.effect == "action" for call in followed.result.record.walk())
        if (acted or self.changes) and (rerun := self.rerun(case, name, pattern, planned)):
            try:
                rerun.refuse_unknown()
            except UnsafeRerunError as error:
                raise UnsafeRerunError(f"Row {case.label!r} of {name!r}: {error}") from None


def _tops(run: Call) -> list[Call]:
    return [run, *run.leftovers]


def _all_calls(run: Call) -> Iterable[Call]:
    return (call for top in _tops(run) for call in top.walk())


def _is_more_than_a_reply(call: Call) -> bool:
    return call.kind in ("tool", "human") or bool(call.marks.effect or call.marks.reports)
