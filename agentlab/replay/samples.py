"""`like=`: the calls of real runs, standing in for agents and for the decisions of models."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from agentlab.agents.agent import Agent, AgentTurn, as_recorded
from agentlab.agents.decision import Decision
from agentlab.core import errors
from agentlab.core.frame import Frame, current_frame
from agentlab.core.interceptors import Interceptor
from agentlab.core.interface import StepInterface
from agentlab.core.result import RecordViews
from agentlab.models.resolve import resolve
from agentlab.record.calls import SUCCESSES, Call, Origin
from agentlab.record.marks import Marks
from agentlab.record.recorded_errors import error_class, rebuild_error
from agentlab.record.timing import clock_seconds
from agentlab.record.writer import write


@dataclass(frozen=True, slots=True)
class Sample:
    """One recorded call. If it was `cut_off`, it would have taken longer than `seconds`."""

    seconds: float
    cut_off: bool
    value: Any
    text: str
    error: str | None
    model: str | None
    usage: tuple[int | None, int | None, float | None]
    marks: Marks
    origin: Origin = "sampled"

    @classmethod
    def of(cls, call: Call) -> "Sample":
        error = None if call.status in SUCCESSES else call.error
        return cls(
            clock_seconds(call),
            call.was_cut_off,
            call.value,
            call.output or "",
            error,
            call.model,
            _usage(call),
            call.marks,
            call.origin if call.origin in ("edited", "assumed") else "sampled",
        )

    def without_faults(self) -> "Sample | None":
        """What the agent itself did, if it was reached."""
        if not self.marks.injected:
            return self
        seconds = self.seconds - self.marks.delay
        if self.marks.injected != "latency" or (self.cut_off and seconds <= 0):
            return None
        marks = replace(self.marks, injected=None, delay=0.0)
        return replace(self, seconds=max(seconds, 0.0), marks=marks)


def _usage(call: Call) -> tuple[int | None, int | None, float | None]:
    """With that of the agents that it used as tools, since a stand-in calls none."""
    answered = [each for each in call.walk() if each.answered] or [call]

    def total(name: str) -> Any:
        figures = [getattr(each, name) for each in answered]
        return None if None in figures else sum(figures)

    return total("tokens_in"), total("tokens_out"), total("cost")


def as_runs(like: Any, taker: str = "like=") -> list[RecordViews]:
    runs = list(like) if isinstance(like, Iterable) and not isinstance(like, str) else [like]
    if not runs:
        raise ValueError(f"{taker} got an empty list. Give at least one result of a real run.")
    for run in runs:
        if not isinstance(run, RecordViews):
            raise TypeError(
                f"{taker} takes results or sessions, not a {type(run).__name__}. "
                "Open a saved run with agentlab.load(path)."
            )
    return runs


class _Series(dict[tuple[tuple[str, ...], Call | None], list[Sample]]):
    """What is left, in one trial, of the recorded series of decisions that each pattern follows."""


class Samples(Interceptor):
    """Agents are known by name, and decisions by their pattern's name and their routes."""

    def __init__(self, like: Any) -> None:
        self.agents: dict[str, list[Sample]] = {}
        self.decisions: dict[tuple[str, ...], list[list[Sample]]] = {}
        self.namesakes: set[str] = set()
        self.ended_early = False
        for run in as_runs(like):
            self._read(run.record)
        if not (self.agents or self.decisions):
            raise ValueError(
                "The runs in like= hold no call of an agent or a model. Functions need no stand-in, so leave "
                "like= out and give them their times with faulty(latency=...)."
            )
        self._without_faults = {
            name: [own for sample in samples if (own := sample.without_faults())]
            for name, samples in self.agents.items()
        }

    def _read(self, root: Call) -> None:
        actors: dict[str, int] = {}
        series: dict[tuple[Any, ...], list[Sample]] = defaultdict(list)
        self.ended_early |= root.status not in SUCCESSES
        for call in root.walk():
            ended_the_run = call.error and issubclass(error_class(call.error), errors.RunEndingError)
            if call.status == "planned" or ended_the_run:
                continue
            if call.kind in ("agent", "human"):
                self.agents.setdefault(call.name, []).append(Sample.of(call))
                if actors.setdefault(call.name, call.actor) != call.actor:
                    self.namesakes.add(call.name)
            elif call.kind == "decision" and call.model:
                series[call.parent, call.name, *(call.offered or ())].append(Sample.of(call))
        for (_, *key), samples in series.items():
            self.decisions.setdefault(tuple(key), []).append(samples)

    def stand_in(self, call: Call, step: StepInterface, input: Any) -> Awaitable[Any] | None:
        frame = current_frame()
        if isinstance(step, Decision):
            return self._decide(step, frame, input)
        if call.kind not in ("agent", "human"):
            return None
        actor = step.agent if isinstance(step, AgentTurn) else step
        # Faults that are injected now take the place of those injected then, and may come with a new name.
        known = self._without_faults if actor._interceptors_ else self.agents
        if samples := known.get(call.name) or known.get((actor._copied_from_ or actor).name):
            return self._answer(actor, frame, draw(samples, frame))
        return self._assume(actor, frame) if self.ended_early and isinstance(actor, Agent) else None

    async def _answer(self, actor: StepInterface, frame: Frame, sample: Sample) -> Any:
        value = await play(sample, frame)
        return (
            as_recorded(actor, value, sample.text, sample.marks.chosen or ())
            if isinstance(actor, Agent)
            else value
        )

    def _assume(self, agent: Agent, frame: Frame) -> Awaitable[Any] | None:
        """For an agent that the runs ended before: it answers, in the time that others took to."""
        model = resolve(agent.model, frame.run.settings)[0]
        answers = [
            each for own in self._without_faults.values() for each in own if not (each.error or each.cut_off)
        ]
        if model.scripted or agent._output_ or not answers:
            return None
        like = draw([each for each in answers if each.model == model.name] or answers, frame)
        text = f"(simulated: no reply of {agent.name} was recorded)"
        return play(
            Sample(like.seconds, False, text, text, None, model.name, (None,) * 3, Marks(), "assumed"), frame
        )

    def _decide(self, decision: Decision, frame: Frame, input: Any) -> Awaitable[Any] | None:
        key = (decision.name, *decision.routes)
        if key not in self.decisions or getattr(decision.owner, "classifier", "auto") != "auto":
            return None
        # A manager's decisions make sense only in their order, so one recorded series is followed.
        series, place = frame.run.state(_Series), (key, frame.call.parent)
        if place not in series:
            series[place] = list(frame.run.clock.random.choice(self.decisions[key]))
        left = series[place]
        sample = left.pop(0) if len(left) > 1 else left[0]
        replayed = copy.copy(decision)
        replayed.choose = lambda _: play(sample, frame)
        return replayed.execute(input)


