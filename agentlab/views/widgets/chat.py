"""A widget for talking to a session, which shows who answered each message and who ignored it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import ipywidgets

from agentlab.record.calls import Call
from agentlab.record.recording import BackgroundRun, Recording
from agentlab.views.cards.html_turn import conversation
from agentlab.views.cards.markup import brief, dim, div, panel
from agentlab.views.widgets.parts import Panel, after_typing, button, on_enter
from agentlab.views.widgets.run_controls import RunControls

_REPLY, _ROOM = 10_000, 200_000  # characters, bytes


class Conversation(Protocol):
    """What the chat needs of a session."""

    @property
    def name(self) -> str: ...

    @property
    def agents(self) -> Mapping[str, Any]: ...

    @property
    def turns(self) -> Sequence[Recording]: ...

    def start(self, text: str, /) -> BackgroundRun: ...

    def on_turn(self, listener: Callable[[Any], None], /) -> object: ...


class _Chat:
    def __init__(self, session: Conversation) -> None:
        self.session = session
        self.painting = threading.Lock()  # or an older picture could overwrite a newer one
        self.ended: dict[Call, str] = {}
        # A reversed column stays scrolled to its end without JavaScript.
        self.log = ipywidgets.HTML(layout={"flex": "none"})
        window = ipywidgets.Box(
            [self.log], layout={"flex_flow": "column-reverse", "max_height": "36em", "overflow": "auto"}
        )
        self.text = ipywidgets.Text(placeholder="Type a message and press Enter", layout={"flex": "1 1 auto"})
        submit = after_typing(self.send)
        on_enter(self.text, submit)
        self.send_button = button("Send", submit, button_style="primary")
        self.controls = RunControls(self.paint, self.rest, waits=True)
        entry = ipywidgets.HBox([self.text, self.send_button, self.controls.buttons])
        label = f"<Chat with {', '.join(session.agents)}>"
        self.widget = Panel(label, window, self.controls.questions.widget, entry)
        self.widget.layout.max_width = "64em"
        self.paint()
        session.on_turn(self.paint)

    def paint(self, _: object = None) -> None:
        name, agents = brief(self.session.name), brief(", ".join(self.session.agents), 300)
        with self.painting:
            self.log.value = panel(
                div(f'<b class="al-name">{name}</b>', "&ensp;", dim(agents)),
                conversation([turn.record for turn in self.session.turns], _REPLY, _ROOM, self.ended),
            )

    def send(self) -> None:
        message = self.text.value.strip()
        if message and not self.send_button.disabled:
            run = self.session.start(message)
            self.text.value, self.send_button.disabled = "", True
            self.controls.follow(run)

    def rest(self, _: BackgroundRun) -> None:
        self.paint()
        self.send_button.disabled = False


def chat(session: Conversation) -> Any:
    return _Chat(session).widget
