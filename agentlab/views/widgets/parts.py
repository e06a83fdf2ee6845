"""What the widgets share: their outer box, buttons, and following a run in the background."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import ipywidgets

from agentlab.record.recording import BackgroundRun
from agentlab.views.words.wording import printable

PAUSE = 0.2  # seconds between two paints


class Panel(ipywidgets.VBox):  # type: ignore[misc]
    """Where there is no kernel, as in a saved notebook, it shows `label` in place of its whole state."""

    def __init__(self, label: str, *children: Any) -> None:
        self._label = printable(label)
        super().__init__(children)

    def __repr__(self) -> str:
        return self._label


def button(text: str, on_click: Callable[[], None], **traits: Any) -> Any:
    made = ipywidgets.Button(description=text, layout={"width": "auto", "flex": "none"}, **traits)
    made.on_click(lambda _: on_click())
    return made


def after_typing(action: Callable[[], None]) -> Callable[[], None]:
    """Wraps the handler of a button or of Enter, so that it runs once all that was typed has arrived.

    A browser holds back a box's text until the kernel has dealt with the previous keystroke, but sends a click
    at once. So the action waits for a number to go to the browser and come back, behind the text.
    """
    sent, echoed = ipywidgets.IntText(1), ipywidgets.IntText(0)
    ipywidgets.jsdlink((sent, "value"), (echoed, "value"))
    # A browser echoes the first number unasked, which shows that there is one to wait for.
    echoed.observe(lambda change: action() if change["new"] == sent.value > 1 else None, "value")

    def handler() -> None:
        if echoed.value:
            sent.value += 1
        else:
            action()

    return handler


def on_enter(text: Any, action: Callable[[], None]) -> None:
    """Observing the value instead would also send a half-typed text when the box loses focus."""
    text.on_msg(lambda _, content, __: action() if content.get("event") == "submit" else None)


def set_visible(widget: Any, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


def threads_can_paint() -> bool:
    """Colab is reported to hold back widget updates that come from another thread."""
    return "google.colab" not in sys.modules


def follow_in_background(
    handle: BackgroundRun, paint: Callable[[], None], finish: Callable[[], None]
) -> None:
    """Call `paint` from a thread until the run has ended, and then `finish`."""

    def follow() -> None:
        try:
            while not handle.done():
                began = time.thread_time()
                paint()
                handle.wait(max(PAUSE, 20 * (time.thread_time() - began)))
        finally:
            finish()

    threading.Thread(target=follow, name="agentlab-view", daemon=True).start()
