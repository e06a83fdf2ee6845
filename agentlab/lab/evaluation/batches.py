"""An evaluation on an executor: rows travel in batches, and an interrupt loses no row that was finished."""

import contextlib
import functools
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from agentlab.core.errors import RunEndingError
from agentlab.core.history import outside_history
from agentlab.core.settings import snapshot
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.runner import Answers, EvaluationRun
from agentlab.lab.evaluation.scoring import Scorers
from agentlab.lab.workers import run_jobs, travels
from agentlab.record.host import in_kernel, wants_progress

_FEWEST_BATCHES, _LARGEST_BATCH = 8, 64
_TICK = 0.1  # seconds between a batch's looks at the shared folder
_PATIENCE = 3.0  # seconds that a stopped evaluation waits for the batches under way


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

    def leave(self, answers: Answers) -> None:
        import cloudpickle

        draft = self.path / f"{os.urandom(8).hex()}.draft"
        with contextlib.suppress(OSError):  # the batch itself still brings them
            draft.write_bytes(cloudpickle.dumps(answers))
            draft.rename(draft.with_suffix(".answers"))

    @property
    def stopped(self) -> bool:
        return (self.path / "stop").exists() or not self.path.exists()

    def stop(self) -> None:
        (self.path / "stop").touch()

    def collect(self) -> Answers:
        import cloudpickle

        deadline = time.monotonic() + _PATIENCE
        with contextlib.suppress(KeyboardInterrupt):  # a second interrupt ends the wait, and loses nothing
            while any(self.path.glob("*.open")) and time.monotonic() < deadline:
                time.sleep(_TICK / 5)
        parts = (cloudpickle.loads(file.read_bytes()) for file in self.path.glob("*.answers"))
        return {key: answer for part in parts for key, answer in part.items()}


def run_in_batches(runner: EvaluationRun, executor: Executor) -> None:
    """Fill `runner.answers`. Whatever ends it early, they hold the work that was finished."""
    cases, repeats = runner.cases, runner.repeats
    # A row's samples travel together, or a cache would give each of them the same reply.
    size = repeats * math.ceil(min(len(cases) / _FEWEST_BATCHES, _LARGEST_BATCH) / repeats)
    with (
        tempfile.TemporaryDirectory(prefix="agentlab-", ignore_cleanup_errors=True) as path,
        _counter(runner.name, len(cases) // repeats) as count,
    ):
        folder = _SharedFolder(Path(path))
        job = functools.partial(
            _run_batch, runner.name, runner.patterns, runner.scorers, runner.unseeded_salt, folder
        )
        batches = (cases[start : start + size] for start in range(0, len(cases), size))
        try:
            with contextlib.closing(run_jobs(job, batches, executor, ordered=False)) as outcomes:
                for answers, ending in outcomes:
                    runner.answers |= answers
                    if ending:
                        raise ending
                    count(len(runner.answers) // len(runner.patterns) // repeats)
        except BaseException as error:
            # A used-up budget ends the other batches too, once the requests that they paid for are in.
            if not isinstance(error, RunEndingError):
                folder.stop()
            runner.answers = folder.collect() | runner.answers
            raise


def _run_batch(
    name: str,
    patterns: Mapping[str, Step],
    scorers: Scorers,
    unseeded_salt: str,
    folder: _SharedFolder,
    cases: Sequence[Case],
) -> tuple[Answers, RunEndingError | None]:
    runner = EvaluationRun(name, patterns, cases, scorers)
    runner.unseeded_salt = unseeded_salt
    answers: Answers = {}
    with folder.at_work() as shared:
        if shared and folder.stopped:
            return answers, None
        # In the background, or each thread of a pool would draw a live view of its own.
        with outside_history():
            handle, ended = runner.start([case.input for case in cases]), False
        while not ended:
            try:
                ended = handle.wait(_TICK)
            except KeyboardInterrupt:  # a terminal and Jupyter send it to the workers too
                handle.cancel()
            if shared and folder.stopped:
                handle.cancel()
            news = _news(runner, answers, ended)
            answers |= news
            if shared and news:
                folder.leave(news)
    try:
        handle.result()
    except RunEndingError as error:
        return answers, error
    return answers, None


def _news(runner: EvaluationRun, known: Answers, ended: bool) -> Answers:
    """The further answers that will not change any more, by their position in the whole table."""
    return {
        key: answer if travels(answer.output) else replace(answer, output=answer.result.record.value)
        for (at, name), answer in runner.answers.copy().items()
        if (key := (runner.cases[at].position, name)) not in known
        and (ended or answer.grade.status != "unfinished")
    }


@contextlib.contextmanager
def _counter(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """A line of progress. The live view cannot see into other processes."""
    stream, shown = sys.stdout if in_kernel() else sys.stderr, wants_progress(snapshot().progress)

    def show(line: str) -> None:
        if shown:
            print(f"\r{line:<60}\r", end="", file=stream, flush=True)

    def count(done: int) -> None:
        show(f"{name}: {done} of {total} rows")

    count(0)
    try:
        yield count
    finally:
        show("")
