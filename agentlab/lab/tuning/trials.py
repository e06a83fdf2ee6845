"""Candidates on one half of the table. Each is a rerun of those before it, and leaves the world alone."""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agentlab.core.step import Step
from agentlab.lab.cases import Case, Cases
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.evaluation.changes import Changes as NamedCalls
from agentlab.lab.evaluation.extending import next_run
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import Scorers, settle
from agentlab.lab.evaluation.tables import question_numbers, requests_of
from agentlab.lab.tuning.wishes import Changes
from agentlab.record.calls import Call
from agentlab.replay.experiments import BlockedError

_BLOCKED = f"{BlockedError.__name__}: "
_REMEMBERED = 6  # the latest trials, whose replies a new one may take


def halves(cases: Cases, seed: int) -> tuple[Cases, Cases]:
    """The rows that pick, and those that are held out. Rows with the same input stay together."""
    questions = question_numbers(case.input for case in cases).tolist()
    if (distinct := len(set(questions))) < 2:
        raise ValueError(
            "One input is too few: tune picks on some rows and tests on others. Give it more rows."
        )
    held_out = set(random.Random(seed).sample(range(distinct), distinct // 2))
    sides = Cases(), Cases()
    for case, question in zip(cases, questions, strict=True):
        sides[question in held_out].add(case.label, case.input, case.expected, case.row)
    return sides


def rerun_of(old: EvaluationRun, name: str, pattern: Step) -> EvaluationRun:
    new = next_run(old, {name: pattern}, NamedCalls(), None)
    new.hands_off = True
    return new


@dataclass(eq=False)
class Trial:
    """One candidate. `member` and `change` say how it differs from the choice at its time."""

    name: str
    pattern: Step
    changes: Changes = field(default_factory=dict)
    member: str | None = None
    change: str = "as given"
    answers: dict[int, Answer] = field(default_factory=dict)  # by the case's position
    paid: int = 0  # calls

    @property
    def calls(self) -> int:
        """As if it had run alone."""
        return sum(requests_of(answer.result.record)[0] for answer in self.answers.values())

    @property
    def blocks(self) -> list[str]:
        """For each row that would have started an action or asked a person, the reason."""
        errors = (answer.error or "" for answer in self.answers.values())
        return [error.removeprefix(_BLOCKED) for error in errors if error.startswith(_BLOCKED)]

    @property
    def errors(self) -> list[str]:
        errors = (answer.error for answer in self.answers.values())
        return [error for error in errors if error and not error.startswith(_BLOCKED)]


class Half:
    """Its figures have one entry for each input, since copies of a row are no further evidence."""

    def __init__(self, cases: Cases, scorers: Scorers, prices: Mapping[str, float]) -> None:
        self.cases, self._scorers, self._prices = cases, scorers, prices
        self.questions: list[int] = question_numbers(case.input for case in cases).tolist()
        self.size = len(set(self.questions))
        self.trials: list[Trial] = []

    def runner(
        self, trial: Trial, cases: Sequence[Case], pattern: Step, after: Trial | None
    ) -> EvaluationRun:
        """Without `after` it is an ordinary evaluation, which makes the record."""
        if after is None:
            return EvaluationRun(trial.name, {trial.name: pattern}, cases, self._scorers)
        known = dict.fromkeys([self.trials[0], *self.trials[-_REMEMBERED:]])
        whole = [each for each in known if each is not after and not self.lacking(each, cases)] + [after]
        old = EvaluationRun(trial.name, {each.name: each.pattern for each in whole}, cases, self._scorers)
        old.answers = {
            (case.position, each.name): each.answers[case.position] for each in whole for case in cases
        }
        return rerun_of(old, trial.name, pattern)

    async def run(self, trial: Trial, runner: EvaluationRun) -> None:
        if trial not in self.trials:
            self.trials.append(trial)
        try:
            await runner.arun_table()
        finally:
            runner.wind_up()
            trial.paid += runner.usage.calls
            trial.answers |= {
                position: answer
                for (position, name), answer in runner.answers.items()
                if name == trial.name and answer.grade.status != "unfinished"
            }
            grades = [answer.grade for each in self.trials for answer in each.answers.values()]
            settle([*grades, *(answer.grade for answer in runner.answers.values())])

    def lacking(self, trial: Trial, cases: Iterable[Case] | None = None) -> list[Case]:
        return [case for case in cases or self.cases if case.position not in trial.answers]

    def _by_input(self, figures: Mapping[int, float]) -> list[float]:
        groups = defaultdict(list)
        for position in sorted(figures):
            groups[self.questions[position]].append(figures[position])
        return list(map(statistics.fmean, groups.values()))

    def score_of(self, answer: Answer) -> float:
        return float(answer.grade.scores[next(iter(self._scorers))])

    def scores(self, trial: Trial) -> list[float]:
        return self._by_input({at: self.score_of(answer) for at, answer in trial.answers.items()})

    def successes(self, trial: Trial) -> list[float]:
        return self._by_input({at: answer.result.ok for at, answer in trial.answers.items()})

    def costs(self, trial: Trial) -> list[float]:
        """Without the calls of `unpriced` models."""
        return self._by_input(
            {
                at: sum(price or 0.0 for _, price in self._charges(answer.result.record))
                for at, answer in trial.answers.items()
            }
        )

    def unpriced(self, trial: Trial) -> set[str]:
        charges = (each for answer in trial.answers.values() for each in self._charges(answer.result.record))
        return {model for model, price in charges if price is None}

    def cost(self, trial: Trial) -> float:
        """Of a row."""
        return math.nan if self.unpriced(trial) else mean(self.costs(trial))

    def _charges(self, root: Call) -> Iterable[tuple[str, float | None]]:
        for call in root.walk():
            if call.marks.reports and not call.exchanges:
                yield call.model or call.name, call.cost
            for each in call.exchanges:
                if each.reply is not None:
                    model = each.model or ""
                    yield model, each.cost or self._prices.get(model, each.cost)

    def right_rows(self, trial: Trial) -> set[int]:
        """Those with full marks. Where scores are grades and not just right or wrong, the better half."""
        scores = {at: self.score_of(answer) for at, answer in trial.answers.items()}
        least = 1.0 if self.is_right_or_wrong(trial) else statistics.median_high(scores.values())
        lowest = -math.inf if self.is_right_or_wrong(trial) else min(scores.values())
        return {
            at
            for at, score in scores.items()
            if score >= least and score > lowest and not trial.answers[at].error
        }

    def is_perfect(self, trial: Trial) -> bool:
        return all(self.score_of(answer) == 1 for answer in trial.answers.values())

    def is_right_or_wrong(self, trial: Trial) -> bool:
        return all(self.score_of(answer) in (0, 1) for answer in trial.answers.values())


def mean(figures: Sequence[float]) -> float:
    return statistics.fmean(figures) if figures else math.nan
