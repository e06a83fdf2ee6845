"""A background run as a widget: its progress with a Stop button, and then its card."""

from agentlab.record.recording import BackgroundRun
from agentlab.views.cards.html_card import card_html
from agentlab.views.live.progress import Progress
from agentlab.views.widgets.run_view import RunView
from agentlab.views.widgets.view import script, shared


class HandleView(RunView):
    _esm = script("background_run.js")
    body = shared("")

    def __init__(self, handle: BackgroundRun) -> None:
        super().__init__(f"<Handle {handle.record.name}>")
        self._progress = Progress(handle.record)
        if handle.done():
            self.finish(handle)
        else:
            self.follow(handle)

    def paint(self, run: BackgroundRun) -> None:
        self._progress.look()
        self.body = self._progress.html(run.elapsed())

    def finish(self, run: BackgroundRun) -> None:
        self.body = card_html(run.record)

    def still(self) -> str:
        return str(self.body)


def handle_widget(handle: BackgroundRun) -> HandleView:
    return HandleView(handle)
