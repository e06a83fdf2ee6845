"""Which boxes and links a record has."""

from collections import defaultdict
from collections.abc import Iterable

from agentlab.record.calls import FAILURES, SUCCESSES, Call
from agentlab.record.routes import route_label, routes_not_taken
from agentlab.record.text import clip
from agentlab.views.graph.boxes import Box, Diagram, Link, Note
from agentlab.views.graph.flow import NOT_TAKEN, returns
from agentlab.views.graph.slots import Slot, foldings, slots_of
from agentlab.views.graph.untangling import bundle, frame_discussions
from agentlab.views.listing import is_listed
from agentlab.views.words.captions import cause, provenance, score, status_counts
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import count

_MAX_BOXES = 56
_MAX_LINKS = 110


def diagram_of(root: Call) -> Diagram:
    for tree in foldings(slots_of(root)):
        if sum(1 for _ in tree.walk()) <= _MAX_BOXES:
            diagram = _Builder(root, tree).diagram
            if len(diagram.links) <= _MAX_LINKS:
                break
    return diagram


def _frame_notes(slot: Slot) -> list[Note]:
    first, calls = slot.first, slot.calls
    if first.tally:
        status, text = score(calls or [first])
        return [(text, status)]
    notes: list[Note] = []
    if items := sum(len(call.items.labels) for call in calls if call.items):
        notes.append((count(items, "item"), None))
    elif len(calls) > 1:
        notes.append((f"×{len(calls):,}", None))
    if slot.status in (*FAILURES, "cancelled"):
        number = f"{status_counts(calls)[slot.status]:,} " if len(calls) > 1 else ""
        notes.append((number + STYLES[slot.status].label, slot.status))
    if stops := _stop_reasons(calls):
        notes.append((stops, None))
    if tags := provenance(calls):
        notes.append((" · ".join(tags), None))
    return notes


def _stop_reasons(calls: Iterable[Call]) -> str:
    reasons = (call.facts.get("stop_reason") for call in calls if call.facts)
    return ", ".join(dict.fromkeys(str(reason) for reason in reasons if reason))


def _verdicts(calls: Iterable[Call]) -> str:
    """What decisions chose that was no route, and so has no link to show it."""
    labels = (
        label for call in calls for label in call.marks.chosen or () if label not in (call.offered or ())
    )
    return ", ".join(dict.fromkeys(labels))


def _node(slot: Slot) -> Box:
    contents, kind = slot.contents(), "group" if slot.crowd else slot.first.kind
    counts, repeats = status_counts(slot.calls), len(slot.calls or slot.plans * slot.planned)
    words = [] if kind in ("agent", "group") else [kind]
    if repeats > (len(slot.hidden) if slot.crowd else 1):
        words.insert(0, f"×{repeats:,}")
    if slot.hidden and not slot.crowd:
        inside = sum(each.first.has_row for top in slot.hidden for each in top.walk())
        words.append(f"{inside:,} inside")
    notes: list[Note] = []
    if len(counts) > 1:
        notes += [(f"{count:,} {STYLES[status].label}", status) for status, count in counts.items()]
    elif slot.status in (*FAILURES, "cancelled", "ignored"):
        words.insert(0, STYLES[slot.status].label)
    if slot.first.tally and not slot.crowd:
        notes += _frame_notes(slot)
    if len(counts) == 1 and slot.status not in FAILURES:  # folding must not hide a failure
        inner = status_counts(call for call in contents if is_listed(call) and call.status in FAILURES)
        notes += [(f"{count:,} {STYLES[status].label} inside", status) for status, count in inner.items()]
    tags = provenance(contents)
    faults = [tags.pop()] if tags and tags[-1].startswith("injected") else []
    code = "" if slot.crowd else slot.first.marks.code or ""
    lines = [code, _verdicts(slot.calls), " · ".join([*words, *tags]), *faults]
    notes = [*((line, None) for line in lines if line), *notes]
    stacked = repeats > 1 or bool(slot.hidden)
    return Box(slot.name, kind, slot.status, notes, cause(slot.calls), stacked, contents)


