"""The output of a kept item or answer with its types, of which a saved run may hold only the JSON."""

import contextlib
from collections.abc import Iterable
from typing import Any

from agentlab.core.chaining import shape_of
from agentlab.core.frame import own_copy
from agentlab.core.interface import StepInterface
from agentlab.record.calls import Call, Items
from agentlab.record.text import capture
from agentlab.replay.members import steps_inside
from agentlab.replay.recorded_values import output_of
from agentlab.store.typed_values import NotRestorableError


class ItemOutputs:
    def __init__(self, items: Items) -> None:
        self._items = items
        self._typed: TypedOutputs | None = None

    def of(self, item: Call, mapper: StepInterface) -> Any:
        if item.item in self._items.outputs:
            output = self._items.outputs[item.item]
            if capture(output)[:2] == (item.output, item.data):  # else it has been changed in place since
                return own_copy(output)
        self._typed = self._typed or TypedOutputs([mapper])
        return self._typed.of(item)

    def warnings(self) -> list[str]:
        return [
            f"Kept items gave a {kind}, which a saved run cannot give back, so they now give its JSON. "
            "For a dataclass or a pydantic model, name it as the function's return type."
            for kind in (self._typed.lost if self._typed else ())
        ]


class TypedOutputs:
    """By the types that the steps inside these patterns declare. `lost` names those that none does."""

    def __init__(self, patterns: Iterable[StepInterface]) -> None:
        self.lost: dict[str, None] = {}
        self._steps: dict[str, list[StepInterface]] = {}
        for pattern in patterns:
            for step in steps_inside(pattern):
                self._steps.setdefault(step.name, []).append(step)

    def of(self, call: Call) -> Any:
        """A pattern's output is that of a call inside it, or holds those of all."""
        children = [each for each in call.ordered_children() if each.status == "ok"]
        if not (call.exact_output or call.exchanges):
            for child in reversed(children):
                if (child.output, child.data) == (call.output, call.data):
                    return self.of(child)
            value = call.value
            parts = list(value.values()) if isinstance(value, dict) else value
            if children and parts == [child.value for child in children]:
                restored = list(map(self.of, children))
                return dict(zip(value, restored, strict=True)) if isinstance(value, dict) else restored
        try:
            value, lost = output_of(call), None
        except NotRestorableError as error:
            value, lost = call.value, str(error)
        for step in self._steps.get(call.name, ()):
            with contextlib.suppress(Exception):  # the step may have been given another type since
                if call.kind == "agent":
                    return step.accept_edit(value)
                if lost and (kind := shape_of(step)):
                    from pydantic import TypeAdapter

                    return TypeAdapter(kind).validate_python(value)
        if lost:
            self.lost[lost] = None
        return value
