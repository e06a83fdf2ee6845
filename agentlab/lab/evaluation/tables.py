"""An runner's answers as the tables of an evaluation."""

import math
from collections.abc import Sequence
from typing import Any

import pandas

from agentlab.lab.evaluation.runner import Answer, EvaluationRun
from agentlab.lab.stats import mean_interval, paired_interval
from agentlab.record.calls import FAILURES, Call
from agentlab.record.timing import unqueued_seconds
from agentlab.views.tables import _table, recorded_cost

_ROWS = {
    "pattern": None, "row": object, "input": object, "expected": object, "output": object, "score": "float64",
    "status": None, "error": None, "seconds": "float64", "calls": "Int64", "tokens": "Int64", "cost": "float64",
}  # fmt: skip
_SUMMARY = {
    "score": "float64", "low": "float64", "high": "float64", "difference": "float64",
    "difference_low": "float64", "difference_high": "float64", "rows": "int64", "failures": "int64",
    "unscored": "int64", "seconds": "float64", "seconds_p95": "float64", "calls": "int64", "tokens": "Int64",
    "cost": "float64",
}  # fmt: skip


def _requests(root: Call) -> tuple[int, int | None]:
    """The prompts that were sent or replayed, and their tokens if every reply came with a count."""
    calls = [call for call in root.walk() if call.exchanges]
    counts = [
        (call.tokens_in, call.tokens_out)
        for call in calls
        if any(exchange.reply is not None for exchange in call.exchanges)
    ]
    tokens = None if (None, None) in counts else sum((sent or 0) + (got or 0) for sent, got in counts)
    return sum(len(call.exchanges) for call in calls), tokens


def _outcome(answer: Answer | None) -> tuple[Any, ...]:
    if answer is None:
        return None, None, "unfinished", None, None, None, None, None
    call = answer.result.record
    spent = unqueued_seconds(call), *_requests(call), recorded_cost(call)
    return answer.output, answer.score, answer.status, answer.error, *spent


def rows(runner: EvaluationRun) -> pandas.DataFrame:
    cells = (
        (name, case.label, case.input, case.expected, *_outcome(runner.answers.get((position, name))))
        for name in runner.patterns
        for position, case in enumerate(runner.cases)
    )
    table = _table(cells, _ROWS)
    return table.assign(row=table.row.infer_objects())


def _summed(own: pandas.DataFrame, baseline: pandas.Series) -> tuple[Any, ...]:
    done = own[own.status != "unfinished"]
    paired = done.score[baseline[done.index].notna()]
    base = baseline[paired.index]
    gain = paired_interval(paired.tolist(), base.tolist())
    return (
        done.score.mean(), *mean_interval(done.score.tolist()), (paired - base).mean(), *gain,
        len(done), done.status.isin(FAILURES).sum(), (done.status == "unscored").sum(),
        done.seconds.median(), done.seconds.quantile(0.95) if len(done) else math.nan,
        done.calls.sum(), done.tokens.sum(skipna=False), done.cost.sum(skipna=False),
    )  # fmt: skip


def summary(rows: pandas.DataFrame, names: Sequence[str]) -> pandas.DataFrame:
    # By position, since the data's index labels may repeat.
    each = [rows[rows.pattern == name].reset_index(drop=True) for name in names]
    table = _table((_summed(own, each[0].score) for own in each), _SUMMARY)
    table.loc[0, ["difference_low", "difference_high"]] = table.difference[0]  # it cannot differ from itself
    return table.set_axis(pandas.Index(names, name="pattern"))
