"""What `find_team` gives: every team's score and cost, the one that was picked, and how it then fared."""

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy
import pandas

from agentlab.core.checks import check_amount
from agentlab.core.step import Step
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.evaluation.reports import is_scripted, with_interval
from agentlab.lab.stats import mean_interval, paired_interval
from agentlab.lab.teams.answers import AnswerSheet, Column
from agentlab.lab.teams.candidates import Key, Team, all_teams
from agentlab.views.cards import markup
from agentlab.views.words.wording import count, money, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = [
    "kind",
    "members",
    "fallback",
    "score",
    "cost",
    "calls",
    "escalated",
    "failures",
    "picking",
    "held_out",
]
_DIGITS = 12  # so that equal sums, added in another order, are equal
_MOST_SHOWN = 12


class TeamSearch:
    """What `find_team` found: `.teams`, `.winner`, `.plot()`, and `.best()`, a pattern that is ready to run.

    `.evaluation` holds the agents' own answers and runs.
    """

    def __init__(
        self, evaluation: Evaluation, sheet: AnswerSheet, agents: Mapping[str, Step], key: Key, seed: int
    ) -> None:
        self.evaluation = evaluation
        self._sheet, self._agents, self._key = sheet, agents, key
        self._teams = {team.name: team for team in all_teams(list(agents))}
        # Copies of a row stay in one half and count once, or luck on one would pass for evidence.
        self._copies = numpy.bincount(sheet.questions)
        self._held_out = (
            numpy.random.default_rng(seed).permutation(len(self._copies)) >= len(self._copies) / 2
        )

    @functools.cached_property
    def teams(self) -> pandas.DataFrame:
        """One row for each single agent, vote and cascade, by name. The one that `.best()` gives is first.

        `score`, `cost` and `calls` are means over all rows, and `escalated` counts the rows on which a
        cascade asked its `fallback`. `picking` is the score on the rows that order the table, and
        `held_out` the score on the others, which is the one to report. In these two, rows with the same
        input count as one. `failures` counts the picking rows on which the team had no score. `frontier`
        marks the teams that beat all cheaper ones on the picking rows.
        """
        table = pandas.DataFrame(
            map(self._row, self._teams.values()), pandas.Index(list(self._teams), name="team"), _COLUMNS
        )
        table = table.sort_values(
            ["picking", "failures", "cost", "calls"], ascending=[False, True, True, True], kind="stable"
        )
        price = table[_price_column(table)]
        return table.assign(frontier=price < price.cummin().shift(fill_value=math.inf))

    def _row(self, team: Team) -> tuple[Any, ...]:
        score, cost, calls, failed, escalated = self._sheet.outcome(team)
        distinct, picking = self._by_question(score), ~self._held_out
        held_out = distinct[self._held_out].mean() if self._held_out.any() else math.nan
        return (
            team.kind, team.members, team.fallback, score.mean(), round(cost.mean(), _DIGITS), calls.mean(),
            escalated.sum(), failed[picking[self._sheet.questions]].sum(),
            round(distinct[picking].mean(), _DIGITS), held_out,
        )  # fmt: skip

    def _by_question(self, score: Column) -> Column:
        means: Column = numpy.bincount(self._sheet.questions, score) / self._copies
        return means

    def best(self, max_cost: float | None = None) -> Step:
        """The team that scored highest on the picking rows, as a pattern. Its `.name` is its row in `.teams`.

        max_cost: the most that a row may cost on average.

        Of equals it is the one that failed least, and then the cheapest. Whether it really beats one agent is
        for `.winner` and the card to say.

        >>> search.best(max_cost=0.002).run("What is 17 * 23?")
        """
        check_amount("max_cost", max_cost, zero=True)
        teams = self.teams
        if max_cost is not None:
            if unknown := self._unpriced():
                raise ValueError(
                    f"max_cost needs every agent's price, and none is recorded for {', '.join(unknown)}. "
                    "Give find_team cost={name: price}."
                )
            if teams.cost.min() > max_cost:
                raise ValueError(
                    f"No team costs at most {max_cost:g} a row. The cheapest is {teams.cost.idxmin()}, "
                    f"at {teams.cost.min():g}."
                )
            teams = teams[teams.cost <= max_cost]
        return self._teams[teams.index[0]].as_pattern(self._agents, self._key)

    @property
    def winner(self) -> str | None:
        """The name of the picked vote or cascade, if on the held-out rows it clearly beats every single agent."""
        picked: str = self.teams.index[0]
        if self._teams[picked].kind == "single":
            return None
        return picked if all(self._beats(picked, rival) for rival in self._agents) else None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw every team's held-out score against its cost, with the frontier.

        ax: the axes to draw on. By default a new figure's.

        >>> search.plot()
        """
        from agentlab.lab.teams.plot import plot_frontier

        teams, scripted = self.teams, is_scripted(self.evaluation._runner)
        _, *interval = self._estimate(teams.index[0])
        return plot_frontier(teams, _price_column(teams), interval, ax, scripted=scripted)

    def _unpriced(self) -> list[str]:
        return [name for name in self._agents if math.isnan(self.teams.cost[name])]

    def _beats(self, name: str, rival: str) -> bool:
        return self._gain(name, rival)[1] > 0

    def _held_out_scores(self, name: str) -> list[float]:
        return list(self._by_question(self._sheet.outcome(self._teams[name]).score)[self._held_out].tolist())

    def _estimate(self, name: str) -> tuple[float, float, float]:
        return self.teams.held_out[name], *mean_interval(self._held_out_scores(name))

    def _gain(self, name: str, rival: str) -> tuple[float, float, float]:
        difference = self.teams.held_out[name] - self.teams.held_out[rival]
        return difference, *paired_interval(self._held_out_scores(name), self._held_out_scores(rival))

    def _verdict(self) -> tuple[str, str]:
        """The headline, and the figures behind it."""
        if not self._held_out.any():
            return "One input is too few to compare teams.", "No row is left to test the best team on."
        picked = self.teams.index[0]
        figures = (
            f"{picked} did best on the {count(int((~self._held_out).sum()), 'picking row')}. On the "
            f"{count(int(self._held_out.sum()), 'held-out row')} it scores "
            f"{with_interval(self._estimate(picked), '.3f')}"
        )
        if self._teams[picked].kind == "single":
            caution = "A team that scores higher there may owe it to luck, since so many were tried."
            return "No team beats the best single agent.", f"{figures}. {caution}"
        # Where the best agent is beaten but another is not, that one is the reason.
        rivals = sorted(self._agents, key=lambda name: -self.teams.held_out[name])
        rival = next((name for name in rivals if not self._beats(picked, name)), rivals[0])
        figures += f", and its gain over {rival} alone is {with_interval(self._gain(picked, rival), '+.3f')}."
        if self.winner:
            return f"{picked} beats the best single agent.", figures
        return "The best team does not beat the best single agent by more than chance would.", figures

    def _shown(self) -> tuple[list[str], list[list[str]], list[str]]:
        """The headings and cells of the card's table, and the remarks below it."""
        teams = self.teams
        names = [
            *teams.index[teams.frontier][:_MOST_SHOWN],
            teams.index[teams.kind != "single"][0],
            *self._agents,
        ]
        head = ["", "picking", "held out (95% interval)", "calls a row", "cost a row", ""]
        cells = [
            [
                each.Index, f"{each.picking:.3f}", with_interval(self._estimate(each.Index), ".3f"),
                f"{each.calls:.2f}", money(None if math.isnan(each.cost) else each.cost), "frontier" * each.frontier,
            ]
            for each in teams[teams.index.isin(names)].itertuples()
        ]  # fmt: skip
        remarks = [
            f"All {len(teams):,} candidates are in .teams. A team on the frontier beat all cheaper ones on the "
            "picking rows, where its score is flattered by having been picked."
        ]
        if copies := int(self._copies.sum()) - len(self._copies):
            remarks.append(f"Rows with the same input count as one, which takes away {count(copies, 'row')}.")
        if unknown := self._unpriced():
            remarks.append(
                f"Calls stand in for cost, as no price is known for {', '.join(unknown)}. Give cost=."
            )
        return head, cells, [*remarks, *self._sheet.troubles, *self.evaluation._remarks()]

    def __repr__(self) -> str:
        head, cells, remarks = self._shown()
        table = pandas.DataFrame([row[1:] for row in cells], [row[0] for row in cells], head[1:])
        return printable("\n".join([*self._verdict(), table.to_string(), *remarks]))

    def _repr_html_(self) -> str:
        (headline, figures), (head, cells, remarks) = self._verdict(), self._shown()
        rows = ([*map(markup.esc, row[:-1]), markup.chips(filter(None, row[-1:]))] for row in cells)
        return markup.panel(
            markup.div(f"<b>{markup.esc(headline)}</b>", kind="name"),
            markup.div(markup.esc(figures)),
            markup.table(rows, "wnnnnt", head),
            *(markup.div(markup.dim(markup.esc(remark))) for remark in remarks),
        )


def _price_column(teams: pandas.DataFrame) -> str:
    return "cost" if teams.cost.notna().all() and teams.cost.any() else "calls"
