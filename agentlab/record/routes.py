"""What decisions chose, and what they left."""

from collections.abc import Iterable, Iterator

from agentlab.record.calls import Call

FOLLOW_UP = "follow-up"  # what decided, where a short message stayed with the speaker before it


def routes_not_taken(calls: Iterable[Call]) -> Iterator[tuple[Call, str, Call]]:
    """Each route that was offered to these calls and that none of them chose, as (chooser, label, plan)."""
    choosers = [call for call in calls if call.offered]
    chosen = {(call.name, call.actor, label) for call in choosers for label in call.marks.chosen or ()}
    # Like decisions share one offer, so a thousand of them cost no more than one.
    for chooser in {(call.name, call.actor, id(call.offered)): call for call in choosers}.values():
        for label, plan in (chooser.offered or {}).items():
            if (chooser.name, chooser.actor, label) not in chosen:
                yield chooser, label, plan


def route_label(source: Call, target: Call) -> str | None:
    if target.status == "planned":
        return target.marks.route if source.kind == "decision" else None
    chosen: list[str] = source.marks.chosen or []
    if source.kind != "decision" or target.parent is source:
        return None
    offered = source.offered or {}
    own = (label for label in chosen if label in offered and offered[label].actor == target.actor)
    return chosen[0] if len(chosen) == 1 else next(own, None)


def ranked_scores(call: Call) -> list[tuple[str, float]]:
    """A decision's labels with their scores, the best first; empty unless it went by nearness in meaning."""
    return sorted((call.marks.scores or {}).items(), key=lambda pair: -pair[1])
