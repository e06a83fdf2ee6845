"""What the lessons share: their recordings, their data and the check of an exercise."""

import os
from collections.abc import Callable
from pathlib import Path

import agentlab
import pandas
from IPython import get_ipython

HERE = Path(__file__).parent


def setup(lesson: str) -> None:
    """Replay the lesson's recorded replies. Any other prompt goes to the model, and is kept in `personal/`."""
    personal = Path(os.environ.get("WORKSHOP_PERSONAL") or HERE / "personal")
    files = [folder / f"{lesson}.jsonl" for folder in (HERE / "recordings", personal)]
    agentlab.configure(cache=files, timeout=120)  # an old laptop needs more than the usual 30 s
    pandas.set_option("display.max_colwidth", 300)
    pandas.set_option("display.html.use_mathjax", False)  # "$12 = $84" is no formula
    if shell := get_ipython():
        # A plot shows as its picture, without a line that says "<Axes: >".
        formatter = shell.display_formatter.ipython_display_formatter
        formatter.for_type_by_name("matplotlib.axes._axes", "Axes", lambda axes: None)


def tickets() -> pandas.DataFrame:
    """Twenty support tickets for a made-up app, with the `desk` for each. Model-written and model-labelled."""
    return pandas.read_csv(HERE / "data" / "tickets.csv", index_col="id")


def orders() -> pandas.DataFrame:
    """Twelve messages to a made-up shop, with the `order` that each is about. Model-written and model-labelled."""
    return pandas.read_csv(HERE / "data" / "orders.csv", index_col="id")


def check(test: Callable[[], None]) -> None:
    """Run the decorated test at once and say how it went. It does not raise, so "Run All" goes on."""
    try:
        with agentlab.configure(progress=False):
            test()
    except AssertionError as hint:
        print(f"✗ Not yet. {hint}")
    except Exception as error:
        print(f"✗ Your code raised {type(error).__name__}: {error}")
    else:
        print("✓ Solved.")
