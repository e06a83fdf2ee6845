"""The one way from a result, step or session to its views, taken late to keep imports light."""

from typing import Any


def views() -> Any:
    import agentlab.views

    return agentlab.views
