"""What goes with every run that a widget follows: Stop, the questions of a `Human`, and repainting."""

from collections.abc import Callable

import ipywidgets

from agentlab.record.recording import BackgroundRun
from agentlab.views.widgets.parts import PAUSE, button, follow_in_background, set_visible, threads_can_paint
from agentlab.views.widgets.question import QuestionBox

_PATIENCE = 5.0  # seconds


class RunControls:
    """Follows one run at a time. The owner places `.buttons` and `.questions.widget`.

    Where threads cannot paint there is a Refresh button, and with `waits` a click waits for the run.
    """

    def __init__(
        self, paint: Callable[[BackgroundRun], None], finish: Callable[[BackgroundRun], None], *, waits: bool
    ) -> None:
        self.run: BackgroundRun | None = None
        self._paint, self._finish, self._waits = paint, finish, waits
        self.questions = QuestionBox(on_answer=self._go_on)
        self.buttons = ipywidgets.HBox([button("Stop", self._stop, icon="stop")], layout={"flex": "none"})
        if not threads_can_paint():
            self.buttons.children += (button("Refresh", self._refresh, icon="refresh"),)
        set_visible(self.buttons, False)

    def follow(self, run: BackgroundRun) -> None:
        self.run = run
        set_visible(self.buttons, True)
        self._refresh()
        if self.run and threads_can_paint():
            follow_in_background(run, lambda: self._repaint(run), lambda: self._end(run))
        self._go_on()

    def _go_on(self) -> None:
        """It must return while a question is open, since no click arrives until it has."""
        if (run := self.run) and not threads_can_paint():
            while self._waits and not run.wait(PAUSE) and not run.questions:
                self._repaint(run)
            self._refresh()

    def _refresh(self) -> None:
        if run := self.run:
            (self._end if run.done() else self._repaint)(run)

    def _repaint(self, run: BackgroundRun) -> None:
        self._paint(run)
        self.questions.show(run.questions)

    def _end(self, run: BackgroundRun) -> None:
        self.questions.show([])
        set_visible(self.buttons, False)
        self.run = None
        self._finish(run)

    def _stop(self) -> None:
        if run := self.run:
            run.cancel()
            if not threads_can_paint():
                run.wait(_PATIENCE)
                self._refresh()
