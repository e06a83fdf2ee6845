"""Where the data went: the nodes and edges that the graph and all its pictures are made from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentlab.record.calls import Call
from agentlab.record.places import Names, placed_calls
from agentlab.record.routes import route_label, routes_not_taken

if TYPE_CHECKING:
    import networkx

# A node with several calls shows the first of these that any of them has.
_STATUS_ORDER = ("running", "failed", "timeout", "ok", "cancelled", "ignored")
NOT_TAKEN = "not taken"


def status_of(calls: Iterable[Call], *, planned: bool) -> str:
    statuses = {call.status for call in calls}
    return next((each for each in _STATUS_ORDER if each in statuses), "planned" if planned else NOT_TAKEN)


def returns(call: Call) -> Iterator[Call]:
    """What a tool or a classifier gives goes back to the agent or decision that called it."""
    if call.kind in ("agent", "decision"):
        for child in call.children[:]:
            if child.status in ("ok", "planned"):
                yield from (producer for producer in child.producers if producer is not call)


@dataclass
class Node:
    name: str
    first: Call  # its first call, or the planned one of a node that never ran
    calls: list[Call] = field(default_factory=list)
    planned: bool = False  # part of a structure that has not run, as opposed to a route not taken

    @property
    def kind(self) -> str:
        return "decision" if any(call.kind == "decision" for call in self.calls) else self.first.kind

    @property
    def status(self) -> str:
        return status_of(self.calls, planned=self.planned)


@dataclass
class Edge:
    count: int = 0  # how often data went this way
    label: str | None = None  # the route's label, on an edge from a decision


class Flow:
    """Nodes and edges in the order of the structure."""

    def __init__(self, root: Call) -> None:
        self.names = Names()
        self.nodes: dict[str, Node] = {}
        self.edges: dict[tuple[str, str], Edge] = {}
        self.name_of: dict[Call, str] = {}
        self._feeders: dict[int, dict[str, dict[Call, None]]] = {}  # by the id of a list of sources
        planned = root.status == "planned"
        calls = [each.call for each in placed_calls(root, self.names)]
        rows = [call for call in calls if call.has_row]
        for call in rows:
            node = self._node(call)
            node.planned = planned
            if not planned:
                node.calls.append(call)
        for call in rows:
            self._connect(call, int(not planned))
        for call in calls:
            for producer in returns(call):
                if producer in self.name_of:
                    self._edge(producer, call, int(not planned))
        self._add_routes_not_taken(rows)

    def _node(self, call: Call) -> Node:
        name = self.name_of[call] = self.names.of(call)
        return self.nodes.get(name) or self.nodes.setdefault(name, Node(name, call))

    def _edge(self, source: Call, target: Call, count: int, label: str | None = None) -> None:
        key = (self.name_of[source], self.name_of[target])
        edge = self.edges.get(key) or self.edges.setdefault(key, Edge())
        edge.count += count
        edge.label = edge.label or label

    def _connect(self, call: Call, count: int) -> None:
        """Add the edges into a row."""
        # A function's own decision is the same node, not a loop.
        own = (
            call.parent
            if call.kind == "decision" and call.parent and call.parent.actor == call.actor
            else None
        )
        for sources in self._by_node(call.sources).values():
            if number := len(sources) - (own in sources):
                first = next(iter(sources))
                self._edge(first, call, count * number, route_label(first, call))

    def _by_node(self, sources: Sequence[Call]) -> dict[str, dict[Call, None]]:
        """Thousands of calls may share one list of thousands of sources, so each list is read only once."""
        if id(sources) not in self._feeders:
            nodes = self._feeders[id(sources)] = {}
            for source in sources:
                if source in self.name_of:
                    nodes.setdefault(self.name_of[source], {})[source] = None
        return self._feeders[id(sources)]

    def _add_routes_not_taken(self, rows: list[Call]) -> None:
        for chooser, label, plan in routes_not_taken(rows):
            route = [call for call in plan.walk() if call.has_row]
            for call in route:
                self._node(call)
            for call in route:
                self._connect(call, 0)
                if call.marks.inlet:
                    self._edge(chooser, call, 0, label)


def networkx_graph(root: Call) -> "networkx.DiGraph":
    import networkx

    flow, result = Flow(root), networkx.DiGraph()
    for name, node in flow.nodes.items():
        seconds = sum((call.seconds for call in node.calls), 0.0)
        result.add_node(name, kind=node.kind, status=node.status, calls=len(node.calls), seconds=seconds)
    for (source, target), edge in flow.edges.items():
        result.add_edge(source, target, taken=edge.count > 0, count=edge.count)
        if edge.label is not None:
            result.edges[source, target]["label"] = edge.label
    return result
