"""Where a failure began, as opposed to the calls that only passed it on."""

from agentlab.record.calls import FAILURES, Call


def failed_itself(call: Call) -> bool:
    """Whether it failed with an error of its own, which none of the calls directly below it had."""
    return call.status in FAILURES and not any(child.error == call.error for child in call.children)


def is_listed(call: Call) -> bool:
    """Whether a list of calls has a line for it. A pattern has one if no other line would show its error."""
    return call.has_row or failed_itself(call)
