"""How IPython shows agentlab's errors: the user's own frames, the message, and a lost quorum's board."""

import contextlib
import sysconfig
import traceback
from pathlib import Path

from agentlab.record.calls import Call
from agentlab.record.host import shell
from agentlab.record.text import describe
from agentlab.views import cell_output
from agentlab.views.words.wording import printable

_LIBRARIES = (
    Path(__file__).parents[2],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)
_FRAMES, _CAUSES = 8, 3
_RED, _GREEN, _PLAIN = "\x1b[31m", "\x1b[32m", "\x1b[0m"
_shown: tuple[str, int] | None = None


def render_error(error: BaseException, lost_quorum: Call | None) -> list[str]:
    """`lost_quorum` is the record of the run, if a quorum ended it."""
    global _shown
    cell = cell_output.current_cell()
    # IPython asks twice: once to show the error and once for its history.
    if lost_quorum and cell and _shown != (cell, id(error)):
        _shown = cell, id(error)
        with contextlib.suppress(Exception):  # the message matters more than the board
            _show_board(lost_quorum)
    lines = _one(error)
    cause = error.__cause__
    for _ in range(_CAUSES):
        if cause is None:
            break
        lines += ["", "Caused by:", *_one(cause)]
        cause = cause.__cause__
    return lines


def _show_board(root: Call) -> None:
    from IPython.display import display

    from agentlab.views.cards.html_card import card_html
    from agentlab.views.cards.plain_card import text_card

    cell_output.make_way(root)
    display({"text/html": card_html(root, answer=False), "text/plain": text_card(root)}, raw=True)


def _one(error: BaseException) -> list[str]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    name, colon, message = printable(describe(error)).partition(":")
    notes = [printable(str(note)) for note in getattr(error, "__notes__", ())]
    return [*map(_frame, frames[-_FRAMES:]), f"{_RED}{name}{_PLAIN}{colon}{message}", *notes]


def _is_users(filename: str) -> bool:
    return not any(map(Path(filename).is_relative_to, _LIBRARIES))


def _frame(frame: traceback.FrameSummary) -> str:
    name_cell = getattr(getattr(shell(), "compile", None), "format_code_name", lambda _: None)
    place = " ".join(name_cell(frame.filename) or ("File", frame.filename))
    inside = "" if frame.name == "<module>" else f", in {frame.name}"
    return f"{_GREEN}{place}, line {frame.lineno}{_PLAIN}{inside}\n    {frame.line or ''}"
