"""A widget for talking to a session, which shows who answered each message and who ignored it."""

from typing import Any

import ipywidgets

from agentlab.record.recording import BackgroundRun
from agentlab.views.cards.html_turn import conversation, turn_html
from agentlab.views.cards.markup import brief, dim, div, panel
from agentlab.views.widgets.parts import (
    Panel,
    button,
    follow,
    follow_in_background,
    set_visible,
    threads_can_paint,
)

_REPLY, _ROOM = 10_000, 200_000  # characters, bytes


class _Chat:
    def __init__(self, session: Any) -> None:
        self.session = session
        self.handle: BackgroundRun | None = None
        # A reversed column stays scrolled to its end without JavaScript.
        self.log = ipywidgets.HTML(layout={"flex": "none"})
        window = ipywidgets.Box(
            [self.log], layout={"flex_flow": "column-reverse", "max_height": "36em", "overflow": "auto"}
        )
        self.text = ipywidgets.Text(placeholder="Type a message and press Enter", layout={"flex": "1 1 auto"})
        # Observing the value instead would also send a half-typed message when the box loses focus.
        self.text.on_msg(lambda _, content, __: self.send() if content.get("event") == "submit" else None)
        self.send_button = button("Send", self.send, button_style="primary")
        self.stop_button = button("Stop", self.stop, icon="stop")
        entry = ipywidgets.HBox([self.text, self.send_button, self.stop_button])
        self.widget = Panel(f"<Chat with {', '.join(session.agents)}>", window, entry)
        self.widget.layout.max_width = "64em"
        self.rest()

    def history(self) -> list[str]:
        name, agents = brief(self.session.name), brief(", ".join(self.session.agents), 300)
        turns = [turn.record for turn in self.session._turns]
        return [
            div(f'<b class="al-name">{name}</b>', "&ensp;", dim(agents)),
            conversation(turns, _REPLY, _ROOM),
        ]

    def send(self) -> None:
        message = self.text.value.strip()
        if not message or self.handle is not None:
            return
        earlier = self.history()
        self.handle = handle = self.session._start_broadcast(message)
        self.text.value = ""
        self.send_button.disabled = True
        set_visible(self.stop_button, threads_can_paint())

        def paint() -> None:
            self.log.value = panel(*earlier, turn_html(handle.record, _REPLY, _ROOM))

        (follow_in_background if threads_can_paint() else follow)(handle, paint, self.rest)

    def stop(self) -> None:
        if handle := self.handle:
            handle.cancel()

    def rest(self) -> None:
        shown = panel(*self.history())
        self.handle = None
        self.log.value = shown
        set_visible(self.stop_button, False)
        self.send_button.disabled = False


def chat(session: Any) -> Any:
    return _Chat(session).widget
