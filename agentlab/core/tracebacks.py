"""Tracebacks that end in the user's own line. An error that is a bug of agentlab's keeps all its frames."""

import dis
import sys
import sysconfig
from collections.abc import Iterator
from types import TracebackType
from typing import Any

_PLUMBING = ("agentlab", "asyncio", "concurrent", "contextlib")
_CALLERS_OF_FUNCTIONS = ("agentlab.core.functions", "agentlab.core.loop")
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_RAISES = {dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"]}
_MOST_CAUSES = 10


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _module(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def _is_plumbing(entry: TracebackType) -> bool:
    return _module(entry).partition(".")[0] in _PLUMBING


def _is_users(entry: TracebackType) -> bool:
    return not (_is_plumbing(entry) or entry.tb_frame.f_code.co_filename.startswith(_LIBRARIES))


def _is_no_bug(error: BaseException) -> bool:
    """Whether agentlab raised it on purpose, or only passed it on from the user's code."""
    for entry in reversed(list(_entries(error))):
        if _is_users(entry):
            return True
        if _module(entry).startswith("agentlab."):
            on_purpose = entry.tb_frame.f_code.co_code[entry.tb_lasti] in _RAISES
            return on_purpose or _module(entry) in _CALLERS_OF_FUNCTIONS
    return True


def has_users_frames(error: BaseException | None) -> bool:
    return error is not None and any(map(_is_users, _entries(error)))


def drop_own_frames(error: BaseException | None) -> None:
    """From an error that leaves a run, and from its causes."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        if _is_no_bug(error):
            kept = None
            for entry in reversed(list(_entries(error))):
                if not _is_plumbing(entry):
                    kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
            error.__traceback__ = kept
        error = error.__cause__


def hide_from_pytest() -> None:
    """pytest leaves out a frame if the `__tracebackhide__` of its module says so."""
    for name, module in list(sys.modules.items()):
        if name.startswith("agentlab.") and module is not None:
            vars(module).setdefault("__tracebackhide__", _hides)


def _hides(caught: Any) -> bool:
    if caught is None:
        return False
    for entry in _entries(caught.value):  # some modules load on first use
        if _module(entry).startswith("agentlab."):
            entry.tb_frame.f_globals.setdefault("__tracebackhide__", _hides)
    return _is_no_bug(caught.value)