class _Builder:
    def __init__(self, root: Call, tree: Slot) -> None:
        self.planned = root.status == "planned"
        self.box_of: dict[Call, Box] = {}
        self.links: dict[tuple[Box, Box], Link] = {}
        boxes = self._boxes(tree)
        why = ""
        if tree.is_frame and not root.tally:
            why, boxes = boxes[0].cause, boxes[0].children  # a frame around everything would say nothing
        self.input = Box("Input", "end", "ok")
        ended = self.planned or root.status in SUCCESSES
        name = "Output" if ended or root.status == "running" else "No output"
        output = Box(name, "end", "ok" if ended else root.status, cause=why)
        top = Box(root.name, "group", root.status, children=[self.input, *boxes, output])
        self._connect()
        for producer in root.producers if ended else ():
            if producer in self.box_of:
                self._link(self.box_of[producer], output, True, _stop_reasons([root]) or None)
        if ended and root in self.box_of and not root.has_row:
            self._link(self.box_of[root], output, True)
        frame_discussions(top, self.links)
        bundle(top, self.links)
        self.diagram = Diagram(top, self._finished_links(top))

    def _boxes(self, slot: Slot) -> list[Box]:
        inner = [box for child in slot.children for box in self._boxes(child)]
        if slot.is_frame:
            notes, why = _frame_notes(slot), cause(slot.calls, own=True)
            return [Box(slot.name, slot.first.kind, slot.status, notes, why, False, slot.calls, inner)]
        box = _node(slot)
        self.box_of.update(dict.fromkeys(box.calls, box))
        return [box, *inner]

    def _link(self, source: Box, target: Box, taken: bool, route: str | None = None, count: int = 1) -> None:
        link = self.links.get((source, target)) or self.links.setdefault(
            (source, target), Link(source, target)
        )
        link.count += count if taken and not self.planned else 0
        link.taken |= taken
        if route is not None:
            link.routes[route] = None

    def _connect(self) -> None:
        box_of = self.box_of
        # Thousands of calls may share one list of thousands of sources, so each list is read only once.
        feeders: dict[int, dict[Box, Call]] = {}
        for call, box in box_of.items():
            if call.children and not call.has_row:
                continue
            taken = self.planned or call.status != "planned"
            key = id(call.sources)
            if key not in feeders:
                feeders[key] = {box_of[source]: source for source in call.sources if source in box_of}
            for feeder, source in feeders[key].items():
                if feeder is not box or (box.kind not in ("group", "pattern") and source is not call.parent):
                    self._link(feeder, box, taken, route_label(source, call))
            if taken and (not feeders[key] or call.marks.inlet):
                self._link(self.input, box, True)
            for producer in returns(call):
                if box_of.get(producer, box) is not box:
                    self._link(box_of[producer], box, taken)
        offers: dict[Box, list[Call]] = defaultdict(list)
        for call, box in box_of.items():
            if call.offered:
                offers[box].append(call)
        for box, choosers in offers.items():
            for _, label, plan in routes_not_taken(choosers):
                for call in plan.walk():
                    if call.marks.inlet and box_of.get(call, box) is not box:
                        self._link(box, box_of[call], False, label)

    def _finished_links(self, top: Box) -> list[Link]:
        order = {box: at for at, box in enumerate(top.walk())}
        frame_of = {child: box for box in order for child in box.children}
        links: dict[tuple[Box, Box], Link] = {}
        for link in sorted(self.links.values(), key=lambda link: (order[link.source], order[link.target])):
            opposite = links.get((link.target, link.source))
            if opposite and opposite.taken == link.taken:
                opposite.both_ways = True
                continue
            links[link.source, link.target] = link
            beside = frame_of[link.source] is frame_of[link.target]
            routes = [route for route in link.routes if not (beside and route == link.target.name)]
            words = [clip(", ".join(routes), 20)] if routes else []
            if link.count > 1 and (link.routes or order[link.source] >= order[link.target]):
                words.append(f"×{link.count:,}")
            link.label = " ".join(words)
        return list(links.values())


def statuses_in(diagram: Diagram) -> list[str]:
    """The statuses that a legend has to explain."""
    nodes = [box for box in diagram.top.walk() if box.is_step]
    seen = {box.status for box in nodes} | {status for box in nodes for _, status in box.notes}
    if not all(link.taken for link in diagram.links):
        seen.add(NOT_TAKEN)
    return [status for status in STYLES if status in seen]
