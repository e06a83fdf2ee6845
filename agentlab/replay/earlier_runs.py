"""The record that a rerun starts from: which call is whose, what the user named, and what is left over."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.core.clock import Clock
from agentlab.core.errors import RunEndingError
from agentlab.core.fingerprint import CODE
from agentlab.core.frame import Frame
from agentlab.core.interceptors import Interceptor
from agentlab.record.calls import Call, Exchange
from agentlab.record.pairing import Pairing
from agentlab.record.places import Directory, list_names
from agentlab.record.recorded_errors import error_class
from agentlab.record.writer import detached_copy, write
from agentlab.replay.experiments import request_of

ABSENT: Any = object()


def ends_the_run(error: str | None) -> bool:
    """Such an error, as of a budget, says nothing about the call that it struck."""
    if error is None:
        return False
    kind = error_class(error)
    return issubclass(kind, RunEndingError | MemoryError) or not issubclass(kind, Exception)


def was_stopped(call: Call) -> bool:
    """Whether the run ended around it, as against a race or a timeout of the pattern's own."""
    while call.status == "cancelled":
        if call.parent is None or call.origin == "left_out":
            return True
        call = call.parent
    return call.status == "running" or ends_the_run(call.error)


@dataclass(slots=True)
class Match:
    """What a rerun knows about one of its own calls."""

    earlier: Call | None  # the same call in the earlier runs
    candidates: list[Call]  # in each of them that has it, newest first
    fresh: bool = False  # no recorded reply or answer may stand for it
    redo: bool = False  # as a tool it runs again, even if it is an action
    keep: bool = False
    replaces: Call | None = None  # the recorded tool call that it is made again for
    repeats_cut: Call | None = None  # the recorded tool call whose end it waits for
    task_clock: Clock | None = None  # for the tasks that its own code starts


class Replayer(Interceptor):
    """An interceptor that follows a record. `faulty` asks it, so as to draw as it did then."""

    def unchanged_earlier(self, call: Call) -> Call | None:
        """The same call in the record, unless it is to be made anew."""
        raise NotImplementedError

    async def pass_time(self, frame: Frame, seconds: float) -> None:
        """Let recorded seconds go by."""
        raise NotImplementedError


class EarlierRuns:
    """A run, with what it had left over from the runs that it was a rerun of."""

    def __init__(self, root: Call, planned: Call, others: Sequence[Call] = ()) -> None:
        """`others` are runs of other patterns on the same input. They lend what tools and people gave."""
        self.root, self.planned = root, planned
        self.tops = [top for run in (root, *others) for top in (run, *run.leftovers)]
        self.pairings = [Pairing(top, planned) for top in self.tops]
        self.calls = [call for pairing in self.pairings for call in pairing.calls]
        self.directories = list(map(Directory, self.tops))
        self.taken: set[int] = set()  # the ids of the tool calls and exchanges that a later one has claimed
        self.passed_on: set[int] = set()  # of those that the later record holds by now
        self.ending: set[Call] = set()  # later calls that have their outcome, and wait only for their rivals
        if others:
            self._set_aside(others)

    def _set_aside(self, others: Sequence[Call]) -> None:
        """A call that stands in several patterns' records counts once. Each pattern keeps its own leftovers."""
        most: Counter[Hashable] = Counter()
        for run in (self.root, *others):
            own: Counter[Hashable] = Counter()
            for call in (each for top in (run, *run.leftovers) for each in top.walk()):
                key = request_of(call), (call.marks.fingerprint or {}).get(CODE), call.marks.effect
                own[key] += 1
                if run is not self.root:
                    self.passed_on.add(id(call))
                    self.taken.update(map(id, call.exchanges), [id(call)] * (own[key] <= most[key]))
            most |= own

    def pair(self, call: Call) -> Match:
        if len(self.pairings) == 1:
            only = self.pairings[0].pair(call)
            return Match(only, [only] if only else [])
        found = [earlier for pairing in self.pairings if (earlier := pairing.pair(call))]
        if len(found) > 1:
            return Match(next((each for each in found if not was_stopped(each)), found[0]), found)
        return Match(found[0] if found else None, found)

    def has_caught_up(self, earlier: Call) -> bool:
        return all(pairing.has_caught_up(earlier, self.ending) for pairing in self.pairings)

    def pass_on(self, call: Call) -> None:
        """The later record has a copy of this call, with all inside it."""
        for each in call.walk():
            ids = {id(each), *map(id, each.exchanges)}
            self.taken |= ids
            self.passed_on |= ids

    def leftovers(self, *, finished: bool, is_outdated: Callable[[Call], bool]) -> dict[Call, Call]:
        """Copies of what a later rerun must still know, by their originals.

        Actions are always kept, so that they are never done twice. A rerun that did not finish also keeps
        all that it did not come to, less the calls for which `is_outdated` holds.
        """
        copies: dict[Call, Call] = {}
        for top, pairing in zip(self.tops, self.pairings, strict=True):
            whole: set[Call] = set()
            for call in pairing.calls:
                if id(call) in self.passed_on:
                    continue
                if call.marks.effect == "action" or call.parent in whole:
                    whole.add(call)
                elif (
                    finished
                    or is_outdated(call)
                    or ((later := pairing.later.get(call)) and not was_stopped(later))
                ):
                    continue
                self._copy(
                    call, top, copies, [each for each in call.exchanges if id(each) not in self.passed_on]
                )
        return copies

    def _copy(self, call: Call, top: Call, copies: dict[Call, Call], exchanges: list[Exchange]) -> Call:
        if call not in copies:
            parent = None if call is top or call.parent is None else self._copy(call.parent, top, copies, [])
            copies[call] = detached_copy(call, parent, exchanges)
            if id(call) in self.passed_on:  # only the way to a call inside it
                write(copies[call], effect=None, reports=0, status="cancelled")
        return copies[call]


class Selection:
    """The calls that `outputs=`, `fresh=` or `keep=` name, each with its value."""

    def __init__(self, argument: str, given: Mapping[Any, Any], runs: EarlierRuns) -> None:
        self.calls: dict[Call, tuple[str, Any]] = {}
        self._names: dict[tuple[str, bool], tuple[str, Any]] = {}
        self.unreached = dict.fromkeys(map(str, given))
        if not given:
            return
        planned = Directory(runs.planned)
        by_id: dict[Call, tuple[str, Any]] = {}
        for which, value in zip(self.unreached, given.values(), strict=True):
            recorded = runs.directories[0].find(which)
            if recorded and recorded[0].id == which != recorded[0].name:
                by_id[recorded[0]] = which, value
                continue
            recorded = [
                call
                for directory in runs.directories
                for call in directory.find(which)
                if call.id != which or call.name == which
            ]
            found = recorded or [call for call in planned.find(which) if call.name == which]
            if not found:
                raise ValueError(
                    f"{argument} names {which!r}, but no call has that id or name. "
                    f"The names are: {list_names(runs.root)}. The ids are in result.transcript.call."
                )
            if found[0].name == which:
                self._names[which, found[0].has_row] = which, value
            self.calls.update(dict.fromkeys(recorded, (which, value)))
        self.calls.update(by_id)  # an id outranks a name

    def __bool__(self) -> bool:
        return bool(self.calls or self._names)

    def value_for(self, call: Call, earlier: Iterable[Call]) -> Any:
        found = next(filter(None, map(self.calls.get, earlier)), None) or self._names.get(
            (call.name, call.has_row)
        )
        if found is None:
            return ABSENT
        self.unreached.pop(found[0], None)
        return found[1]
