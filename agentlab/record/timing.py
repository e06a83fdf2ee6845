"""When each call began and ended. The timeline, evaluations and simulations all read it here.

A replayed call took no time but keeps its recorded duration. Those durations are laid out in the order
in which the calls waited for each other, so that a replay looks like the run that it repeats.
A session's turns are laid end to end.
"""

from collections import defaultdict

from agentlab.record.calls import FAILURES, SUCCESSES, Call


class Schedule:
    """With `queues=False`, as if no request had waited in our own queues."""

    def __init__(self, root: Call, *, queues: bool = True) -> None:
        self.spans: dict[Call, tuple[float, float]] = {}  # in seconds since `root` began
        # One look at the tree, which may be growing in another thread.
        self.children: dict[Call, list[Call]] = {}
        self._queues = queues
        self._laid_out: set[Call] = set()  # those for which the clock's times do not hold
        self._read(root)
        self._place(root, 0.0)

    def seconds(self, call: Call) -> float:
        start, end = self.spans.get(call, (0.0, 0.0))
        return end - start

    def decided_at(self, quorum: Call) -> float | None:
        """When the quorum was met, or went out of reach."""
        tally = quorum.tally
        if tally is None or tally.decided_at is None:
            return None
        if quorum not in self._laid_out:
            return tally.decided_at - quorum.start + self.spans[quorum][0]
        members, succeeded, failed, end = self.children[quorum], 0, 0, None
        for member in sorted(members, key=lambda member: self.spans[member][1]):
            if member.status in SUCCESSES | FAILURES:
                succeeded += member.status in SUCCESSES
                failed += member.status in FAILURES
                end = self.spans[member][1]
                if tally.verdict(succeeded, failed, len(members)) is not None:
                    break
        return end

    def _read(self, call: Call) -> None:
        self.children[call] = call.ordered_children()
        for child in self.children[call]:
            self._read(child)
        if call.replayed or self._left_out(call) or not self._laid_out.isdisjoint(self.children[call]):
            self._laid_out.add(call)

    def _left_out(self, call: Call) -> float:
        if self._queues:
            return 0.0
        return max(0.0 if call.children else call.queued, sum(each.queued for each in call.attempts))

    def _place(self, call: Call, start: float) -> float:
        children = self.children[call]
        own = max(_measured(call) - self._left_out(call), 0.0)
        end = start + own
        if call.marks.session:
            end = start
            for turn in children:
                end = self._place(turn, end)
        elif call in self._laid_out and children:
            below, waited = self._lay_out(call, start)
            if not call.replayed:
                end = below + max(own - waited, 0.0)
            elif call.status not in ("timeout", "cancelled"):  # its seconds are those of its requests alone
                end = below + own
        else:
            for child in children:
                self._place(child, start + child.start - call.start)
        self.spans[call] = (start, end)
        return end

    def _lay_out(self, parent: Call, start: float) -> tuple[float, float]:
        """Gives the end of its children, and the part of its own seconds that it waited for them."""
        waited = 0.0
        for lanes in stages(parent, self.children[parent]):
            ends = []
            for lane in lanes:
                end = start
                for call in lane:
                    end = self._place(call, end)
                ends.append(end)
            start = max(ends)
            waited += max(sum(map(_measured, lane)) for lane in lanes)
        return start, waited


def _measured(call: Call) -> float:
    frame = call.frame
    seconds: float = frame.run.now() - frame.call.start if frame else call.seconds
    return seconds


def stages(parent: Call, children: list[Call]) -> list[list[list[Call]]]:
    """Stages that follow each other, each of lanes that ran side by side."""
    found: list[defaultdict[str, list[Call]]] = []
    previous = None
    for child in children:
        # The id of a call in a task of the user's own, as under `gather`, has a part for that task.
        lane, *in_task = child.id[len(parent.id) + 1 :].split(".")
        batch = "tasks" if in_task else child.marks.batch
        if batch is None or batch != previous:
            found.append(defaultdict(list))
        found[-1][child.id if child.marks.batch else lane].append(child)
        previous = batch
    return [list(stage.values()) for stage in found]


def unqueued_seconds(call: Call) -> float:
    """How long it would take on its own: without our queues, and with replayed calls as recorded."""
    return Schedule(call, queues=False).seconds(call)


def clock_seconds(call: Call) -> float:
    """Its time on a timeout's clock, which stands still while any of its requests waits in our queues."""
    if any(inner.replayed for inner in call.walk()):
        return unqueued_seconds(call)
    # Only members of a quorum keep `queued`; for other rows the requests tell.
    return max(call.seconds - (call.queued or sum(attempt.queued for attempt in call.attempts)), 0.0)
