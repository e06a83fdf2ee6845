"""Progress while a caller waits for a run: in its notebook cell, or as a bar on stderr."""

import contextlib
import os
import sys
import threading
import time
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from agentlab.record.calls import Call
from agentlab.record.host import in_kernel
from agentlab.views import cell_output

if TYPE_CHECKING:
    from agentlab.views.live.progress import Progress

_QUIET = 0.4  # seconds in which a run may end without ever being shown
_CARD_CALLS = (
    20_000  # a larger run leaves its last counts, since a card would take seconds that nobody asked for
)
_INTERRUPTED = "The finished work is in agentlab.last_result()."


def live_view(root: Call, now: Callable[[], float]) -> "_View | None":
    if in_kernel():
        cell = cell_output.current_cell()
        return _CellView(root, now, cell) if cell else None
    if sys.stderr is None:
        return None
    with contextlib.suppress(ValueError):  # stderr is closed
        if sys.stderr.isatty():
            return _TerminalView(root, now)
        if root.frame and root.frame.run.settings.progress:
            return _LogView(root, now)
    return None


class _View:
    pause = 0.15  # the least time between two paints

    def __init__(self, root: Call, now: Callable[[], float]) -> None:
        self.root, self.now = root, now
        self._due = _QUIET
        self._progress: Progress | None = None

    def paint(self) -> None:
        if self.now() < self._due:
            return
        began = time.thread_time()
        try:
            if self._progress is None:
                from agentlab.views.live.progress import Progress  # not for runs that end unseen

                self._progress = Progress(self.root)
                began = time.thread_time()
            self._progress.look()
            self._draw(self._progress)
        except Exception:  # a broken view must not break the run
            self._due = float("inf")
        else:
            # Painting holds the interpreter's lock, so it gets at most a twentieth of the time.
            self._due = self.now() + max(self.pause, 20 * (time.thread_time() - began))

    def before_question(self) -> None:
        """The caller's thread is about to wait for a person, and nothing is painted until they answer."""
        if self._progress is not None:
            self._due = 0.0
            self.paint()

    def close(self) -> None:
        progress, self._progress, self._due = self._progress, None, float("inf")
        with contextlib.suppress(Exception):
            self._finish(progress)

    def _draw(self, progress: "Progress") -> None:
        raise NotImplementedError

    def _finish(self, progress: "Progress | None") -> None:
        raise NotImplementedError


class _CellView(_View):
    def __init__(self, root: Call, now: Callable[[], float], cell: str) -> None:
        super().__init__(root, now)
        self._cell = cell
        self._slot: cell_output.Slot | None = None

    def _draw(self, progress: "Progress") -> None:
        if self._slot is None:
            if cell_output.current_cell() != self._cell:
                return  # a task that has outlived its cell
            self._slot = cell_output.slot_of(self._cell)
        if self._slot.painter in (None, self):
            self._slot.painter = self
            self._slot.show(progress.html(self.now()), progress.line(self.now()))

    def _finish(self, progress: "Progress | None") -> None:
        slot = self._slot
        if progress is None or slot is None or slot.painter is not self:
            return
        from agentlab.views.cards.html_card import card_html
        from agentlab.views.cards.plain_card import text_card

        slot.painter = None
        try:
            progress.look()
            # A replay leaves the same outputs on a slow machine as on a fast one.
            replayed = progress.replayed["cached"] and not progress.live
            # A map that gives nothing is a lab's, which shows a report of its own.
            if replayed or (self.root.items and self.root.status == "ok" and self.root.value is None):
                slot.clear()
                return
            if progress.statuses.total() > _CARD_CALLS:
                slot.show(progress.html(self.now()), progress.line(self.now()))
            else:
                hint = _INTERRUPTED if (self.root.error or "").startswith("KeyboardInterrupt") else ""
                slot.show(card_html(self.root, hint=hint), f"{text_card(self.root)}\n\n{hint}".rstrip())
            slot.card_of = id(self.root)
        except Exception:
            slot.clear()


class _TerminalView(_View):
    _line: ClassVar = threading.Lock()  # runs in several threads have one line between them
    _width = 0
    _mine = False

    def _draw(self, progress: "Progress") -> None:
        self._mine = self._mine or self._line.acquire(blocking=False)
        if self._mine:
            self._write(progress.line(self.now()))

    def _finish(self, progress: "Progress | None") -> None:
        if self._mine:
            self._mine = False
            self._line.release()
            self._write("")

    def before_question(self) -> None:
        self._finish(None)  # the question needs the line

    def _write(self, text: str) -> None:
        # A line that wrapped could not be overwritten.
        room, width, kept = _columns() - 1, 0, ""
        for character in text:
            cells = 2 if unicodedata.east_asian_width(character) in "WF" else 1
            if width + cells > room:
                break
            width, kept = width + cells, kept + character
        sys.stderr.write(f"\r{kept}{' ' * (min(self._width, room) - width)}\r")
        sys.stderr.flush()
        self._width = width


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except (OSError, ValueError):
        return 80


class _LogView(_View):
    """For a pipe or a file, where a line cannot be taken back."""

    pause = 5.0

    def _draw(self, progress: "Progress") -> None:
        print(progress.line(self.now()), file=sys.stderr, flush=True)

    def _finish(self, progress: "Progress | None") -> None:
        if progress is not None:
            progress.look()
            print(f"{progress.line(self.now())} | {self.root.status}", file=sys.stderr, flush=True)
