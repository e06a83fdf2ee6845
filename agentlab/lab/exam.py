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
from agentlab.core.member import fan_out
from agentlab.core.record import Items
from agentlab.core.result import Result, derive
from agentlab.core.settings import snapshot
from agentlab.core.step import Step
from agentlab.core.structure import Structure
from agentlab.core.text import describe, to_data
from agentlab.lab.cases import Case, own_copy
from agentlab.lab.luck import RowLuck, fresh_seed
from agentlab.lab.scoring import Scorer
from agentlab.lab.workers import run_jobs, travels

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


class Exam(Step):
    """One run for all patterns. It goes row by row, so that a stopped run leaves rows that can be compared."""

    kind = "pattern"

    def __init__(
        self, name: str, patterns: Mapping[str, Step], cases: Sequence[Case], scorer: Scorer
    ) -> None:
        super().__init__(name=name)
        self.patterns, self.cases, self.scorer = patterns, cases, scorer
        self.answers: Answers = {}
        self.sitting = fresh_seed()

    def structure(self) -> Structure:
        return Structure.parallel(*self.patterns.values())

    async def execute(self, input: Any) -> Any:
        frame = current_frame()
        frame.call.items = Items(to_data([case.label for case in self.cases]))
        window = max(_WINDOW // len(self.patterns), frame.run.settings.max_concurrency)
        rows = ((_Row(self, position), case.input) for position, case in enumerate(self.cases))
        await fan_out(rows, window=window, items=range(len(self.cases)))

    def sit(self, executor: Executor | None) -> None:
        """Fill `answers`. Whatever ends it early, they hold the work that was finished."""
        if executor is None:
            self.run([case.input for case in self.cases])
            return
        size = min(math.ceil(len(self.cases) / _FEWEST_BATCHES), _LARGEST_BATCH)
        starts = range(0, len(self.cases), size)
        job = functools.partial(_sit_batch, self.name, self.patterns, self.scorer, self.sitting)
        batches = run_jobs(job, (self.cases[start : start + size] for start in starts), executor)
        with contextlib.closing(batches), _counter(self.name, len(self.cases)) as count:
            for start, (answers, ending) in zip(starts, batches, strict=True):
                self.answers |= {(start + at, name): answer for (at, name), answer in answers.items()}
                if ending:
                    raise ending
                count(start + size)


def _sit_batch(
    name: str, patterns: Mapping[str, Step], scorer: Scorer, sitting: str, cases: Sequence[Case]
) -> tuple[Answers, RunEndingError | None]:
    exam, ending = Exam(name, patterns, cases, scorer), None
    exam.sitting = sitting
    try:
        # In the background, or each thread of a pool would draw a live view of its own.
        exam.start([case.input for case in cases]).result()
    except RunEndingError as error:
        ending = error
    return {
        key: answer if travels(answer.output) else replace(answer, output=answer.result._call.value)
        for key, answer in exam.answers.items()
    }, ending


@contextlib.contextmanager
def _counter(name: str, total: int) -> Iterator[Any]:
    """A line of progress. The live view cannot see into other processes."""
    in_kernel, wanted = "ipykernel" in sys.modules, snapshot().progress
    stream = sys.stdout if in_kernel else sys.stderr
    shown = (in_kernel or bool(stream and stream.isatty())) if wanted is None else wanted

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

    def __init__(self, exam: Exam, position: int) -> None:
        self.exam, self.position = exam, position

    async def execute(self, input: Any) -> Any:
        names = list(self.exam.patterns)
        results = await fan_out((_Go(self.exam, self.position, name), input) for name in names)
        return dict(zip(names, results, strict=True))


class _Go(Step):
    kind = "pattern"

    def __init__(self, exam: Exam, position: int, name: str) -> None:
        self.exam, self.position, self.name = exam, position, name

    async def execute(self, input: Any) -> Any:
        exam = self.exam
        RowLuck(exam.cases[self.position].position, exam.sitting).applies_to(current_frame())
        result = await exam.patterns[self.name].arun(own_copy(input), raises=False)
        answer = exam.answers[self.position, self.name] = Answer(result, result.output)
        if not result.ok:
            answer.status, answer.score, answer.error = result._call.status, 0.0, result._call.error
            return derive(None, result)
        try:
            answer.score, answer.status = await exam.scorer(exam.cases[self.position], result), "ok"
        except (RunEndingError, MemoryError):
            raise
        except Exception as error:
            answer.status, answer.score, answer.error = "unscored", 0.0, describe(error)
        return result
