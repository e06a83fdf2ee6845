"""Running trials: the real pattern code on the virtual clock, in a thread that the caller can leave."""

import asyncio
import math
import random
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from agentlab.core.errors import AgentLabError, RunEndingError
from agentlab.core.input_copies import input_copy
from agentlab.core.interceptors import Interceptor
from agentlab.core.interface import StepInterface
from agentlab.core.launch import start_on
from agentlab.core.result import Result
from agentlab.core.run import Run
from agentlab.core.settings import Settings
from agentlab.core.step import Step
from agentlab.record.calls import Call
from agentlab.record.text import clip
from agentlab.record.writer import write
from agentlab.replay.experiments import ActOnce
from agentlab.replay.samples import Samples
from agentlab.replay.virtual_loop import VirtualLoop

T = TypeVar("T")


class HangError(AgentLabError):
    """A trial waits for a call that will never answer."""


class _NoPeople(Interceptor):
    def stand_in(self, call: Call, step: StepInterface, input: Any) -> None:
        if call.kind == "human":
            cast(VirtualLoop, asyncio.get_running_loop()).refuse(
                f"A simulation cannot ask {step.name!r}. Put a function in its place, or pass like= with "
                "runs in which they answered."
            )


@dataclass(frozen=True)
class Experiment:
    """All that fixes a trial, so that its record can be made again and need not be kept."""

    step: Step
    input: Any
    settings: Settings
    seed: int | str
    samples: Samples | None = None
    scorer: Step | None = None  # takes a function that gives a trial's result
    interceptors: Sequence[Interceptor] = ()
    actions: ActOnce = field(default_factory=ActOnce)
    _scores: dict[tuple[str | None, str | None], float] = field(default_factory=dict, init=False)

    def run(self, numbers: Iterable[int], read: Callable[[Result], T]) -> tuple[list[T], list[str]]:
        """`read(result)` for each of these trials, and warnings about time that the clock did not see."""
        loop = VirtualLoop()  # type: ignore[abstract]
        outcome: Future[list[T]] = Future()
        notes: list[str] = []

        def work() -> None:
            try:
                values = []
                with loop:
                    for number in numbers:
                        began, cpu = time.perf_counter(), time.thread_time()
                        values.append(read(self._trial(loop, number)))
                        loop.clock.trial_took(time.perf_counter() - began, time.thread_time() - cpu)
                outcome.set_result(values)
            except BaseException as error:
                outcome.set_exception(error)

        try:
            # The calling thread may run a loop already, as a notebook's does.
            threading.Thread(target=work, name="agentlab-simulation", daemon=True).start()
            done = False
            while not done:
                done = bool(wait([outcome], timeout=0.1).done)
                for note in loop.clock.unseen_time():
                    if note not in notes:
                        notes.append(note)
                        warnings.warn(note, stacklevel=4)
        finally:
            loop.interrupted = True
        return outcome.result(), notes

    def score(self, result: Result) -> float:
        """From inside `run`'s `read`. Each distinct output is scored once."""
        assert self.scorer is not None
        key = result.record.output, result.record.data
        if result.ok and key not in self._scores:
            loop = cast(VirtualLoop, asyncio.get_running_loop())
            scored = Experiment(self.scorer, lambda: result, self.settings, self.seed)._trial(loop, 0)
            if scored.error:
                scored.error.add_note(f"While simulate() scored the output {clip(str(result), 200)!r}.")
                raise scored.error
            self._scores[key] = scored.output
        return self._scores[key] if result.ok else 0.0

    def _trial(self, loop: VirtualLoop, number: int) -> Result:
        loop.rewind()
        loop.clock.random = random.Random(f"{self.seed}/{number}")
        run = Run(loop.clock, self.settings)
        chain = [*filter(None, [self.samples]), *self.interceptors, self.actions, _NoPeople()]
        result = start_on(run, self.step, input_copy(self.input), chain)
        write(result.record, simulated=True)
        loop.settle()
        while not run.root.ended:
            if not loop.advance():
                stuck = [call for call in result.record.walk() if call.frame is not None]
                stuck = [call for call in stuck if all(child.frame is None for child in call.children)]
                for call in stuck:
                    write(call, stuck=True)
                names = ", ".join(dict.fromkeys(call.name for call in stuck))
                run.root.cut("failed", HangError(f"It would wait for {names} for ever. Give it a timeout."))
            loop.settle()
        while self.actions.under_way and loop.advance():
            loop.settle()
        self.actions.forget_tasks()
        run.stopped = True
        if isinstance(result.error, AgentLabError):
            result.error.result = result
        if isinstance(result.error, RunEndingError | MemoryError) or not isinstance(
            result.error, Exception | None
        ):
            raise result.error
        return result


def seconds_of(result: Result) -> float:
    return math.inf if isinstance(result.error, HangError) else result.seconds
