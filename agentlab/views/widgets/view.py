"""What every widget is: traits that the kernel writes, and actions that the browser sends.

The browser owns what is being typed, and writes no trait. Each action is one message with its text and
the id of what it acts on, so it means the same however late it arrives.
"""

import contextlib
import functools
import re
import sys
import threading
import uuid
from collections.abc import Iterator
from importlib import resources
from typing import Any

import anywidget
import traitlets

from agentlab.record.text import describe
from agentlab.views import cell_output
from agentlab.views.cards.markup import CSS, div
from agentlab.views.words.wording import printable

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


@functools.cache
def _read(name: str) -> str:
    return (resources.files(__package__) / "front" / name).read_text("utf-8")


def _with_imports(name: str) -> list[str]:
    return [*(each for other in _IMPORT.findall(_read(name)) for each in _with_imports(other)), name]


def script(name: str) -> str:
    """A module of `front` after those that it imports. anywidget loads one text, which can reach no file."""
    return "\n".join(_IMPORT.sub("", _read(each)) for each in dict.fromkeys(_with_imports(name)))


def shared(start: Any) -> Any:
    """A trait that the browser is told of. It gets them all again after a reload of the page."""
    return traitlets.Any(start).tag(sync=True)


class View(anywidget.AnyWidget):
    """The browser's action "x" calls the method `do_x`. `label` is the widget as plain text."""

    _css = CSS + _read("widgets.css")
    uid = shared("")  # under which the browser keeps its drafts
    handled = shared(None)  # the id of the latest action, and the error with which it was refused
    polls = shared(False)

    def __init__(self, label: str) -> None:
        self._label = printable(label)
        self._lock = threading.RLock()
        self._slots: list[cell_output.Slot] = []
        # Colab is reported to hold back what other threads send, so there the browser asks for it.
        super().__init__(uid=f"al-{uuid.uuid4().hex}", polls="google.colab" in sys.modules)
        self.on_msg(lambda _, message, __: self._receive(**message))

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """One thread at a time changes the traits, and the browser gets the changes together."""
        with self._lock, self.hold_sync():
            yield

    def _receive(self, id: str, action: str, fields: dict[str, Any]) -> None:
        with self.changing():
            error = ""
            try:
                getattr(self, f"do_{action}")(**fields)
            except Exception as refusal:  # from a callback it would go to the log, where nobody looks
                error = printable(describe(refusal))
            self.handled = {"id": id, "error": error}

    def do_look(self) -> None:
        self.send_state([name for name in self.keys if not name.startswith("_")])

    def still(self) -> str:
        """The widget as a card without JavaScript."""
        raise NotImplementedError

    def keep_still(self) -> None:
        """Bring the card up to date that a saved notebook has in the widget's place."""
        if self._slots:
            html = div(self.still(), kind="still")
            for slot in self._slots:
                slot.show(html)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)
        assert bundle is not None
        with self._lock:
            if cell := cell_output.current_cell():
                # An output of its own, which the live widget hides. Within the widget's output it could not
                # be updated, and JupyterLab would pass it over even when the kernel is gone.
                self._slots.append(cell_output.Slot(cell, div(self.still(), kind="still")))
            else:
                bundle[0]["text/html"] = self.still()
        return bundle

    def __repr__(self) -> str:
        return self._label
