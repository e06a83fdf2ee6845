"""What a record says about how long a call took, and whether it was allowed to finish."""

import re

from agentlab.core.record import FAILURES, SUCCESSES, Call
from agentlab.lab.latency import unhurried_seconds

_TIMED_OUT = re.compile(r"TimeoutError: .* gave no answer within its timeout of (\S+) s", re.DOTALL)


def timeout_met(call: Call) -> float | None:
    """The timeout that ended the call. None also where its own code raised a TimeoutError."""
    match = _TIMED_OUT.match(call.error or "") if call.status == "timeout" else None
    return float(match[1]) if match else None


def was_cut_off(call: Call) -> bool:
    return call.status not in (*SUCCESSES, *FAILURES) or timeout_met(call) is not None


def clock_seconds(call: Call) -> float:
    """The call's time on a timeout's clock: without our own queues, and with replayed calls as recorded."""
    if any(inner.cached for inner in call.walk()):
        return unhurried_seconds(call)
    # Only members of a quorum keep `queued`; for other rows the requests tell.
    return max(call.seconds - (call.queued or sum(attempt.queued for attempt in call.attempts)), 0.0)
