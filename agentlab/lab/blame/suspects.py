"""Which calls of a run could be to blame, in the order in which they gave their outcome."""

from collections.abc import Iterator

from agentlab.agents.agent import handoff_text
from agentlab.agents.decision import Decision
from agentlab.core.step import Chain
from agentlab.record.calls import Call
from agentlab.replay.changes import Point, Retracing, is_plain_function


class Suspects:
    def __init__(self, root: Call, retraced: Retracing) -> None:
        self._retraced = retraced
        every = list(self._points_in(root))
        self.rank = {point: at for at, point in enumerate(every)}
        self.calls = [point.call for point in every if point.request is None]
        drawn = [point for point in every if self._is_drawn(point)]
        self.points = [point for point in drawn if self.is_harmless(point.call)]  # may be made anew
        self.guarded = [point for point in drawn if not self.is_harmless(point.call)]

    def _points_in(self, call: Call) -> Iterator[Point]:
        """An agent that calls tools has a point for each request, since the tools come between them."""
        children, done = call.ordered_children(), 0
        reaching = self._reaching(call, children)
        requests = range(len(call.exchanges) if children else 0)
        for request in (*requests, None):
            point = Point(call, request)
            is_last = request in (None, len(requests) - 1)
            until = self._retraced.calls_before.get(point, len(children) if is_last else done)
            for child in children[done:until]:
                if child in reaching:
                    yield from self._points_in(child)
            done = max(done, until)
            yield point

    def _reaching(self, call: Call, children: list[Call]) -> set[Call]:
        """The children that may have had a part in the call's outcome. Only a chain's sources tell it all."""
        if not any(each.status == "timeout" for each in call.lineage()):
            children = [child for child in children if child.status != "cancelled"]
        if not isinstance(self._retraced.steps.get(call), Chain):
            return set(children)
        read, found = set(call.outlets or ()), set()
        for link in reversed(children):
            inside = set(link.walk())
            if link.status != "ok" or inside.isdisjoint(link.producers) or not read.isdisjoint(inside):
                found.add(link)
                read.update(link.sources)
        return found

    def _is_drawn(self, point: Point) -> bool:
        """Whether it could come out otherwise by itself."""
        call = point.call
        if point.request is not None:
            return not call.exchanges[point.request].embeds
        if call.children and call.exchanges:
            return False
        if asks_a_model(call) or call.marks.draws or call.marks.reports or call.origin == "edited":
            return True
        if call.is_tool:
            return not any(map(asks_a_model, call.walk()))
        return call.kind in ("function", "human") and not call.children

    def is_harmless(self, call: Call) -> bool:
        """Whether it can be made anew without an action or a question to a person."""
        tools = [each for each in call.lineage() if each.is_tool]
        needs_approval = any(inner.kind == "human" for tool in tools for inner in tool.children)
        return call.kind != "human" and not needs_approval and all(map(self._is_read_only, tools))

    def _is_read_only(self, tool: Call) -> bool:
        step = self._retraced.steps.get(tool)
        return step.read_only if step else tool.marks.effect == "read"

    def is_steady(self, point: Point) -> bool:
        """A function that gave the same again, and so is unlikely ever to give anything else."""
        call = point.call
        return is_plain_function(call) and not (call.marks.draws or call in self._retraced.unsteady)

    def other_labels(self, call: Call) -> dict[str, str]:
        """Each with the output that stands for it. An agent with handoffs decides too."""
        if call.kind == "agent":
            return {name: handoff_text(name) for name in call.offered or () if [name] != call.marks.chosen}
        if call.kind != "decision":
            return {}
        step = self._retraced.steps.get(call)
        labels = step.labels if isinstance(step, Decision) else call.offered or ()
        return {label: label for label in labels if [label] != call.marks.chosen}


def asks_a_model(call: Call) -> bool:
    """An agent may have met a fault before its first request."""
    return call.kind == "agent" or any(not each.embeds for each in call.exchanges)
