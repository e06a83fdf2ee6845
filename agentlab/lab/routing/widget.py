"""RoutingLab: type a message, see its route, edit a description or add an example, try again."""

import copy
import itertools
import threading
from collections.abc import Sequence
from typing import Any

from agentlab.agents.learning.examples import NOBODY, plain
from agentlab.core.launch import Handle
from agentlab.lab.routing.probe import STOPPED, RouteProbe, destination
from agentlab.patterns.router import Router
from agentlab.record.host import in_kernel

_EARLIER = 20


class RoutingLab:
    """A widget for trying messages on a `Router` while you edit its descriptions and give it examples.

    Only the decision is made, and no route is run. The router that you gave stays as it is:
    `lab.router` is a copy with your changes, which `lab.descriptions` and `lab.examples` have as text.

    router: the `Router` to try.
    message: a first message to route.

    >>> lab = RoutingLab(router, "Where is my parcel?")
    """

    def __init__(self, router: Router, message: str = "") -> None:
        from agentlab.lab.routing.view import RoutingView

        if not isinstance(router, Router):
            raise TypeError(f"RoutingLab takes a Router, not {router!r}. For a session, use session.chat().")
        self._original, self._chooser = router, router._chooser_
        self._descriptions = {label: step.description_for_models() for label, step in router.agents.items()}
        self._message = ""
        self._routes: dict[str, str] = {}  # where each message last went, the latest message last
        self._changes: list[str] = []  # in words, all that was changed since those were routed
        self._settled: str | None = None  # the message that is routed, or being routed, as things stand
        self._running: list[Handle] = []
        self._numbers = itertools.count(1)
        learns = isinstance(router.classifier, str)
        hint = "Edit a description, and the messages are routed again."
        if not (learns or hasattr(router.classifier, "instructions")):
            hint = "This router has a classifier of its own, which may not read these descriptions."
        targets = list(dict.fromkeys([*router._choices_(), NOBODY])) if learns else []
        labels = list(map(str, router.agents))
        self.widget = RoutingView(repr(self), labels, targets, hint, self._submit, self._cancel)
        self.route(message)

    @property
    def descriptions(self) -> dict[Any, str]:
        """Each route's description as it stands in its box."""
        return dict(self._descriptions)

    @property
    def examples(self) -> dict[Any, list[str]]:
        """The router's examples and those added here, by label, as `Router(examples=)` takes them."""
        labels = {str(label): label for label in self._descriptions}
        routes = self._chooser.learner.by_route(labels)
        return {NOBODY if label is None else labels[label]: texts for label, texts in routes.items()}

    @property
    def router(self) -> Router:
        """A copy of the router with the edited descriptions and the added examples."""
        edited = copy.copy(self._original)
        _, default = edited._routes_()
        if default in edited._choices_():
            edited.default = default  # by its label, since the step may be replaced below
        edited.agents = dict(edited.agents)
        if self._chooser is not self._original._chooser_:
            edited.examples = self.examples  # type: ignore[attr-defined]
        edited._chooser_ = self._chooser  # which is fitted already
        for label, text in self.descriptions.items():
            if text != edited.agents[label].description_for_models():
                edited.agents[label] = copy.copy(edited.agents[label])
                edited.agents[label].description = text.strip()
        return edited

    def route(self, message: str) -> None:
        """Show where a message goes, as the button does.

        message: its text.

        >>> lab.route("Where is my parcel?")
        """
        with self.widget.changing():
            self._message = message
            self._update()

    def describe(self, route: Any, description: str) -> None:
        """Give a route another description, and route the messages again to show which moved.

        route: its label.
        description: what it is for.

        >>> lab.describe("shipping", "Parcels, tracking and returns")
        """
        if route not in self._descriptions:
            raise ValueError(f"There is no route {route!r}. The routes are: {list(self._descriptions)}.")
        with self.widget.changing():
            self._set_description(route, description)
            self._update()

    def teach(self, message: str, route: Any) -> None:
        """Add an example, as the button does, and route the earlier messages again to show which moved.

        message: the example's text. If it is an example already, it changes its route.
        route: the label of the route that it belongs to, or "nobody".

        >>> lab.teach("Where is my parcel?", "shipping")
        """
        with self.widget.changing():
            self._add_example(message, route)
            self.route(message)

    def _submit(self, message: str, descriptions: Sequence[str | None], teach: str | None) -> None:
        """One click brings all that was typed since the last."""
        for label, text in zip(self.descriptions, descriptions, strict=True):
            if text is not None:
                self._set_description(label, text)
        try:
            if teach is not None:
                self._add_example(
                    message, next((each for each in self._descriptions if str(each) == teach), teach)
                )
        finally:
            self.route(message)

    def _set_description(self, route: Any, text: str) -> None:
        if text != self._descriptions[route]:
            self._descriptions[route] = text
            self._note(f"the new description of {route}")

    def _note(self, change: str) -> None:
        self._changes.append(change)
        self._settled = None

    def _add_example(self, message: str, route: Any) -> None:
        if not isinstance(self._original.classifier, str):
            raise ValueError("This router has a classifier of its own, which would not read examples.")
        if not (text := message.strip()):
            raise ValueError("The message is empty, so it cannot be an example.")
        if text in self.examples.get(route, ()):  # as after a double click
            return
        examples = {
            label: [each for each in texts if plain(each) != plain(text)]
            for label, texts in self.examples.items()
        }
        examples.setdefault(route, []).append(text)
        taught = self._chooser.with_examples(examples)
        taught.check_labels(self._original._choices_())
        self._chooser = taught
        self._note(f"the example for {route}")

    def _update(self) -> None:
        from agentlab.lab.routing.card import emptied, waiting

        view, router = self.widget, self.router
        view.message, view.described = self._message, list(self._descriptions.values())
        view.notes = emptied(self._descriptions, router._choices_())
        # With an empty box, a change is still tried on the earlier messages.
        text = self._message.strip() or next(reversed(self._routes), "")
        # Leaving a box for the button asks twice, and the second decision would be paid for too.
        if not text or text == self._settled:
            return
        again = [each for each in self._routes if each != text] if self._changes else []
        probe = RouteProbe(router)
        self._cancel()
        self._settled = text
        self._running = handles = [probe.start(each) for each in (text, *again)]
        view.outcome, view.running = waiting(text), next(self._numbers)
        if in_kernel():  # which could not hear Stop if it waited here
            job = handles, text, again
            threading.Thread(target=self._finish, args=job, name="agentlab-view", daemon=True).start()
        else:
            self._finish(handles, text, again)

    def _finish(self, handles: list[Handle], text: str, again: Sequence[str]) -> None:
        from agentlab.lab.routing.card import card

        result, *others = results = [handle.result(raises=False) for handle in handles]
        with self.widget.changing():
            if handles is not self._running:  # a later message has taken its place
                return
            before = {each: route for each, route in reversed(self._routes.items()) if each != text}
            now = dict(zip(again, map(destination, others), strict=True))
            self.widget.outcome, self.widget.running = card(result, before, now, self._changes), 0
            self.widget.keep_still()
            if any(destination(each) == STOPPED for each in results):
                self._settled = None  # and the changes are still to be tried on the earlier messages
                return
            earlier = {each: now.get(each, before[each]) for each in reversed(list(before)[: _EARLIER - 1])}
            self._routes, self._changes = {**earlier, text: destination(result)}, []
            if not result.ok:
                self._settled = None

    def _cancel(self) -> None:
        for handle in self._running:
            handle.cancel()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.widget._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return f"<RoutingLab of {', '.join(map(str, self._descriptions))}>"
