"""Who earns their place? Each member's own score, and the team's without it."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import pandas

from agentlab.core.budget import Budget
from agentlab.lab.evaluation.reports import with_remarks
from agentlab.lab.evaluation.reruns import LeaveOneOut, seats
from agentlab.lab.evaluation.scoring import SCORE, Grade, settle
from agentlab.lab.evaluation.tables import estimate, gain, question_numbers, requests_of
from agentlab.record.calls import Call
from agentlab.record.text import clip
from agentlab.views.tables import recorded_cost

_COLUMNS = ["alone", "without", "gain", "gain_low", "gain_high", "answers", "calls", "cost"]


class _Plot(pandas.plotting.PlotAccessor):  # type: ignore[misc]
    def __call__(self, *args: Any, **options: Any) -> Any:
        from agentlab.lab.evaluation.plot import plot_contributions

        table = self._parent
        if args or options.keys() - {"ax"} or not {*_COLUMNS} <= {*table.columns} or table.empty:
            return super().__call__(*args, **options)
        return plot_contributions(table, options.get("ax"))


class Contributions(pandas.DataFrame):  # type: ignore[misc]
    """One row for each member. A bare `.plot()` draws the gains; with arguments it is pandas' own."""

    @property
    def _constructor(self) -> "type[Contributions]":
        return Contributions

    @property
    def plot(self) -> _Plot:
        return _Plot(self)

    def _repr_html_(self) -> str:
        about, remarks = self.attrs, []
        if "oracle" in about:  # some of pandas' operations drop the attrs
            remarks.append(
                f"The team scores {about['score']:.3f}, and would score {about['oracle']:.3f} if the best "
                "answer were always picked." + " Replies are scripted." * about["scripted"]
            )
        remarks += [about["blocked"]] if "blocked" in about else []
        scores = dict.fromkeys(_COLUMNS[:5], 3)
        return with_remarks(pandas.DataFrame(self).round(scores).to_html(border=0), remarks)


def contributions(
    reruns: LeaveOneOut, name: str, repeats: int, budget: Budget | None, *, scripted: bool
) -> Contributions:
    calls: dict[str, list[Call]] = {}
    for answer in reruns.answers.values():
        for member, own in seats(answer.result.record).items():
            calls.setdefault(member, []).extend(own)
    if not calls:
        raise ValueError(
            f"No finished row of {name!r} has a quorum, so there is no member to leave out. Contributions are "
            "for Consensus, MoA, at_least and race. Otherwise evaluate the pattern with and without the step."
        )
    reruns.run_table(budget)
    rows = dict(sorted(reruns.grades.items()))
    settle(each for row in rows.values() for each in (row.team, *row.alone.values(), *row.without.values()))
    team = _scores({at: row.team for at, row in rows.items()})
    inputs = {case.position // repeats: case.input for case in reruns.cases}
    questions = question_numbers(inputs.values()).set_axis(list(inputs))
    alone, cells = [], []
    for member, own in calls.items():
        alone.append(_scores({at: row.alone[member] for at, row in rows.items() if member in row.alone}))
        tried = {at: row for at, row in rows.items() if member not in row.blocked}
        without = _scores({at: row.without.get(member, row.team) for at, row in tried.items()})
        costs = [recorded_cost(call) for call in own]
        cells.append((
            estimate(alone[-1], repeats)[0], estimate(without, repeats)[0],
            *gain(team[without.index], without, repeats, questions),
            len(alone[-1]), sum(requests_of(call)[0] for call in own),
            sum(math.nan if cost is None else cost for cost in costs),
        ))  # fmt: skip
    table = Contributions(cells, pandas.Index(list(calls), name="member"), _COLUMNS)
    best = pandas.concat(alone, axis=1).max(axis=1).reindex(team.index).fillna(team)
    table.attrs = {
        "pattern": name,
        "score": float(estimate(team, repeats)[0]),
        "oracle": float(estimate(best, repeats)[0]),
        "scripted": scripted,
    }
    if blocked := [reason for row in rows.values() for reason in row.blocked.values()]:
        table["blocked"] = [sum(member in row.blocked for row in rows.values()) for member in calls]
        table.attrs["blocked"] = (
            f"{len(blocked):,} reruns were blocked, and `without` and `gain` leave their rows out. {blocked[0]}"
        )
        warnings.warn(table.attrs["blocked"], stacklevel=3)
    grades = [each for row in rows.values() for each in (*row.alone.values(), *row.without.values())]
    if unscored := [each.error or "" for each in grades if each.status == "unscored"]:
        warnings.warn(
            f"{len(unscored):,} of {len(grades):,} answers could not be scored, which counts as a failure. "
            f"The first: {clip(unscored[0], 300)}",
            stacklevel=3,
        )
    if table.attrs["oracle"] == 0 < table.attrs["score"]:
        warnings.warn(
            "No member scores alone, although the team does. A member's answer is scored as it gave it, so if "
            "a later step takes the result out of the text, do that in score= instead.",
            stacklevel=3,
        )
    return table


def _scores(grades: Mapping[int, Grade]) -> pandas.Series:
    index = pandas.Index(list(grades), dtype="int64")
    return pandas.Series([each.scores[SCORE] for each in grades.values()], index, dtype="float64")
