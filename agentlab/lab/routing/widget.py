"""RoutingLab: type a message, see its route, edit a description or add an example, try again."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

from agentlab.agents.learning.examples import NOBODY, plain
from agentlab.core.launch import Handle
from agentlab.lab.routing.probe import RouteProbe, destination
from agentlab.patterns.router import Router
from agentlab.record.host import in_kernel

_EARLIER = 20
_WIDE = {"width": "auto", "flex": "1 1 auto"}


class RoutingLab:
    """A widget for trying messages on a `Router` while you edit its descriptions and give it examples.

    Only the decision is made, and no route is run. The router that you gave stays as it is:
    `lab.router` is a copy with your changes, which `lab.descriptions` and `lab.examples` have as text.

    router: the `Router` to try.
    message: a first message to route.

    >>> lab = RoutingLab(router, "Where is my parcel?")
    """

    def __init__(self, router: Router, message: str = "") -> None:
        import ipywidgets

        from agentlab.views.widgets.parts import after_typing, button

        if not isinstance(router, Router):
            raise TypeError(f"RoutingLab takes a Router, not {router!r}. For a session, use session.chat().")
        self._original, self._chooser = router, router._chooser
        self._routes: dict[str, str] = {}  # where each message last went, the latest message last
        self._tried: tuple[str, dict[Any, str]] | None = None
        self._running: list[Handle] = []
        self._painting = threading.RLock()
        self.message = ipywidgets.Text(placeholder="Type a message", continuous_update=False, layout=_WIDE)
        self.button = button("Route", after_typing(self._route), button_style="primary")
        self._stop = button("Stop", self._cancel, icon="stop")
        self.outcome = ipywidgets.HTML()
        self._belongs = ipywidgets.Dropdown(options=dict.fromkeys([*router._choices(), NOBODY]).keys())
        self._add = button("Add as an example", after_typing(self._teach_message))
        self.editors = {
            label: ipywidgets.Textarea(
                step.description_for_models(),
                placeholder="What this route is for",
                rows=2,
                continuous_update=False,
                layout=_WIDE,
            )
            for label, step in router.agents.items()
        }
        self._notes = ipywidgets.HTML()
        self.widget = self._lay_out()
        self._show("", running=False)
        for box in (self.message, *self.editors.values()):
            box.observe(lambda _: self._route(), "value")
        self.message.value = message

    def _lay_out(self) -> Any:
        import ipywidgets

        from agentlab.views.cards.markup import brief

        def row(title: str, *parts: Any) -> Any:
            return ipywidgets.HBox([ipywidgets.HTML(title, layout={"width": "12em", "flex": "none"}), *parts])

        classifier = self._original.classifier
        hint = "Edit a description, and the message is routed again."
        if not (isinstance(classifier, str) or hasattr(classifier, "instructions")):
            hint = "This router has a classifier of its own, which may not read these descriptions."
        parts = [
            ipywidgets.HBox([self.message, self.button, self._stop]),
            self.outcome,
            *([row("This belongs to", self._belongs, self._add)] if isinstance(classifier, str) else []),
            ipywidgets.HTML(hint),
            *(row(f"<code>{brief(label, 40)}</code>", editor) for label, editor in self.editors.items()),
            self._notes,
        ]
        return ipywidgets.VBox(parts, layout={"max_width": "62em"})

    @property
    def descriptions(self) -> dict[Any, str]:
        """Each route's description as it stands in its box."""
        return {label: editor.value for label, editor in self.editors.items()}

    @property
    def examples(self) -> dict[Any, list[str]]:
        """The router's examples and those added here, by label, as `Router(examples=)` takes them."""
        labels = {str(label): label for label in self.editors}
        routes = self._chooser.learner.by_route(labels)
        return {NOBODY if label is None else labels[label]: texts for label, texts in routes.items()}

    @property
    def router(self) -> Router:
        """A copy of the router with the edited descriptions and the added examples."""
        edited = copy.copy(self._original)
        _, default = edited._routes()
        if default in edited._choices():
            edited.default = default  # by its label, since the step may be replaced below
        edited.agents, edited._chooser = dict(edited.agents), self._chooser
        for label, text in self.descriptions.items():
            if text != edited.agents[label].description_for_models():
                edited.agents[label] = copy.copy(edited.agents[label])
                edited.agents[label].description = text.strip()
        return edited

    def teach(self, message: str, route: Any) -> None:
        """Add an example, as the button does, and route the earlier messages again to show which moved.

        message: the example's text. If it is an example already, it changes its route.
        route: the label of the route that it belongs to, or "nobody".

        >>> lab.teach("Where is my parcel?", "shipping")
        """
        if not isinstance(self._original.classifier, str):
            raise ValueError("This router has a classifier of its own, which would not read examples.")
        if not (text := message.strip()):
            raise ValueError("The message is empty, so it cannot be an example.")
        examples = {
            label: [each for each in texts if plain(each) != plain(text)]
            for label, texts in self.examples.items()
        }
        examples.setdefault(route, []).append(text)
        taught = self._chooser.with_examples(examples)
        taught.check_labels(self._original._choices())
        self._chooser = taught
        self._tried = text, self.descriptions  # so that filling the box does not route it as well
        self.message.value = text
        self._decide(text, again=[each for each in self._routes if each != text], taught=str(route))

    def _teach_message(self) -> None:
        if self.message.value.strip():
            self.teach(self.message.value, self._belongs.value)

    def _route(self) -> None:
        from agentlab.lab.routing.card import emptied

        self._notes.value = emptied(self.descriptions, self.router._choices())
        text = self.message.value.strip()
        # Leaving a box for the button fires twice, and the second decision would be paid for too.
        if text and (text, self.descriptions) != self._tried:
            self._decide(text)

    def _decide(self, text: str, again: Sequence[str] = (), taught: str | None = None) -> None:
        from agentlab.lab.routing.card import waiting
        from agentlab.views.widgets.parts import threads_can_paint

        probe = RouteProbe(self.router)
        with self._painting:
            self._cancel()
            self._tried = text, self.descriptions
            self._running = handles = [probe.start(each) for each in (text, *again)]
            self._show(waiting(text), running=True)
        # A kernel that waited here could not hear Stop.
        if in_kernel() and threads_can_paint():
            job = handles, text, again, taught
            threading.Thread(target=self._finish, args=job, name="agentlab-view", daemon=True).start()
        else:
            self._finish(handles, text, again, taught)

    def _finish(self, handles: list[Handle], text: str, again: Sequence[str], taught: str | None) -> None:
        from agentlab.lab.routing.card import card

        result, *others = [handle.result(raises=False) for handle in handles]
        with self._painting:
            if handles is not self._running:  # a later message has taken its place
                return
            before = {each: route for each, route in reversed(self._routes.items()) if each != text}
            now = dict(zip(again, map(destination, others), strict=True))
            self._show(card(result, before, now, taught), running=False)
            earlier = {each: now.get(each, before[each]) for each in reversed(list(before)[: _EARLIER - 1])}
            self._routes = {**earlier, text: destination(result)}
            if not result.ok:
                self._tried = None

    def _cancel(self) -> None:
        for handle in self._running:
            handle.cancel()

    def _show(self, html: str, *, running: bool) -> None:
        from agentlab.views.widgets.parts import set_visible

        self.outcome.value = html
        set_visible(self._stop, running)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self.widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<RoutingLab of {', '.join(map(str, self.editors))}>"
