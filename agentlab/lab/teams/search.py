"""find_team: which team is best for the money?"""

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from agentlab.core.budget import Budget
from agentlab.core.checks import check_amount, check_count, check_unique
from agentlab.core.errors import BudgetError
from agentlab.core.functions import is_async
from agentlab.core.step import Step, StepLike, as_step, as_steps, is_step
from agentlab.lab.cases import Source
from agentlab.lab.evaluation.evaluate import evaluate_apart
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.teams.candidates import Key, count_teams, second_sample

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
    pair: Any = None,
    budget: Budget | None = None,
) -> "TeamSearch":
    """Find the best single agent, vote, cascade or router for the money. Each agent answers each row once.

    Every team is then scored from those answers, with no further call. The best is picked on half of the
    rows and reported on the other half, so that the search cannot flatter it.

    agents: 2 to 12 agents or other steps, or a dict of them by name. In a vote the earliest wins a tie,
        so put those first that you trust most.
    data, input, expected, score, executor, missing, budget: as in `evaluate`. To go on after an interrupt or
        a spent budget, give `last_evaluation()` as the data.
    key: a function that gives the part of an answer on which agents vote and agree, or None to abstain.
        Without it they vote on the text, as in `Consensus`.
    cost: the price of one answer by the agent's name, used where no cost above 0 is recorded.
    seed: decides which rows pick and which are held out.
    pair: the names of a cheap and a strong agent, for two more kinds of team: a router that is learned from
        the rows, and escalation when two samples of the cheap one disagree. For that, the cheap one answers
        each row twice. Two agents are a pair unless this is False.

    >>> find_team([large, medium, small], df, input="question", expected="answer").best(max_cost=0.002)
    """
    from agentlab.lab.teams.answers import AnswerSheet
    from agentlab.lab.teams.pairs import acts, cheap_first, check_pair
    from agentlab.lab.teams.report import TeamSearch

    named, prices = _by_name(agents), {} if cost is None else cost
    _check_prices(prices, named)
    check_count("seed", seed, least=0)
    if key is not None and (is_step(key) or not callable(key) or is_async(key)):
        raise TypeError(f"key must be a plain function of an answer, since teams make no call, not {key!r}.")
    chosen = check_pair(pair, named)
    try:
        if isinstance(data, Evaluation):
            evaluation = _resumed(data, named, score, executor, budget)
        else:
            evaluation = evaluate_apart(
                named, data, input, expected, score, executor, missing=missing, budget=budget
            )
        sheet = AnswerSheet(evaluation, list(named), key, prices, seed)
        if pair is None and len(named) == 2:
            chosen = cheap_first(sheet, *named)
        if chosen and chosen.cheap not in sheet.again and not acts(evaluation, chosen.cheap):
            again = {second_sample(chosen.cheap, named): named[chosen.cheap]}
            evaluation = evaluation.rerun(again, budget=budget, executor=executor)
            sheet = AnswerSheet(evaluation, list(named), key, prices, seed)
    except (BudgetError, KeyboardInterrupt) as error:
        error.add_note("To go on with the search, give find_team that evaluation in place of the data.")
        raise
    for trouble in sheet.troubles:
        warnings.warn(trouble, stacklevel=2)
    return TeamSearch(evaluation, sheet, named, key, chosen)


def _resumed(
    earlier: Evaluation,
    agents: Mapping[str, Step],
    score: Any,
    executor: Executor | None,
    budget: Budget | None,
) -> Evaluation:
    steps = {**agents, **{second_sample(name, agents): step for name, step in agents.items()}}
    names = list(earlier._runner_.patterns)
    if earlier._runner_.shares:
        raise ValueError(
            "This evaluation's patterns may have shared replies, and a team's members draw their own. "
            "Give find_team the table, or the evaluation of an earlier search."
        )
    if unknown := [name for name in names if name not in steps]:
        raise ValueError(f"The earlier search had {', '.join(unknown)} too. Give all its agents again.")
    patterns = {name: step for name, step in steps.items() if name in agents or name in names}
    other_score = None if isinstance(score, str) and score == "exact" else score
    return earlier.rerun(patterns, score=other_score, budget=budget, executor=executor)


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
