"""Tracebacks that end in the user's own line.

The modules through which an error leaves agentlab set `__tracebackhide__`, which pytest honours.
"""

import dis
from types import TracebackType

_PLUMBING = ("agentlab", "asyncio", "concurrent", "contextlib")
_RAISES = {dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"]}
_MOST_CAUSES = 10


def _is_plumbing(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0] in _PLUMBING


def drop_own_frames(error: BaseException | None) -> None:
    """From the error and its causes. One that agentlab's code did not raise on purpose is a bug, and keeps them."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        entries, entry = [], error.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        last = entries[-1] if entries else None
        if last and (not _is_plumbing(last) or last.tb_frame.f_code.co_code[last.tb_lasti] in _RAISES):
            kept = None
            for entry in reversed(entries):
                if not _is_plumbing(entry):
                    kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
            error.__traceback__ = kept
        error = error.__cause__
