"""find_team: which team is best for the money?"""

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from agentlab.core.checks import check_amount, check_count, check_unique
from agentlab.core.functions import is_async
from agentlab.core.step import Step, StepLike, as_step, as_steps, is_step
from agentlab.lab.cases import Source
from agentlab.lab.evaluation.evaluate import evaluate_apart
from agentlab.lab.teams.candidates import Key, count_teams

if TYPE_CHECKING:
    from agentlab.lab.teams.report import TeamSearch

MOST_AGENTS = 12


def find_team(
    agents: Iterable[StepLike] | Mapping[str, StepLike],
    data: Any,
    input: Source = "input",
    expected: Source = None,
    score: Any = "exact",
    key: Key = None,
    cost: Mapping[str, float] | None = None,
    seed: int = 0,
    *,
    executor: Executor | None = None,
    missing: str = "error",
) -> "TeamSearch":
    """Find the best single agent, vote or cascade for the money. Each agent answers each row once.

    Every team is then scored from those answers, with no further call. The best is picked on half of the
    rows and reported on the other half, so that the search cannot flatter it.

    agents: 2 to 12 agents or other steps, or a dict of them by name. In a vote the earliest wins a tie,
        so put those first that you trust most.
    data, input, expected, score, executor, missing: as in `evaluate`.
    key: a function that gives the part of an answer on which agents vote and agree, or None to abstain.
        Without it they vote on the text, as in `Consensus`.
    cost: the price of one answer by the agent's name, used where no cost above 0 is recorded.
    seed: decides which rows pick and which are held out.

    >>> find_team([large, medium, small], df, input="question", expected="answer").best(max_cost=0.002)
    """
    from agentlab.lab.teams.answers import AnswerSheet
    from agentlab.lab.teams.report import TeamSearch

    named, prices = _by_name(agents), {} if cost is None else cost
    _check_prices(prices, named)
    check_count("seed", seed, least=0)
    if key is not None and (is_step(key) or not callable(key) or is_async(key)):
        raise TypeError(f"key must be a plain function of an answer, since teams make no call, not {key!r}.")
    evaluation = evaluate_apart(named, data, input, expected, score, executor, missing=missing)
    sheet = AnswerSheet(evaluation, key, prices)
    for trouble in sheet.troubles:
        warnings.warn(trouble, stacklevel=2)
    return TeamSearch(evaluation, sheet, named, key, seed)


def _by_name(agents: Iterable[StepLike] | Mapping[str, StepLike]) -> dict[str, Step]:
    if isinstance(agents, Mapping):
        pairs = [(str(name), as_step(agent)) for name, agent in agents.items()]
    else:
        pairs = [(agent.name, agent) for agent in as_steps(agents, "agents")]
    if len(pairs) < 2:
        raise ValueError("A team needs at least two agents. To measure one, use evaluate().")
    if len(pairs) > MOST_AGENTS:
        raise ValueError(
            f"{len(pairs)} agents form {count_teams(len(pairs)):,} teams, which is too many to search: the limit "
            f"is {MOST_AGENTS} agents. Compare them with evaluate() first, and keep the best and the cheapest."
        )
    check_unique("Agents", (name for name, _ in pairs))
    return dict(pairs)


def _check_prices(prices: object, agents: Mapping[str, Step]) -> None:
    if not isinstance(prices, Mapping):
        raise TypeError(f'cost must be a dict of prices by name, such as {{"small": 0.001}}, not {prices!r}.')
    for name, price in prices.items():
        if name not in agents:
            raise ValueError(f"cost names {name!r}, which is none of the agents: {', '.join(agents)}.")
        check_amount(f"cost[{name!r}]", price, zero=True)
