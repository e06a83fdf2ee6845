"""Which call of an earlier run a call of a later one corresponds to. Reruns and diffs both ask here."""

from collections import defaultdict, deque

from agentlab.record.calls import Call


class Pairing:
    """Ids shift when a pattern is changed, so a call is known by its name and its place among its siblings."""

    def __init__(self, earlier: Call) -> None:
        self._root = earlier
        self.earlier: dict[Call, Call] = {}
        self.later: dict[Call, Call] = {}
        self._at: dict[tuple[Call, str], Call] = {}
        self._siblings: defaultdict[tuple[Call, str, str], deque[Call]] = defaultdict(deque)
        self._by_input: defaultdict[tuple[str | None, ...], deque[Call]] = defaultdict(deque)
        self._borrowed: set[Call] = set()
        for call in earlier.walk():
            self._by_input[_request(call)].append(call)
            if call.parent and call is not earlier:
                self._at[call.parent, _place(call)] = call
                self._siblings[call.parent, call.name, call.kind].append(call)

    def pair(self, call: Call) -> Call | None:
        """Call it for each call of the later run, parents first."""
        found = self._root if not self.later and self._root.name == call.name else None
        if call.parent and (parent := self.earlier.get(call.parent)):
            found = self._at.get((parent, _place(call)))
            if not found or found in self.later or (found.name, found.kind) != (call.name, call.kind):
                found = self._first_free(self._siblings.get((parent, call.name, call.kind)))
        # A step that was moved, as into a fallback.
        found = found or self._first_free(self._by_input.get(_request(call)))
        if found:
            self.earlier[call], self.later[found] = found, call
        return found

    def _first_free(self, calls: "deque[Call] | None") -> Call | None:
        while calls and calls[0] in self.later:
            calls.popleft()
        return calls[0] if calls else None

    def with_same_input(self, call: Call) -> Call | None:
        """Its earlier call if that had the same input, else a namesake that had, each at most once."""
        found = self.earlier.get(call)
        if not found or _request(found) != _request(call):
            namesakes = self._by_input.get(_request(call), ())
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


def _place(call: Call) -> str:
    return call.id[len(call.parent.id) :] if call.parent else ""
