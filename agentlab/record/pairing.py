"""Which call of an earlier run a call of a later one corresponds to. Reruns and diffs both ask here."""

import json
from collections.abc import Callable, Hashable, Reversible
from functools import cached_property

from agentlab.record.calls import Call

_MOST_NAMESAKES = 100  # more go by their places, since comparing what is inside them is quadratic


class Pairing:
    """Ids shift when a pattern is changed, so a call is known by its name and its place among its siblings.

    `shape` is the later run, or its plan.
    """

    def __init__(self, earlier: Call, shape: Call) -> None:
        self._root, self._shape = earlier, shape
        self.renamed: dict[Call, str] = {}  # the earlier name of an agent whose replies are reused
        self._by_content: dict[tuple[Call, str], dict[int, Call | None]] = {}
        self.earlier: dict[Call, Call] = {}
        self.later: dict[Call, Call] = {}
        self._borrowed: set[Call] = set()
        self.calls = list(earlier.walk())
        self._at = {call.id: call for call in self.calls}

    # Most calls are found by their place, so these are made only when one is not.
    @cached_property
    def _siblings(self) -> dict[Hashable, list[Call]]:
        return _grouped(self.calls, _role)

    @cached_property
    def _by_input(self) -> dict[Hashable, list[Call]]:
        return _grouped(self.calls, _request)

    @cached_property
    def _later_parts(self) -> dict[int, list[Call]]:
        return {call.actor: call.children for call in self._shape.walk() if call.children}

    def pair(self, call: Call) -> Call | None:
        """Call it for each call of the later run, parents first."""
        found = self._root if not self.later and self._root.name == call.name else None
        if call.parent and (parent := self.earlier.get(call.parent)):
            by_content = self._matched_by_content(parent, call) if call.kind == "pattern" else {}
            found = by_content.get(call.actor, self._at.get(parent.id + call.id[len(call.parent.id) :]))
            if found is None and call.actor in by_content:
                return None
            if not found or found in self.later or _role(found) != (parent, call.name, call.kind):
                found = self._first_free(self._siblings.get((parent, call.name, call.kind)))
        # A step that was moved, as into a fallback.
        found = found or self._first_free(self._by_input.get(_request(call)))
        if found:
            self.earlier[call], self.later[found] = found, call
        return found

    def _matched_by_content(self, parent: Call, call: Call) -> dict[int, Call | None]:
        """Unnamed patterns are namesakes. Where one was added or dropped, the steps inside tell them apart."""
        assert call.parent is not None
        if (known := self._by_content.get((parent, call.name))) is None:
            old = _namesakes(parent.children, call)
            new = _namesakes(self._later_parts.get(call.parent.actor, []), call)
            changed = old and len(old) != len(new) and max(len(old), len(new)) <= _MOST_NAMESAKES
            known = self._by_content[parent, call.name] = _match(old, new) if changed else {}
        return known

    def _first_free(self, calls: list[Call] | None) -> Call | None:
        while calls and calls[-1] in self.later:
            calls.pop()
        return calls[-1] if calls else None

    def with_same_input(self, call: Call) -> Call | None:
        """Its earlier call if that had the same input, else a namesake that had, each at most once."""
        found = self.earlier.get(call)
        request = _request(call, self.renamed.get(call.parent) if call.parent else None)
        if not found or _request(found) != request:
            namesakes = reversed(self._by_input.get(request, ()))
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


def _request(call: Call, agent: str | None = None) -> tuple[str | None, ...]:
    """Two agents may each have a tool of one name, and a model may write its arguments in any order."""
    if call.kind != "tool":
        return call.name, call.kind, call.input
    if agent is None and call.parent and call.parent.kind == "agent":
        agent = call.parent.name
    try:
        arguments = json.dumps(json.loads(call.input), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.input
    return call.name, call.kind, arguments, call.marks.server, agent


def _namesakes(calls: list[Call], call: Call) -> list[Call]:
    """One call of each step that has its name."""
    return list(
        {each.actor: each for each in calls if (each.name, each.kind) == (call.name, call.kind)}.values()
    )


def _match(old: list[Call], new: list[Call]) -> dict[int, Call | None]:
    """By the actors of `new`: those with the same steps first, then with more steps, then the rest in order."""
    free = {call: _steps_inside(call) for call in old}
    inside = {call.actor: _steps_inside(call) for call in new}
    matched: dict[int, Call | None] = {}
    for fits in (set.__eq__, set.issubset, lambda *_: True):
        for actor, steps in inside.items():
            if actor not in matched and (found := next((c for c in free if fits(free[c], steps)), None)):
                matched[actor] = found
                del free[found]
    return dict.fromkeys(inside) | matched


def _steps_inside(pattern: Call) -> set[str]:
    return {
        name
        for call in pattern.children
        for name in ({call.name} if call.has_row else _steps_inside(call))
        if call.kind != "decision"
    }


def _role(call: Call) -> tuple[Call | None, str, str]:
    return call.parent, call.name, call.kind


def _grouped(calls: Reversible[Call], key: Callable[[Call], Hashable]) -> dict[Hashable, list[Call]]:
    """The earliest of each group is last, where it is cheap to take."""
    groups: dict[Hashable, list[Call]] = {}
    for call in reversed(calls):
        groups.setdefault(key(call), []).append(call)
    return groups
