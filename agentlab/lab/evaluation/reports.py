"""What the evaluation and the routing report share: being kept when stopped early, and being shown."""

import contextlib
import functools
import html
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from agentlab.core.budget import Budget
from agentlab.core.errors import BudgetError
from agentlab.core.loop import FRAME
from agentlab.core.settings import snapshot
from agentlab.lab.evaluation import storage
from agentlab.lab.evaluation.batches import run_in_batches
from agentlab.lab.evaluation.heads import in_history
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import settle
from agentlab.record.host import wants_progress
from agentlab.record.text import clip
from agentlab.views.cell_output import current_cell, slot_of
from agentlab.views.words.wording import count, printable

if TYPE_CHECKING:
    import pandas

_latest = threading.local()


def last_evaluation() -> Any:
    """What this thread's latest `evaluate` or `evaluate_routing` gave, however it ended; None before any.

    After an interrupt or a `BudgetError` it holds the rows that were finished.

    >>> last_evaluation().rows.query("status != 'unfinished'")
    """
    return getattr(_latest, "report", None)


class Report:
    _way_on = "The finished rows are in agentlab.last_evaluation()."

    def __init__(self, runner: EvaluationRun, skipped: Sequence[Any]) -> None:
        self._runner_, self.skipped = runner, list(skipped)

    def _fill_(self, executor: Executor | None, budget: Budget | None = None) -> None:
        with self._filling_():
            if executor is None:
                self._runner_.run_table(budget)
            else:
                run_in_batches(self._runner_, executor, budget)

    @contextlib.contextmanager
    def _filling_(self) -> Iterator[None]:
        runner, _latest.report = self._runner_, self
        with in_history(runner, functools.partial(storage.save, runner, self.skipped)):
            try:
                try:
                    yield
                finally:
                    runner.wind_up()
                    settle(answer.grade for answer in runner.answers.values())
            except BaseException as error:
                if isinstance(error, BudgetError):  # that run is only the engine behind the report
                    error.args = (str(error).replace("last_result()", "last_evaluation()"),)
                error.add_note(self._way_on)
                with contextlib.suppress(Exception):  # the error matters more than the card
                    self._show_as_stopped()
                raise

    def _show_as_stopped(self) -> None:
        """In a notebook, in place of the card of the run behind it."""
        if FRAME.get() is None and (cell := current_cell()) and wants_progress(snapshot().progress):
            slot_of(cell).show(self._repr_html_(), repr(self))

    def _shown(self) -> "tuple[pandas.DataFrame, list[str]]":
        """The table and the remarks of its display."""
        raise NotImplementedError

    def __repr__(self) -> str:
        table, remarks = self._shown()
        return printable("\n".join([table.to_string(), *remarks]))

    def _repr_html_(self) -> str:
        table, remarks = self._shown()
        return with_remarks(table.to_html(border=0), remarks)


def with_remarks(table: str, remarks: Sequence[str]) -> str:
    """`table` is HTML, and the remarks are text."""
    lines = "".join(f"<p>{html.escape(remark)}</p>" for remark in remarks)
    # The classes keep MathJax from reading "$5 to $6" as a formula.
    return printable(f'<div class="tex2jax_ignore mathjax_ignore">{table}{lines}</div>')


def is_scripted(runner: EvaluationRun) -> bool:
    calls = (call for answer in runner.answers.values() for call in answer.result.record.walk())
    return any(call.marks.scripted for call in calls)


def skipped_remarks(labels: Sequence[Any]) -> list[str]:
    listed = clip(", ".join(map(repr, labels[:40])), 120)
    return [f"Skipped for a missing cell: {count(len(labels), 'row')} ({listed})."] if labels else []


def with_interval(estimate: Sequence[float], form: str) -> str:
    value, low, high = estimate
    if math.isnan(value):
        return ""
    return f"{value:{form}}" + ("" if math.isnan(low) else f" ({low:{form}} to {high:{form}})")
