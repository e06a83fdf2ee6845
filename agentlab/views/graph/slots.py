"""The places of a run. Repeats of one step in one place share a slot, and crowds of slots fold into one.

Unlike a node of `.graph`, an agent that stands in two layers has two slots, so that a picture reads one way.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any

from agentlab.record.calls import FAILURES, Call
from agentlab.record.places import Names, placed_calls
from agentlab.record.routes import routes_not_taken
from agentlab.views.graph.flow import status_of
from agentlab.views.words.status_style import NOBODY
from agentlab.views.words.wording import shown_status

_NAMESAKES = 12  # more siblings than this with one name are one slot


@dataclass(eq=False)
class Slot:
    name: str
    calls: list[Call] = field(default_factory=list)
    plans: list[Call] = field(default_factory=list)  # of a structure, or of a route that was only offered
    children: "list[Slot]" = field(default_factory=list)
    hidden: "list[Slot]" = field(default_factory=list)  # folded into it
    crowd: bool = False  # it stands for its hidden siblings, and is no step itself
    planned: bool = False  # its plans may yet run

    @property
    def first(self) -> Call:
        return (self.calls or self.plans)[0]

    @property
    def status(self) -> str:
        if self.calls and all(shown_status(call) == NOBODY for call in self.calls):
            return NOBODY
        return status_of(self.calls, planned=self.planned)

    @property
    def is_frame(self) -> bool:
        """Whether it only holds other slots together."""
        return bool(self.children) and not self.first.has_row

    def walk(self) -> "Iterator[Slot]":
        yield self
        for child in self.children:
            yield from child.walk()

    def contents(self) -> list[Call]:
        """Its own calls and plans, and all that are folded into it."""
        inner = [call for top in self.hidden for slot in top.walk() for call in (*slot.calls, *slot.plans)]
        return inner if self.crowd else [*self.calls, *self.plans, *inner]


def slots_of(root: Call, *, routes: bool = True) -> Slot:
    """The tree of slots; with `routes`, also those of the routes that were offered and not taken."""
    names = Names()
    for _ in placed_calls(root, names):  # so that namesakes are numbered as in the transcript
        pass
    top = Slot(root.name, planned=root.status == "planned")
    (top.plans if top.planned else top.calls).append(root)
    _fill(top, names, routes)
    return top


def _members(call: Call, mapped: bool = False) -> list[tuple[Call, bool]]:
    """The calls below, seen through mere wrappers, and whether each works on an item of a map."""
    return [
        member
        for child in call.ordered_children()
        for member in _opened(child, mapped, bool(call.marks.session))
    ]


def _opened(call: Call, mapped: bool, turn: bool = False) -> list[tuple[Call, bool]]:
    mapped = mapped or call.item is not None
    wrapper = turn or (call.kind == "group" and not call.tally)
    # One that failed though nothing inside it did must stay, or the picture would show no failure.
    unexplained = call.status in FAILURES and not any(child.status in FAILURES for child in call.children)
    return _members(call, mapped) if wrapper and call.children and not unexplained else [(call, mapped)]


def _repeats(parent: Call, members: list[Call]) -> bool:
    """Whether a step that occurs twice is going round a loop, rather than standing in two places."""
    if parent.tally or parent.status == "planned":
        return False
    if parent.items or parent.marks.session or "stop_reason" in (parent.facts or ()):
        return True
    if any(call.kind in ("decision", "tool") or call.offered for call in members):
        return True
    pairs = list(pairwise(call.actor for call in members))
    return len(set(pairs)) < len(pairs)


def _fill(slot: Slot, names: Names, routes: bool) -> None:
    families = [(parent, _members(parent)) for parent in (*slot.calls, *slot.plans) if parent.children]
    if not families:
        return
    seats: list[tuple[Call, tuple[Any, ...]]] = []
    for parent, members in families:
        repeats = _repeats(parent, [call for call, _ in members])
        seen: Counter[tuple[str, int]] = Counter()
        for call, mapped in members:
            # `mapped` keeps a mapper apart from the same step as the reducer.
            seats.append(
                (call, (call.name, call.actor, mapped, 0 if repeats else seen[call.name, call.actor]))
            )
            seen[call.name, call.actor] += 1
    real = [call for call, _ in seats]
    open_routes: set[Call] = set()
    for chooser, _, plan in routes_not_taken(real) if routes else ():
        for call, _ in _opened(plan, False):
            seats.append((call, (call.name, call.actor, False, 0)))
            if chooser.status == "running":
                open_routes.add(call)
    namesakes = Counter(key[0] for key in {key for _, key in seats})
    children: dict[tuple[Any, ...], Slot] = {}
    for call, key in seats:
        many = namesakes[call.name] > _NAMESAKES
        key = (call.name, call.kind) if many else key
        if key not in children:
            name = names.of(call) if call.has_row and not many else call.name
            children[key] = Slot(name, planned=slot.planned or call in open_routes)
        (children[key].plans if call.status == "planned" else children[key].calls).append(call)
    slot.children = list(children.values())
    if real and real[0].kind == "decision" and not slot.first.has_row:
        # Routes keep their declared order, whichever was taken first.
        order = {plan.actor: at for at, plan in enumerate((real[0].offered or {}).values())}
        slot.children.sort(key=lambda child: order.get(child.first.actor, -1))
    for child in slot.children:
        _fill(child, names, routes)


def _side_by_side(slot: Slot) -> bool:
    """Whether most of its children are fed by the same call, as members and routes are."""
    rows = (
        next((call for call in child.first.walk() if call.has_row), child.first) for child in slot.children
    )
    feeders = Counter(row.sources[0].actor if row.sources and not row.marks.inlet else None for row in rows)
    return max(feeders.values()) > len(slot.children) / 2


def _crowd(slots: list[Slot]) -> Slot:
    if len(slots) == 1:
        return replace(slots[0], children=[], hidden=slots[0].children)
    calls = [call for slot in slots for call in slot.calls]
    plans = [call for slot in slots for call in slot.plans]
    return Slot(f"{len(slots):,} more", calls, plans, hidden=slots, crowd=True, planned=slots[0].planned)


def _fold(slot: Slot, limit: int, depth: int) -> Slot:
    children = slot.children
    if depth == 0 or not children:
        return replace(slot, children=[], hidden=children)
    if len(children) <= limit:
        return replace(slot, children=[_fold(child, limit, depth - 1) for child in children])
    abreast = _side_by_side(slot)
    room = max(2, limit // 2 if abreast else limit // 3)
    troubled = [child for child in children if child.status in (*FAILURES, "running")][: room // 2]
    ran = sorted((child for child in children if child.calls), key=lambda child: -len(child.calls))
    ends = children[:1] if abreast else [children[0], children[-1]]
    kept = set(list(dict.fromkeys([*ends, *troubled, *ran, *children]))[:room])
    if abreast:
        rest = [child for child in children if child not in kept]
        crowds = [[child for child in rest if bool(child.calls) is taken] for taken in (True, False)]
        shown = [_fold(child, limit, depth - 1) for child in children if child in kept]
        return replace(slot, children=[*shown, *(_crowd(crowd) for crowd in crowds if crowd)])
    shown = []
    for keep, group in groupby(children, kept.__contains__):
        run = list(group)
        shown += [_fold(child, limit, depth - 1) for child in run] if keep else [_crowd(run)]
    return replace(slot, children=shown)


def foldings(top: Slot) -> Iterator[Slot]:
    """The tree in ever less detail, down to a single slot. A picture takes the first that fits."""
    for limit, depth in ((16, 8), (12, 5), (8, 4), (8, 3), (8, 2), (12, 1), (6, 1), (1, 0)):
        yield _fold(top, limit, depth)
