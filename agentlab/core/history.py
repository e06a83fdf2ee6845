"""What `configure(runs=folder)` saves, and under which name."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

from agentlab.core.errors import AgentLabError
from agentlab.core.settings import Settings

_apart = ContextVar("agentlab_outside_history", default=False)


@contextlib.contextmanager
def outside_history() -> Iterator[None]:
    """The runs and evaluations begun in this block are parts of a larger job, and get no file of their own."""
    token = _apart.set(True)
    try:
        yield
    finally:
        _apart.reset(token)


def history_folder(settings: Settings) -> Path | None:
    """Where to save what is begun now."""
    return None if _apart.get() else settings.runs


def file_name(began: float, name: str, id: str, status: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40]
    return f"{datetime.fromtimestamp(began, UTC):%Y-%m-%dT%H-%M-%S.%f}-{plain}-{id}-{status}.json"


def save_or_warn(what: str, save: Callable[[Path], object], path: Path) -> None:
    """The work is paid for, so a file that cannot be written must not cost its result."""
    try:
        save(path)
    except (OSError, AgentLabError) as error:
        with contextlib.suppress(Warning):  # from a filter that makes it an error
            warnings.warn(f"The {what} could not be saved in {path.parent}: {error}", stacklevel=1)
