"""What a rerun of an evaluation takes from the earlier one, and what it refuses before anything is spent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from agentlab.core.errors import UnsafeRerunError
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.evaluation.changes import Changes
from agentlab.record.calls import Call
from agentlab.replay.rerun import Rerun

_NONE = Changes()


@dataclass
class Earlier:
    """The earlier evaluation's answers, finished or not, by the position of their case and their pattern's name."""

    rows: dict[int, dict[str, Answer]]
    forebears: dict[str, list[str]]  # of each pattern that runs: the earlier ones, the most alike first
    changes: dict[tuple[int, str], Changes]  # of the answers that have any
    same_scorers: bool
    goes_on: bool  # it has no changes of its own, only those that a stopped rerun left

    def of_cases(self, cases: Iterable[Case]) -> "Earlier":
        rows = {case.position: self.rows[case.position] for case in cases}
        keys = ((position, name) for position in rows for name in self.forebears)
        return replace(
            self, rows=rows, changes={key: self.changes[key] for key in keys if key in self.changes}
        )

    def followed(self, case: Case, name: str) -> Answer | None:
        """The answer whose record the pattern's rerun of that row follows."""
        row = self.rows[case.position]
        return next((row[each] for each in self.forebears[name] if each in row), None)

    def changes_for(self, case: Case, name: str) -> Changes:
        return self.changes.get((case.position, name), _NONE)

    def records(self, case: Case, only: str | None) -> tuple[list[Call], list[Call]]:
        """Those whose replies may be shared: the older ones, and those that count as made in this pass."""
        older: list[Call] = []
        newer: list[Call] = []
        for name, answer in self.rows[case.position].items():
            if only in (None, name) and not answer.owed:
                is_new = self.goes_on and answer.new == "all" and self.changes
                (newer if is_new else older).extend(answer.records)
        return older, newer

    def rerun(self, case: Case, name: str, pattern: Step, planned: Call) -> Rerun | None:
        followed = self.followed(case, name)
        return self._rerun(followed, case, name, pattern, planned) if followed else None

    def _rerun(self, followed: Answer, case: Case, name: str, pattern: Step, planned: Call) -> Rerun:
        record, changes = followed.result.record, self.changes_for(case, name)
        others = [
            each.result.record
            for each in self.rows[case.position].values()
            if each is not followed and any(map(_is_more_than_a_reply, _all_calls(each.result.record)))
        ]
        if changes:
            changes = changes.within([top for run in (record, *others) for top in _tops(run)], planned)
        return Rerun(
            pattern, record, changes.outputs, changes.fresh, changes.keep, others=others, planned=planned
        )

    @cached_property
    def _actions_by_pattern(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = defaultdict(set)
        for row in self.rows.values():
            for name, answer in row.items():
                found[name] |= _actions(answer)
        return found

    def refuse_unsafe(self, case: Case, name: str, pattern: Step, planned: Call) -> None:
        if (followed := self.followed(case, name)) is None:
            return
        row = self.rows[case.position]
        checked = [followed] if self.changes_for(case, name) or _actions(followed) else []
        if len(row) > 1:  # a tool that is new to this pattern goes by what the others recorded
            known = self._actions_by_pattern[self.forebears[name][0]]
            for other in self.forebears[name][1:]:
                if other in row and (actions := _actions(row[other])) and actions.isdisjoint(known):
                    checked.append(row[other])
                    break
        for answer in checked:
            try:
                self._rerun(answer, case, name, pattern, planned).refuse_unknown()
            except UnsafeRerunError as error:
                raise UnsafeRerunError(f"Row {case.label!r} of {name!r}: {error}") from None


def _actions(answer: Answer) -> set[str]:
    return {call.name for call in answer.result.record.walk() if call.marks.effect == "action"}


def _tops(run: Call) -> list[Call]:
    return [run, *run.leftovers]


def _all_calls(run: Call) -> Iterable[Call]:
    return (call for top in _tops(run) for call in top.walk())


def _is_more_than_a_reply(call: Call) -> bool:
    return call.kind in ("tool", "human") or bool(call.marks.effect or call.marks.reports)
