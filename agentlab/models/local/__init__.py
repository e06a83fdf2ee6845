"""A real chat model inside this process: no key and no server."""

from agentlab.models.local.model import DEFAULT, Local

__all__ = ["DEFAULT", "Local"]
