"""A widget for scrubbing through a run: the graph lights up, with the exact messages beside it."""

import functools
from collections.abc import Callable
from typing import Any

import ipywidgets

from agentlab.record.calls import FAILURES
from agentlab.record.places import placed_calls
from agentlab.views.cards.html_call import call_detail, call_title
from agentlab.views.cards.markup import dim, div, panel, picture
from agentlab.views.drawing.scene import PAGE
from agentlab.views.graph.diagram import diagram_of
from agentlab.views.graph.scene import diagram_scene
from agentlab.views.graph.svg import pixels, scene_svg
from agentlab.views.listing import listed_calls
from agentlab.views.widgets.editor import Editor, Rerun
from agentlab.views.widgets.parts import Panel, button
from agentlab.views.words.wording import count

_MESSAGE = 100_000  # characters
_SMOOTH = 500  # calls up to which the view follows the slider while it is dragged
_BESIDE, _TALLEST = 440.0, 400.0  # points, for a graph that has the messages beside it


class Explorer(Panel):
    """`.result` is the latest run that an edit made, or None."""

    editor: Editor | None = None

    @property
    def result(self) -> Any:
        return self.editor.result if self.editor else None


def explore(result: Any, rerun: Callable[..., Rerun] | None = None) -> Explorer:
    root = result.record
    rows = [row for row in listed_calls(placed_calls(root)) if row.call.status != "planned"]
    label = f"<Inspector of {root.name}: {count(len(rows), 'call')}>"
    if not rows:
        nothing = div(dim("No calls have been made, so there is nothing to see."))
        return Explorer(label, ipywidgets.HTML(panel(nothing)))
    failures = [number for number, row in enumerate(rows, 1) if row.call.status in FAILURES]
    slider = ipywidgets.IntSlider(
        value=1, min=1, max=len(rows), continuous_update=len(rows) <= _SMOOTH, layout={"flex": "1 1 auto"}
    )
    diagram = diagram_of(root)
    # Wrapped narrowly, a graph with frames could get too tall to see beside the messages.
    room = _BESIDE if diagram_scene(diagram, room=_BESIDE).height <= _TALLEST else PAGE
    graph = ipywidgets.HTML(layout={"min_width": "0"})
    detail = ipywidgets.HTML(layout={"max_height": "40em", "overflow": "auto"})
    editor = Editor(root, functools.partial(rerun, result)) if rerun else None

    def show(_: Any = None) -> None:
        row = rows[slider.value - 1]
        scene = diagram_scene(diagram, [row.call], room)
        detail.value = panel(div(call_title(row)), div(call_detail(row, _MESSAGE)))
        graph.value = panel(picture(scene_svg(scene, f"Routing graph of {root.name}")))
        # A wide graph takes a line of its own, where it need not scroll.
        graph.layout.flex = f"0 1 {pixels(scene.width) + 60:.0f}px"
        if editor:
            editor.select(row)

    def go_to(number: int) -> None:
        slider.value = number  # which keeps it within bounds

    def next_failure() -> None:
        go_to(next((number for number in failures if number > slider.value), failures[0]))

    controls = [
        button("Previous", lambda: go_to(slider.value - 1)),
        button("Next", lambda: go_to(slider.value + 1)),
        *([button("Next failure", next_failure)] if failures else []),
        slider,
        ipywidgets.Label(f"of {len(rows):,}", layout={"flex": "none"}),
    ]
    slider.observe(show, "value")
    show()
    side = ipywidgets.VBox(
        [detail, editor.form] if editor else [detail], layout={"flex": "1 1 21em", "min_width": "0"}
    )
    both = ipywidgets.Box([graph, side], layout={"flex_flow": "row wrap"})
    explorer = Explorer(label, ipywidgets.HBox(controls), both, *([editor.outcome] if editor else []))
    explorer.editor = editor
    return explorer
