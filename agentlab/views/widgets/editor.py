"""The explorer's what-if: change a call's outcome, run the record again, and see the diff."""

import json
from collections.abc import Callable
from typing import Any, Protocol

import ipywidgets

from agentlab.record.calls import Call
from agentlab.record.comparison import compare
from agentlab.record.places import Placed
from agentlab.record.recording import BackgroundRun
from agentlab.record.text import describe
from agentlab.views.cards.markup import box, div, esc, panel
from agentlab.views.diff.card import diff_card
from agentlab.views.live.progress import Progress
from agentlab.views.widgets.parts import after_typing, button, set_visible
from agentlab.views.widgets.run_controls import RunControls
from agentlab.views.words.wording import printable

_ANEW = object()


class Rerun(BackgroundRun, Protocol):
    def result(self, *, raises: bool) -> Any: ...


# Takes the `outputs=` and `fresh=` of a rerun of the explored record, and starts it in the background.
StartRerun = Callable[[dict[str, Any], list[str]], Rerun]


class Editor:
    """Changes add up, and each rerun starts from the explored record. The owner places `.form` and `.outcome`."""

    def __init__(self, root: Call, start: StartRerun) -> None:
        self.root, self.start = root, start
        self.result: Any = None
        self.changes: dict[str, tuple[Any, str]] = {}  # by call id: the new outcome, and the words for it
        self.text = ipywidgets.Textarea(rows=3, layout={"width": "auto"})
        self.is_json = ipywidgets.Checkbox(description="JSON", indent=False, layout={"width": "auto"})
        self.actions = [
            button("Use this output", after_typing(self._edit), button_style="primary"),
            button("Fail it", lambda: self._change(RuntimeError("made to fail in the explorer"), "failed")),
            button("Draw anew", lambda: self._change(_ANEW, "drawn anew")),
        ]
        row = ipywidgets.Box([*self.actions, self.is_json], layout={"flex_flow": "row wrap"})
        self.form = ipywidgets.VBox([self.text, row])
        self.controls = RunControls(self._paint, self._finish, waits=True)
        self.undo = button("Undo changes", self._undo)
        self.listing, self.view = ipywidgets.Label(), ipywidgets.HTML()
        top = ipywidgets.HBox([self.controls.buttons, self.undo, self.listing])
        self.outcome = ipywidgets.VBox([top, self.controls.questions.widget, self.view])
        set_visible(self.undo, False)

    def select(self, row: Placed) -> None:
        self.row, call = row, row.call
        self.is_json.value = call.data not in (None, "null")
        self.text.value = printable((call.data if self.is_json.value else call.output) or "")
        self.text.placeholder = printable(f"What if {row.name} had said…")

    def _edit(self) -> None:
        try:
            output = json.loads(self.text.value) if self.is_json.value else self.text.value
        except ValueError as error:
            self._complain(f"This is not JSON: {error}. Mend it, or untick JSON to give it as text.")
        else:
            self._change(output, "edited")

    def _change(self, outcome: Any, how: str) -> None:
        if self.controls.run:
            return
        call = self.row.call
        changes = self.changes | {call.id: (outcome, f"{self.row.name} ({call.id}) {how}")}
        outputs = {which: each for which, (each, _) in changes.items() if each is not _ANEW}
        try:
            self.rerun = self.start(outputs, [which for which in changes if which not in outputs])
        except Exception as error:  # in a callback it would go to the log, where nobody looks
            self._complain(describe(error))
            return
        self.changes, self.progress = changes, Progress(self.rerun.record)
        self._show_state(running=True)
        self.controls.follow(self.rerun)

    def _complain(self, message: str) -> None:
        self.view.value = panel(box("failed", div(esc(message), kind="error")))

    def _show_state(self, *, running: bool) -> None:
        for action in self.actions:
            action.disabled = running
        set_visible(self.undo, bool(self.changes) and not running)
        self.listing.value = printable(", ".join(words for _, words in self.changes.values()))

    def _paint(self, run: BackgroundRun) -> None:
        self.progress.look()
        self.view.value = self.progress.html(run.elapsed())

    def _finish(self, run: BackgroundRun) -> None:
        self.result = self.rerun.result(raises=False)
        self.view.value = diff_card(compare(self.root, run.record))
        self._show_state(running=False)

    def _undo(self) -> None:
        self.changes, self.result, self.view.value = {}, None, ""
        self.select(self.row)
        self._show_state(running=False)
