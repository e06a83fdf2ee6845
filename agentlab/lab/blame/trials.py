"""The trials on one wrong run: making them, scoring them, and keeping count."""

import functools
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentlab.core.authoring import fan_out
from agentlab.core.errors import RunEndingError
from agentlab.core.input_copies import input_copy
from agentlab.core.result import Result, checked
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.scoring import SCORE, Judge, Scorer, grade
from agentlab.record.calls import SUCCESSES, Call
from agentlab.record.text import clip
from agentlab.replay.changes import Change, Changing, Point, Retracing
from agentlab.replay.draws import RowDraws, fresh_seed
from agentlab.replay.experiments import BlockedError

FULL_MARKS = 1.0
SELDOM = 0.4  # a change that mends the run less often than this may only have been lucky


class CannotBlameError(RunEndingError, ValueError):
    """The run or the arguments are not fit for a search. It ends the run, so that no other row is paid for."""


@dataclass(eq=False)
class Trial:
    result: Result
    changing: Changing
    mended: bool

    @property
    def blocked(self) -> str | None:
        return str(self.result.error) if isinstance(self.result.error, BlockedError) else None

    @functools.cached_property
    def is_certain(self) -> bool:
        """Whether another try would end the same, since nothing in it was left to chance."""
        if self.changing.change.anew and not self.blocked:
            return False
        ran = (call for call in self.result.record.walk() if call.origin not in ("reused", "edited"))
        return not any(
            call.attempts or call.origin == "cached" or call.marks.draws or call.marks.effect for call in ran
        )


@dataclass(eq=False)
class Experiment:
    """One change, with all its trials. `kind` is "anew", "label", "helper" or "truth"."""

    point: Point
    kind: str
    words: str
    change: Change
    trials: list[Trial] = field(default_factory=list)

    @property
    def mended(self) -> int:
        return sum(each.mended for each in self.trials)

    @property
    def blocked(self) -> int:
        return sum(each.blocked is not None for each in self.trials)

    @property
    def rate(self) -> float:
        return self.mended / max(len(self.trials) - self.blocked, 1)

    @property
    def proof(self) -> Trial | None:
        return next((each for each in self.trials if each.mended), None)


@dataclass
class Finding:
    """A culprit has an experiment and a proof. Calls that must change together have neither."""

    experiment: Experiment | None = None
    proof: Trial | None = None
    together: Sequence[Call] = ()
    may_be_luck: bool = False
    unchecked: str | None = None  # what blocked the trial of a call before the culprit

    @property
    def culprit(self) -> Call | None:
        return self.experiment.point.call if self.experiment else None

    @property
    def calls(self) -> Sequence[Call]:
        return [self.culprit] if self.culprit else self.together


class Trials:
    def __init__(self, step: Step, result: Result, case: Case, scorer: Scorer | None, tries: int) -> None:
        """Without a scorer, right means that the run does not fail."""
        self.step, self.result, self.case, self._scorer = step, result, case, scorer
        self.tries = tries
        self.experiments: list[Experiment] = []
        self.unscored: str | None = None  # why the scorer failed on the run itself
        self._verdicts: dict[tuple[str | None, str | None], bool] = {}
        self._salt = fresh_seed()
        # Below zero, so that seeded faults do not draw as in a row of an evaluation.
        self._draws = -(
            1 + zlib.crc32(f"{case.position} {result.record.input}".encode(errors="replace")) << 20
        )

    async def retrace(self) -> tuple[Retracing, Result, str | None]:
        """Rerun it with no change, which costs nothing. The text says where it does not go as recorded."""
        retracing, root = Retracing(), self.result.record
        again = await retracing.run(self.step, self.result, input_copy(self.case.input))
        if isinstance(again.error, BlockedError):
            return retracing, again, str(again.error)
        reached, later = {call.name for call in again.record.walk()}, retracing.later
        rows = (call for call in root.walk() if call.has_row and (call in later or call.name not in reached))
        differences = (_difference(call, later.get(call)) for call in rows)
        return retracing, again, next(filter(None, differences), None) or _difference(root, again.record)

    def take_as_wrong(self, result: Result) -> None:
        self._verdicts[result.record.output, result.record.data] = False

    async def is_right(self, result: Result) -> bool:
        if self._scorer is None or not result.ok:
            return result.ok
        # A judge is asked once for each answer, so that its whims cannot pass for a call's effect.
        key = result.record.output, result.record.data
        if isinstance(self._scorer, Judge) and key in self._verdicts:
            return self._verdicts[key]
        found = await grade({SCORE: self._scorer}, self.case, result)
        if not self.experiments:  # it is the run itself
            self.unscored = found.error
        right = found.status == "ok" and found.scores[SCORE] >= FULL_MARKS
        return self._verdicts.setdefault(key, right) if isinstance(self._scorer, Judge) else right

    def known(self, experiment: Experiment) -> Experiment:
        """The same experiment with the trials that it has had, if it was made before."""
        key = experiment.point, experiment.words
        return next((each for each in self.experiments if (each.point, each.words) == key), experiment)

    def left(self, experiment: Experiment) -> int:
        """How many more tries are worth making."""
        settled = any(trial.is_certain for trial in experiment.trials)
        return 0 if settled else self.tries - len(experiment.trials)

    async def try_further(self, experiment: Experiment) -> list[Trial]:
        """One try often settles it. After a failure, two are made at a time."""
        failed = bool(experiment.trials) and not experiment.mended
        return await self.make([experiment] * min(self.left(experiment), 1 + failed))

    async def complete(self, experiment: Experiment) -> None:
        await self.make([experiment] * self.left(experiment))

    async def make(self, experiments: Iterable[Experiment]) -> list[Trial]:
        """One trial for each, at the same time."""
        steps = []
        for experiment in experiments:
            if experiment not in self.experiments:
                self.experiments.append(experiment)
            self._draws -= 1
            steps.append(
                _TrialStep(self, experiment, RowDraws(self._draws, self._salt), input_copy(self.case.input))
            )
        for each in await fan_out((step, "") for step in steps):
            checked(each)
        return [step.trial for step in steps]


class _TrialStep(Step):
    kind = "group"
    name = "trial"
    trial: Trial

    def __init__(self, trials: Trials, experiment: Experiment, draws: RowDraws, input: Any) -> None:
        self.trials, self.experiment, self.draws, self.input = trials, experiment, draws, input

    async def execute(self, input: Any) -> None:
        trials, changing = self.trials, Changing(self.experiment.change, self.draws)
        result = await changing.run(trials.step, trials.result, self.input)
        self.trial = Trial(result, changing, await trials.is_right(result))
        self.experiment.trials.append(self.trial)


def _difference(call: Call, again: Call | None) -> str | None:
    """Between a recorded call and the same in a rerun without a change."""
    if call.was_cut_off:
        return None
    if again is None:
        return f"It never comes to {call.name!r}."
    if (again.status in SUCCESSES) != (call.status in SUCCESSES):
        return f"{call.name!r} ends as {again.status}, not as {call.status}."
    # An object without JSON has a text of its own making, which may hold its address.
    if again.output != call.output and " at 0x" not in (call.output or ""):
        return f"{call.name!r} gives {clip(again.output or '', 80)!r}, not {clip(call.output or '', 80)!r}."
    return None
