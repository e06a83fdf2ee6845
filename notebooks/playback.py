"""Running a lesson and then its solution in a kernel, for `record.py` and the tests."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

HERE = Path(__file__).parent
LESSONS = sorted(HERE.glob("[0-9][0-9]_*.ipynb"))

_WATCH = """\
%reset -f
import agentlab as _agentlab

_runs = []
_agentlab.configure(on_result=_runs.append, budget=None)
"""
_NO_BUDGET = "_agentlab.configure(budget=None)"
_REPORT = """\
import json
_exchanges = (exchange for run in _runs for call in run.record.walk() for exchange in call.exchanges)
print(json.dumps([each.cache_entry.split() for each in _exchanges if each.cache_entry]))
"""


@dataclass
class Played:
    notebook: NotebookNode  # with new outputs
    unsolved: str  # what the check printed before the solution ran
    solved: str  # and after it
    used: set[tuple[str, str]]  # the key and sample of each cache entry that was needed
    early: str  # what the check printed before any cell had run
    verdicts: list[list[str]]  # for each further answer, what the check printed when run twice


def environment(mode: str, personal: Path, scratch: Path) -> dict[str, str]:
    """A kernel's variables, without the developer's own model, keys and display settings."""
    own = re.compile(r"AGENTLAB_(?!MODELS_DIR|THREADS)|.*_API_KEY$|MPLBACKEND$|PYTHONWARNINGS$")
    kept = {name: value for name, value in os.environ.items() if not own.match(name)}
    return kept | {
        "AGENTLAB_CACHE_MODE": mode,
        "WORKSHOP_PERSONAL": str(personal),
        "IPYTHONDIR": str(scratch / "ipython"),
    }


def recording_of(lesson: Path) -> Path:
    return lesson.parent / "recordings" / f"{lesson.stem}.jsonl"


def entry_id(line: str) -> tuple[str, str]:
    entry = json.loads(line)
    return entry["key"], entry["sample"]


def tagged(notebook: NotebookNode, tag: str) -> NotebookNode:
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def solution_of(notebook: NotebookNode) -> str:
    (lesson,) = re.findall(
        r'workshop\.setup\("(\w+)"', "".join(cell.source for cell in notebook.cells)
    )
    text = (HERE / "solutions" / f"{lesson}.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return code


def printed(cell: NotebookNode) -> str:
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout").strip()


def new_kernel() -> AsyncKernelManager:
    """A kernel of this interpreter, whatever others are installed. The first `play` starts it."""
    kernel = AsyncKernelManager()
    kernel.kernel_spec_manager.kernel_dirs = []
    return kernel


def play(
    notebook: NotebookNode,
    kernel: AsyncKernelManager,
    variables: dict[str, str],
    answers: Sequence[str] = (),
    prelude: str = "",
) -> Played:
    """Run all cells, then the solution and the check, then each answer and the check twice.

    A cell that raises is an error. `prelude` is code that runs before all of them.
    """
    check = tagged(notebook, "check")
    early, again, report = map(new_code_cell, (check.source, check.source, _REPORT))
    checks = [[new_code_cell(check.source), new_code_cell(check.source)] for _ in answers]
    whole = nbformat.v4.new_notebook()
    whole.cells = [new_code_cell(_WATCH + prelude), early, *notebook.cells]
    whole.cells += [new_code_cell(solution_of(notebook)), again, report]
    for answer, twice in zip(answers, checks, strict=True):
        whole.cells += [new_code_cell(_NO_BUDGET), new_code_cell(answer), *twice]
    client = NotebookClient(
        whole, km=kernel, record_timing=False, store_widget_state=False, iopub_timeout=60
    )
    client.startup_timeout, client.extra_arguments = 180, ["--log-level=ERROR"]
    try:
        client.execute(cwd=str(HERE), env=variables)
    finally:
        if client.kc:
            client.kc.stop_channels()
    used = {(key, sample) for key, sample in json.loads(printed(report))}
    verdicts = [list(map(printed, twice)) for twice in checks]
    return Played(notebook, printed(check), printed(again), used, printed(early), verdicts)
