"""The explorer's what-if: change a call's outcome, run the record again, and see the diff."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

import ipywidgets

from agentlab.record.calls import Call
from agentlab.record.comparison import compare
from agentlab.record.places import Placed
from agentlab.record.recording import BackgroundRun
from agentlab.record.text import describe
from agentlab.views.cards.markup import box, brief, div, esc, panel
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


@dataclass(frozen=True)
class _Change:
    outcome: Any
    words: str
    typed: tuple[str, bool] | None  # what the box held, and whether it was JSON


class Editor:
    """Changes add up, and each rerun starts from the explored record. The owner places `.form` and `.outcome`."""

    def __init__(self, root: Call, start: StartRerun) -> None:
        self.root, self.start = root, start
        self.result: Any = None
        self.changes: dict[Call, _Change] = {}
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
        self.listing, self.view = ipywidgets.HTML(), ipywidgets.HTML()
        top = ipywidgets.HBox([self.controls.buttons, self.undo, self.listing])
        self.outcome = ipywidgets.VBox([top, self.controls.questions.widget, self.view])
        set_visible(self.undo, False)

    def select(self, row: Placed) -> None:
        self.row, call = row, row.call
        is_json = call.data not in (None, "null")
        recorded = printable((call.data if is_json else call.output) or ""), is_json
        change = self.changes.get(call)
        self.text.value, self.is_json.value = (change and change.typed) or recorded
        self.text.placeholder = printable(f"What if {row.name} had said…")

    def _edit(self) -> None:
        try:
            output = json.loads(self.text.value) if self.is_json.value else self.text.value
        except ValueError as error:
            self._complain(f"This is not JSON: {error}. Mend it, or untick JSON to give it as text.")
        else:
            self._change(output, "edited", (self.text.value, self.is_json.value))

    def _change(self, outcome: Any, how: str, typed: tuple[str, bool] | None = None) -> None:
        if self.controls.run:
            return
        call = self.row.call
        words = f"<bdi>{brief(self.row.name)}</bdi> ({call.id}) {how}"
        changes = self.changes | {call: _Change(outcome, words, typed)}
        outputs = {each.id: change.outcome for each, change in changes.items() if change.outcome is not _ANEW}
        try:
            self.rerun = self.start(outputs, [each.id for each in changes if each.id not in outputs])
        except Exception as error:  # in a callback it would go to the log, where nobody looks
            self._complain(describe(error))
            return
        self.changes, self.progress = changes, Progress(self.rerun.record)
        self._show_state(running=True)
        self.controls.follow(self.rerun)

    def _complain(self, message: str) -> None:
        self.view.value = panel(box("failed", div(esc(message), kind="error")))

    def _show_state(self, *, running: bool, unreached: Collection[Call | None] = ()) -> None:
        for action in self.actions:
            action.disabled = running
        set_visible(self.undo, bool(self.changes) and not running)
        self.listing.value = "; ".join(
            change.words + ", but the rerun did not come to it" * (call in unreached)
            for call, change in self.changes.items()
        )

    def _paint(self, run: BackgroundRun) -> None:
        self.progress.look()
        self.view.value = self.progress.html(run.elapsed())

    def _finish(self, run: BackgroundRun) -> None:
        self.result = self.rerun.result(raises=False)
        comparison = compare(self.root, run.record)
        self.view.value = diff_card(comparison)
        self._show_state(running=False, unreached={pair.a for pair in comparison.pairs if not pair.b})

    def _undo(self) -> None:
        self.changes, self.result, self.view.value = {}, None, ""
        self.select(self.row)
        self._show_state(running=False)
