"""A session's turns. What was said is read from the record, so a saved session goes on like a live one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from agentlab.core.result import Result, recorded_result
from agentlab.patterns._speakers import as_heard
from agentlab.record.calls import Call
from agentlab.record.joining import join_runs
from agentlab.record.writer import write


class Said(NamedTuple):
    speaker: str | None  # None for the user
    text: str
    verbatim: str  # with the speaker's own label, if it wrote one


Round = list[Said]  # what was said at the same time


def user_round(message: str) -> Round:
    return [Said(None, message, message)] if message else []


def round_of(replies: Iterable[Call]) -> Round:
    said = (Said(call.name, as_heard(call), call.output or "") for call in replies if call.status == "ok")
    return [each for each in said if each.text.strip()]


@dataclass(eq=False)
class Turn:
    result: Result
    message: str  # the user's, with its files; empty where a given history opens with a reply
    origin: object  # the same for turns whose actors were numbered together

    @property
    def record(self) -> Call:
        return self.result.record

    @property
    def counts(self) -> bool:
        """Whether it is part of the history."""
        return self.record.status == "ok"

    @cached_property
    def rounds(self) -> list[Round]:
        """Only for a turn that counts."""
        replies = [call for call in self.record.ordered_children() if call.kind != "decision"]
        in_dialogue = len(replies) > 1 and not set(replies[0].walk()).isdisjoint(replies[1].sources)
        groups = [[reply] for reply in replies] if in_dialogue else [replies]
        return [user_round(self.message), *map(round_of, groups)]


def joined(name: str, turns: Sequence[Turn]) -> Call:
    """All turns as one tree of calls."""
    root = join_runs(name, [turn.result for turn in turns])
    if len({turn.origin for turn in turns}) > 1:
        actors = _Actors()
        for turn, call in zip(turns, root.children, strict=True):
            actors.renumber(call, turn.origin)
    return root


class _Actors:
    """An agent that goes on in another session is another object, and would get a second node in the graph.

    So actors are numbered by name, and namesakes of one origin in the order in which they appear.
    """

    def __init__(self) -> None:
        self._namesakes: dict[tuple[object, str], dict[int, int]] = {}
        self._numbers: dict[tuple[str, int], int] = {}
        self._offers: dict[int, dict[str, Call]] = {}

    def renumber(self, top: Call, origin: object) -> Call:
        for call in top.walk():
            namesakes = self._namesakes.setdefault((origin, call.name), {})
            rank = namesakes.setdefault(call.actor, len(namesakes))
            write(call, actor=self._numbers.setdefault((call.name, rank), len(self._numbers) + 1))
            if offer := call.offered:
                if id(offer) not in self._offers:
                    self._offers[id(offer)] = {
                        route: self.renumber(_copy(plan), origin) for route, plan in offer.items()
                    }
                write(call, offered=self._offers[id(offer)])
        return top


def _copy(plan: Call) -> Call:
    (copy,) = join_runs(plan.name, [recorded_result(plan, 0.0)]).children
    write(copy, parent=None)
    return copy
