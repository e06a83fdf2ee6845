"""Opening a saved file, whether it holds a run or an evaluation."""

import re
from typing import Any

from agentlab.core.errors import as_format_error
from agentlab.core.result import recorded_result
from agentlab.lab.evaluation import storage
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.store.files import PathLike, read_file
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
        if (found := _FORMAT.search(text)) and found[1] == storage.FORMAT:
            return Evaluation(*storage.read(text, str(path)))
        return recorded_result(*decode(text, str(path)))
