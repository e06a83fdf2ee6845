"""The one way from a step or a result to the packages above that serve its methods. Each loads on first use."""

from agentlab import lab, replay, views

__all__ = ["lab", "replay", "views"]
