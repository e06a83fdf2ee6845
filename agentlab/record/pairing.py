"""Which call of an earlier run a call of a later one corresponds to. Reruns and diffs both ask here."""

from collections.abc import Callable, Container, Hashable, Reversible
from functools import cached_property

from agentlab.record.calls import Call
from agentlab.record.places import item_label

_MOST_NAMESAKES = 100  # more go by their places, since comparing what is inside them is quadratic


class Pairing:
    """Ids shift when a pattern is changed, so a call is known by its name and its place among its siblings.

    Where one step is applied to many values, a call is known by its input or its row's label, since
    places shift with the list. `shape` is the later run, or its plan.
    """

    def __init__(self, earlier: Call, shape: Call, *, else_by_place: bool = False) -> None:
        """With `else_by_place`, an item goes by its label alone, and without one by its input or its place."""
        self._root, self._shape, self._else_by_place = earlier, shape, else_by_place
        self._by_content: dict[tuple[Call, str], dict[int, Call | None]] = {}
        self._lists: dict[Call, _Lists] = {}
        self._top: Call | None = None  # of the later run
        self.earlier: dict[Call, Call] = {}
        self.later: dict[Call, Call] = {}
        self.calls = list(earlier.walk())
        self._at = {call.id: call for call in self.calls}

    # Most calls are found by their place, so these are made only when one is not.
    @cached_property
    def _siblings(self) -> dict[Hashable, list[Call]]:
        return _grouped(self.calls, _role)

    @cached_property
    def _by_input(self) -> dict[Hashable, list[Call]]:
        return _grouped(self.calls, lambda call: (self._item_around(call, self._root), *_request(call)))

    @cached_property
    def _later_parts(self) -> dict[int, list[Call]]:
        calls = [self._shape]
        for call in calls:
            calls += call.children
        return {call.actor: call.children for call in calls if call.children}

    def pair(self, call: Call) -> Call | None:
        """Call it for each call of the later run, parents first."""
        self._top = self._top or call
        found = self._root if call is self._top and self._root.name == call.name else None
        if call.parent and (parent := self.earlier.get(call.parent)):
            if self._else_by_place and call.item is not None and self._lists_of(parent).has_labels_of(call):
                return self._paired(call, self._first_free(self._lists_of(parent).by_label.get(_label(call))))
            by_content = self._matched_by_content(parent, call) if call.kind == "pattern" else {}
            found = by_content.get(call.actor, self._at.get(parent.id + call.id[len(call.parent.id) :]))
            if found is None and call.actor in by_content:
                return None
            if found and (found in self.later or _role(found) != (parent, call.name, call.kind)):
                found = None
            if not (found and found.input == call.input):
                found = self._among_siblings(parent, call, found)
        return self._paired(call, found or self._moved(call))

    def _paired(self, call: Call, found: Call | None) -> Call | None:
        if found:
            self.earlier[call], self.later[found] = found, call
        return found

    def _lists_of(self, parent: Call) -> "_Lists":
        return self._lists.get(parent) or self._lists.setdefault(parent, _Lists(parent))

    def _among_siblings(self, parent: Call, call: Call, in_place: Call | None) -> Call | None:
        namesakes = self._siblings.get((parent, call.name, call.kind))
        if not namesakes:
            return None
        lists = self._lists_of(parent)
        if (call.name, call.kind) not in lists.steps:
            return in_place or self._first_free(namesakes)
        label = _label(call) if lists.has_labels_of(call) else None
        labelled = None if label is None else self._first_free(lists.by_label.get(label))
        with_input = self._first_free(lists.by_input.get(_request(call)))
        if labelled and (labelled.input == call.input or not with_input):
            return labelled
        return with_input or (in_place if self._else_by_place or _is_reworded(in_place, call) else None)

    def _moved(self, call: Call) -> Call | None:
        """The call of a step that was moved, as into a fallback. It stays within its item."""
        item = self._item_around(call, self._top)
        if item is not None and item not in self.earlier:
            return None
        return self._first_free(self._by_input.get((item and self.earlier[item], *_request(call))))

    @staticmethod
    def _item_around(call: Call, top: Call | None) -> Call | None:
        while call is not top and call.parent is not None:
            call = call.parent
            if call.item is not None and call is not top:
                return call
        return None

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

    def has_caught_up(self, earlier: Call, ending: Container[Call]) -> bool:
        """Whether all below it has begun in the later run, and has ended or is `ending` if it ended by itself."""
        for each in earlier.walk():
            later = self.later.get(each)
            if later is None or (later.frame and later not in ending and each.status != "cancelled"):
                return later is None and each is earlier
        return True


class _Lists:
    """The steps that one call applied to many values: to a table's items, side by side, or in a user's loop."""

    def __init__(self, parent: Call) -> None:
        self._parent, children = parent, parent.ordered_children()
        self._labelled: bool | None = None
        inputs: dict[Hashable, set[str]] = {}
        for call in children:
            if parent.kind == "function" or call.marks.batch is not None or _in_own_task(call):
                inputs.setdefault(_use(call), set()).add(call.input)
        self.steps = {
            (call.name, call.kind)
            for call in children
            if call.item is not None or len(inputs.get(_use(call), ())) > 1
        }
        self.by_input, self.by_label = _grouped(children, _request), _grouped(children, _label)

    def has_labels_of(self, call: Call) -> bool:
        """Whether a label means the same item in both runs. Mere positions do so only in the same table."""
        old, new = self._parent, call.parent
        if not (new and new.items and old.items):
            return False
        if self._labelled is None:
            numbered = all(each.labels == list(range(len(each.labels))) for each in (old.items, new.items))
            self._labelled = old.input == new.input or not numbered
        return self._labelled


def _use(call: Call) -> Hashable:
    """Equal for the calls of one step on one list. A pattern's rounds, as in a debate, are no list."""
    in_function = call.parent is not None and call.parent.kind == "function"
    return call.name, call.kind, call.actor, None if in_function or _in_own_task(call) else call.marks.batch


def _is_reworded(earlier: Call | None, call: Call) -> bool:
    """An agent's row shows its input as the model read it, which a call that has only been opened does not yet."""
    given = call.exact_input or call.input_data
    return bool(
        earlier and earlier.kind == "agent" and call.item is None and given and earlier.exact_input == given
    )


def _in_own_task(call: Call) -> bool:
    return call.parent is not None and call.id.count(".") > call.parent.id.count(".") + 1


def _label(call: Call) -> Hashable:
    if call.item is None or not (call.parent and call.parent.items):
        return None
    return call.name, repr(item_label(call.parent.items, call.item))


def _request(call: Call) -> tuple[str, str, str]:
    return call.name, call.kind, call.input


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
