"""What a reader must know before taking a call's reply for a live model's whole answer."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from agentlab.record.calls import Call
from agentlab.record.usage import retries

TRUNCATED = "cut at the token limit"


def reply_tags(call: Call) -> list[str]:
    marks = call.marks
    if marks.edited:
        return ["edited"]
    holds = {
        "from history": marks.given,
        "scripted": marks.scripted,
        "reused": marks.reused,
        "live": marks.live,
        "cached": call.cached and not marks.reused,
        TRUNCATED: any(each.truncated for each in call.exchanges),
    }
    return [tag for tag, held in holds.items() if held]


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
        found.simulated |= call.marks.simulated
        tags = reply_tags(call)
        if tags or call.model or call.marks.reported or (call.status == "planned" and call.kind == "agent"):
            found.replies += 1
            found.shares.update(tags)
            found.retries += retries(call)
        if call.marks.injected:
            found.injected[call.marks.injected] += 1
    return found
