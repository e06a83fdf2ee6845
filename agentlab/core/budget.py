"""A cap on what runs may spend."""

from dataclasses import dataclass, field

from agentlab.core.checks import check_amount
from agentlab.core.errors import BudgetError
from agentlab.record.usage import Usage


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

    def __post_init__(self) -> None:
        for name in ("cost", "tokens", "calls", "seconds"):
            check_amount(f"Budget({name}=)", getattr(self, name), zero=True)

    def _refusal(self, *, free: bool) -> BudgetError | None:
        """The error that forbids one more request, if any."""
        if self.cost is not None and self.spent.cost is None and not free:
            return BudgetError(
                "The cost cap cannot be enforced, because a reply came without token counts or a cost. "
                "Use Budget(calls=...) with this server, or give report_usage() a cost."
            )
        for name in ("calls", "tokens") if free else ("calls", "tokens", "cost"):
            cap = getattr(self, name)
            if cap is not None and getattr(self.spent, name) >= cap:
                return self._used_up(name)
        return None

    def _used_up(self, name: str) -> BudgetError:
        return BudgetError(
            f"The budget of {name}={getattr(self, name):g} is used up. The finished work is in "
            "agentlab.last_result(); raise the cap or give a new Budget to go on."
        )
