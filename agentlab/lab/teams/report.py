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
from agentlab.lab.teams.pairs import FEWEST_TO_LEARN, Pair, routers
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
        self,
        evaluation: Evaluation,
        sheet: AnswerSheet,
        agents: Mapping[str, Step],
        key: Key,
        pair: Pair | None,
    ) -> None:
        self.evaluation = evaluation
        self._sheet, self._agents, self._key = sheet, agents, key
        self._pair, self._held_out = pair, sheet.held_out
        teams = list(all_teams(list(agents)))
        if pair:
            teams += routers(sheet, pair)
            teams += [Team((pair.cheap, pair.cheap), pair.strong)] * (pair.cheap in sheet.again)
        self._teams = {team.name: team for team in teams}

    @property
    def held_out(self) -> pandas.Series:
        """Whether each row of the data was held out, on its index."""
        labels = pandas.Index(self.evaluation.rows.row[: len(self._sheet.questions)].tolist())
        return pandas.Series(self._held_out[self._sheet.questions], labels, name="held_out")

    @functools.cached_property
    def teams(self) -> pandas.DataFrame:
        """One row for each single agent, vote, cascade and router, by name. What `.best()` gives is first.

        `score`, `cost` and `calls` are means over all rows, and `escalated` counts the rows on which a
        cascade or a router asked its `fallback`. `picking` is the score on the rows that order the table, and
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
        (picking, weights), (held_out, held_weights) = self._halves
        return (
            team.kind, team.members, team.fallback, score.sum() / len(score),
            round(float(cost.sum()) / len(cost), _DIGITS), calls.sum() / len(calls),
            numpy.count_nonzero(escalated), numpy.count_nonzero(failed[picking]),
            round(float(score[picking] @ weights / weights.sum()), _DIGITS),
            round(float(score[held_out] @ held_weights / held_weights.sum()), _DIGITS) if len(held_out) else math.nan,
        )  # fmt: skip

    @functools.cached_property
    def _halves(self) -> list[tuple[Column, Column]]:
        """The picking and the held-out rows, with weights by which the copies of an input count as one."""
        questions = self._sheet.questions
        halves = (numpy.flatnonzero(self._held_out[questions] == is_held) for is_held in (False, True))
        return [(rows, 1 / self._sheet.copies[questions[rows]]) for rows in halves]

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

    def cheapest(self) -> Step:
        """The cheapest team that is as good as the best single agent on the picking rows, as a pattern.

        It may be that agent itself. The card says how the two compare on the held-out rows.

        >>> search.teams.loc[search.cheapest().name]
        """
        return self._teams[self._cheapest()[0]].as_pattern(self._agents, self._key)

    def _cheapest(self) -> tuple[str, str]:
        """With the single agent that it has to match."""
        teams = self.teams
        single = teams.index[teams.kind == "single"][0]
        as_good = teams[(teams.picking >= teams.picking[single]) | (teams.index == single)]
        return str(as_good[_price_column(teams)].idxmin()), single

    def _saving(self) -> list[str]:
        (name, single), column = self._cheapest(), _price_column(self.teams)
        price = self.teams[column]
        if not (self._held_out.any() and price[name] < price[single]):
            return []
        return [
            f"The cheapest that was as good as {single} on the picking rows is {name}, with "
            f"{price[name] / price[single]:.0%} of its {column}. On the held-out rows their difference is "
            f"{with_interval(self._gain(name, single), '+.3f')}."
        ]

    def _pair_remarks(self) -> list[str]:
        if self._pair is None:
            return []
        cheap, strong = self._pair
        remarks = [f"A router needs {FEWEST_TO_LEARN} picking rows to learn from, so none was tried."]
        remarks *= "router" not in self.teams.kind.array
        if cheap not in self._sheet.again:
            remarks.append(f"{cheap} was not sampled twice, since it does an action or asks a person.")
        elif not self.teams.escalated[Team((cheap, cheap), strong).name]:
            remarks.append(
                f"The two samples of {cheap} never disagreed. A higher temperature would let them."
            )
        return remarks

    @property
    def winner(self) -> str | None:
        """The name of the picked team, if on the held-out rows it clearly beats every single agent."""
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

        teams, scripted = self.teams, is_scripted(self.evaluation._runner_)
        _, *interval = self._estimate(teams.index[0])
        return plot_frontier(teams, _price_column(teams), interval, ax, scripted=scripted)

    def _unpriced(self) -> list[str]:
        return [name for name in self._agents if math.isnan(self.teams.cost[name])]

    def _beats(self, name: str, rival: str) -> bool:
        return self._gain(name, rival)[1] > 0

    def _held_out_scores(self, name: str) -> list[float]:
        return list(
            self._sheet.by_question(self._sheet.outcome(self._teams[name]).score)[self._held_out].tolist()
        )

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
            *teams.index[~teams.kind.duplicated()],
            self._cheapest()[0],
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
        if copies := len(self._sheet.questions) - len(self._held_out):
            remarks.append(f"Rows with the same input count as one, which takes away {count(copies, 'row')}.")
        if unknown := self._unpriced():
            remarks.append(
                f"Calls stand in for cost, as no price is known for {', '.join(unknown)}. Give cost=."
            )
        return (
            head,
            cells,
            [*remarks, *self._pair_remarks(), *self._sheet.troubles, *self.evaluation._remarks_()],
        )

    def __repr__(self) -> str:
        head, cells, remarks = self._shown()
        table = pandas.DataFrame([row[1:] for row in cells], [row[0] for row in cells], head[1:])
        return printable("\n".join([*self._verdict(), *self._saving(), table.to_string(), *remarks]))

    def _repr_html_(self) -> str:
        (headline, figures), (head, cells, remarks) = self._verdict(), self._shown()
        rows = ([*map(markup.esc, row[:-1]), markup.chips(filter(None, row[-1:]))] for row in cells)
        return markup.panel(
            markup.div(f"<b>{markup.esc(headline)}</b>", kind="name"),
            *(markup.div(markup.esc(each)) for each in (figures, *self._saving())),
            markup.table(rows, "wnnnnt", head),
            *(markup.div(markup.dim(markup.esc(remark))) for remark in remarks),
        )


def _price_column(teams: pandas.DataFrame) -> str:
    return "cost" if teams.cost.notna().all() and teams.cost.any() else "calls"
