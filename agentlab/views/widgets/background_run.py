"""A background run as a widget: its progress with a Stop button, and then its card."""

from typing import Any

import ipywidgets

from agentlab.record.recording import BackgroundRun
from agentlab.views.cards.html_card import card_html
from agentlab.views.live.progress import Progress
from agentlab.views.widgets.parts import Panel, button, follow_in_background, set_visible, threads_can_paint


def handle_widget(handle: BackgroundRun) -> Any:
    root, view = handle.record, ipywidgets.HTML()
    progress = Progress(root)

    def paint() -> None:
        progress.look()
        view.value = progress.html(handle.elapsed())

    def finish() -> None:
        view.value = card_html(root)
        set_visible(controls, False)

    def refresh() -> None:
        (finish if handle.done() else paint)()

    def stop() -> None:
        handle.cancel()
        if not threads_can_paint():
            handle.wait(5)
            finish()

    # Above the view, so that the button stays under the pointer while rows come and go.
    controls = ipywidgets.HBox([button("Stop", stop, icon="stop")])
    refresh()
    if not threads_can_paint():
        controls.children += (button("Refresh", refresh, icon="refresh"),)
    elif controls.layout.display is None:
        follow_in_background(handle, paint, finish)
    return Panel(f"<Handle {root.name}>", controls, view)
