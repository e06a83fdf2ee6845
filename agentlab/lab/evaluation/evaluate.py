"""evaluate: is the team better than one agent, and at what cost?"""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from agentlab.core.checks import check_count, check_unique
from agentlab.core.step import StepLike, as_step
from agentlab.lab.cases import Source, as_table, read_cases
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import as_scorer
from agentlab.lab.workers import check_executor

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
) -> Evaluation:
    """Run several patterns over one table, and compare their scores and costs.

    patterns: steps by name. The first is the baseline from which the others' differences are taken.
    data: a DataFrame or a list of dicts. Its rows run concurrently, within the configured limits.
    input, expected: a column's name, a template such as "Rate {text}", or a function of the row.
        By default they are the columns of those names; a judge can do without `expected`.
    score: "exact" (the same text, number, truth value or date), a function of (output, expected) that
        gives a truth value or a number, or a judge: a step that says "correct", "incorrect" or a number.
        A dict of these gives several scores, each in columns of its name; the first is also `score`.
    executor: a `concurrent.futures.Executor`, such as Dask's, to spread the rows over.
    missing: what to do with a missing cell that is needed: "error", "skip" the row, or make it "blank".
    repeats: how many times each pattern answers each row. The intervals still count rows, not answers.

    A failed row is kept and scores 0, or twice the lowest score where answers score below 0.
    An interrupt, a `BudgetError` or a `CacheMissError` ends it all;
    `last_evaluation()` then has the finished rows, and with `configure(cache=...)` a second go resumes.

    >>> evaluate({"alone": agent, "team": panel}, df, input="question", expected="answer").summary
    """
    from agentlab.lab.evaluation.tables import check_score_names

    if not isinstance(patterns, Mapping):
        raise TypeError('patterns must be a dict from name to step, such as {"alone": agent, "team": panel}.')
    if not patterns:
        raise ValueError("patterns is empty. Give at least one, as in {'alone': agent}.")
    check_unique("Patterns", map(str, patterns))
    check_executor(executor)
    check_count("repeats", repeats)
    steps = {str(name): as_step(pattern) for name, pattern in patterns.items()}
    data = as_table(data)
    if expected is None and "expected" in data.columns:
        expected = "expected"
    scorers = as_scorer(score, has_expected=expected is not None)
    check_score_names(list(scorers))
    cases = read_cases(data, input, expected, missing).repeated(int(repeats))
    evaluation = Evaluation(EvaluationRun("evaluate", steps, cases, scorers), cases.skipped)
    evaluation._fill(executor)
    for trouble in evaluation._scoring_troubles():
        warnings.warn(trouble, stacklevel=2)
    return evaluation
