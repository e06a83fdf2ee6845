"""What a reader must know before taking a call's reply for a live model's whole answer."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from agentlab.record.calls import Call
from agentlab.record.usage import retries

TRUNCATED = "cut at the token limit"
UNSURE = "may have taken effect"


def reply_tags(call: Call) -> list[str]:
    if call.origin == "edited":
        return ["edited"]
    holds = {
        "from history": call.origin == "given",
        "scripted": call.marks.scripted,
        "reused": call.origin == "reused",
        "live": call.origin == "anew",
        "cached": call.origin == "cached",
        TRUNCATED: any(each.truncated for each in call.exchanges),
        UNSURE: call.may_have_taken_effect,
    }
    return [tag for tag, held in holds.items() if held]


def is_reused(item: Call) -> bool:
    """Whether a rerun took the item from the earlier run, and made nothing of it anew."""
    origins = {call.origin for call in item.walk()}
    return ("reused" in origins or item.origin == "left_out") and "anew" not in origins


def is_simulated(call: Call) -> bool:
    return call.marks.simulated or call.origin in ("sampled", "assumed")


@dataclass(slots=True)
class Tags:
    """The tags of one call or of many. Each view puts them in its own words."""

    simulated: bool
    replies: int  # the calls that have a reply, or stand for one
    shares: Counter[str]  # how many of them have each of the `reply_tags`
    injected: Counter[str]  # by fault
    retries: int


def tags_of(calls: Iterable[Call]) -> Tags:
    found = Tags(False, 0, Counter(), Counter(), 0)
    for call in calls:
        found.simulated |= is_simulated(call)
        tags = reply_tags(call)
        if tags or call.model or call.marks.reports or (call.status == "planned" and call.kind == "agent"):
            found.replies += 1
            found.shares.update(tags)
            found.retries += retries(call)
        if call.marks.injected:
            found.injected[call.marks.injected] += 1
    return found
