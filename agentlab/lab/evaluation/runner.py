"""Putting every case to every pattern, here or on workers, and keeping each answer as it comes."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from agentlab.core.errors import RunEndingError
from agentlab.core.frame import current_frame
from agentlab.core.member import run_members
from agentlab.core.result import Result, derive
from agentlab.core.settings import snapshot
from agentlab.core.step import Step
from agentlab.core.structure import Structure
from agentlab.lab.cases import Case, own_copy
from agentlab.lab.evaluation.scoring import Scorer
from agentlab.lab.faults.draws import RowDraws, fresh_seed
from agentlab.lab.workers import run_jobs, travels
from agentlab.record.calls import Items
from agentlab.record.host import in_kernel, wants_progress
from agentlab.record.text import describe, to_data

_WINDOW = 256  # answers under way at once, unless max_concurrency is higher
_FEWEST_BATCHES, _LARGEST_BATCH = 8, 64


@dataclass(slots=True)
class Answer:
    """One pattern's go at one case. `status` stays "unfinished" until it has its score."""

    result: Result
    output: Any
    status: str = "unfinished"
    score: float = math.nan
    error: str | None = None


Answers = dict[tuple[int, str], Answer]  # by the case's position and the pattern's name


class EvaluationRun(Step):
    """One run for all patterns. It goes row by row, so that a stopped run leaves rows that can be compared."""

    kind = "pattern"

    def __init__(
        self, name: str, patterns: Mapping[str, Step], cases: Sequence[Case], scorer: Scorer
    ) -> None:
        super().__init__(name=name)
        self.patterns, self.cases, self.scorer = patterns, cases, scorer
        self.answers: Answers = {}
        self.unseeded_salt = fresh_seed()

    def structure(self) -> Structure:
        return Structure.parallel(*self.patterns.values())

    async def execute(self, input: Any) -> Any:
        frame = current_frame()
        frame.call.items = Items(to_data([case.label for case in self.cases]))
        window = max(_WINDOW // len(self.patterns), frame.run.settings.max_concurrency)
        rows = ((_Row(self, position), case.input) for position, case in enumerate(self.cases))
        await run_members(rows, window=window, items=range(len(self.cases)))

    def collect(self, executor: Executor | None) -> None:
        """Fill `answers`. Whatever ends it early, they hold the work that was finished."""
        if executor is None:
            self.run([case.input for case in self.cases])
            return
        size = min(math.ceil(len(self.cases) / _FEWEST_BATCHES), _LARGEST_BATCH)
        starts = range(0, len(self.cases), size)
        job = functools.partial(_run_batch, self.name, self.patterns, self.scorer, self.unseeded_salt)
        batches = run_jobs(job, (self.cases[start : start + size] for start in starts), executor)
        with contextlib.closing(batches), _counter(self.name, len(self.cases)) as count:
            for start, (answers, ending) in zip(starts, batches, strict=True):
                self.answers |= {(start + at, name): answer for (at, name), answer in answers.items()}
                if ending:
                    raise ending
                count(start + size)


def _run_batch(
    name: str, patterns: Mapping[str, Step], scorer: Scorer, unseeded_salt: str, cases: Sequence[Case]
) -> tuple[Answers, RunEndingError | None]:
    runner, ending = EvaluationRun(name, patterns, cases, scorer), None
    runner.unseeded_salt = unseeded_salt
    try:
        # In the background, or each thread of a pool would draw a live view of its own.
        runner.start([case.input for case in cases]).result()
    except RunEndingError as error:
        ending = error
    return {
        key: answer if travels(answer.output) else replace(answer, output=answer.result.record.value)
        for key, answer in runner.answers.items()
    }, ending


@contextlib.contextmanager
def _counter(name: str, total: int) -> Iterator[Any]:
    """A line of progress. The live view cannot see into other processes."""
    stream, shown = sys.stdout if in_kernel() else sys.stderr, wants_progress(snapshot().progress)

    def show(line: str) -> None:
        if shown:
            print(f"\r{line:<60}\r", end="", file=stream, flush=True)

    def count(done: int) -> None:
        show(f"{name}: {min(done, total)} of {total} rows")

    count(0)
    try:
        yield count
    finally:
        show("")


class _Row(Step):
    kind = "group"
    name = "row"

    def __init__(self, runner: EvaluationRun, position: int) -> None:
        self.runner, self.position = runner, position

    async def execute(self, input: Any) -> Any:
        names = list(self.runner.patterns)
        results = await run_members((_Attempt(self.runner, self.position, name), input) for name in names)
        return dict(zip(names, results, strict=True))


class _Attempt(Step):
    kind = "pattern"

    def __init__(self, runner: EvaluationRun, position: int, name: str) -> None:
        self.runner, self.position, self.name = runner, position, name

    async def execute(self, input: Any) -> Any:
        runner = self.runner
        RowDraws(runner.cases[self.position].position, runner.unseeded_salt).applies_to(current_frame())
        result = await runner.patterns[self.name].arun(own_copy(input), raises=False)
        answer = runner.answers[self.position, self.name] = Answer(result, result.output)
        if not result.ok:
            answer.status, answer.score, answer.error = result.record.status, 0.0, result.record.error
            return derive(None, result)
        try:
            answer.score, answer.status = await runner.scorer(runner.cases[self.position], result), "ok"
        except (RunEndingError, MemoryError):
            raise
        except Exception as error:
            answer.status, answer.score, answer.error = "unscored", 0.0, describe(error)
        return result
