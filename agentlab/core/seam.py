"""The one way from a result, step or session to its views. Each view loads on first use."""

from agentlab import views

__all__ = ["views"]
