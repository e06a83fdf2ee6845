"""The conversation as one agent is sent it."""

from collections.abc import Iterable, Iterator

from agentlab.agents.prompts import Conversation, conversation, from_content
from agentlab.models.base import Message
from agentlab.patterns._speakers import label
from agentlab.patterns.session.turns import Round

_Heard = tuple[str, str | None, bool]  # as `conversation` takes it: text, speaker, and whether it is its own
_OPENING: _Heard = ("Begin.", None, False)


class Viewpoint:
    """Keeps the messages that no later turn can change, since making them anew slows a long session."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._turns: list[list[Round]] = []
        self._settled: list[Message] = []
        self._unsettled: list[_Heard] = []  # the rest of `_turns`

    def of(self, turns: list[list[Round]]) -> Conversation:
        """The last of `turns` is the one under way."""
        self._settle(turns[:-1])
        latest = _messages([*self._unsettled, *self._heard(turns[-1:])])
        messages = Conversation([*map(dict, self._settled), *latest])
        messages.user_turns = [said.text for rounds in turns for said in rounds[0]]
        messages.news = from_content(_messages(list(self._heard(turns[-2:])))[-1]["content"])
        return messages

    def _settle(self, turns: list[list[Round]]) -> None:
        if turns[: len(self._turns)] != self._turns:  # the window has moved on
            self._turns, self._settled, self._unsettled = [], [], []
        heard = [*self._unsettled, *self._heard(turns[len(self._turns) :])]
        # What others say joins one message, until this agent speaks. So the last such message stays open.
        start = next((at for at in range(len(heard) - 1, 0, -1) if heard[at - 1][2] and not heard[at][2]), 0)
        if start:
            self._settled += _messages(heard[: start + 1])[:-1]
        self._turns, self._unsettled = turns, heard[start:]

    def _heard(self, turns: Iterable[list[Round]]) -> Iterator[_Heard]:
        for rounds in turns:
            for each in rounds:
                # Its own reply comes first in a round, since it had not heard the others' when it spoke.
                yield from ((said.verbatim, self.name, True) for said in each if said.speaker == self.name)
                yield from ((text, who and label(who), False) for who, text, _ in each if who != self.name)


def _messages(heard: list[_Heard]) -> Conversation:
    # Strict providers refuse a conversation that opens with the assistant, as a given history may.
    return conversation([_OPENING, *heard] if heard[0][2] else heard)
