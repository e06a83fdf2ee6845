"""An evaluation on an executor: rows travel in batches, and an interrupt loses no row that was finished."""

import contextlib
import functools
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentlab.core.budget import Budget
from agentlab.core.errors import RunEndingError
from agentlab.core.history import outside_history
from agentlab.core.settings import snapshot
from agentlab.lab.evaluation.answers import Answers, spent_on
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.workers import run_jobs, travels
from agentlab.record.host import in_kernel, wants_progress
from agentlab.record.usage import Usage
from agentlab.views.words import wording

_FEWEST_BATCHES, _LARGEST_BATCH = 8, 64
_TICK = 0.1  # seconds between a batch's looks at the shared folder
_PATIENCE = 3.0  # seconds that a stopped evaluation waits for the batches under way


@dataclass(frozen=True)
class _News:
    """What a batch has to tell."""

    answers: Answers
    unfinished: Answers = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)

    def add_to(self, runner: EvaluationRun) -> None:
        runner.unfinished |= {key: each for key, each in self.unfinished.items() if key not in runner.answers}
        runner.doubts |= self.doubts
        runner.add(self.answers)


@dataclass(frozen=True)
class _SharedFolder:
    """Where batches leave answers before they are back, since an executor gives only a job's last word.

    A worker on another machine does not see the folder, and only its finished batches are kept.
    """

    path: Path

    @contextlib.contextmanager
    def at_work(self) -> Iterator[bool]:
        """Marks a batch as under way, and says whether the folder can be seen from here."""
        marker = self.path / f"{os.urandom(8).hex()}.open"
        with contextlib.suppress(OSError):
            marker.touch()
        try:
            yield marker.exists()
        finally:
            marker.unlink(missing_ok=True)

    def leave(self, news: _News) -> None:
        import cloudpickle

        draft = self.path / f"{os.urandom(8).hex()}.draft"
        with contextlib.suppress(OSError):  # the batch itself still brings them
            draft.write_bytes(cloudpickle.dumps(news))
            draft.rename(draft.with_suffix(".answers"))

    @property
    def stopped(self) -> bool:
        return (self.path / "stop").exists() or not self.path.exists()

    def stop(self) -> None:
        (self.path / "stop").touch()

    def collect(self) -> list[_News]:
        import cloudpickle

        deadline = time.monotonic() + _PATIENCE
        with contextlib.suppress(KeyboardInterrupt):  # a second interrupt ends the wait, and loses nothing
            while any(self.path.glob("*.open")) and time.monotonic() < deadline:
                time.sleep(_TICK / 5)
        return [cloudpickle.loads(file.read_bytes()) for file in self.path.glob("*.answers")]


def run_in_batches(runner: EvaluationRun, executor: Executor, budget: Budget | None) -> None:
    """Fill `runner.answers`. Whatever ends it early, they hold the work that was finished."""
    cases, repeats = runner.cases, runner.repeats
    # A row's samples travel together, or a cache would give each of them the same reply.
    size = repeats * math.ceil(min(len(cases) / _FEWEST_BATCHES, _LARGEST_BATCH) / repeats)
    budget = None if budget is snapshot().budget else budget
    with (
        tempfile.TemporaryDirectory(prefix="agentlab-", ignore_cleanup_errors=True) as path,
        _counter(runner.name, len(cases) // repeats) as count,
    ):
        folder, rows, spent = _SharedFolder(Path(path)), 0, Usage()
        job = functools.partial(_run_batch, folder, budget)
        batches = (runner.part(cases[start : start + size]) for start in range(0, len(cases), size))
        try:
            with contextlib.closing(
                run_jobs(job, batches, executor, ordered=False, budget=budget)
            ) as outcomes:
                for news, ending in outcomes:
                    news.add_to(runner)
                    if ending:
                        raise ending
                    rows, spent = rows + size, spent_on(news.answers.values(), spent)
                    count(min(rows, len(cases)) // repeats, spent)
        except BaseException as error:
            # A used-up budget ends the other batches too, once the requests that they paid for are in.
            if not isinstance(error, RunEndingError):
                folder.stop()
            for news in folder.collect():
                news.add_to(runner)
            raise


def _run_batch(
    folder: _SharedFolder, budget: Budget | None, runner: EvaluationRun
) -> tuple[_News, RunEndingError | None]:
    told = {key for key, answer in runner.answers.items() if answer.grade.status != "unfinished"}
    answers: Answers = {}
    with folder.at_work() as shared:
        if shared and folder.stopped:
            return _News(answers), None
        # In the background, or each thread of a pool would draw a live view of its own.
        with outside_history():
            handle, ended = runner.start([case.input for case in runner.cases], budget=budget), False
        while not ended:
            try:
                ended = handle.wait(_TICK)
            except KeyboardInterrupt:  # a terminal and Jupyter send it to the workers too
                handle.cancel()
            if shared and folder.stopped:
                handle.cancel()
            news = _news(runner, told, ended)
            answers |= news.answers
            told.update(news.answers)
            if shared and (news.answers or news.unfinished):
                folder.leave(news)
    news = replace(news, answers=answers)
    try:
        handle.result()
    except RunEndingError as error:
        return news, error
    return news, None


def _news(runner: EvaluationRun, told: Container[tuple[int, str]], ended: bool) -> _News:
    """The further answers that will not change any more."""
    if ended:
        runner.wind_up()
    answers = {
        key: answer if travels(answer.output) else replace(answer, output=answer.result.record.value)
        for key, answer in runner.answers.copy().items()
        if key not in told and (ended or answer.grade.status != "unfinished")
    }
    return _News(answers, runner.unfinished, runner.doubts) if ended else _News(answers)


@contextlib.contextmanager
def _counter(name: str, total: int) -> Iterator[Callable[[int, Usage], None]]:
    """A line of progress. The live view cannot see into other processes."""
    stream, shown = sys.stdout if in_kernel() else sys.stderr, wants_progress(snapshot().progress)

    def show(line: str) -> None:
        if shown:
            print(f"\r{line:<72}\r", end="", file=stream, flush=True)

    def count(done: int, spent: Usage) -> None:
        figures = [
            wording.count(spent.calls, "call"),
            "cost unknown" if spent.cost is None else wording.money(spent.cost),
        ]
        show(" | ".join([f"{name}: {done} of {total} rows", *figures * bool(spent.calls)]))

    count(0, Usage())
    try:
        yield count
    finally:
        show("")
