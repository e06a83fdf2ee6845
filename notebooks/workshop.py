"""What the lessons share: their recordings, their data, and an exercise's check and solution."""

import builtins
import contextlib
import dis
import gc
import linecache
import os
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import agentlab
import pandas
from agentlab.agents.tools.approval import RefusedError
from agentlab.core.settings import snapshot
from agentlab.replay.faults import InjectedError
from IPython import get_ipython
from IPython.display import Markdown, display

HERE = Path(__file__).parent
LARGER = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"
CAPABLE = "local/smollm3"

# The failures that lessons bring about on purpose.
_PROVOKED = (InjectedError, RefusedError, agentlab.QuorumError, agentlab.BudgetError)

_lesson = ""  # the one that `setup` was last called for


def setup(lesson: str) -> None:
    """Replay the lesson's recorded replies. Any other prompt goes to the model, and is kept in `personal/`."""
    global _lesson
    _lesson = lesson
    personal = Path(os.environ.get("WORKSHOP_PERSONAL") or HERE / "personal")
    files = [folder / f"{lesson}.jsonl" for folder in (HERE / "recordings", personal)]
    agentlab.configure(cache=files, timeout=120)  # an old laptop needs more than the usual 30 s
    agentlab.configure(recorded_by=None)
    pandas.set_option("display.max_colwidth", None)
    pandas.set_option("display.html.use_mathjax", False)  # "$12 = $84" is no formula
    if shell := get_ipython():
        # A plot shows as its picture, without a line that says "<Axes: >".
        formatter = shell.display_formatter.ipython_display_formatter
        formatter.for_type_by_name("matplotlib.axes._axes", "Axes", lambda axes: None)


def replay_larger_model() -> None:
    """From here on the recorded replies are those of SmolLM2-1.7B, which only `record.py` loads.

    An edited prompt still goes to the default model.
    """
    agentlab.configure(recorded_by=LARGER)
    if os.environ.get("WORKSHOP_RECORDING") and not os.environ.get("AGENTLAB_MODEL"):
        agentlab.configure(model=LARGER, timeout=None)


def replay_capable_model(edits: str = "small") -> None:
    """From here on the recorded replies are those of SmolLM3-3B.

    edits: who answers an edited prompt. "small" is the default model, and "capable" is SmolLM3.
    """
    if edits not in ("small", "capable"):
        raise ValueError(f'edits must be "small" or "capable", not {edits!r}.')
    recording = os.environ.get("WORKSHOP_RECORDING") and not os.environ.get("AGENTLAB_MODEL")
    agentlab.configure(recorded_by=CAPABLE)
    if recording or edits == "capable":
        agentlab.configure(model=CAPABLE, timeout=None)
    elif snapshot().model == CAPABLE:  # the learner has changed back
        agentlab.configure(model=None)


def recorded_trials() -> contextlib.AbstractContextManager[Any]:
    """Within this, `blame` gets the recorded replies to its trials, unless you have chosen a model."""
    if snapshot().model is not None or any(snapshot().environment[:2]):
        return contextlib.nullcontext()
    return agentlab.configure(cache_mode="reuse")


def mentions(result: agentlab.Result, *words: str) -> pandas.DataFrame:
    """Each agent's reply, with a tick for each of these words that it holds."""
    replies = result.transcript.query("kind == 'agent'")[["agent", "output"]].fillna("")
    for word in words:
        held = replies.output.str.contains(word, case=False, regex=False)
        replies[word] = held.map({True: "✓", False: ""})
    return replies


def tickets() -> pandas.DataFrame:
    """Twenty support tickets for a made-up app, with the `desk` for each. Model-written and model-labelled."""
    return pandas.read_csv(HERE / "data" / "tickets.csv", index_col="id")


def orders() -> pandas.DataFrame:
    """Twelve messages to a made-up shop, with the `order` that each is about. Model-written and model-labelled."""
    return pandas.read_csv(HERE / "data" / "orders.csv", index_col="id")


