"""How a pattern describes its shape, and the planned record that views draw from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from agentlab.core.errors import NestingError
from agentlab.core.frame import actor_of, current_frame, kind_of
from agentlab.core.record import MAX_DEPTH, Call
from agentlab.core.secrets import redact

if TYPE_CHECKING:
    from agentlab.core.step import Step


@dataclass(frozen=True)
class Structure:
    """The shape that `Step.structure()` returns: `Structure.sequence(a, Structure.parallel(b, c))`.

    In general, `parts` are steps or structures. `links` are (from, to) positions among them, with an
    optional label as a third entry. `first` take the input and `last` give the output.
    """

    parts: Sequence[Any]
    links: Sequence[tuple[Any, ...]] = ()
    first: Sequence[int] = (0,)
    last: Sequence[int] = (-1,)

    @classmethod
    def sequence(cls, *parts: Any) -> "Structure":
        """Each part feeds the next. Parts that are None are left out."""
        present = [part for part in parts if part is not None]
        return cls(present, links=list(pairwise(range(len(present)))))

    @classmethod
    def parallel(cls, *parts: Any) -> "Structure":
        """All parts get the input, and all give the output."""
        return cls(parts, first=range(len(parts)), last=range(len(parts)))

    @classmethod
    def choice(cls, chooser: Any, routes: Mapping[str, Any]) -> "Structure":
        """The chooser sends the input down one of the labelled routes."""
        links = [(0, position, label) for position, label in enumerate(routes, 1)]
        return cls([chooser, *routes.values()], links=links, last=range(1, len(routes) + 1))


Ends = tuple[list[Call], list[Call]]  # the rows that take a part's input, and those that give its output


class _Planner:
    def __init__(self, actors: dict[int, Any], *, tools: bool) -> None:
        self.actors, self.tools = actors, tools
        self.open: list[object] = []

    def add(self, step: "Step", parent: Call | None) -> tuple[Call, Ends]:
        if len(self.open) >= MAX_DEPTH:
            raise NestingError(f"Steps are nested more than {MAX_DEPTH} deep, which is the limit.")
        id = f"{parent.id}.{len(parent.children) + 1}" if parent else "1"
        call = Call(id, step.name, kind_of(step), actor_of(step, self.actors), parent, status="planned")
        call.mark(description=redact(step._summary()))
        if parent:
            parent.children.append(call)
        if describe := getattr(step, "_plan", None):
            describe(call)
        hidden = any(step is outer for outer in self.open) or (step.kind == "agent" and not self.tools)
        structure = None if hidden else step.structure()
        if structure is None:
            return call, (([call], [call]) if call.has_row else ([], []))
        self.open.append(step)
        inlets, outlets = self.lay_out(structure, call)
        self.open.pop()
        if call.has_row:
            _connect([call], inlets)
            inlets = [call]
        call.outlets = outlets or None
        return call, (inlets, outlets or inlets)

    def lay_out(self, structure: Structure, parent: Call) -> Ends:
        from agentlab.core.step import as_step  # step.py imports this module

        ends = [
            self.lay_out(part, parent) if isinstance(part, Structure) else self.add(as_step(part), parent)[1]
            for part in structure.parts
        ]
        for source, target, *label in structure.links:
            _connect(ends[source][1], ends[target][0])
            for inlet in ends[target][0] if label else ():
                inlet.mark(route=str(label[0]))
        inlets = [inlet for position in structure.first for inlet in ends[position][0]]
        return inlets, [outlet for position in structure.last for outlet in ends[position][1]]


def _connect(outlets: list[Call], inlets: list[Call]) -> None:
    for inlet in inlets:
        inlet.sources = (*inlet.sources, *outlets)


def plan(step: "Step", actors: dict[int, Any] | None = None) -> Call:
    """A record of calls with status "planned". The rows that take the input are marked `inlet`."""
    call, (inlets, _) = _Planner({} if actors is None else actors, tools=actors is None).add(step, None)
    for inlet in inlets:
        inlet.mark(inlet=True)
    return call


def offer(routes: "Mapping[str, Step]") -> None:
    """Record the routes open to the running call, so that the graph can show those not taken."""
    frame = current_frame()
    run = frame.run
    key = (offer, *((label, actor_of(step, run.actors)) for label, step in routes.items()))
    if key not in run.shared:
        run.shared[key] = {label: plan(step, run.actors) for label, step in routes.items()}
    frame.call.offered = run.shared[key]
