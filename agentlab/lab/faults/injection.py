"""Errors, hangs, latency and shared outages, injected around any step."""

import asyncio
import copy
import inspect
import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from agentlab.agents.agent import Agent, _Handoff, _Turn
from agentlab.agents.tools.langchain import is_langchain_tool
from agentlab.agents.tools.tool import Tool, ToolSet
from agentlab.agents.tools.toolbox import as_tool
from agentlab.core.errors import ModelError, RunEndingError
from agentlab.core.frame import Frame, current_frame
from agentlab.core.functions import call_function
from agentlab.core.rerun import Rerun
from agentlab.core.rerun_timing import pass_time
from agentlab.core.result import Result, derive, unwrap
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.lab.faults.draws import RandomSource, drawn_so_far
from agentlab.record.calls import Call

Latency = float | Callable[[random.Random], float] | None


WRONG_ANSWER = "(an injected wrong answer)"


class InjectedError(ModelError):
    """A failure that `faulty` made up. It stands for a provider's, so the same handlers catch it."""


class LatencyError(RunEndingError, ValueError):
    """A `latency` function is broken, which must not pass for a member's failure."""


class FaultFunctionError(RunEndingError, ValueError):
    """The same for a `wrong` function."""


def _check_rate(name: str, rate: Any) -> None:
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
        raise ValueError(f"{name} must be a probability from 0 to 1, such as 0.2 for 20%, not {rate!r}.")


def check_seed(seed: object) -> None:
    if seed is not None and not isinstance(seed, Integral | str):
        raise TypeError(f"seed must be a whole number, not {seed!r}.")