def more_orders() -> pandas.DataFrame:
    """Those twelve messages and 28 more. Model-written and model-labelled."""
    more = pandas.read_csv(HERE / "data" / "more_orders.csv", index_col="id")
    return pandas.concat([orders(), more])


def ticket_examples() -> pandas.DataFrame:
    """Eight further tickets for each desk, as `text` and `route`. Model-written and model-labelled."""
    return pandas.read_csv(HERE / "data" / "ticket_examples.csv")


def wishes() -> pandas.DataFrame:
    """Thirty messages to the shop, with their `wish`, `order` and `job`. Model-written and model-labelled."""
    table = pandas.read_csv(HERE / "data" / "wishes.csv", index_col="id")
    return table.assign(job=table.wish + " " + table.order.astype(str))


def wish_examples() -> pandas.DataFrame:
    """Four further messages for each wish, as `input` and `output`. Model-written and model-labelled."""
    return pandas.read_csv(HERE / "data" / "wish_examples.csv")


def check(test: Callable[[], None]) -> None:
    """Run the decorated test at once and say how it went. It does not raise, so "Run All" goes on."""
    known = test.__globals__.keys() | vars(builtins).keys()
    if missing := sorted(set(_globals_read(test.__code__)) - known):
        print(
            "✗ Run the cells above first, the exercise's too. "
            f"Not defined so far: {', '.join(missing)}."
        )
        return
    try:
        with agentlab.configure(progress=False), _unspent_budgets():
            test()
    except Exception as error:
        print(f"✗ Not yet. {_explain(error, test)}")
    else:
        print("✓ Solved.")


def solution(*, show: bool = True) -> None:
    """Show a solution to this lesson's exercise. It lies in `solutions/`, which a teacher may keep back."""
    if not show:
        return
    if not _lesson:
        print("Run the lesson's first cell first.")
    elif (file := HERE / "solutions" / f"{_lesson}.md").is_file():
        display(Markdown(file.read_text("utf-8")))
    else:
        print("The solution has not been handed out. Ask your teacher.")


def attempt(
    step: Any, input: Any, expecting: tuple[type, ...] = (), reply: Any = "A reply."
) -> agentlab.Result:
    """Run a step for a check, with a scripted stand-in for the default model, which gives `reply`.

    A run that fails as the lesson meant it to, or with an error that it is `expecting`, gives its
    result. Any other error is raised, even one that the pattern outlived.
    """
    with agentlab.configure(model=agentlab.Scripted(reply)):
        result = step.run(input, raises=False)
    return without_surprises(result, expecting)


def without_surprises(result: agentlab.Result, expecting: tuple[type, ...] = ()) -> agentlab.Result:
    """The result, unless a call in it failed in a way that the lesson did not mean."""
    for call in reversed(list(result.record.walk())):  # a cause before the patterns that it failed
        error = call.original
        if isinstance(error, Exception) and not isinstance(error, (*_PROVOKED, *expecting)):
            raise error
    return result


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


@contextlib.contextmanager
def _unspent_budgets() -> Iterator[None]:
    """A budget that a cell made outlives the check, which must neither find it used up nor use it up."""
    before = {each: each.spent for each in gc.get_objects() if type(each) is agentlab.Budget}
    for budget in before:
        budget.spent = agentlab.Budget().spent
    try:
        yield
    finally:
        for budget, spent in before.items():
            budget.spent = spent


def _explain(error: Exception, test: Callable[[], None]) -> str:
    """The check's hint, or the learner's error with the line of theirs that raised it."""
    frames = list(traceback.walk_tb(error.__traceback__))
    check_cell = test.__code__.co_filename
    if isinstance(error, AssertionError) and frames[-1][0].f_code.co_filename == check_cell:
        return str(error)
    raised = f"raised {type(error).__name__}: {error}".removesuffix(": ")
    for frame, number in reversed(frames):
        code = frame.f_code
        if frame.f_globals is test.__globals__ and code.co_filename != check_cell:
            line = linecache.getline(code.co_filename, number).strip()
            return f"Your code {raised}\n  in {code.co_name}, line {number}: {line}"
    return f"Trying your answer {raised}"
