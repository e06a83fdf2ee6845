"""Session: several agents in one conversation, and the policies that say who answers."""

from agentlab.patterns.session.policies import IgnoreMessage, OrchestrationAgent
from agentlab.patterns.session.session import Session

__all__ = ["IgnoreMessage", "OrchestrationAgent", "Session"]
