"""Tables, pictures, cards and widgets: functions of the record.

`core.seam` reaches them by name here. Each module loads on first use, so that a live view
in a terminal does not import pandas or matplotlib.
"""

from typing import TYPE_CHECKING

from agentlab.lazy import loading_on_use

_MODULES = {
    "transcript": "tables",
    "quorums": "tables",
    "attempts": "tables",
    "items": "tables",
    "Flow": "graph.flow",
    "networkx_graph": "graph.flow",
    "plot_graph": "graph.plot",
    "mermaid": "graph.mermaid",
    "plot_timeline": "timeline.plot",
    "plot_quorum": "quorum_board",
    "card": "cards.html_card",
    "page": "cards.html_card",
    "text_card": "cards.plain_card",
    "render_error": "cards.error_display",
    "live_view": "live.display",
    "handle_widget": "widgets.background_run",
    "chat": "widgets.chat",
    "to_otel": "exports.otel",
}

if TYPE_CHECKING:
    from agentlab.views.cards.error_display import render_error as render_error
    from agentlab.views.cards.html_card import card as card
    from agentlab.views.cards.html_card import page as page
    from agentlab.views.cards.plain_card import text_card as text_card
    from agentlab.views.exports.otel import to_otel as to_otel
    from agentlab.views.graph.flow import Flow as Flow
    from agentlab.views.graph.flow import networkx_graph as networkx_graph
    from agentlab.views.graph.mermaid import mermaid as mermaid
    from agentlab.views.graph.plot import plot_graph as plot_graph
    from agentlab.views.live.display import live_view as live_view
    from agentlab.views.quorum_board import plot_quorum as plot_quorum
    from agentlab.views.tables import attempts as attempts
    from agentlab.views.tables import items as items
    from agentlab.views.tables import quorums as quorums
    from agentlab.views.tables import transcript as transcript
    from agentlab.views.timeline.plot import plot_timeline as plot_timeline
    from agentlab.views.widgets.background_run import handle_widget as handle_widget
    from agentlab.views.widgets.chat import chat as chat
else:
    __getattr__ = loading_on_use(__name__, _MODULES)
