"""A cap on what runs may spend."""

from dataclasses import dataclass, field

from agentlab.core.checks import check_amount
from agentlab.core.errors import BudgetError
from agentlab.record.calls import Attempt
from agentlab.record.usage import Usage, count_attempt


@dataclass(slots=True)
class Spent(Usage):
    seconds: float = 0.0


@dataclass(eq=False)
class Budget:
    """Caps on dollars, tokens, model requests and running time, summed over all runs that share it.

    Give it to `configure(budget=...)` or `step.run(x, budget=...)`; `.spent` holds the totals.
    Once a cap is reached no further request is sent, and the run ends with a `BudgetError`
    whose `.result` keeps the finished work. Cached and reused replies spend nothing.

    cost: the most dollars.
    tokens: the most tokens, read and written together.
    calls: the most model requests, retries included.
    seconds: the most running time.

    >>> panel.run("Why are there tides?", budget=Budget(cost=0.05))
    """

    cost: float | None = None
    tokens: int | None = None
    calls: int | None = None
    seconds: float | None = None
    spent: Spent = field(default_factory=Spent, init=False)
    _uncounted: bool = field(default=False, init=False, repr=False)  # a reply came without token counts

    def __post_init__(self) -> None:
        for name in ("cost", "tokens", "calls", "seconds"):
            check_amount(f"Budget({name}=)", getattr(self, name), zero=True)


def charge(budget: Budget, attempt: Attempt, *, should_count: bool = True) -> None:
    count_attempt(budget.spent, attempt)
    if should_count and attempt.tokens_in is None and attempt.tokens_out is None:
        budget._uncounted = True


def refusal(budget: Budget, *, free: bool) -> BudgetError | None:
    """The error that forbids one more request, if any."""
    if budget.cost is not None and budget.spent.cost is None and not free:
        return BudgetError(
            "The cost cap cannot be enforced, because a reply came without token counts or a cost. "
            "Use Budget(calls=...) with this server, or give report_usage() a cost."
        )
    if budget.tokens is not None and budget._uncounted:
        return BudgetError(
            "The token cap cannot be enforced, because a reply came without token counts. "
            "Use Budget(calls=...) with this model, or give its Reply or report_usage() the counts."
        )
    for name in ("calls", "tokens") if free else ("calls", "tokens", "cost"):
        cap = getattr(budget, name)
        if cap is not None and getattr(budget.spent, name) >= cap:
            return used_up(budget, name)
    return None


def used_up(budget: Budget, name: str) -> BudgetError:
    return BudgetError(
        f"The budget of {name}={getattr(budget, name):g} is used up. The finished work is in "
        "agentlab.last_result(); raise the cap or give a new Budget to go on."
    )
