"""The calls of an evaluation as tables: all of them, and one pattern's outputs by step."""

from collections.abc import Iterator
from typing import Any

import pandas

from agentlab.lab.cases import Case
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.tables import row_labels, table_index
from agentlab.record.calls import SUCCESSES, Call
from agentlab.replay.recorded_values import output_of
from agentlab.store.typed_values import NotRestorableError
from agentlab.views.tables import transcript_of, transcript_rows, typed_column


def _records(runner: EvaluationRun) -> Iterator[tuple[str, Case, Call, bool, bool]]:
    """Each with its pattern and case, whether a scorer made it, and whether an earlier evaluation did."""
    for name in runner.patterns:
        for case in runner.cases:
            answer = runner.answers.get((case.position, name))
            if (
                answer is None
                and (begun := runner.unfinished.get((case.position, name)))
                and begun.new == "all"
            ):
                yield name, case, begun.result.record, False, False
            elif answer is not None:
                yield name, case, answer.result.record, False, answer.new != "all"
                for each in answer.judging:
                    yield name, case, each.record, True, answer.new == "nothing"


def transcript(runner: EvaluationRun) -> pandas.DataFrame:
    placed, about = [], []
    for name, case, record, is_judging, is_earlier in _records(runner):
        rows = transcript_rows(record)
        placed += rows
        about += [(name, case, is_judging, is_earlier)] * len(rows)
    table, cases = transcript_of(placed), [case for _, case, *_ in about]
    table["reused"], table["edited"] = (
        [each.call.origin == origin for each in placed] for origin in ("reused", "edited")
    )
    # An answer that stands from the earlier evaluation has cost this one nothing.
    stands = pandas.Series([is_earlier for *_, is_earlier in about], dtype=bool)
    table.loc[stands, "attempts"] = 0
    table["reused"] = table.reused.astype(bool) | (stands & ~table.edited.astype(bool))
    table["edited"], table["cached"] = table.edited.astype(bool), table.cached | stands
    has_run = pandas.Series(
        [each.call.origin == "anew" or bool(each.call.marks.effect) for each in placed], dtype=bool
    )
    table["live"] = (table.attempts > 0) | (has_run & ~table.cached & ~table.edited)
    table["judging"] = pandas.Series([is_judging for _, _, is_judging, _ in about], dtype=bool)
    front = {
        "pattern": pandas.Series([name for name, *_ in about], dtype=table.agent.dtype),
        "row": row_labels(runner, cases),
        "occurrence": pandas.Series([case.occurrence for case in cases], dtype="int64"),
        "repeat": pandas.Series([case.repeat for case in cases], dtype="int64"),
    }
    if not any(case.occurrence for case in runner.cases):
        del front["occurrence"]
    return pandas.concat([pandas.DataFrame(front), table], axis=1)


def steps(runner: EvaluationRun, name: str) -> pandas.DataFrame:
    order: list[str] = []
    rows: list[dict[str, list[Any]]] = []
    for case in runner.cases:
        answer, outputs = runner.answers.get((case.position, name)), dict[str, list[Any]]()
        for each in transcript_rows(answer.result.record) if answer else ():
            outputs.setdefault(each.name, []).append(_output(each.call))
        rows.append(outputs)
        _add_in_order(order, list(outputs))
    columns = {}
    for step in order:
        cells = [row.get(step) for row in rows]
        is_repeated = any(len(cell) > 1 for cell in cells if cell)
        columns[step] = typed_column(cells if is_repeated else [cell and cell[0] for cell in cells])
    table = pandas.DataFrame(columns, index=range(len(rows)))
    if runner.repeats > 1:
        table.insert(0, "repeat", [case.repeat for case in runner.cases], allow_duplicates=True)
    return table.set_axis(table_index(runner, runner.cases))


def _output(call: Call) -> Any:
    if call.status not in SUCCESSES:
        return None
    try:
        return output_of(call) if call.exact_output else call.value
    except NotRestorableError:
        return call.value


def _add_in_order(order: list[str], names: list[str]) -> None:
    """A step on a route that no earlier row took comes before the steps that follow it."""
    if set(names) <= set(order):
        return
    at = len(order)
    for name in reversed(names):
        if name in order:
            at = order.index(name)
        else:
            order.insert(at, name)
