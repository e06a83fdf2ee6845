"""The arguments of an evaluation's rerun that name calls."""

import difflib
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentlab.record.calls import Call
from agentlab.record.places import Directory, placed_calls
from agentlab.record.text import clip

_ID = re.compile(r"[0-9]+(\.[0-9]+)+")


@dataclass(frozen=True)
class Changes:
    outputs: Mapping[str, Any] = field(default_factory=dict)
    fresh: Collection[str] = ()
    keep: Collection[str] = ()

    @classmethod
    def given(cls, outputs: Any, fresh: Any, keep: Any) -> "Changes":
        if not isinstance(outputs, Mapping | None):
            raise TypeError('outputs must be a dict from a call to its output, as in {"critic": "Fine."}.')
        edits = {str(name): edit for name, edit in (outputs or {}).items()}
        return cls(edits, _names("fresh", fresh), _names("keep", keep))

    def __bool__(self) -> bool:
        return bool(self.outputs or self.fresh or self.keep)

    def after(self, owed: "Changes | None") -> "Changes":
        """With those that a stopped rerun has yet to make, where these say nothing else about a call."""
        if not owed:
            return self
        rest = owed.without({*self.outputs, *self.fresh, *self.keep})
        return Changes({**rest.outputs, **self.outputs}, [*rest.fresh, *self.fresh], [*rest.keep, *self.keep])

    def left_by(self, record: Call) -> "Changes":
        """Those that a run had not come to when it was stopped. A result that is kept stays so."""
        begun = {
            name
            for each in placed_calls(record)
            if each.call.origin in ("anew", "edited", "reused")
            and (each.call.marks.effect or not each.call.was_cut_off)
            for call in each.call.lineage()
            if call is each.call or not call.was_cut_off
            for name in (each.name, call.name, call.id)
        }
        return self.without(begun - {*self.keep})

    def without(self, names: Container[str]) -> "Changes":
        outputs = {name: edit for name, edit in self.outputs.items() if name not in names}
        fresh, keep = ([name for name in given if name not in names] for given in (self.fresh, self.keep))
        return Changes(outputs, fresh, keep)

    @cached_property
    def _by_name(self) -> "Changes":
        return self.without(
            {name for name in (*self.outputs, *self.fresh, *self.keep) if _ID.fullmatch(name)}
        )

    def for_row(self, record: Call | None) -> "Changes":
        """Without the ids of other rows' calls, of which there may be thousands."""
        if record is None or not self:
            return self._by_name
        ids = [each for call in record.walk() for each in (call.id, call.name) if _ID.fullmatch(each)]
        outputs = {each: self.outputs[each] for each in ids if each in self.outputs}
        fresh, keep = ([each for each in ids if each in given] for given in (self.fresh, self.keep))
        return Changes(outputs, fresh, keep).after(self._by_name)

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

        return self.without({name for name in (*self.outputs, *self.fresh, *self.keep) if not is_there(name)})


def _names(argument: str, names: Any) -> dict[str, None]:
    if not isinstance(names, Iterable):
        raise TypeError(f'{argument} must be a list of names, as in {argument}=["critic"], not {names!r}.')
    return dict.fromkeys([names] if isinstance(names, str) else map(str, names))
