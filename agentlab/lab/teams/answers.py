"""Each agent's one answer to each row, from which any team's outcome follows without a call."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.evaluation.scoring import failure_score
from agentlab.lab.evaluation.tables import question_numbers
from agentlab.lab.teams.candidates import Key, Team
from agentlab.patterns.voting import Ballot, ballot, blocs
from agentlab.record.text import clip, describe

Column = NDArray[Any]  # a value for each row of the data

_KEY_FAILS = Ballot(None)
_MOST_COUNTED = 100_000  # votes whose outcome is remembered


class Outcome(NamedTuple):
    score: Column
    cost: Column
    calls: Column
    failed: Column
    escalated: Column  # whether the team's fallback was asked


class AnswerSheet:
    """The arrays have a line for each agent and a column for each row of the data."""

    def __init__(self, evaluation: Evaluation, key: Key, prices: Mapping[str, float]) -> None:
        rows, names = evaluation.rows, list(evaluation.summary.index)
        self.line = {name: line for line, name in enumerate(names)}
        given = rows.pattern.map(dict(prices)).astype(float)
        # Scripted and local replies are recorded as free, and a price that is given holds for them too.
        cost = rows.cost.where((rows.cost > 0) | given.isna(), given)
        self.scores, self.costs, self.calls = (
            column.to_numpy(float).reshape(len(names), -1)
            for column in (rows.score, cost, rows.calls.clip(1))
        )
        width = self.scores.shape[1]
        self.questions = question_numbers(rows.input[:width]).to_numpy()
        self._failed = (rows.status != "ok").to_numpy().reshape(len(names), -1)
        self._failure_score = failure_score(rows.score[rows.status == "ok"])
        self._key_errors: list[str] = []
        answered = rows.status.isin(["ok", "unscored"])
        ballots = [
            self._ballot(output, key, question) if ok else None
            for output, question, ok in zip(rows.output, rows.input, answered, strict=True)
        ]
        # A vote depends only on who agrees with whom, so rows share a few kinds of ballot.
        kinds: dict[Ballot | None, int] = {}
        by_row = (_renumbered(ballots[row::width]) for row in range(width))
        self._cast = numpy.array([[kinds.setdefault(each, len(kinds)) for each in row] for row in by_row]).T
        self._kinds = list(kinds)
        self._counted: dict[tuple[int, ...], tuple[int, int]] = {}
        self._votes: dict[tuple[int, ...], NDArray[numpy.int8]] = {}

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

    def outcome(self, team: Team) -> Outcome:
        lines = [self.line[name] for name in team.members]
        cost, calls = self.costs[lines].sum(axis=0), self.calls[lines].sum(axis=0)
        rows, escalated = numpy.arange(len(cost)), numpy.zeros(len(cost), bool)
        if len(lines) == 1:
            return Outcome(self.scores[lines[0]], cost, calls, self._failed[lines[0]], escalated)
        speaker, votes = self._vote(tuple(lines))
        undecided = votes == 0
        if team.fallback is not None:
            last, escalated, undecided = self.line[team.fallback], votes < len(lines), escalated
            speaker = numpy.where(escalated, last, speaker)
            cost = cost + numpy.where(escalated, self.costs[last], 0)
            calls = calls + escalated * self.calls[last]
        score = numpy.where(undecided, self._failure_score, self.scores[speaker, rows])
        return Outcome(score, cost, calls, undecided | self._failed[speaker, rows], escalated)

    def _vote(self, lines: tuple[int, ...]) -> NDArray[numpy.int8]:
        """For each row, the line of the agent whose answer wins, and its votes: none if the vote fails."""
        if lines not in self._votes:
            if len(self._counted) > _MOST_COUNTED:
                self._counted.clear()
            rows = zip(*self._cast[list(lines)].tolist(), strict=True)
            counted = [self._counted.get(row) or self._count(row) for row in rows]
            winner, votes = zip(*counted, strict=True)
            self._votes[lines] = numpy.array([numpy.take(lines, winner), votes], numpy.int8)
        return self._votes[lines]

    def _count(self, cast: tuple[int, ...]) -> tuple[int, int]:
        ballots = [self._kinds[kind] for kind in cast]
        found = [] if _KEY_FAILS in ballots else blocs(ballots)
        return self._counted.setdefault(cast, (found[0][0], len(found[0])) if found else (0, 0))


def _renumbered(ballots: Sequence[Ballot | None]) -> tuple[Ballot | None, ...]:
    """The same ballots with the choices called 0, 1, 2 and so on."""
    numbers: dict[Hashable, int] = {}
    return tuple(
        each
        if each is None or each is _KEY_FAILS
        else Ballot(numbers.setdefault(each.choice, len(numbers)), each.unit, each.zeros)
        for each in ballots
    )
