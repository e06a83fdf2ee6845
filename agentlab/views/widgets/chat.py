"""A widget for talking to a session, which shows who answered each message and who ignored it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from agentlab.record.calls import Call
from agentlab.record.recording import BackgroundRun, Recording
from agentlab.views.cards.html_turn import conversation
from agentlab.views.cards.markup import brief, dim, div, panel
from agentlab.views.widgets.run_view import RunView
from agentlab.views.widgets.view import script, shared
from agentlab.views.words.wording import line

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


class Chat(RunView):
    """A message that is sent during a turn waits for its own."""

    _esm = script("chat.js")
    heading = shared("")
    ended = shared("")  # apart from the turns under way, so that a streamed word does not send them all
    under_way = shared("")
    waiting = shared(())

    def __init__(self, session: Conversation) -> None:
        agents = ", ".join(session.agents)
        super().__init__(f"<Chat with {agents}>")
        self._session = session
        self._html_of: dict[Call, str] = {}
        self._queue: dict[int, str] = {}
        self._numbers = itertools.count(1)
        self.heading = div(f'<b class="al-name">{brief(session.name)}</b>', "&ensp;", dim(brief(agents, 300)))
        self.paint()
        session.on_turn(self._turn_ended)

    def do_send(self, text: str) -> None:
        if text.strip():
            self._queue[next(self._numbers)] = text.strip()
            self._go_on()

    def do_withdraw(self, number: int) -> None:
        if self._queue.pop(number, None) is None:
            raise ValueError("That message had been sent already.")
        self._go_on()

    def _go_on(self) -> None:
        if self._queue and not self.running:
            first = next(iter(self._queue))
            self.follow(self._session.start(self._queue[first]))
            del self._queue[first]
        self.waiting = [{"number": number, "text": line(text, 300)} for number, text in self._queue.items()]

    def paint(self, run: BackgroundRun | None = None) -> None:
        turns = [turn.record for turn in self._session.turns]
        running = [turn for turn in turns if turn.status == "running"]
        self.ended = conversation(
            [turn for turn in turns if turn not in running], _REPLY, _ROOM, self._html_of
        )
        self.under_way = conversation(running, _REPLY, _ROOM)

    def finish(self, run: BackgroundRun) -> None:
        self.paint()
        self._go_on()

    def _turn_ended(self, _: object) -> None:
        with self.changing():
            if not self.running:  # a cell made the turn
                self.paint()
                self.keep_still()

    def still(self) -> str:
        return panel(self.heading, self.ended or div(dim("Nothing has been said yet.")))


def chat(session: Conversation) -> Chat:
    return Chat(session)
