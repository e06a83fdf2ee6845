"""The search for one run's culprit.

First it asks from where the run still comes right by itself. If from nowhere, or only by luck, it gives calls
the true value, the helper's reply or another label, and takes the earliest that mends the run. Help also
displaces a call that mends the run only now and then, since that one may be guessing from a wrong input.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from agentlab.agents.agent import AgentTurn
from agentlab.agents.decision import Decision
from agentlab.core.result import Result
from agentlab.lab.blame.bisection import ByItself, WithHelp
from agentlab.lab.blame.suspects import Suspects, asks_a_model
from agentlab.lab.blame.trials import SELDOM, CannotBlameError, Experiment, Finding, Trials
from agentlab.record.calls import SUCCESSES, Call
from agentlab.record.places import Directory
from agentlab.record.text import capture, describe
from agentlab.replay.changes import Change, Point, Retracing, same_outcome

_MARGIN = 0.3  # by how much more often help for a model's call must mend the run, to displace a later culprit


class Search:
    _suspects: Suspects

    def __init__(self, trials: Trials, truth: Mapping[str, Any], helper: Any) -> None:
        self.trials, self.helper, self._truth = trials, helper, truth
        self.finding: Finding | None = None  # None until it is over
        self.misfit: str | None = None  # how the pattern differs from the record
        self.call: Call | None = None  # in which its trials are made
        self._true_values: dict[Call, Any] = {}
        self._cleared: set[Call] = set()  # they gave the true value

    async def prepare(self) -> Result | None:
        """All that costs nothing. Gives the run with its output as the pattern makes it, unless there is a misfit."""
        retraced, again, complaint = await self.trials.retrace()
        if complaint:
            self.misfit = (
                f"{self.trials.step.name!r} does not fit the record of this run. {complaint} Give the pattern as "
                "it was, with the same settings, or blame pattern.rerun(result), which fits."
            )
            return None
        self._suspects = Suspects(self.trials.result.record, retraced)
        self._read_truth(retraced)
        return again

    def _read_truth(self, retraced: Retracing) -> None:
        directory = Directory(self.trials.result.record)
        for name, value in self._truth.items():
            for call in directory.find(name):
                step = retraced.steps.get(call)
                try:
                    read = (
                        step.read_edit
                        if isinstance(step, Decision | AgentTurn)
                        else step and step.accept_edit
                    )
                    true = read(value) if read else value
                except Exception as error:
                    raise CannotBlameError(f"truth= does not fit {call.name!r}. {describe(error)}") from None
                if call.status in SUCCESSES and capture(true)[0].strip() == (call.output or "").strip():
                    self._cleared.add(call)
                else:
                    self._true_values[call] = value

    async def run(self) -> None:
        points = [point for point in self._suspects.points if point.call not in self._cleared]
        by_itself = ByItself(self.trials, points, self._suspects)
        finding = await by_itself.find()
        if finding is None or finding.may_be_luck:
            await self._try_guarded()
            helped = await self._with_help(self._suspects_despite(finding))
            if helped and not (finding and helped.may_be_luck):
                finding = helped
        elif finding.experiment:
            finding = await self._outdone_by_help(finding, finding.experiment) or finding
        self.finding = finding or await by_itself.find(patient=True) or Finding()

    async def _outdone_by_help(self, finding: Finding, own: Experiment) -> Finding | None:
        """An earlier call at which help mends the run more reliably than asking the culprit again."""
        calls = [call for call in self._suspects.calls if call not in self._cleared]
        earlier = list(filter(self._can_help, self._before(finding, calls)))
        if not earlier:
            return None
        await self.trials.complete(own)
        # A tool or a function that missed the true value is known to be wrong. A reply may differ only in words.
        margins = {call: _MARGIN if asks_a_model(call) else 0.0 for call in earlier}
        rivals = [call for call in earlier if own.rate + margins[call] < 1]
        helped = _if_firm(await self._with_truth_or_helper(rivals))
        if not (helped and helped.experiment):
            return None
        await self.trials.complete(helped.experiment)
        margin = margins.get(helped.experiment.point.call, _MARGIN)
        return helped if helped.experiment.rate > own.rate + margin else None

    def _suspects_despite(self, lucky: Finding | None) -> list[Call]:
        """Help at a later call says nothing against a finding, unless the same help fails at the calls it names."""
        calls = [call for call in self._suspects.calls if call not in self._cleared]
        if lucky is None or all(map(self._can_help, lucky.calls)):
            return calls
        return self._before(lucky, calls)

    def _before(self, finding: Finding | None, calls: Sequence[Call]) -> list[Call]:
        if finding is None:
            return list(calls)
        rank = self._suspects.rank
        last = max(rank[Point(call)] for call in finding.calls)
        return [call for call in calls if rank[Point(call)] < last]

    async def _try_guarded(self) -> None:
        """These are blocked at once, and so the answer can say what stood in the way."""
        told = {*self._true_values, *self._cleared}
        first = {each.call.name: each for each in reversed(self._suspects.guarded) if each.call not in told}
        await self.trials.make(Experiment(each, "anew", "anew", Change([each])) for each in first.values())

    async def _with_truth_or_helper(self, calls: Sequence[Call]) -> Finding | None:
        truths = [
            Experiment(Point(call), "truth", "truth", self._help([call]))
            for call in calls
            if call in self._true_values
        ]
        found = await self._earliest_that_mends(truths, None)
        earlier = list(filter(self._can_help, self._before(_if_firm(found), calls)))
        found = _firmer(await WithHelp(self.trials, earlier, self._help).find(), found)
        return await self._who_asked_wrongly(found) or found

    async def _who_asked_wrongly(self, found: Finding | None) -> Finding | None:
        """A tool that gives the true value for the helper's arguments is not to blame for its agent's."""
        tool = found.culprit if found else None
        if not (found and found.proof and tool and tool.is_tool and tool in self._true_values):
            return None
        agent = next((each for each in tool.lineage() if each is not tool and each.kind == "agent"), None)
        if agent is None or self.helper is None or not self._suspects.is_harmless(agent):
            return None
        helped = Experiment(Point(agent), "helper", "helper", Change(helped=[agent], helper=self.helper))
        (trial,), true = await self.trials.make([helped]), found.proof.changing.later.get(tool)
        uses = (each for each in trial.result.record.walk() if each.name == tool.name)
        if trial.mended and true and any(use.input != tool.input and same_outcome(use, true) for use in uses):
            return Finding(helped, trial)
        return None

    async def _with_help(self, calls: Sequence[Call]) -> Finding | None:
        """Each kind of help is tried only on the calls before the culprit that is known by then."""
        found = await self._with_truth_or_helper(calls)
        # Another label may only lead around the culprit, so a choice that the helper shares is left alone.
        shared = self._choices_of_helper() if _if_firm(found) else set()
        labels = [
            Experiment(Point(call), "label", f"label {label}", Change(outputs={call: output}))
            for call in self._before(_if_firm(found), calls)
            if call not in self._true_values and call not in shared
            for label, output in self._suspects.other_labels(call).items()
        ]
        found = _firmer(await self._earliest_that_mends(labels, _if_firm(found)), found)
        if found and found.experiment and found.experiment.kind != "truth":
            before = set(self._before(found, calls))
            tried = (each for each in self.trials.experiments if each.point.call in before)
            found.unchecked = next(
                (trial.blocked for each in tried for trial in each.trials if trial.blocked), None
            )
        return found

    def _choices_of_helper(self) -> set[Call]:
        """The recorded decisions that it made in the same way."""
        return {
            call
            for trial in (trial for each in self.trials.experiments for trial in each.trials)
            for call in trial.changing.change.helped
            if (later := trial.changing.later.get(call)) and call.marks.chosen is not None
            if later.status == "ok" and later.marks.chosen == call.marks.chosen
        }

    def _can_help(self, call: Call) -> bool:
        if call in self._true_values:
            return True
        return self.helper is not None and asks_a_model(call) and self._suspects.is_harmless(call)

    def _help(self, calls: Sequence[Call]) -> Change:
        outputs = {call: self._true_values[call] for call in calls if call in self._true_values}
        return Change(
            helped=[call for call in calls if call not in outputs], helper=self.helper, outputs=outputs
        )

    async def _earliest_that_mends(
        self, experiments: list[Experiment], rival: Finding | None
    ) -> Finding | None:
        """Each is one change alone. `rival` is a firm finding at a later call."""
        rank, trials = self._suspects.rank, self.trials

        def is_open(each: Experiment, leader: Experiment | None) -> bool:
            if not trials.left(each):
                return False
            if leader and rank[each.point] >= rank[leader.point]:
                return False
            # To displace a firm finding it must mend the run more often than not.
            return not (leader or rival) or len(each.trials) - each.mended <= trials.tries // 2

        leader = None
        while going := [each for each in experiments if is_open(each, leader)]:
            await trials.make(going)
            leader = next((each for each in experiments if _is_firm(each, trials.tries)), None)
        best = leader or max(experiments, key=lambda each: each.rate, default=None)
        return Finding(best, best.proof, may_be_luck=best is not leader) if best and best.mended else None


def _is_firm(experiment: Experiment, tries: int) -> bool:
    """Whether it mends the run too often for luck."""
    certain = any(trial.mended and trial.is_certain for trial in experiment.trials)
    return certain or (experiment.mended >= min(tries, 2) and experiment.rate > SELDOM)


def _if_firm(finding: Finding | None) -> Finding | None:
    return None if finding is None or finding.may_be_luck else finding


def _firmer(earlier: Finding | None, later: Finding | None) -> Finding | None:
    return _if_firm(earlier) or later or earlier
