"""The routing graph with the places that can be clicked. `front/graph.js` shows it."""

from collections.abc import Mapping
from typing import Any

from agentlab.record.calls import Call
from agentlab.views.diff.changes import Changes
from agentlab.views.drawing.scene import MARGIN
from agentlab.views.graph.boxes import Box
from agentlab.views.graph.diagram import diagram_of
from agentlab.views.graph.scene import placed_scene
from agentlab.views.graph.svg import pixels, scene_svg
from agentlab.views.words.wording import line, status_word


class GraphMap:
    """A box is known by its number. With `changes`, those that differ have a flag, as those with `flags` do."""

    def __init__(self, root: Call, changes: Changes | None, flags: Mapping[Call, str]) -> None:
        diagram = diagram_of(root)
        if changes:
            changes.flag(diagram)
        diagram.flag(flags)
        scene, places = placed_scene(diagram)
        self.svg = scene_svg(scene, f"Routing graph of {root.name}")
        ran = {box: [call for call in box.calls if call.status != "planned"] for box in places}
        self.boxes = [box for box in places if ran[box]]
        self.calls = [ran[box] for box in self.boxes]
        self.box_of = {call: number for number, calls in enumerate(self.calls) for call in calls}
        self._spots = [
            {
                "label": _label(box),
                "place": [round(pixels(each)) for each in (x + MARGIN, y - scene.top + MARGIN, wide, high)],
            }
            for box in self.boxes
            for x, y, wide, high in [places[box]]
        ]

    def shown(self) -> dict[str, Any]:
        return {"svg": self.svg, "spots": self._spots}


def _label(box: Box) -> str:
    words = [line(box.name), status_word(box.status), *(line(note) for note, _ in box.notes), box.flag]
    return ", ".join(filter(None, words))
