"""Which calls the views list: the rows of the transcript, and each pattern in which a failure began."""

from collections.abc import Iterable

from agentlab.record.calls import FAILURES, Call
from agentlab.record.places import Placed


def failed_itself(call: Call) -> bool:
    """Whether it failed with an error of its own, which none of the calls directly below it had."""
    return call.status in FAILURES and not any(child.error == call.error for child in call.children)


def is_listed(call: Call) -> bool:
    """Whether a list of calls has a line for it. A pattern has one if no other line would show its error."""
    return call.has_row or failed_itself(call)


def listed_calls(calls: Iterable[Placed]) -> list[Placed]:
    """The rows, and each pattern that failed by itself after the calls inside it, since it ended after them."""
    listed: list[Placed] = []
    failed: list[Placed] = []
    for each in calls:
        while failed and not _is_inside(each.call, failed[-1].call):
            listed.append(failed.pop())
        if is_listed(each.call):
            (listed if each.call.has_row else failed).append(each)
    return listed + failed[::-1]


def _is_inside(call: Call, outer: Call) -> bool:
    return call.parent is not None and (call.parent is outer or _is_inside(call.parent, outer))
