"""What model requests used."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentlab.record.calls import Attempt, Call


@dataclass(slots=True)
class Usage:
    """What live model requests used. `cost` is in dollars, and None if any price is unknown."""

    tokens_in: int = 0
    tokens_out: int = 0
    cost: float | None = 0.0
    calls: int = 0

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out


def count_attempt(usage: Usage, attempt: Attempt) -> None:
    usage.tokens_in += attempt.tokens_in or 0
    usage.tokens_out += attempt.tokens_out or 0
    if attempt.cost is not None:
        usage.cost = None if usage.cost is None else usage.cost + attempt.cost
    elif attempt.error is None:
        usage.cost = None


def usage_of(calls: Iterable[Call]) -> Usage:
    usage = Usage()
    for call in calls:
        for attempt in call.attempts:
            usage.calls += 1
            count_attempt(usage, attempt)
    return usage


def retries(call: Call) -> int:
    """Requests that failed and were sent again."""
    if call.marks.reports:
        return 0
    return max(0, len(call.attempts) - sum(not each.cached for each in call.exchanges))


def price_unknown(call: Call) -> bool:
    if any(each.cost is None and each.error is None for each in call.attempts):
        return True
    return call.cost is None and any(each.reply is not None for each in call.exchanges)
