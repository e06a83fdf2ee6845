"""Errors, hangs, latency and shared outages, injected around any step."""

import asyncio
import contextlib
import copy
import inspect
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from agentlab.agents.agent import Agent, AgentTurn, Handoff
from agentlab.agents.tools.langchain import is_langchain_tool
from agentlab.agents.tools.tool import Tool
from agentlab.core.errors import ModelError, RunEndingError
from agentlab.core.frame import Frame, current_frame
from agentlab.core.functions import call_function
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.result import Result, derive, unwrap
from agentlab.core.step import Function, Step, StepLike, as_step
from agentlab.record.calls import Call
from agentlab.record.writer import shown_as_replayed, write
from agentlab.replay.cut_offs import pass_time
from agentlab.replay.draws import RandomSource, drawn_so_far
from agentlab.replay.earlier_runs import Replayer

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

    def _is_down_(self, frame: Frame, rng: random.Random) -> bool:
        drawn = drawn_so_far(frame)
        if self not in drawn:
            drawn[self] = (self._source.rng(frame) if self._source else rng).random() < self.rate
        return bool(drawn[self])


@dataclass(frozen=True, eq=False)
class Faults(Interceptor):
    error_rate: float
    hang_rate: float
    latency: Latency
    outage: Outage | None
    source: RandomSource
    wrong_rate: float = 0
    wrong: Any = None
    in_turn: bool = (
        False  # they strike inside an agent's turn, where its timeout applies and handoffs lead on
    )

    @cached_property
    def settings(self) -> str:
        latency = "a function" if callable(self.latency) else self.latency
        return f"{self.error_rate:g} {self.hang_rate:g} {self.wrong_rate:g} {latency} {self.outage}"

    @property
    def leaves_to_chance(self) -> bool:
        rates = self.error_rate, self.hang_rate, self.wrong_rate, self.outage.rate if self.outage else 0
        return callable(self.latency) or not {*rates} <= {0, 1}

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        if call.kind != "agent" if self.in_turn else isinstance(step, AgentTurn):
            return await proceed()
        frame = current_frame()
        replayer = frame.interceptors.find(Replayer) if frame.interceptors else None
        earlier = self.earlier_draw(call, replayer.unchanged_earlier(call)) if replayer else None
        fault, delay = earlier or self.draw(frame)
        write(call, draws=[*(call.marks.draws or ()), [self.settings, fault, delay]])
        if fault:
            write(call, injected=fault)
            if call.kind == "agent":
                step.describe_plan(call)  # the model is named even if it is never reached
            reused = earlier and call.kind != "function"
            with shown_as_replayed(call, "reused") if reused else contextlib.nullcontext():
                await self._strike(frame, fault, delay, replayer if earlier else None)
            write(call, seconds=call.marks.delay)  # a replayed reply adds its recorded time to this
        output = await proceed()
        if fault != "wrong" or isinstance(output, Handoff):
            return output
        return derive(await self.wrong_answer(unwrap(output)[0]), *[output] * isinstance(output, Result))

    async def _strike(self, frame: Frame, fault: str, delay: float, replayer: Replayer | None) -> None:
        call = frame.call
        if fault == "hang":
            await pass_time(frame, math.inf)
            await frame.run.loop.create_future()
        if delay:
            write(call, delay=call.marks.delay + delay)
            await (replayer.pass_time(frame, delay) if replayer else asyncio.sleep(delay))
            write(call, seconds=call.marks.delay)
        if fault in ("error", "outage"):
            raise self.error(fault, call.name)

    def earlier_draw(self, call: Call, earlier: Call | None) -> tuple[str | None, float] | None:
        """What these settings drew for the same call before."""
        if earlier is None:
            return None
        marks = earlier.marks
        if not any(
            each.marks.from_version_1 or (each.marks.simulated and not marks.draws)
            for each in earlier.lineage()
        ):
            own = (marks.draws or [])[len(call.marks.draws or ()) :][:1]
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
        if self.outage and self.outage._is_down_(frame, rng):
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


class _FunctionOrTool(Function):
    """A plain function, which as a tool keeps its parameters in what the model is told."""

    def tool_form(self) -> Step:
        tool = Tool(self.function, name=self.name, description=self.description)
        tool._interceptors_, tool._copied_from_ = self._interceptors_, Tool(self.function)
        return tool


def _copy_with(step: Step, faults: Faults) -> Step:
    """The same row and the same node, with the faults around its calls."""
    twin = copy.copy(step)
    own: dict[str, Any] = {
        "_interceptors_": (faults, *step._interceptors_),
        "_copied_from_": step._copied_from_ or step,
    }
    if not faults.in_turn:
        own["execute"] = step.execute  # whatever state it keeps stays with the original
    vars(twin).update(own, name=step.name)
    return twin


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
    if is_langchain_tool(step):
        inner: Step = Tool(step)
    else:
        inner = (
            _FunctionOrTool(step) if callable(step) and not isinstance(step, Step | type) else as_step(step)
        )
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
        in_turn=type(inner).execute is Agent.execute,
    )
    twin = _copy_with(inner, faults)
    Step.__init__(twin, name=name, description=description)
    return twin
