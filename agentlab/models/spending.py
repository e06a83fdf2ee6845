"""Prices a reply and holds requests to their budgets."""

from typing import Any

from agentlab.core.budget import refusal
from agentlab.core.errors import BudgetError
from agentlab.core.frame import Frame
from agentlab.models.base import PRICE_OPTIONS, Model, Reply

Price = tuple[float, float] | None


def take_price(options: dict[str, Any]) -> Price:
    """The price that the user gave, removed from the options."""
    given = [options.pop(name) for name in PRICE_OPTIONS if name in options]
    if len(given) == 1:
        raise ValueError(f"Give both {' and '.join(PRICE_OPTIONS)}, or neither.")
    return (float(given[0]), float(given[1])) if given else None


def cost_of(reply: Reply, price: Price) -> float | None:
    if price == (0.0, 0.0):
        return 0.0
    if price is None or reply.tokens_in is None or reply.tokens_out is None:
        return None
    return reply.tokens_in * price[0] + reply.tokens_out * price[1]


def _refusal(frame: Frame, model: Model, price: Price) -> BudgetError | None:
    for budget in frame.budgets:
        # A user's own model may put the cost in its replies, so it is refused only once it has not.
        if budget.cost is not None and price is None and (model._over_http_ or budget.spent.cost is None):
            return BudgetError(
                f"Budget(cost=...) cannot be enforced: the price of {model.name} is unknown. Give it as the "
                f"model options {' and '.join(PRICE_OPTIONS)} (in dollars; 0 if it is free), or cap tokens."
            )
        if error := refusal(budget, free=price == (0.0, 0.0)):
            return error
    return None


def may_send(frame: Frame, model: Model, price: Price) -> bool:
    """Count one request against the budgets, or end the run if one of them forbids it."""
    run = frame.run
    if run.pending_error is None and frame.budgets and (error := _refusal(frame, model, price)):
        run.end_after_requests(error)
    if run.pending_error:
        return False
    for budget in frame.budgets:
        budget.spent.calls += 1
    return True
