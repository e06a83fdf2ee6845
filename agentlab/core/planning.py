"""The record of a step that has not run, from which views draw its picture."""

import contextlib
from collections.abc import Callable
from typing import Any

from agentlab.core.errors import NestingError
from agentlab.core.frame import actor_of, kind_of
from agentlab.core.interface import StepInterface
from agentlab.core.structure import Structure
from agentlab.record.calls import MAX_DEPTH, Call
from agentlab.record.places import inner_path, placed_calls
from agentlab.record.secrets import redact
from agentlab.record.writer import adopt, write

Ends = tuple[list[Call], list[Call]]  # the rows that take a part's input, and those that give its output


class _Planner:
    def __init__(
        self, as_step: Callable[[Any], StepInterface], actors: dict[int, Any], *, tools: bool
    ) -> None:
        self.as_step, self.actors, self.tools = as_step, actors, tools
        self.open: list[StepInterface] = []

    def add(self, step: StepInterface, parent: Call | None) -> tuple[Call, Ends]:
        if len(self.open) >= MAX_DEPTH:
            raise NestingError(f"Steps are nested more than {MAX_DEPTH} deep, which is the limit.")
        if around := next((each for each in reversed(self.open) if each._replacements_), None):
            step = around._replacements_.in_place_of(step)
        id = f"{parent.id}.{len(parent.children) + 1}" if parent else "1"
        call = Call(id, step.name, kind_of(step), actor_of(step, self.actors), parent, status="planned")
        write(call, description=redact(step.description_for_models()))
        adopt(call)
        step.describe_plan(call)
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
        write(call, outlets=outlets or None)
        return call, (inlets, outlets or inlets)

    def lay_out(self, structure: Structure, parent: Call) -> Ends:
        ends = [
            self.lay_out(part, parent)
            if isinstance(part, Structure)
            else self.add(self.as_step(part), parent)[1]
            for part in structure.parts
        ]
        for source, target, *label in structure.links:
            _connect(ends[source][1], ends[target][0])
            for inlet in ends[target][0] if label else ():
                write(inlet, route=str(label[0]))
        inlets = [inlet for position in structure.first for inlet in ends[position][0]]
        return inlets, [outlet for position in structure.last for outlet in ends[position][1]]


def _connect(outlets: list[Call], inlets: list[Call]) -> None:
    for inlet in inlets:
        write(inlet, sources=(*inlet.sources, *outlets))


def plan_with(
    as_step: Callable[[Any], StepInterface], step: StepInterface, actors: dict[int, Any] | None
) -> Call:
    """`as_step` makes steps of the plain functions in a structure."""
    call, (inlets, _) = _Planner(as_step, {} if actors is None else actors, tools=actors is None).add(
        step, None
    )
    for inlet in inlets:
        write(inlet, inlet=True)
    return call


def note_planned_quorums(step: StepInterface, root: Call) -> None:
    """So that the record also knows of the quorums that the run never came to."""
    with contextlib.suppress(Exception):  # a user's broken `structure` must not fail a finished run
        quorums = [
            [inner_path(placed), rule.layer, rule.needed, rule.timeout, rule.wait]
            for placed in placed_calls(step._planned_())
            if (rule := placed.call.tally)
        ]
        write(root, quorums=quorums or None)
