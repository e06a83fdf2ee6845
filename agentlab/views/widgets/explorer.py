"""A widget for scrubbing through a run: the graph lights up, with the exact messages beside it."""

from typing import Any

import ipywidgets

from agentlab.record.calls import FAILURES, Call
from agentlab.record.places import placed_calls
from agentlab.views.cards.html_call import call_detail, call_title
from agentlab.views.cards.markup import dim, div, panel, picture
from agentlab.views.graph.svg import graph_svg
from agentlab.views.widgets.parts import Panel, button
from agentlab.views.words.wording import count

_MESSAGE = 100_000  # characters
_SMOOTH = 500  # calls up to which the view follows the slider while it is dragged


def explore(root: Call) -> Any:
    rows = [row for row in placed_calls(root) if row.call.has_row and row.call.status != "planned"]
    label = f"<Inspector of {root.name}: {count(len(rows), 'call')}>"
    if not rows:
        return Panel(
            label, ipywidgets.HTML(panel(div(dim("No calls have been made, so there is nothing to see."))))
        )
    failures = [number for number, row in enumerate(rows, 1) if row.call.status in FAILURES]
    slider = ipywidgets.IntSlider(
        value=1, min=1, max=len(rows), continuous_update=len(rows) <= _SMOOTH, layout={"flex": "1 1 auto"}
    )
    graph = ipywidgets.HTML(layout={"flex": "5 1 26em", "min_width": "0"})
    detail = ipywidgets.HTML(
        layout={"flex": "4 1 21em", "min_width": "0", "max_height": "40em", "overflow": "auto"}
    )

    def show(_: Any = None) -> None:
        row = rows[slider.value - 1]
        detail.value = panel(div(call_title(row)), div(call_detail(row, _MESSAGE)))
        graph.value = panel(picture(graph_svg(root, active=[row.call])))

    def go_to(number: int) -> None:
        slider.value = number  # which keeps it within bounds

    def next_failure() -> None:
        go_to(next((number for number in failures if number > slider.value), failures[0]))

    controls = [
        button("Previous", lambda: go_to(slider.value - 1)),
        button("Next", lambda: go_to(slider.value + 1)),
        *([button("Next failure", next_failure)] if failures else []),
        slider,
        ipywidgets.Label(f"of {count(len(rows), 'call')}", layout={"flex": "none"}),
    ]
    slider.observe(show, "value")
    show()
    return Panel(
        label, ipywidgets.HBox(controls), ipywidgets.Box([graph, detail], layout={"flex_flow": "row wrap"})
    )
