"""What `RoutingLab` shows in the browser, and what its buttons call."""

from collections.abc import Callable, Sequence

from agentlab.views.cards.markup import brief, dim, div, panel, table
from agentlab.views.widgets.view import View, script, shared
from agentlab.views.words.wording import line


class RoutingView(View):
    """`submit` gets the message, each route's new description or None, and the route to teach or None."""

    _esm = script("routing_lab.js")
    form = shared(None)
    message = shared("")
    described = shared(())
    outcome = shared("")
    notes = shared("")
    running = shared(0)

    def __init__(
        self,
        label: str,
        routes: Sequence[str],
        targets: Sequence[str],
        hint: str,
        submit: Callable[[str, Sequence[str | None], str | None], None],
        stop: Callable[[], None],
    ) -> None:
        super().__init__(label)
        self._targets, self._submit, self._stop = targets, submit, stop
        self.form = {"routes": list(map(line, routes)), "targets": list(map(line, targets)), "hint": hint}

    def do_route(self, message: str, descriptions: list[str | None]) -> None:
        self._submit(message, descriptions, None)

    def do_teach(self, message: str, descriptions: list[str | None], target: int) -> None:
        self._submit(message, descriptions, self._targets[target])

    def do_stop(self, run: int) -> None:
        if run == self.running:
            self._stop()

    def still(self) -> str:
        routes = zip(self.form["routes"], self.described, strict=True)
        return panel(
            div(self.message and f"<b>Message:</b> <bdi>{brief(self.message, 240)}</bdi>", kind="user"),
            self.outcome,
            table(([f"<b>{brief(label)}</b>", dim(brief(text, 240))] for label, text in routes), "tw"),
        )
