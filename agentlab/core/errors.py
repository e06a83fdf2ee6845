"""The exceptions that agentlab raises."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from agentlab.core.seam import views
from agentlab.store.files import StorageError


class AgentLabError(Exception):
    """The base of agentlab's exceptions. `.result` is the record of the run that it ended, if any."""

    result: Any = None  # a `Result`

    def _render_traceback_(self) -> list[str]:
        lost = self.result.record if self.result and isinstance(self, QuorumError) else None
        return views.render_error(self, lost)


class RunEndingError(AgentLabError):
    """Ends the whole run: no quorum, `recover` or `except` inside the run can swallow it."""


class QuorumError(AgentLabError, RuntimeError):
    """Too few members succeeded. The message names each failure and its cause."""


class DecisionError(AgentLabError):
    """A model's choice or verdict could not be read, even after asking again."""


class RoutingError(DecisionError):
    """A router without a `default` found no route: none fits, or the choice could not be read."""


class ModelError(AgentLabError):
    """A model request failed or gave no usable reply. `.http_status` is the server's status, if any."""

    http_status: int | None = None
    retryable = False
    retry_after: float | None = None

    def __init__(
        self,
        message: str,
        *,
        http_status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.http_status = http_status
        self.retryable = retryable
        self.retry_after = retry_after


class LimitError(AgentLabError):
    """A cap was reached: an agent's tool turns or handoffs, or the nesting depth."""


class NestingError(LimitError, RunEndingError):
    """Steps are nested too deeply."""


class BudgetError(RunEndingError):
    """The `Budget` is used up, or cannot be enforced. `.result` keeps the work that was done."""


class CacheMissError(RunEndingError):
    """In replay mode a request had no recording. The message says how it differs from the nearest."""


class EditError(RunEndingError, ValueError):
    """What a rerun's `outputs=` gives for a call cannot be that call's output, or a `replace` does not fit."""


class UnsafeRerunError(RunEndingError, ValueError):
    """A rerun cannot know whether to do an action again. The message names the ways on."""

    # The same for the explorer's buttons: the tool's name, and the arguments of `rerun` that can name the calls.
    _tool_: str = ""
    _calls_: Sequence[str] = ()
    _ways_: Sequence[str] = ()


class FormatError(RunEndingError, ValueError):
    """A saved run or a cache is damaged, too large, or from a newer version of agentlab."""


class UnknownOutcomeError(AgentLabError):
    """A tool was called and its answer never came, so the call may have taken effect."""


class RunCancelledError(AgentLabError):
    """The run was stopped before it finished. `.result` keeps the work that was done."""


@contextlib.contextmanager
def as_format_error() -> Iterator[None]:
    """The record knows nothing of runs, so its complaint about a file gets the power to end one here."""
    try:
        yield
    except StorageError as error:
        raise FormatError(str(error)) from None
