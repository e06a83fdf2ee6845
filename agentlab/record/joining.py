"""Several runs as one record, which is how a session shows all its turns."""

from collections.abc import Sequence
from dataclasses import replace

from agentlab.record.calls import Call
from agentlab.record.marks import Marks
from agentlab.record.recording import Recording


def join_runs(name: str, results: Sequence[Recording]) -> Call:
    """A copy of the runs under a group marked `session`: turn n has the id "n", and all share one clock."""
    root = Call("0", name, "group", 0, status="ok", marks=Marks(session=True))
    began = results[0].began + results[0].record.start
    outlets: list[Call] = []
    for number, result in enumerate(results, 1):
        turn = moved_copy(result.record, root, str(number), result.began - began)
        outlets += turn.producers
        root.output, root.data, root.seconds = turn.output, turn.data, turn.start + turn.seconds
    root.outlets = outlets
    return root


def moved_copy(top: Call, under: Call | None, id: str, shift: float) -> Call:
    """A copy of the call and all below it, with this id and parent, and `shift` seconds later."""
    copies: dict[Call | None, Call] = {}
    for call in top.walk():
        parent = under if call is top else copies[call.parent]
        copies[call] = copy = replace(
            call,
            id=f"{id}{call.id[len(top.id) :]}",
            parent=parent,
            children=[],
            start=call.start + shift,
            attempts=[replace(attempt, start=attempt.start + shift) for attempt in call.attempts],
        )
        if call.tally and call.tally.decided_at is not None:
            copy.tally = replace(call.tally, decided_at=call.tally.decided_at + shift)
        if parent:
            parent.children.append(copy)
    for copy in copies.values():
        copy.sources = [copies[source] for source in copy.sources if source in copies]
        if copy.outlets is not None:
            copy.outlets = [copies[outlet] for outlet in copy.outlets if outlet in copies]
    return copies[top]