def draw(samples: list[Sample], frame: Frame) -> Sample:
    """A call that was cut off goes on as one of those that lasted longer, if there are any."""
    rng = frame.run.clock.random
    sample = rng.choice(samples)
    while sample.cut_off and sample.marks.injected != "hang":
        longer = [each for each in samples if each.seconds > sample.seconds]
        if not longer:
            break
        sample = rng.choice(longer)
    return sample


async def play(sample: Sample, frame: Frame) -> Any:
    call, then = frame.call, sample.marks
    write(
        call, origin=sample.origin, model=sample.model, scripted=then.scripted, chosen=then.chosen,
        scores=then.scores, by=then.by, threshold=then.threshold, nearest=then.nearest, handed_over=then.handed_over,
        injected=then.injected or call.marks.injected, delay=then.delay or call.marks.delay,
    )  # fmt: skip
    if sample.cut_off:
        if sample.marks.injected != "hang":
            write(call, cut_off=sample.seconds)
        await frame.run.loop.create_future()
    await asyncio.sleep(sample.seconds)
    write(call, tokens_in=sample.usage[0], tokens_out=sample.usage[1], cost=sample.usage[2])
    if sample.error is not None:
        raise rebuild_error(sample.error)
    return sample.value if isinstance(sample.value, str) else copy.deepcopy(sample.value)
