"""Which call of an earlier run a call of a later one corresponds to. Reruns and diffs both ask here."""

from collections.abc import Callable, Hashable, Reversible
from functools import cached_property

from agentlab.record.calls import Call


class Pairing:
    """Ids shift when a pattern is changed, so a call is known by its name and its place among its siblings."""

    def __init__(self, earlier: Call) -> None:
        self._root = earlier
        self.earlier: dict[Call, Call] = {}
        self.later: dict[Call, Call] = {}
        self._borrowed: set[Call] = set()
        self.calls = list(earlier.walk())
        self._at = {call.id: call for call in self.calls}

    # Most calls are found by their place, so these two are made only when one is not.
    @cached_property
    def _siblings(self) -> dict[Hashable, list[Call]]:
        return _grouped(self.calls, _role)

    @cached_property
    def _by_input(self) -> dict[Hashable, list[Call]]:
        return _grouped(self.calls, _request)

    def pair(self, call: Call) -> Call | None:
        """Call it for each call of the later run, parents first."""
        found = self._root if not self.later and self._root.name == call.name else None
        if call.parent and (parent := self.earlier.get(call.parent)):
            found = self._at.get(parent.id + call.id[len(call.parent.id) :])
            if not found or found in self.later or _role(found) != (parent, call.name, call.kind):
                found = self._first_free(self._siblings.get((parent, call.name, call.kind)))
        # A step that was moved, as into a fallback.
        found = found or self._first_free(self._by_input.get(_request(call)))
        if found:
            self.earlier[call], self.later[found] = found, call
        return found

    def _first_free(self, calls: list[Call] | None) -> Call | None:
        while calls and calls[-1] in self.later:
            calls.pop()
        return calls[-1] if calls else None

    def with_same_input(self, call: Call) -> Call | None:
        """Its earlier call if that had the same input, else a namesake that had, each at most once."""
        found = self.earlier.get(call)
        if not found or _request(found) != _request(call):
            namesakes = reversed(self._by_input.get(_request(call), ()))
            found = next((each for each in namesakes if each not in self._borrowed), None)
        if found:
            self._borrowed.add(found)
        return found

    def has_caught_up(self, earlier: Call) -> bool:
        """Whether all below it has begun in the later run, and has ended if it ended by itself."""
        for each in earlier.walk():
            later = self.later.get(each)
            if later is None or (later.frame is not None and each.status != "cancelled"):
                return later is None and each is earlier
        return True


def _request(call: Call) -> tuple[str | None, ...]:
    return call.name, call.kind, call.marks.server, call.input


def _role(call: Call) -> tuple[Call | None, str, str]:
    return call.parent, call.name, call.kind


def _grouped(calls: Reversible[Call], key: Callable[[Call], Hashable]) -> dict[Hashable, list[Call]]:
    """The earliest of each group is last, where it is cheap to take."""
    groups: dict[Hashable, list[Call]] = {}
    for call in reversed(calls):
        groups.setdefault(key(call), []).append(call)
    return groups
