"""Each agent's one answer to each row, from which any team's outcome follows without a call."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.evaluation.scoring import failure_score
from agentlab.lab.evaluation.tables import question_numbers
from agentlab.lab.teams.candidates import Key, Team, second_sample
from agentlab.patterns.voting import Ballot, ballot, blocs
from agentlab.record.text import clip, describe

Column = NDArray[Any]  # a value for each row of the data

_KEY_FAILS = Ballot(None)
_ABSTAINS, _FAILS = -1, -2


class Outcome(NamedTuple):
    score: Column
    cost: Column
    calls: Column
    failed: Column
    escalated: Column  # whether the team's fallback was asked


class AnswerSheet:
    """The arrays have a line for each agent and a column for each row of the data."""

    def __init__(
        self, evaluation: Evaluation, agents: Sequence[str], key: Key, prices: Mapping[str, float], seed: int
    ) -> None:
        rows = evaluation.rows
        names = list(rows.pattern.unique())
        self.line = {name: line for line, name in enumerate(names)}
        self.again = {name: again for name in agents if (again := second_sample(name, agents)) in self.line}
        prices = {**prices, **{again: prices[name] for name, again in self.again.items() if name in prices}}
        given = rows.pattern.map(dict(prices)).astype(float)
        # Scripted and local replies are recorded as free, and a price that is given holds for them too.
        cost = rows.cost.where((rows.cost > 0) | given.isna(), given)
        self.scores, self.costs, self.calls = (
            column.to_numpy(float).reshape(len(names), -1)
            for column in (rows.score, cost, rows.calls.clip(1))
        )
        width = self.scores.shape[1]
        self.inputs = rows.input[:width].tolist()
        self.questions = question_numbers(self.inputs).to_numpy()
        # Copies of a row stay in one half and count once, or luck on one would pass for evidence.
        self.copies = numpy.bincount(self.questions)
        self.held_out = numpy.random.default_rng(seed).permutation(len(self.copies)) >= len(self.copies) / 2
        self._needs: dict[object, Column] = {}
        self._failed = (rows.status != "ok").to_numpy().reshape(len(names), -1)
        self._failure_score = failure_score(rows.score[rows.status == "ok"])
        self._key_errors: list[str] = []
        answered = rows.status.isin(["ok", "unscored"])
        ballots = [
            self._ballot(output, key, question) if ok else None
            for output, question, ok in zip(rows.output, rows.input, answered, strict=True)
        ]
        self._ballots = [ballots[row::width] for row in range(width)]
        choices = numpy.array(list(map(_numbered, self._ballots))).T
        self._key_fails = choices == _FAILS
        self._same = (choices[:, None] == choices) & (choices >= 0)  # by agent, agent and row
        # Whether "18" votes with "$18" depends on who else votes, so these rows are counted one by one.
        self._disputed = [
            row
            for row, cast in enumerate(self._ballots)
            if len({each.unit for each in cast if each} - {""}) > 1
        ]
        self._latest: tuple[list[int], Outcome] | None = None

    def _ballot(self, output: Any, key: Key, question: Any) -> Ballot | None:
        try:
            return ballot(output if key is None else key(output), keyed=key is not None, question=question)
        except Exception as error:
            self._key_errors.append(describe(error))
            return _KEY_FAILS

    @property
    def troubles(self) -> list[str]:
        if not self._key_errors:
            return []
        return [
            f"key raised an error on {len(self._key_errors):,} of {self.scores.size:,} answers, which fails any "
            f"vote on them. Let it give None to abstain. The first: {clip(self._key_errors[0], 300)}"
        ]

    def by_question(self, score: Column) -> Column:
        """The mean for each input, in the order of `held_out`."""
        means: Column = numpy.bincount(self.questions, score) / self.copies
        return means

    def needs(self, need: Callable[[Any], float]) -> Column:
        if need not in self._needs:
            self._needs[need] = numpy.array(list(map(need, self.inputs)))
        return self._needs[need]

    def outcome(self, team: Team) -> Outcome:
        lines = [
            self.line[self.again[name] if name in team.members[:at] else name]
            for at, name in enumerate(team.members)
        ]
        if team.routing and team.fallback is not None:
            sent = self.needs(team.routing.need) > team.routing.threshold
            at = numpy.where(sent, self.line[team.fallback], lines[0]), numpy.arange(len(sent))
            return Outcome(self.scores[at], self.costs[at], self.calls[at], self._failed[at], sent)
        if len(lines) == 1:
            (line,) = lines
            never = numpy.zeros(len(self.inputs), bool)
            return Outcome(self.scores[line], self.costs[line], self.calls[line], self._failed[line], never)
        if self._latest is None or self._latest[0] != lines:  # a vote and its cascades come in a row
            self._latest = lines, self._vote(lines)
        vote = self._latest[1]
        if team.fallback is None:
            return vote._replace(escalated=numpy.zeros_like(vote.escalated))
        last, asked = self.line[team.fallback], vote.escalated
        return Outcome(
            numpy.where(asked, self.scores[last], vote.score),
            vote.cost + numpy.where(asked, self.costs[last], 0),
            vote.calls + asked * self.calls[last],
            numpy.where(asked, self._failed[last], vote.failed),
            asked,
        )

    def _vote(self, lines: list[int]) -> Outcome:
        """As `Consensus` votes. `escalated` marks the rows on which not all agree."""
        sizes = self._same[numpy.ix_(lines, lines)].sum(axis=1, dtype=numpy.int8)
        winner, votes = sizes.argmax(axis=0), sizes.max(axis=0)  # the earliest member of a largest bloc
        for row in self._disputed:
            if found := blocs([self._ballots[row][line] for line in lines]):
                winner[row], votes[row] = found[0][0], len(found[0])
        votes[self._key_fails[lines].any(axis=0)] = 0
        speaker = numpy.take(lines, winner), numpy.arange(len(winner))
        return Outcome(
            numpy.where(votes, self.scores[speaker], self._failure_score),
            self.costs[lines].sum(axis=0),
            self.calls[lines].sum(axis=0),
            (votes == 0) | self._failed[speaker],
            votes < len(lines),
        )


def _numbered(ballots: Sequence[Ballot | None]) -> list[int]:
    """The choices as 0, 1, 2 and so on."""
    numbers: dict[Hashable, int] = {}
    return [
        _ABSTAINS
        if each is None
        else _FAILS
        if each is _KEY_FAILS
        else numbers.setdefault(each.choice, len(numbers))
        for each in ballots
    ]
