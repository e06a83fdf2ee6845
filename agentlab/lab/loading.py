"""Opening a saved file, whether it holds a run or an evaluation."""

import re
from pathlib import Path
from typing import Any

from agentlab.core.errors import FormatError, as_format_error
from agentlab.core.result import recorded_result
from agentlab.lab.evaluation import storage
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.store.files import PathLike, read_file
from agentlab.store.heads import Head, head_of
from agentlab.store.saved_runs import decode

_FORMAT = re.compile(r'"format"\s*:\s*"(agentlab-\w+)"')


def load(path: PathLike) -> Any:
    """Open a run, a session or an evaluation that `.save(path)` or `configure(runs=...)` wrote.

    path: the file.

    A run or a session comes back as a `Result`, an evaluation as an evaluation. All tables and views work
    as before. A run's `.output` is the recorded JSON or text, and its `.error` is text.

    >>> load("run.json").transcript
    """
    with as_format_error():
        text = read_file(path)
        if _holds_evaluation(text):
            return Evaluation(*storage.read(text, str(path)))
        return recorded_result(*decode(text, str(path)))


def load_head(path: str) -> Head:
    """The head of a file of any version, from reading all of it."""
    with Path(path).open("rb") as file:  # a large table or film is refused unread
        if not file.read(200).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            raise FormatError(f"{path} is no saved run, session or evaluation.")
    with as_format_error():
        text = read_file(path)
        if not _holds_evaluation(text):
            return head_of(*decode(text, path))
        head = storage.read(text, path)[0].head
        assert head is not None
        return head


def _holds_evaluation(text: str) -> bool:
    found = _FORMAT.search(text)
    return found is not None and found[1] == storage.FORMAT
