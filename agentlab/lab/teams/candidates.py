"""The teams that some agents can form, and each as a pattern that can run."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from typing import Any

from agentlab.core.authoring import note
from agentlab.core.result import derive
from agentlab.core.step import Chain, Step
from agentlab.core.structure import Structure
from agentlab.patterns.cascade import Cascade
from agentlab.patterns.consensus import Consensus
from agentlab.patterns.router import Router

Key = Callable[[Any], Any] | None


@dataclass(frozen=True, slots=True)
class Routing:
    need: Callable[[Any], float]
    threshold: float  # an input with more need goes to the strong agent
    percent: int  # of the picking rows that did


@dataclass(frozen=True, slots=True)
class Team:
    members: tuple[str, ...]  # they are always asked, and the earliest wins a tie
    fallback: str | None = None  # is asked unless all the members agree
    routing: Routing | None = None  # with it, the fallback is asked in place of the one member

    @property
    def kind(self) -> str:
        if self.routing:
            return "router"
        return "cascade" if self.fallback is not None else "vote" if len(self.members) > 1 else "single"

    @property
    def name(self) -> str:
        listed = ", ".join(self.members)
        if self.routing:
            return f"route({listed}, or {self.fallback} for {self.routing.percent}%)"
        return {
            "single": listed,
            "vote": f"vote({listed})",
            "cascade": f"agree({listed}) else {self.fallback}",
        }[self.kind]

    def as_pattern(self, agents: Mapping[str, Step], key: Key) -> Step:
        members = [agents[name] for name in self.members]
        if self.routing and self.fallback is not None:
            labels = self.members[0], self.fallback
            choose = _ByNeed(self.routing, *labels)
            return Router({label: agents[label] for label in labels}, choose.learned_rule, name=self.name)
        if self.fallback is not None:
            return Cascade([_Agreement(members, key), agents[self.fallback]], unanimous, name=self.name)
        if len(members) > 1:
            return Consensus(members, key=key, name=self.name)
        return members[0] if members[0].name == self.name else Chain(members, name=self.name)


def all_teams(names: Sequence[str]) -> Iterator[Team]:
    for size in range(1, len(names) + 1):
        for members in combinations(names, size):
            yield Team(members)
            if size > 1:
                yield from (Team(members, other) for other in names if other not in members)


def count_teams(agents: int) -> int:
    return int(2**agents - 1 + agents * (2 ** (agents - 1) - agents))


def second_sample(name: str, names: Collection[str]) -> str:
    """The name in the evaluation of an agent's second answers."""
    return next(again for n in count(2) if (again := f"{name}#{n}") not in names)


@dataclass(frozen=True)
class _ByNeed:
    routing: Routing
    cheap: str
    strong: str

    def learned_rule(self, input: Any) -> str:
        return self.strong if self.routing.need(input) > self.routing.threshold else self.cheap


class _Agreement(Step):
    """Gives the members' answer if they all gave the same, and else None."""

    kind = "pattern"
    name = "agreement"

    def __init__(self, members: Sequence[Step], key: Key) -> None:
        self.vote = Consensus(members, key=key, name="vote")

    def structure(self) -> Structure:
        return Structure.sequence(self.vote)

    async def execute(self, input: Any) -> Any:
        result = await self.vote.arun(input)
        note(tie=False)  # no tie is settled here: the fallback is asked
        agree = list((result.votes or {}).values()) == [len(self.vote.experts)]
        return result if agree else derive(None, result)


def unanimous(answer: Any) -> bool:
    return answer is not None
