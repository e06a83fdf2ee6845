"""What `Session(history=...)` takes, as turns."""

import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from agentlab.agents.chat_messages import as_message, read_messages
from agentlab.agents.prompts import lost_file
from agentlab.core.result import Result, recorded_result
from agentlab.core.step import Step
from agentlab.patterns._speakers import find_name
from agentlab.patterns.session.turns import Turn
from agentlab.record.calls import Call, with_its_files
from agentlab.record.marks import Marks
from agentlab.record.text import capture, clip
from agentlab.record.writer import adopt, write, write_output

Pair = tuple[str | None, str]

_FORMS = "a session, its .history, what agentlab.load gives for a saved session, or a list of message dicts"


class _InDialogue(tuple[str | None, str]):
    """A reply whose speaker had heard the one before it. Replies to a broadcast are plain pairs."""

    __slots__ = ()


def as_pairs(turn: Turn) -> Iterator[Pair]:
    for position, each in enumerate(turn.rounds):
        for speaker, text, _ in each:
            yield _InDialogue((speaker, text)) if position > 1 else (speaker, text)


def read_history(history: Any, name: str, agents: Mapping[str, Step]) -> list[Turn]:
    if isinstance(history, Result):
        return _from_record(history)
    if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable):
        raise TypeError(f"history must be {_FORMS}, not a {type(history).__name__}.")
    entries = list(history)
    if all(as_message(entry) is not None for entry in entries):
        entries = list(_from_messages(entries, agents))
    spoken: list[_Spoken] = []
    for position, entry in enumerate(entries):
        speaker, text = _checked_pair(position, entry)
        if not text.strip():
            continue
        if speaker is None and (label := lost_file(text)):
            raise ValueError(
                f"history[{position}] names {label}, but plain text does not hold that file. "
                "Keep such a conversation with session.save(path), and give agentlab.load(path)."
            )
        if speaker is None or not spoken:
            spoken.append(_Spoken(text if speaker is None else ""))
        if speaker is not None:
            spoken[-1].replies.append((find_name(speaker, list(agents)) or speaker, text))
            spoken[-1].in_dialogue |= isinstance(entry, _InDialogue)
    origin, now = object(), time.time()
    return [
        Turn(recorded_result(each.as_call(name, list(agents)), now), each.message, origin) for each in spoken
    ]


def _from_record(saved: Result) -> list[Turn]:
    root, origin = saved.record, object()
    if root.status == "planned":  # a session that was saved before its first turn
        return []
    if not root.marks.session:
        raise ValueError(
            f"history is the record of one run of {root.name!r}, not of a session. Give {_FORMS}. "
            "To go on from an agent's run, give [*result.messages, {'role': 'assistant', 'content': str(result)}]."
        )
    return [
        Turn(recorded_result(call, saved.began), with_its_files(call.input, call), origin)
        for call in root.ordered_children()
    ]


def _checked_pair(position: int, entry: Any) -> Pair:
    if isinstance(entry, tuple | list) and len(entry) == 2:
        speaker, text = entry
        if isinstance(speaker, str | None) and isinstance(text, str):
            return speaker, text
    raise TypeError(
        f"history[{position}] is {clip(repr(entry), 80)}. Give only pairs of (speaker, text), where the "
        "user's speaker is None, or only message dicts with a role and content."
    )


@dataclass
class _Spoken:
    message: str
    replies: list[tuple[str, str]] = field(default_factory=list)
    in_dialogue: bool = False

    def as_call(self, name: str, present: list[str]) -> Call:
        """The turn as a session records it, so that views show it and saving keeps it."""
        heard, _, files = capture(self.message)
        turn = Call(
            "1", name, "pattern", 0, input=heard, status="ok", files=files, marks=Marks(present=present)
        )
        for number, (speaker, text) in enumerate(self.replies, 1):
            reply = Call(f"1.{number}", speaker, "agent", 0, turn, input=heard, status="ok", origin="given")
            write_output(reply, text)
            adopt(reply)
        answers = turn.children[:1]
        if self.in_dialogue or len(dict(self.replies)) < len(self.replies):
            answers = turn.children[-1:]
            for earlier, later in pairwise(turn.children):
                write(later, sources=(earlier,), input=earlier.output or "")
        write(turn, outlets=answers)
        if answers:
            replies = {reply.name: reply.output for reply in turn.children}
            write(turn, output=answers[0].output, facts={"responder": answers[0].name, "replies": replies})
        return turn


def _from_messages(messages: Sequence[Any], agents: Mapping[str, Step]) -> Iterator[Pair]:
    unnamed = next(iter(agents)) if len(agents) == 1 else "Assistant"
    for said in read_messages(messages, "history"):
        if said.role == "system":
            _warn_if_lost(said.text, agents)
        else:
            yield (None, said.text) if said.role == "user" else _InDialogue((said.name or unnamed, said.text))


def _warn_if_lost(system: str, agents: Mapping[str, Step]) -> None:
    instructions = (getattr(agent, "instructions", None) for agent in agents.values())
    if system.strip() and not any(isinstance(each, str) and each and each in system for each in instructions):
        warnings.warn(
            f"The system message {clip(system, 80)!r} in history is left out, since each agent has its own "
            "instructions. Put it there if it still matters.",
            stacklevel=5,
        )
