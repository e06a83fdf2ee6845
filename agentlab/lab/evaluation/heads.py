"""An evaluation's entry in the history: what it was, how it ended and what it spent."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from agentlab.core.errors import RunCancelledError
from agentlab.core.history import file_name, history_folder, outside_history, save_or_warn
from agentlab.core.loop import FRAME
from agentlab.core.settings import snapshot
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.record.stamps import derived_id
from agentlab.store.heads import Head


@contextlib.contextmanager
def in_history(runner: EvaluationRun, save: Callable[[Path], object]) -> Iterator[None]:
    """Around the making of an evaluation. However that ends, it gets its head, and a file if runs are saved."""
    folder = history_folder(snapshot()) if FRAME.get() is None else None
    began, start, status = time.time(), time.perf_counter(), "ok"
    try:
        with outside_history():
            yield
    except BaseException as error:
        has_failed = isinstance(error, Exception) and not isinstance(error, RunCancelledError)
        status = "failed" if has_failed else "cancelled"
        raise
    finally:
        head = runner.head = _head(runner, runner.stamp.id, began, time.perf_counter() - start, status)
        if folder:
            save_or_warn("evaluation", save, folder / file_name(began, head.name, head.id, status))


def head_from_answers(runner: EvaluationRun) -> Head:
    """For an evaluation that has no head, such as one in format version 2."""
    results = [answer.result for answer in runner.answers.values()]
    began = min((each.began + each.record.start for each in results), default=0.0)
    ended = max((each.began + each.record.start + each.seconds for each in results), default=0.0)
    finished = sum(answer.grade.status != "unfinished" for answer in runner.answers.values())
    status = "ok" if finished == len(runner.cases) * len(runner.patterns) else "cancelled"
    return _head(runner, derived_id(began, ended, *runner.patterns), began, ended - began, status)


def _head(runner: EvaluationRun, id: str, began: float, seconds: float, status: str) -> Head:
    usage, stamp = runner.usage, runner.stamp
    return Head(
        id, began, ", ".join(runner.patterns), "evaluation", status, seconds, usage.calls, usage.cost,
        _best_score(runner), stamp.parent, dict(stamp.tags),
    )  # fmt: skip


def _best_score(runner: EvaluationRun) -> float | None:
    """The highest `score` of the summary, which counts each row once however many samples it has."""
    first = next(iter(runner.scorers))
    samples: dict[str, dict[int, list[float]]] = {}
    for (position, name), answer in runner.answers.items():
        if answer.grade.status != "unfinished":
            rows = samples.setdefault(name, {})
            rows.setdefault(position // runner.repeats, []).append(answer.grade.scores[first])
    return max(
        (statistics.fmean(map(statistics.fmean, each.values())) for each in samples.values()), default=None
    )
