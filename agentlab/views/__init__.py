"""Tables, pictures, cards and widgets: functions of the record.

`core.seam` reaches them by name here. Each module loads on first use, so that a live view
in a terminal does not import pandas or matplotlib.
"""

import importlib
from typing import Any

_MODULES = {
    "transcript": "tables",
    "quorums": "tables",
    "attempts": "tables",
    "items": "tables",
    "placed_calls": "names",
    "Flow": "flow",
    "graph": "flow",
    "plot_graph": "graph_plot",
    "plot_timeline": "timeline",
    "plot_quorum": "quorum_board",
    "mermaid": "mermaid_text",
    "card": "html_card",
    "page": "html_card",
    "text_card": "plain_card",
    "render_error": "error_display",
    "live_view": "live",
    "handle_widget": "handle_view",
    "explore": "inspector",
    "chat": "chat_box",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
