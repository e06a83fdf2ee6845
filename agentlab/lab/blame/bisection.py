"""Bisecting a run: for the last call from which it comes right by itself, or the first up to which help mends it."""

from collections.abc import Callable, Sequence

from agentlab.lab.blame.odds import Odds
from agentlab.lab.blame.suspects import Suspects
from agentlab.lab.blame.trials import SELDOM, Experiment, Finding, Trial, Trials
from agentlab.record.calls import SUCCESSES, Call
from agentlab.replay.changes import Change, Point, same_outcome

_SETTLED = 0.03  # the doubt at which it stops
_STEADY = 0.02  # the weight of a function that gave the same again, where a model's call has 1
_FAILED = 4.0  # and that of a call which failed


class Bisection:
    """A trial at a position changes that point and all that follow it in `points`."""

    def __init__(self, trials: Trials, points: Sequence[Point], weights: Sequence[float]) -> None:
        self._trials, self._points, self._odds = trials, points, Odds(weights)
        self._positions = {point: at for at, point in enumerate(points)}
        self._experiments: dict[int, Experiment] = {}
        # The trials that came right, by the first point that came out otherwise in each.
        self._mended: dict[int, list[tuple[Experiment, Trial]]] = {}

    def _experiment(self, points: Sequence[Point]) -> Experiment:
        raise NotImplementedError

    def _compared(self, trial: Trial) -> dict[Point, bool]:
        """The points that the trial changed, in order, and whether each came out otherwise."""
        raise NotImplementedError

    def _confirming(self, turn: int) -> list[int]:
        """The positions that get all their tries once the turning point is known."""
        return []

    async def find(self, *, patient: bool = False) -> Finding | None:
        """It goes on from the trials that it has made. `patient` takes a second look before it gives up."""
        while self._points and (at := self._next(patient)) is not None:
            await self._probe(at)
        if not self._mended:
            return None
        turn = self._turn()
        finding = await self._prove(turn)
        # Two errors may have cancelled by luck, which would hide an earlier culprit.
        if not finding.culprit and (earlier := [at for at in self._mended if at < turn]):
            other = await self._prove(max(earlier))
            if other.culprit:
                finding, turn = other, max(earlier)
        right, wrong = (sum(counts[: turn + 1]) for counts in (self._odds.right, self._odds.wrong))
        finding.may_be_luck = self._odds.chances()[0] > _SETTLED or right < SELDOM * (right + wrong)
        return finding

    def _turn(self) -> int:
        return max(self._mended, key=self._odds.chances()[1].__getitem__)

    def _left(self, at: int) -> int:
        experiment = self._experiments.get(at)
        return self._trials.left(experiment) if experiment else self._trials.tries

    def _next(self, patient: bool) -> int | None:
        doubts, tries = self._odds.doubts(), self._trials.tries
        unsure = max(filter(self._left, range(len(self._points))), key=doubts.__getitem__, default=None)
        if not self._mended:
            if not self._experiments:
                return unsure
            if self._left(0):
                return 0
            # What does not come right with every point changed will not with fewer, unless it was blocked.
            if self._odds.wrong[0] < tries and unsure is not None and doubts[unsure] > _SETTLED:
                return unsure
            return next(filter(self._left, self._experiments), None) if patient else None
        if unsure is not None and doubts[unsure] > _SETTLED:
            return unsure
        turn = self._turn()
        once = [turn] * (sum(self._odds.right[: turn + 1]) < 2)  # which could be luck
        return next(filter(self._left, [*once, *self._confirming(turn)]), None)

    async def _probe(self, at: int) -> None:
        if at not in self._experiments:
            self._experiments[at] = self._experiment(self._points[at:])
        experiment = self._experiments[at]
        for trial in await self._trials.try_further(experiment):
            # One that left nothing to chance stands for all its tries.
            weight = self._trials.tries if trial.is_certain else 1
            compared = self._compared(trial)
            changed = [point for point, differs in compared.items() if differs]
            if trial.mended and changed:
                first = self._positions[changed[0]]
                self._odds.right[first] += weight
                self._mended.setdefault(first, []).append((experiment, trial))
                for point in compared.keys() - changed:
                    self._odds.clear(self._positions[point])
            elif not (trial.mended or trial.blocked):
                self._odds.wrong[at] += weight

    def _is_alone(self, point: Point, trial: Trial) -> bool:
        return list(self._compared(trial)) == [point]

    async def _prove(self, turn: int) -> Finding:
        """The turning point is the culprit if the run comes right when it alone is changed."""
        point, mended = self._points[turn], self._mended[turn]
        for experiment, trial in mended:
            if experiment.point == point and self._is_alone(point, trial):
                return Finding(experiment, trial)
        alone = self._experiment([point])
        while not alone.mended and self._trials.left(alone):
            await self._trials.try_further(alone)
        if alone.mended:
            return Finding(alone, alone.proof)

        def differing(trial: Trial) -> list[Call]:
            return list(
                dict.fromkeys(each.call for each, differs in self._compared(trial).items() if differs)
            )

        trial = min((trial for _, trial in mended), key=lambda each: len(differing(each)))
        if len(calls := differing(trial)) > 1:
            return Finding(together=calls)
        words = f"{alone.words}, with others that gave the same"
        credited = Experiment(point, alone.kind, words, trial.changing.change, [trial])
        self._trials.experiments.append(credited)
        return Finding(credited, trial)


class ByItself(Bisection):
    """All calls from some point on are made anew."""

    def __init__(self, trials: Trials, points: Sequence[Point], suspects: Suspects) -> None:
        self._steady = set(filter(suspects.is_steady, points))
        weights = [_STEADY if each in self._steady else _weight(each.call) for each in points]
        super().__init__(trials, points, weights)

    def _experiment(self, points: Sequence[Point]) -> Experiment:
        alone = self._steady.issuperset(points[1:])
        return Experiment(
            points[0], "anew", "anew" if alone else "anew, with all later calls", Change(points)
        )

    def _compared(self, trial: Trial) -> dict[Point, bool]:
        redrawn = trial.changing.redrawn().items()
        return {point: differs for point, differs in redrawn if differs or point not in self._steady}

    def _confirming(self, turn: int) -> list[int]:
        """Nobody is accused before the calls after it have had their chance."""
        later = range(turn + 1, len(self._points))
        return [at for at in later if not (at in self._odds.cleared or self._points[at] in self._steady)][:1]


class WithHelp(Bisection):
    """All calls up to some point get the true value or the helper's reply. The later ones are on their own."""

    def __init__(
        self, trials: Trials, calls: Sequence[Call], help: Callable[[Sequence[Call]], Change]
    ) -> None:
        self._help = help
        super().__init__(
            trials, [Point(call) for call in reversed(calls)], list(map(_weight, reversed(calls)))
        )

    def _experiment(self, points: Sequence[Point]) -> Experiment:
        change = self._help([point.call for point in points])
        kind = "truth" if points[0].call in change.outputs else "helper"
        words = f"{kind}, with help for all earlier calls" if points[1:] else kind
        return self._trials.known(Experiment(points[0], kind, words, change))

    def _compared(self, trial: Trial) -> dict[Point, bool]:
        change, later = trial.changing.change, trial.changing.later
        changed = {*change.outputs, *change.helped}
        return {
            point: not same_outcome(point.call, later[point.call])
            for point in self._points
            if point.call in changed and point.call in later
        }


def _weight(call: Call) -> float:
    return 1.0 if call.status in SUCCESSES else _FAILED
