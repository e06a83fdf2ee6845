"""When each call began and ended, for pictures.

A replayed call took no time but keeps its recorded duration. Those durations are laid along the data
flow, so that a replay looks like the run that it repeats. A session's turns are laid end to end.
"""

from agentlab.core.record import FAILURES, SUCCESSES, Call


class Schedule:
    def __init__(self, root: Call) -> None:
        self.spans: dict[Call, tuple[float, float]] = {}  # in seconds since `root` began
        # One look at the tree, which may be growing in another thread.
        self.children: dict[Call, list[Call]] = {}
        self.replayed: set[Call] = set()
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
        if quorum not in self.replayed:
            return tally.decided_at - quorum.start + self.spans[quorum][0]
        members, met = self.children[quorum], tally.achieved >= tally.needed
        deciders = SUCCESSES if met else FAILURES
        ends = sorted(self.spans[member][1] for member in members if member.status in deciders)
        count = tally.needed if met else len(members) - tally.needed + 1
        return ends[min(count, len(ends)) - 1] if ends else None

    def _read(self, call: Call) -> None:
        self.children[call] = call.ordered_children()
        for child in self.children[call]:
            self._read(child)
        if call.cached or not self.replayed.isdisjoint(self.children[call]):
            self.replayed.add(call)

    def _place(self, call: Call, start: float) -> float:
        frame, children = call.frame, self.children[call]
        end = start + (frame.run.now() - frame.call.start if frame else call.seconds)
        if call.marked("session"):
            end = start
            for turn in children:
                end = self._place(turn, end)
        elif call in self.replayed and children:
            end = max(end, self._replay(call, start))
        else:
            for child in children:
                self._place(child, start + child.start - call.start)
        self.spans[call] = (start, end)
        return end

    def _replay(self, parent: Call, start: float) -> float:
        """Place the children in waves. Those of one wave ran at once, when the wave before had ended."""
        wave: set[Call] = set()
        forks: dict[str, float] = {}
        previous, end = None, start
        for child in self.children[parent]:
            if previous and _waited(parent, previous, child, wave):
                start, wave, forks = end, set(), {}
            # Calls in one task of a user's `gather` follow each other.
            fork = _fork(parent, child) or child.id
            forks[fork] = self._place(child, forks.get(fork, start))
            previous, end = child, max(end, forks[fork])
            wave.update(child.walk() if child.children else (child,))
        return end


def _fork(parent: Call, child: Call) -> str | None:
    task = child.id.rpartition(".")[0]
    return None if task == parent.id else task


def _waited(parent: Call, previous: Call, call: Call, wave: set[Call]) -> bool:
    if parent.tally or (previous.item is not None and call.item is not None):
        return False
    if _fork(parent, previous) and _fork(parent, call):
        return False
    if parent.kind == "function" or not wave.isdisjoint(call.sources):
        return True
    return not previous.cached and previous.frame is None and previous.start + previous.seconds <= call.start
