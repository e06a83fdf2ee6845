"""RoutingLab: type a message, see its route, edit a description, try again."""

import copy
from typing import Any

from agentlab.core.result import Result
from agentlab.lab.routing.probe import RouteProbe
from agentlab.patterns.router import Router

_EARLIER = 8


class RoutingLab:
    """A widget for trying messages on a `Router` while you edit the descriptions of its routes.

    Only the decision is made, and no route is run. The router that you gave stays as it is:
    `lab.router` is a copy with your edits, and `lab.descriptions` has them as text.
    """

    def __init__(self, router: Router, message: str = "") -> None:
        import ipywidgets

        if not isinstance(router, Router):
            raise TypeError(f"RoutingLab takes a Router, not {router!r}. For a session, use session.chat().")
        self._original = router
        self._tries: list[tuple[str, Result]] = []
        self._tried: tuple[str, dict[Any, str]] | None = None
        wide = {"width": "auto", "flex": "1 1 auto"}
        self.message = ipywidgets.Text(placeholder="Type a message", continuous_update=False, layout=wide)
        self.button = ipywidgets.Button(description="Route", button_style="primary")
        self.outcome = ipywidgets.HTML()
        self.editors = {
            label: ipywidgets.Textarea(
                step.description_for_models(),
                placeholder="What this route is for",
                rows=2,
                continuous_update=False,
                layout=wide,
            )
            for label, step in router.agents.items()
        }
        self.widget = self._lay_out()
        for box in (self.message, *self.editors.values()):
            box.observe(self._route, "value")
        self.button.on_click(self._route)
        self.message.value = message

    def _lay_out(self) -> Any:
        import ipywidgets

        from agentlab.views.cards.markup import brief

        names = {"width": "12em", "flex": "none"}
        routes = [
            ipywidgets.HBox([ipywidgets.HTML(f"<code>{brief(label, 40)}</code>", layout=names), editor])
            for label, editor in self.editors.items()
        ]
        hint = "Edit a description, and the message is routed again."
        if not (
            isinstance(self._original.classifier, str) or hasattr(self._original.classifier, "instructions")
        ):
            hint = "This router has a classifier of its own, which may not read these descriptions."
        parts = [ipywidgets.HBox([self.message, self.button]), self.outcome, ipywidgets.HTML(hint), *routes]
        return ipywidgets.VBox(parts, layout={"max_width": "62em"})

    @property
    def descriptions(self) -> dict[Any, str]:
        """Each route's description as it stands in its box."""
        return {label: editor.value for label, editor in self.editors.items()}

    @property
    def router(self) -> Router:
        """A copy of the router with the edited descriptions."""
        edited = copy.copy(self._original)
        _, default = edited._routes()
        if default in [str(label) for label in edited.agents]:
            edited.default = default  # by its label, since the step may be replaced below
        edited.agents = dict(edited.agents)
        for label, text in self.descriptions.items():
            if text != edited.agents[label].description_for_models():
                edited.agents[label] = copy.copy(edited.agents[label])
                edited.agents[label].description = text
        return edited

    def _route(self, _: object) -> None:
        from agentlab.lab.routing.card import card, waiting

        text = self.message.value.strip()
        # Leaving a box for the button fires twice, and the second decision would be paid for too.
        if not text or (text, self.descriptions) == self._tried:
            return
        self.outcome.value = waiting()
        result = RouteProbe(self.router).start(text).result(raises=False)
        self._tried = (text, self.descriptions) if result.ok else None
        self.outcome.value = card(result, self._tries[::-1])
        self._tries = [*self._tries, (text, result)][-_EARLIER:]

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self.widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<RoutingLab of {', '.join(map(str, self.editors))}>"
