"""evaluate: is the team better than one agent, and at what cost?"""

import functools
import math
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from agentlab.core.checks import check_unique
from agentlab.core.result import Result
from agentlab.core.step import StepLike, as_step
from agentlab.lab.cases import Source, as_table, read_cases
from agentlab.lab.evaluation.reports import Report, is_scripted
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import as_scorer
from agentlab.lab.workers import check_executor
from agentlab.record.calls import FAILURES
from agentlab.record.text import clip
from agentlab.views.words.wording import clock, money

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


class Evaluation(Report):
    """What `evaluate` found: `.summary`, `.rows`, `.plot()`, and `.result(pattern, row)` for one run."""

    @functools.cached_property
    def rows(self) -> "pandas.DataFrame":
        """One row for each pattern and row of the data, with output, score, status, time and cost.

        `status` is "ok", "failed", "timeout", "unscored" (the scoring failed) or "unfinished".
        """
        from agentlab.lab.evaluation.tables import rows

        return rows(self._runner)

    @functools.cached_property
    def summary(self) -> "pandas.DataFrame":
        """One row for each pattern, by name.

        `score` is the mean, with its 95% interval from `low` to `high`. `difference` is the mean gain over
        the first pattern on the same rows, also with its interval. `seconds` is the median row's latency.
        `calls`, `tokens` and `cost` are totals as recorded, cached or not, and leave out the judge.
        """
        from agentlab.lab.evaluation.tables import summary

        return summary(self.rows, list(self._runner.patterns))

    def result(self, pattern: str, row: Any) -> Result:
        """The run of one pattern on the row with this index label, with its transcript and plots."""
        runner = self._runner
        for position, case in enumerate(runner.cases):
            if case.label == row and (position, str(pattern)) in runner.answers:
                return runner.answers[position, str(pattern)].result
        raise KeyError(f"{pattern!r} has no finished row {row!r}. See the columns pattern and row of .rows.")

    def plot(self, ax: "Axes | None" = None, *, against: str | None = None) -> "Axes":
        """Draw each pattern's score, with its interval, against what a row costs.

        against: "cost", "tokens", "calls" or "seconds". By default the first of these that is known
            for all patterns and is not zero throughout, so that free models can be compared too.
        """
        from agentlab.lab.evaluation.plot import plot_scores

        return plot_scores(self.summary, ax, against, scripted=is_scripted(self._runner))

    def _shown(self) -> "tuple[pandas.DataFrame, list[str]]":
        import pandas

        summary = self.summary
        table = pandas.DataFrame(
            [
                {
                    "score (95% interval)": _ranged(each.score, each.low, each.high, ".3f"),
                    "gain over the first": _ranged(
                        each.difference, each.difference_low, each.difference_high, "+.3f"
                    ),
                    "rows": each.rows,
                    "failures": each.failures,
                    "time a row": "" if math.isnan(each.seconds) else clock(each.seconds),
                    "calls": each.calls,
                    "tokens": "unknown" if pandas.isna(each.tokens) else f"{each.tokens:,}",
                    "cost": money(None if math.isnan(each.cost) else each.cost),
                }
                for each in summary.itertuples()
            ],
            index=list(summary.index),
        )
        table.iloc[0, 1] = ""
        remarks = [*self._troubles(*FAILURES), *self._troubles("unscored")]
        if unfinished := int((self.rows.status == "unfinished").sum()):
            remarks.append(f"It was stopped early: {unfinished} of {len(self.rows)} answers are not counted.")
        return table, remarks + ["Replies are scripted."] * is_scripted(self._runner)

    def _troubles(self, *statuses: str) -> list[str]:
        answers = self._runner.answers
        found = sorted(key for key, answer in answers.items() if answer.status in statuses)
        if not found:
            return []
        position, name = found[0]
        what = "could not be scored" if "unscored" in statuses else "failed"
        return [
            f"{len(found)} of {len(answers)} answers {what}, which counts as 0. The first is {name}, "
            f"row {self._runner.cases[position].label!r}: {clip(answers[found[0]].error or '', 300)}"
        ]


def _ranged(value: float, low: float, high: float, form: str) -> str:
    if math.isnan(value):
        return ""
    return f"{value:{form}}" + ("" if math.isnan(low) else f" ({low:{form}} to {high:{form}})")


def evaluate(
    patterns: Mapping[Any, StepLike],
    data: Any,
    input: Source = "input",
    expected: Source = None,
    score: Any = "exact",
    executor: Executor | None = None,
    *,
    missing: str = "error",
) -> Evaluation:
    """Run several patterns over one table, and compare their scores and costs.

    `evaluate({"alone": agent, "team": panel}, df, input="question", expected="answer").summary`

    patterns: steps by name. The first is the baseline from which the others' differences are taken.
    data: a DataFrame or a list of dicts. Its rows run concurrently, within the configured limits.
    input, expected: a column's name, a template such as "Rate {text}", or a function of the row.
        By default they are the columns of those names; a judge can do without `expected`.
    score: "exact" (equal text, give or take surrounding space), a function of (output, expected) that
        gives a truth value or a number, or a judge: a step that says "correct", "incorrect" or a number.
    executor: a `concurrent.futures.Executor`, such as Dask's, to spread the rows over.
    missing: what to do with a missing cell that is needed: "error", "skip" the row, or make it "blank".

    A failed row is kept and scores 0. An interrupt, a `BudgetError` or a `CacheMissError` ends it all;
    `last_evaluation()` then has the finished rows, and with `configure(cache=...)` a second go resumes.
    """
    if not isinstance(patterns, Mapping):
        raise TypeError('patterns must be a dict from name to step, such as {"alone": agent, "team": panel}.')
    if not patterns:
        raise ValueError("patterns is empty. Give at least one, as in {'alone': agent}.")
    check_unique("Patterns", map(str, patterns))
    check_executor(executor)
    steps = {str(name): as_step(pattern) for name, pattern in patterns.items()}
    data = as_table(data)
    if expected is None and "expected" in data.columns:
        expected = "expected"
    scorer = as_scorer(score, has_expected=expected is not None)
    evaluation = Evaluation(
        EvaluationRun("evaluate", steps, read_cases(data, input, expected, missing), scorer)
    )
    evaluation._fill(executor)
    for trouble in evaluation._troubles("unscored"):
        warnings.warn(trouble, stacklevel=2)
    return evaluation
