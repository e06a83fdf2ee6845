"""The quorum behind `QuorumLab`: made-up or recorded members, under the settings of the sliders."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from agentlab.core.checks import check_count
from agentlab.core.frame import current_frame
from agentlab.core.result import Result
from agentlab.core.step import Step
from agentlab.lab.quorum.verdicts import MemberEnd, member_ends
from agentlab.lab.simulation.simulate import prepare
from agentlab.patterns.combinators import at_least
from agentlab.record.calls import Call
from agentlab.replay.faults import Outage, faulty
from agentlab.replay.samples import Sample, as_runs, draw, play

SPREAD = 0.5  # of the logarithm of the latency: one call in twenty takes over 2.3 times the median


@dataclass(frozen=True)
class Setup:
    proposers: int = 5
    min_success: int = 3
    error_rate: float = 0.2
    hang_rate: float = 0.0
    outage: float = 0.0
    latency: float = 3.0
    timeout: float | None = 10.0
    wait: str = "all"
    wrong_rate: float = 0.0


class _Member(Step):
    """Answers at once, or behaves as in one of its recorded calls."""

    def __init__(self, name: str, samples: list[Sample]) -> None:
        super().__init__(name=name)
        self.samples = samples

    async def execute(self, input: Any) -> Any:
        if not self.samples:
            return "a simulated answer"
        frame = current_frame()
        return await play(draw(self.samples, frame), frame)


def _like_quorums(result: Any, layer: int | None) -> list[Call]:
    """The first quorum that was lost, else the first, and all others of the same members."""
    if layer is not None:
        check_count("layer", layer)
    quorums = [
        call
        for run in as_runs(result, "QuorumLab")
        for call in run.record.walk()
        if call.tally and call.children and call.status != "planned" and layer in (None, call.tally.layer)
    ]
    if not quorums:
        raise ValueError(
            f"No layer {layer} ran here. See result.quorums for those that did."
            if layer
            else "This run has no quorum. Give a run of MoA, Consensus, at_least or race."
        )

    def cast(quorum: Call) -> list[str]:
        return [quorum.name, *(member.name for member in quorum.ordered_children())]

    first = next((each for each in quorums if each.tally and each.tally.held is False), quorums[0])
    return [first, *(each for each in quorums if each is not first and cast(each) == cast(first))]


class QuorumModel:
    def __init__(self, result: Any, layer: int | None, trials: int, seed: int) -> None:
        self.trials, self.seed = trials, seed
        self.name, self.start = "panel", Setup()
        self.recorded: list[_Member] = []
        self._latest: tuple[Setup, list[list[MemberEnd]]] | None = None
        if result is None:
            if layer is not None:
                raise ValueError(
                    "layer= picks a layer of a run. Give the run too: QuorumLab(result, layer=2)."
                )
            return
        quorums = _like_quorums(result, layer)
        calls = zip(*(quorum.ordered_children() for quorum in quorums), strict=True)
        self.recorded = [_Member(own[0].name, list(map(Sample.of, own))) for own in calls]
        self.name, rule = quorums[0].name, quorums[0].tally
        assert rule is not None
        self.start = Setup(len(self.recorded), rule.needed, 0.0, 0.0, 0.0, 0.0, rule.timeout, rule.wait)

    @property
    def scale(self) -> float:
        """The order of the times that matter, in seconds."""
        seconds = [sample.seconds for member in self.recorded for sample in member.samples]
        return max([*seconds, self.start.timeout or 0.0, 0.001])

    def _members(self, count: int) -> list[_Member]:
        if not self.recorded:
            return [_Member(f"proposer {number}", []) for number in range(1, count + 1)]
        uses: Counter[str] = Counter()
        members = []
        for member in itertools.islice(itertools.cycle(self.recorded), count):
            uses[member.name] += 1
            suffix = f"#{uses[member.name]}" if uses[member.name] > 1 else ""
            members.append(_Member(member.name + suffix, member.samples))
        return members

    def pattern(self, setup: Setup) -> Step:
        outage = Outage(setup.outage)
        members = [
            faulty(
                member,
                setup.error_rate,
                setup.hang_rate,
                lambda rng: setup.latency * rng.lognormvariate(0, SPREAD),
                outage,
                wrong_rate=setup.wrong_rate,
            )
            for member in self._members(setup.proposers)
        ]
        return at_least(setup.min_success, *members, timeout=setup.timeout, wait=setup.wait, name=self.name)

    def outcomes(self, setup: Setup) -> list[list[MemberEnd]]:
        """How each member ends in each trial when all are heard, from which every other rule follows."""
        patient = replace(setup, min_success=1, wait="all")
        if self._latest is None or self._latest[0] != patient:
            experiment = prepare(self.pattern(patient), "", self.seed, None)
            self._latest = (
                patient,
                experiment.run(range(self.trials), lambda trial: member_ends(trial.record))[0],
            )
        return self._latest[1]

    def sample(self, setup: Setup, number: int) -> Result:
        return prepare(self.pattern(setup), "", self.seed, None).run([number], lambda result: result)[0][0]
