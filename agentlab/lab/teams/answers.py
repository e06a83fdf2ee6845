"""Each agent's one answer to each row, from which any team's outcome follows without a call."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy
from numpy.typing import NDArray

from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.teams.candidates import Key, Team
from agentlab.patterns._ballots import ballot
from agentlab.record.text import clip, describe

Column = NDArray[numpy.float64]  # a value for each row of the data

_ABSTAINS, _KEY_FAILS = -1, -2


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
        self._key_errors: list[str] = []
        numbers: dict[Hashable, int] = {}
        answered = rows.status.isin(["ok", "unscored"])
        blocs = [
            self._bloc(output, key, numbers) if ok else _ABSTAINS
            for output, ok in zip(rows.output, answered, strict=True)
        ]
        self._blocs = numpy.array(blocs).reshape(len(names), -1)
        self._same = (self._blocs[:, None] == self._blocs[None, :]) & (self._blocs >= 0)

    def _bloc(self, output: Any, key: Key, numbers: dict[Hashable, int]) -> int:
        try:
            vote = ballot(output if key is None else key(output), keyed=key is not None)
            return _ABSTAINS if vote is None else numbers.setdefault(vote, len(numbers))
        except Exception as error:
            self._key_errors.append(describe(error))
            return _KEY_FAILS

    @property
    def troubles(self) -> list[str]:
        if not self._key_errors:
            return []
        return [
            f"key raised an error on {len(self._key_errors):,} of {self._blocs.size:,} answers, which fails any "
            f"vote on them. Let it give None to abstain. The first: {clip(self._key_errors[0], 300)}"
        ]

    def outcome(self, team: Team) -> tuple[Column, Column, Column, NDArray[numpy.bool_]]:
        """On each row: the team's score, cost and calls, and whether its fallback was asked."""
        lines = [self.line[name] for name in team.members]
        cost, calls = self.costs[lines].sum(axis=0), self.calls[lines].sum(axis=0)
        if team.fallback is None:
            score = self._vote(lines) if len(lines) > 1 else self.scores[lines[0]]
            return score, cost, calls, numpy.zeros(len(score), bool)
        last, asked = self.line[team.fallback], ~self._same[lines[0], lines].all(axis=0)
        score = numpy.where(asked, self.scores[last], self.scores[lines[0]])
        return score, cost + numpy.where(asked, self.costs[last], 0), calls + asked * self.calls[last], asked

    def _vote(self, lines: list[int]) -> Column:
        """As `Consensus` votes: the earliest member of a largest bloc gives the answer."""
        sizes = self._same[numpy.ix_(lines, lines)].sum(axis=1, dtype=numpy.int8)
        speaker = sizes.argmax(axis=0)
        holds = sizes.any(axis=0) & (self._blocs[lines] != _KEY_FAILS).all(axis=0)
        return numpy.where(holds, self.scores[lines][speaker, numpy.arange(len(speaker))], 0.0)
