"""A background run as a widget: its progress with a Stop button, and then its card."""

from typing import Any

import ipywidgets

from agentlab.record.recording import BackgroundRun
from agentlab.views.cards.html_card import card_html
from agentlab.views.live.progress import Progress
from agentlab.views.widgets.parts import Panel
from agentlab.views.widgets.run_controls import RunControls


def handle_widget(handle: BackgroundRun) -> Any:
    view, progress = ipywidgets.HTML(), Progress(handle.record)

    def paint(run: BackgroundRun) -> None:
        progress.look()
        view.value = progress.html(run.elapsed())

    def finish(run: BackgroundRun) -> None:
        view.value = card_html(run.record)

    controls = RunControls(paint, finish, waits=False)
    controls.follow(handle)
    # Above the view, so that they stay under the pointer while rows come and go.
    return Panel(f"<Handle {handle.record.name}>", controls.buttons, controls.questions.widget, view)
