"""A runner's answers as the tables of an evaluation."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas

from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import SCORE
from agentlab.lab.stats import paired_interval, row_mean_interval
from agentlab.record.calls import FAILURES, Call
from agentlab.record.facts import fact
from agentlab.record.text import to_text
from agentlab.record.timing import unqueued_seconds
from agentlab.views.tables import noted_facts, recorded_cost, typed_column, typed_table

Estimate = tuple[float, float, float]  # a mean, and the ends of its 95% interval

_ROWS = {
    "pattern": None, "row": object, "input": object, "expected": object, "output": object, "score": "float64",
    "status": None, "error": None, "seconds": "float64", "calls": "Int64", "tokens": "Int64", "cost": "float64",
}  # fmt: skip
_ESTIMATES = ("score", "low", "high", "difference", "difference_low", "difference_high")
_TOTALS = {
    "rows": "int64", "failures": "int64", "unscored": "int64", "seconds": "float64", "seconds_p95": "float64",
    "calls": "int64", "tokens": "Int64", "cost": "float64", "skipped": "int64",
}  # fmt: skip


def score_columns(name: str) -> list[str]:
    """The columns of the summary that belong to one score."""
    return list(_ESTIMATES) if name == SCORE else [name, *(f"{name}_{part}" for part in _ESTIMATES[1:])]


def check_score_names(names: Sequence[str]) -> None:
    taken = {*_ROWS, *_ESTIMATES, *_TOTALS, "repeat", "occurrence"}
    for name in names[names[0] == SCORE :]:
        if not taken.isdisjoint(score_columns(name)):
            raise ValueError(f"A score cannot be named {name!r}, which is another column's name. Rename it.")
        taken.update(score_columns(name))


def requests_of(root: Call) -> tuple[int, int | None]:
    """The prompts that were sent, replayed or reported, and their tokens if every reply came with a count."""
    calls = [call for call in root.walk() if call.exchanges or call.marks.reports]
    counts = [
        (call.tokens_in, call.tokens_out)
        for call in calls
        if call.marks.reports or any(exchange.reply is not None for exchange in call.exchanges)
    ]
    tokens = None if (None, None) in counts else sum((sent or 0) + (got or 0) for sent, got in counts)
    return sum(call.marks.reports or len(call.exchanges) for call in calls), tokens


def _score(answer: Answer | None, name: str) -> float:
    return answer.grade.scores.get(name, math.nan) if answer else math.nan


def _outcome(answer: Answer | None, score: str) -> tuple[Any, ...]:
    if answer is None:
        return None, None, "unfinished", None, None, None, None, None
    call = answer.result.record
    spent = unqueued_seconds(call), *requests_of(call), recorded_cost(call)
    return answer.output, _score(answer, score), answer.grade.status, answer.error, *spent


def rows(runner: EvaluationRun) -> pandas.DataFrame:
    first = next(iter(runner.scorers))
    goes = [
        (name, case, runner.answers.get((case.position, name)))
        for name in runner.patterns
        for case in runner.cases
    ]
    cells = (
        (name, case.label, case.input, case.expected, *_outcome(answer, first)) for name, case, answer in goes
    )
    table = typed_table(cells, _ROWS)
    table["row"] = row_labels(runner, [case for _, case, _ in goes])
    for column in ("input", "expected", "output"):
        # As in `result.output`, a failure's is None, which only a column of objects can hold.
        if len(kinds := set(map(type, table[column]))) == 1 and kinds <= {str, int, float, bool}:
            table[column] = typed_column(table[column].tolist())
    for name in runner.scorers:
        if name != SCORE:
            table.insert(table.columns.get_loc("status"), name, [_score(answer, name) for *_, answer in goes])
    for column in ("repeat", "occurrence"):
        if any(numbers := [getattr(case, column) for _, case, _ in goes]):
            table.insert(2, column, numbers)
    records = [answer.result.record if answer else None for *_, answer in goes]
    facts = [noted_facts(record) if record else {} for record in records]
    columns = {"route": [record and fact(record, "route") for record in records]}
    columns |= {
        name: [each.get(name) for each in facts] for name in dict.fromkeys(n for each in facts for n in each)
    }
    for name, values in columns.items():
        while name in table.columns or name in ("repeat", "occurrence"):
            name = f"fact_{name}"
        table[name] = typed_column(values)
    return table


def table_index(runner: EvaluationRun, cases: Sequence[Case]) -> pandas.Index:
    """The table's own index, with its names and dtypes, at the rows of these cases."""
    if runner.index is None:
        return pandas.Index([case.label for case in cases], tupleize_cols=False)
    repeats = runner.repeats
    if repeats == 1 and cases is runner.cases:
        return runner.index.copy()
    return runner.index.take([case.position // repeats for case in cases])


def row_labels(runner: EvaluationRun, cases: Sequence[Case]) -> pandas.Series:
    """The column `row`. The labels of a MultiIndex are tuples."""
    return table_index(runner, cases).to_flat_index().to_series().reset_index(drop=True)


def of_pattern(rows: pandas.DataFrame, name: str) -> pandas.DataFrame:
    """By position, since the data's index labels may repeat."""
    return rows[rows.pattern == name].reset_index(drop=True)


def question_numbers(inputs: Iterable[Any]) -> pandas.Series:
    """A number for each input, from 0, which copies of an input share whatever their case and spacing."""
    numbers: dict[Any, int] = {}
    texts = (" ".join(to_text(each).casefold().split()) for each in inputs)
    return pandas.Series([numbers.setdefault(text, len(numbers)) for text in texts], dtype="int64")


def _row_means(samples: pandas.Series, repeats: int) -> pandas.Series:
    return samples.groupby(samples.index // repeats).mean().dropna()


def _distinct(means: pandas.Series, questions: pandas.Series | None) -> pandas.Series | None:
    """The mean for each input, where some rows are copies. A table of one input samples just that one."""
    if questions is None:
        return None
    distinct = means.groupby(questions[means.index]).mean()
    return distinct if 1 < len(distinct) < len(means) else None


def _widened(found: Estimate, distinct: Estimate, bounds: tuple[float, float]) -> Estimate:
    """Copies of a row are no further evidence, so the interval is as wide as that of the distinct rows."""
    mean, low, high = found
    shift = mean - distinct[0]
    return mean, max(min(low, distinct[1] + shift), bounds[0]), min(max(high, distinct[2] + shift), bounds[1])


def estimate(samples: pandas.Series, repeats: int, questions: pandas.Series | None = None) -> Estimate:
    """The mean of scores by position, with its interval. A row is the unit, however many samples it has.

    questions: the `question_numbers` of the rows.
    """
    means, scores = _row_means(samples, repeats), samples.dropna().tolist()
    found = means.mean(), *row_mean_interval(means.tolist(), scores)
    if (distinct := _distinct(means, questions)) is None:
        return found
    bounds = (0, 1) if set(scores) <= {0, 1} else (-math.inf, math.inf)
    return _widened(found, (distinct.mean(), *row_mean_interval(distinct.tolist(), scores)), bounds)


def gain(
    samples: pandas.Series, baseline: pandas.Series, repeats: int, questions: pandas.Series | None = None
) -> Estimate:
    """The mean difference on the rows that both have, with its interval."""

    def paired(own: pandas.Series, base: pandas.Series) -> Estimate:
        return (own - base).mean(), *paired_interval(own.tolist(), base.tolist())

    own, base = _row_means(samples, repeats).align(_row_means(baseline, repeats), join="inner")
    if (distinct := _distinct(own, questions)) is None:
        return paired(own, base)
    bounds = (-1, 1) if {*own, *base} <= {0, 1} else (-math.inf, math.inf)
    return _widened(paired(own, base), paired(distinct, _distinct(base, questions)), bounds)


def _totals(own: pandas.DataFrame, repeats: int) -> tuple[Any, ...]:
    done = own[own.status != "unfinished"]
    return (
        (done.index // repeats).nunique(), done.status.isin(FAILURES).sum(), (done.status == "unscored").sum(),
        done.seconds.median(), done.seconds.quantile(0.95) if len(done) else math.nan,
        done.calls.sum(), done.tokens.sum(skipna=False), done.cost.sum(skipna=False),
    )  # fmt: skip


def _estimates(each: Sequence[pandas.DataFrame], name: str, repeats: int) -> pandas.DataFrame:
    questions = question_numbers(each[0].input[::repeats])
    cells = [
        (*estimate(own[name], repeats, questions), *gain(own[name], each[0][name], repeats, questions))
        for own in each
    ]
    table = pandas.DataFrame(cells, columns=score_columns(name), dtype="float64")
    table.iloc[0, 4:] = table.iloc[0, 3]  # the first pattern cannot differ from itself
    return table


def summary(rows: pandas.DataFrame, runner: EvaluationRun, skipped: int) -> pandas.DataFrame:
    each = [of_pattern(rows, name) for name in runner.patterns]
    first, *named = (
        _estimates(each, name, runner.repeats) for name in dict.fromkeys([SCORE, *runner.scorers])
    )
    totals = typed_table(((*_totals(own, runner.repeats), skipped) for own in each), _TOTALS)
    table = pandas.concat([first, totals, *named], axis=1)
    return table.set_axis(pandas.Index(list(runner.patterns), name="pattern"))


def flips(
    rows: pandas.DataFrame, names: tuple[str, str], score: str, runner: EvaluationRun
) -> pandas.DataFrame:
    repeats = runner.repeats
    # An answer without a score is not known to be wrong.
    a, b = (
        own[~own.status.isin(["unscored", "unfinished"])]
        for own in (of_pattern(rows, name) for name in names)
    )
    mean_a, mean_b = _row_means(a[score], repeats).align(_row_means(b[score], repeats), join="inner")
    differ = mean_a.index[(mean_a - mean_b).abs() > 1e-12]
    a_leads = (mean_a > mean_b)[differ]

    def shown(own: pandas.DataFrame, leads: pandas.Series) -> pandas.DataFrame:
        """Of a row's samples, the best where the pattern leads and else the worst."""
        by_row = own[score].groupby(own.index // repeats)
        return own.loc[by_row.idxmax()[differ].where(leads, by_row.idxmin()[differ])].set_axis(differ)

    a, b = shown(a, a_leads), shown(b, ~a_leads)
    table = a.filter(["row", "occurrence", "input", "expected"]).assign(
        better=a_leads.map({True: names[0], False: names[1]}),
        output_a=a.output, output_b=b.output, score_a=mean_a[differ], score_b=mean_b[differ],
    )  # fmt: skip
    if isinstance(runner.index, pandas.MultiIndex):  # with mere tuples it could not be joined to the data
        return table.drop(columns="row").set_axis(runner.index.take(differ.to_numpy("int64")))
    return table.set_index("row")