def _is_seconds(value: Any) -> bool:
    return isinstance(value, float | Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


class Outage:
    """A failure that several steps share, as proposers on one provider do.

    rate: the share of the runs in which every call of these steps fails at once.
    seed: makes the sequence of outages repeat. Without one it follows the seeds of those steps.

    >>> down = Outage(0.1)
    >>> proposers = [faulty(agent, outage=down) for agent in agents]
    """

    def __init__(self, rate: float, seed: int | None = None) -> None:
        _check_rate("An outage's rate", rate)
        check_seed(seed)
        self.rate = rate
        self._source = None if seed is None else RandomSource(f"{seed}/outage")

    def __repr__(self) -> str:
        return f"Outage({self.rate:g})"

    def _is_down(self, frame: Frame, rng: random.Random) -> bool:
        drawn = drawn_so_far(frame)
        if self not in drawn:
            drawn[self] = (self._source.rng(frame) if self._source else rng).random() < self.rate
        return bool(drawn[self])


@dataclass(frozen=True, slots=True)
class Faults:
    error_rate: float
    hang_rate: float
    latency: Latency
    outage: Outage | None
    source: RandomSource
    wrong_rate: float = 0
    wrong: Any = None

    @property
    def settings(self) -> str:
        latency = "a function" if callable(self.latency) else self.latency
        return f"{self.error_rate:g} {self.hang_rate:g} {self.wrong_rate:g} {latency} {self.outage}"

    def earlier_draw(self, frame: Frame) -> tuple[str | None, float] | None:
        """In a rerun, what these settings drew for the same call before."""
        if frame.earlier is None or frame.fresh or not isinstance(frame.rerun, Rerun):
            return None
        marks = frame.earlier.marks
        if frame.rerun.knows_draws:
            own = (marks.draws or [])[len(frame.call.marks.draws or ()) :][:1]
            return next(((fault, delay) for settings, fault, delay in own if settings == self.settings), None)
        # The record holds only what struck. It stands if today's settings could have drawn it.
        rates = {"error": self.error_rate, "hang": self.hang_rate, "wrong": self.wrong_rate}
        rates["outage"] = self.outage.rate if self.outage else 0
        chance = rates.get(marks.injected or "", 1 - self.error_rate - self.hang_rate - self.wrong_rate)
        delay = marks.delay if callable(self.latency) else self.latency or 0.0
        fault = marks.injected if marks.injected in rates else "latency" if delay else None
        return (fault, 0.0 if fault in ("hang", "outage") else delay) if chance > 1e-9 else None

    async def wrong_answer(self, right: Any) -> Any:
        if self.wrong is None:
            return WRONG_ANSWER
        try:
            return (
                await call_function(self.wrong, right) if callable(self.wrong) else copy.deepcopy(self.wrong)
            )
        except Exception as error:
            raise FaultFunctionError(
                f"The function in wrong= raised {error!r}. It must turn the true output into a wrong one."
            ) from error

    def draw(self, frame: Frame) -> tuple[str | None, float]:
        """The next call's fault and delay. It draws alike at any rate, so two settings meet the same roll."""
        rng = self.source.rng(frame)
        roll, delay = rng.random(), self._delay(rng, frame.call.name)
        if self.outage and self.outage._is_down(frame, rng):
            return "outage", 0.0
        if roll < self.error_rate:
            return "error", delay
        if roll >= 1 - self.hang_rate:
            return "hang", 0.0
        if roll < self.error_rate + self.wrong_rate:
            return "wrong", delay
        return "latency" if delay else None, delay

    def _delay(self, rng: random.Random, name: str) -> float:
        if not callable(self.latency):
            return self.latency or 0.0
        remedy = "It must give seconds, as `lambda rng: rng.uniform(1, 5)` does."
        try:
            delay = self.latency(rng)
        except Exception as error:
            raise LatencyError(f"The latency function of {name} raised {error!r}. {remedy}") from error
        if not (isinstance(delay, float | Real) and math.isfinite(delay)):
            raise LatencyError(f"The latency function of {name} gave {delay!r}. {remedy}")
        return max(float(delay), 0.0)  # a bell curve's left tail

    def error(self, fault: str, name: str) -> InjectedError:
        setting = self.outage if fault == "outage" else f"error_rate={self.error_rate:g}"
        return InjectedError(f"{name} met an injected {fault} ({setting}).")


class Faulty(Step):
    """Works inside the wrapped step's own call, so that it is the same row and the same node."""

    def __init__(self, inner: Step, faults: Faults, function: Any = None) -> None:
        self.inner, self.faults, self._function = inner, faults, function
        self.name, self.description = inner.name, inner.description

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("__"):  # unpickling asks before there is one
            raise AttributeError(name)
        return getattr(self.inner, name)

    def __repr__(self) -> str:
        return f"faulty({self.inner!r})"

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.inner.kind

    def structure(self) -> Structure | None:
        return self.inner.structure()

    def graph_identity(self) -> object:
        return self.inner.graph_identity()

    def description_for_models(self) -> str:
        return self.description or self.inner.description_for_models()

    def accept_run_input(self, input: Any) -> Any:
        return self.inner.accept_run_input(input)

    def accept_edit(self, output: Any) -> Any:
        return self.inner.accept_edit(output)

    def describe_plan(self, call: Call) -> None:
        self.inner.describe_plan(call)

    def tool_form(self) -> Step:
        tool = as_tool(self._function or self.inner)
        if isinstance(tool, ToolSet):
            return _FaultyToolSet(tool, self.faults)
        if not isinstance(tool, Tool):
            return self
        tool = copy.copy(tool)
        tool.name, tool.description = self.name, self.description
        return _FaultyTool(tool, self.faults)

    async def execute(self, input: Any) -> Any:
        return await self._inject(self.inner, input)

    async def _inject(self, step: Step, input: Any) -> Any:
        frame = current_frame()
        call, trial = frame.call, frame.run.trial
        earlier = self.faults.earlier_draw(frame)
        fault, delay = earlier or self.faults.draw(frame)
        if not trial:
            call.marks.draws = [*(call.marks.draws or ()), [self.faults.settings, fault, delay]]
        if fault:
            call.marks.injected = fault
            if call.kind == "agent":
                self.describe_plan(call)  # the model is named even if it is never reached
            if earlier and call.kind != "function":
                call.cached = call.marks.reused = True
            if fault == "hang":
                await (pass_time(frame, math.inf) if frame.clock else frame.run.loop.create_future())
            if delay:
                call.marks.delay += delay
                await (pass_time(frame, delay) if earlier else asyncio.sleep(delay))
                call.seconds += delay  # a replayed row adds its recorded time to this
            if fault in ("error", "outage"):
                raise self.faults.error(fault, call.name)
            call.cached = call.marks.reused = False  # the step itself has the last word on that
        stand_in: Awaitable[Any] | None = (
            trial.stand_in(step, frame, input) if trial and trial.stand_in else None
        )
        output = await (stand_in or step.execute(input))
        if fault != "wrong" or isinstance(output, _Handoff):
            return output
        return derive(
            await self.faults.wrong_answer(unwrap(output)[0]), *[output] * isinstance(output, Result)
        )


class _FaultyAgent(Faulty, Agent):
    """Strikes inside the agent's turn, where its own timeout applies and handoffs still lead on."""

    inner: Agent

    async def execute(self, input: Any) -> Any:
        if self.inner.kind == "agent":
            return await self._inject(self.inner, input)
        return await Agent.execute(self, input)

    async def _answer(self, input: Any) -> Any:
        return await self._inject(_Turn(self.inner), input)


class _FaultyTool(Faulty, Tool):  # type: ignore[override]
    """Keeps the function's parameters in what the model is told."""


class _FaultyToolSet(Faulty, ToolSet):  # type: ignore[override]
    inner: ToolSet

    async def _offered(self) -> list[Tool]:
        return [_FaultyTool(each, self.faults) for each in await self.inner._offered()]

    def _guidance(self) -> str:
        return self.inner._guidance()


def faulty(
    step: StepLike,
    error_rate: float = 0,
    hang_rate: float = 0,
    latency: Latency = None,
    outage: Outage | None = None,
    seed: int | None = None,
    *,
    wrong_rate: float = 0,
    wrong: Any = None,
    name: str | None = None,
    description: str | None = None,
) -> Step:
    """The same step, but flaky, slow or wrong. The record marks each such call as injected.

    step: an agent, a pattern, a function or a tool.
    error_rate: the share of calls that fail, after the latency and without running the step.
    hang_rate: the share of calls that never answer. Only a timeout or a cancellation ends one.
    latency: seconds added to each call, or a function from a `random.Random` to seconds.
    outage: an `Outage`. Steps that share one go down together.
    seed: makes the sequence of calls repeat. It is mixed with the step's name, so that different
        members can take one seed. In `simulate`, the trial's draws take its place.
    wrong_rate: the share of calls that answer, but with `wrong` in place of their output.
    wrong: a value, or a function of the true output. By default a fixed text, so all wrong members agree.
    name, description: in place of the step's own.

    >>> faulty(agent, error_rate=0.2, latency=1.5)
    """
    inner = Tool(step) if is_langchain_tool(step) else as_step(step)
    _check_rate("error_rate", error_rate)
    _check_rate("hang_rate", hang_rate)
    _check_rate("wrong_rate", wrong_rate)
    if (total := error_rate + hang_rate + wrong_rate) > 1 + 1e-9:
        raise ValueError(
            f"error_rate, hang_rate and wrong_rate add up to {total:g}, but a call either fails, hangs or "
            "answers wrongly. Keep their sum at 1 or below."
        )
    if inspect.iscoroutinefunction(latency) or not (
        latency is None or callable(latency) or _is_seconds(latency)
    ):
        raise ValueError(
            f"latency must be seconds, or a function such as `lambda rng: rng.uniform(1, 5)`, not {latency!r}."
        )
    if not isinstance(outage, Outage | None):
        raise TypeError(
            f"outage must be an Outage that the steps share, such as Outage(0.1), not {outage!r}."
        )
    check_seed(seed)
    source = RandomSource(None if seed is None else f"{seed}/{name or inner.name}")
    faults = Faults(
        error_rate,
        hang_rate,
        latency if callable(latency) else float(latency or 0),
        outage,
        source,
        wrong_rate,
        wrong,
    )
    plain_agent = isinstance(inner, _FaultyAgent) or type(inner).execute is Agent.execute
    wrapper = (_FaultyAgent if plain_agent else Faulty)(inner, faults, step)
    Step.__init__(wrapper, name=name, description=description)
    return wrapper
