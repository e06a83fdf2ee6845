"""How long a call would take on its own: without our queues, and with cached replies at their recorded time."""

from collections import defaultdict

from agentlab.core.record import Call


def unhurried_seconds(call: Call) -> float:
    queued = max(call.queued if not call.children else 0.0, sum(attempt.queued for attempt in call.attempts))
    if not call.children or (call.cached and call.status in ("timeout", "cancelled")):
        return max(call.seconds - queued, 0.0)
    stages = _stages(call)
    below = sum(max(sum(map(unhurried_seconds, lane)) for lane in stage) for stage in stages)
    if call.cached:  # its seconds are those of its requests alone
        return call.seconds + below
    waited = sum(max(sum(child.seconds for child in lane) for lane in stage) for stage in stages)
    return max(call.seconds - queued - waited, 0.0) + below


def _stages(parent: Call) -> list[list[list[Call]]]:
    """Its children as stages that follow each other, each of lanes that run side by side.

    The clock cannot tell, since a replayed call ends as it begins.
    """
    stages: list[defaultdict[str, list[Call]]] = []
    previous = None
    for child in parent.ordered_children():
        if previous is None or not _side_by_side(parent, previous, child):
            stages.append(defaultdict(list))
        stages[-1][child.id[len(parent.id) :].split(".")[1]].append(child)
        previous = child
    return [list(stage.values()) for stage in stages]


def _side_by_side(parent: Call, first: Call, second: Call) -> bool:
    if parent.tally or (first.item is not None and second.item is not None):
        return True
    # The id of a call in a task of the user's own has a part for that task.
    if all(call.id.count(".") > parent.id.count(".") + 1 for call in (first, second)):
        return True
    return parent.kind != "function" and first.status == "ok" and list(first.sources) == list(second.sources)
