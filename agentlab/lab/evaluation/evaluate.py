"""evaluate: is the team better than one agent, and at what cost?"""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from agentlab.core.budget import Budget
from agentlab.core.checks import check_count
from agentlab.core.step import StepLike
from agentlab.lab.cases import Source, as_table, read_cases
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.evaluation.runner import EvaluationRun, named_steps
from agentlab.lab.evaluation.scoring import as_scorer

__all__ = ["Evaluation", "evaluate"]


def evaluate(
    patterns: Mapping[Any, StepLike],
    data: Any,
    input: Source = "input",
    expected: Source = None,
    score: Any = "exact",
    executor: Executor | None = None,
    *,
    missing: str = "error",
    repeats: int = 1,
    budget: Budget | None = None,
) -> Evaluation:
    """Run several patterns over one table, and compare their scores and costs.

    patterns: steps by name. The first is the baseline from which the others' differences are taken.
    data: a DataFrame or a list of dicts. Its rows run concurrently, within the configured limits.
    input, expected: a column's name, a template such as "Rate {text}", or a function of the row.
        By default they are the columns of those names; a judge can do without `expected`.
    score: "exact" (the same text, number, truth value or date), a function of (output, expected) that
        gives a truth value or a number, or a judge: a step that says "correct", "incorrect" or a number.
        A dict of these gives several scores, each in columns of its name; the first is also `score`.
        A function also gets the run or the table's row, if it has a parameter named `result` or `row`.
    executor: a `concurrent.futures.Executor`, such as Dask's, to spread the rows over.
    missing: what to do with a missing cell that is needed: "error", "skip" the row, or make it "blank".
    repeats: how many times each pattern answers each row. The intervals still count rows, not answers.
    budget: a `Budget` for all the patterns and judges together.

    Within a row and repeat, patterns share the reply to the same request, so only what differs between them
    can change a score. Each is charged as if it ran alone.
    A failed row is kept and scores 0, or twice the lowest score where answers score below 0.
    An interrupt, a `BudgetError` or a `CacheMissError` ends it all;
    `last_evaluation()` then has the finished rows, and its `rerun()` goes on from there.

    >>> evaluate({"alone": agent, "team": panel}, df, input="question", expected="answer").summary
    """
    evaluation = prepare(patterns, data, input, expected, score, missing, repeats)
    return evaluation._completed_(executor, budget)


def evaluate_apart(
    patterns: Mapping[Any, StepLike],
    data: Any,
    input: Source,
    expected: Source,
    score: Any,
    executor: Executor | None,
    *,
    missing: str,
    budget: Budget | None = None,
) -> Evaluation:
    """`evaluate` for the members of a team, each of which draws its own replies."""
    evaluation = prepare(patterns, data, input, expected, score, missing, 1, shares=False)
    return evaluation._completed_(executor, budget)


def prepare(
    patterns: Any,
    data: Any,
    input: Source,
    expected: Source,
    score: Any,
    missing: str,
    repeats: int,
    *,
    shares: bool = True,
) -> Evaluation:
    """An evaluation that has no answers yet."""
    from agentlab.lab.evaluation.tables import check_score_names

    steps = named_steps(patterns)
    check_count("repeats", repeats)
    data = as_table(data)
    if expected is None and "expected" in data.columns:
        expected = "expected"
    scorers = as_scorer(score, has_expected=expected is not None)
    check_score_names(list(scorers))
    cases = read_cases(data, input, expected, missing).repeated(int(repeats))
    runner = EvaluationRun("evaluate", steps, cases, scorers, shares=shares)
    runner.index = cases.index_of_rows
    return Evaluation(runner, cases.skipped)
