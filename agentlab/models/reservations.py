"""Counts the requests under way against a cap on cost or tokens, by what their like have used so far."""

import asyncio
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from agentlab.core.budget import Budget
from agentlab.core.frame import Frame
from agentlab.models.base import Request
from agentlab.models.spending import Price
from agentlab.record.calls import Attempt

_FEW = 3  # requests at once, of which nothing is known
_OTHER_AGENT = 20  # once a few agents have used a model: how much dearer another's first request may be
# A user's model may run agents. Their requests must not wait for the one that waits for them.
_inside_request = ContextVar("agentlab_inside_request", default=False)


@dataclass
class _Account:
    """One cap of one budget."""

    under_way: "dict[Reservation, float | None]" = field(default_factory=dict)  # None where nothing is known
    # By model and agent, and by model alone: the most that a request used, and the longest prompt.
    seen: dict[tuple[str, str | None], tuple[float, int]] = field(default_factory=dict)
    agents: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by model
    waiting: list[asyncio.Future[None]] = field(default_factory=list)

    def expected(self, model: str, agent: str | None, size: int) -> float | None:
        if (found := self.seen.get((model, agent))) is None:
            return None
        return found[0] * max(1, size / found[1])


_accounts: "WeakKeyDictionary[Budget, dict[str, _Account]]" = WeakKeyDictionary()


class Reservation:
    def __init__(self, model: str, agent: str, size: int, *, races: bool) -> None:
        self._races = races
        self.attempt: Attempt | None = None  # once it is sent
        self._model, self._agent, self._size = model, agent, size
        self._accounts: list[tuple[str, _Account]] = []

    def _claim(self, account: _Account, left: float) -> tuple[bool, float | None]:
        """Whether it may start, and what it is expected to use."""
        amounts = [
            account.expected(each._model, each._agent, each._size) or guess
            for each, guess in account.under_way.items()
        ]
        left -= sum(filter(None, amounts))
        unknown = amounts.count(None)
        has_room = left > 0 or not account.under_way
        if (amount := account.expected(self._model, self._agent, self._size)) is not None:
            return has_room, amount
        like = account.expected(self._model, None, self._size)
        if like is not None and like * _OTHER_AGENT <= left and len(account.agents[self._model]) >= _FEW:
            return has_room, like * _OTHER_AGENT
        # A runner that is held back would lose its race.
        is_runner = self._races and all(each._agent != self._agent for each in account.under_way)
        return has_room and (unknown < _FEW or is_runner), None

    def release(self) -> None:
        _inside_request.set(False)
        for cap, account in self._accounts:
            del account.under_way[self]
            if (used := _used(self.attempt, cap)) is not None:
                account.agents[self._model].add(self._agent)
                for key in (self._model, self._agent), (self._model, None):
                    most, longest = account.seen.get(key, (0.0, 1))
                    account.seen[key] = max(most, used), max(longest, self._size)
            waiting, account.waiting = account.waiting, []
            for turn in waiting:
                if not turn.done():
                    turn.set_result(None)


def _used(attempt: Attempt | None, cap: str) -> float | None:
    if attempt is None:
        return None
    if cap == "cost":
        return attempt.cost
    counts = [each for each in (attempt.tokens_in, attempt.tokens_out) if each is not None]
    return sum(counts) if counts else None


async def reserve(frame: Frame, model: str, request: Request, price: Price) -> Reservation | None:
    """Wait until the requests under way leave room for this one. The caller must release it."""
    caps = [
        (budget, cap, _accounts.setdefault(budget, {}).setdefault(cap, _Account()))
        for budget in frame.budgets
        for cap in (("tokens",) if price == (0.0, 0.0) else ("tokens", "cost"))
        if getattr(budget, cap) is not None
    ]
    if not caps or _inside_request.get():
        return None
    races = any(call.tally and call.tally.wait == "quorum" for call in frame.call.lineage())
    reservation = Reservation(model, frame.call.name, len(str(request.messages)), races=races)
    while True:
        claims = [
            (
                cap,
                account,
                *reservation._claim(account, getattr(budget, cap) - (getattr(budget.spent, cap) or 0)),
            )
            for budget, cap, account in caps
        ]
        if (full := next((account for _, account, may, _ in claims if not may), None)) is None:
            break
        full.waiting.append(turn := frame.run.loop.create_future())
        await turn
    for cap, account, _, amount in claims:
        account.under_way[reservation] = amount
        reservation._accounts.append((cap, account))
    _inside_request.set(True)
    return reservation
