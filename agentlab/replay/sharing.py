"""Patterns that are compared on one input get the same reply to the same request."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentlab.core.clock import Clock
from agentlab.core.frame import current_frame
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.models.client import Asking
from agentlab.models.scripted import Scripted
from agentlab.record.calls import Call, Exchange, is_other_code
from agentlab.record.writer import shown_as_replayed, write
from agentlab.replay.cache import Cache
from agentlab.replay.cut_offs import pass_time, wait_to_be_cut
from agentlab.replay.earlier_runs import ends_the_run, was_stopped
from agentlab.replay.replies import outcome_of
from agentlab.replay.skipping_clock import SkippingClock

# The scripts behind the exchanges of one input, by each exchange's id. A record tells two scripts apart only by
# their looks, and those of two functions that draw from different generators are the same.
Scripts = dict[int, Scripted]


@dataclass(slots=True, eq=False)
class _Sample:
    """One reply, with the calls that got it."""

    exchange: Exchange
    call: Call
    is_new: bool  # it was not recorded before this pass over the table
    seats: set[tuple[str, str]]  # the name of each call, and its place within its pattern
    taken: bool = False

    def went_to(self, names: Container[str]) -> bool:
        return any(name in names for name, _ in self.seats)


class Sharing(Interceptor):
    """For one pattern. It takes each reply at most once, so its own equal requests stay separate samples.

    earlier, beside: the finished runs on the same input, from before this pass and from within it.
    followed: the one of them that a `Rerun` follows, and whose replies that gives out itself.
    names: those of the pattern's steps. A reply is held for a step that has the name of the one that got it.
    """

    def __init__(
        self,
        earlier: Sequence[Call],
        beside: Sequence[Call],
        followed: Call | None,
        names: Container[str],
        scripts: Scripts,
    ) -> None:
        self._earlier, self._beside, self._followed = earlier, beside, followed
        self._names, self._scripts = names, scripts
        self._top: Call | None = None
        self._task_clocks: dict[Call, Clock] = {}
        self._has_shared = False

    @cached_property
    def _samples(self) -> dict[Hashable, list[_Sample]]:
        """By request. A reply that was shared or reused stands in several records, and is one sample."""
        by_request: dict[Hashable, list[_Sample]] = defaultdict(list)
        known: dict[Hashable, _Sample] = {}
        runs = [*([self._followed] if self._followed else []), *self._earlier, *self._beside]
        for position, run in enumerate(runs):
            equals: Counter[Hashable] = Counter()
            for call, place, exchange in _exchanges(run):
                request = exchange.messages, exchange.settings
                outcome = request, exchange.reply, exchange.error, exchange.seconds
                equals[outcome] += 1
                if (sample := known.get((outcome, equals[outcome]))) is None:
                    is_new = position >= len(runs) - len(self._beside)
                    sample = _Sample(exchange, call, is_new, set(), taken=run is self._followed)
                    known[outcome, equals[outcome]] = sample
                    by_request[request].append(sample)
                sample.seats.add((call.name, place))
        return by_request

    def opened(self, call: Call) -> None:
        self._top = self._top or call

    def closed(self, call: Call) -> None:
        if call is self._top and self._has_shared:  # as in a rerun, so that views tell paid calls from others
            for each in call.walk():
                if each.attempts and each.origin == "live":
                    write(each, origin="anew")

    def clock_for(self, call: Call, *, own_tasks: bool) -> Clock | None:
        """A shared reply takes its recorded time there, so that it wins and loses races as it did."""
        if not self._samples:
            return None
        if own_tasks and call in self._task_clocks:
            return self._task_clocks[call]
        clock = SkippingClock(current_frame().run.loop, call, math.inf)
        if own_tasks:
            self._task_clocks[call] = clock
        return clock

    async def around_request(self, call: Call, asking: Asking, proceed: Proceed) -> Any:
        frame = current_frame()
        asking.settings()
        if isinstance(asking.model, Scripted):
            self._scripts[id(asking.exchange)] = asking.model
        while sample := self._take(call, asking):
            self._has_shared = True
            with shown_as_replayed(call, "reused"):
                if sample.exchange.ended:
                    await pass_time(frame, sample.exchange.seconds)
                else:
                    await wait_to_be_cut(frame, sample.call, paid=True)
            if sample.exchange.ended:
                shared = outcome_of(sample.exchange)
                cache = frame.interceptors.find(Cache) if frame.interceptors else None
                return cache.settle_shared(asking, shared) if cache else shared
        # A further sample must not be an earlier evaluation's over again, which the cache may hold.
        if had := {each.exchange.reply for each in self._samples_for(asking) if not each.is_new}:
            accept = asking.accept
            asking.accept = lambda reply: reply.text not in had and (accept is None or accept(reply))
        return await proceed()

    def _samples_for(self, asking: Asking) -> Sequence[_Sample]:
        return self._samples.get((asking.exchange.messages, asking.exchange.settings), ())

    def _take(self, call: Call, asking: Asking) -> _Sample | None:
        if not (samples := self._samples_for(asking)):
            return None
        alike = (each for each in samples if not is_other_code(each.exchange.code, asking.exchange.code))
        free = [each for each in alike if not each.taken and self._fits(each, call, asking)]
        top = next(each for each in call.lineage() if each.parent is self._top)
        seat = call.name, call.id[len(top.id) :]
        found = (
            next((each for each in free if seat in each.seats), None)
            or next((each for each in free if each.went_to([call.name])), None)
            or next((each for each in free if not each.went_to(self._names)), None)
        )
        if found:
            found.taken = True
        return found

    def _fits(self, sample: _Sample, call: Call, asking: Asking) -> bool:
        if asking.fresh and not sample.is_new:
            return False
        if not isinstance(asking.model, Scripted):
            return True
        script = self._scripts.get(id(sample.exchange))
        return _same_script(script, asking.model) if script else sample.went_to([call.name])


def _exchanges(run: Call) -> Iterator[tuple[Call, str, Exchange]]:
    """Those that tell how their request ends: with a reply, a failure, or too late for a race or a timeout."""
    for top in (run, *run.leftovers):
        for call in top.walk():
            for exchange in call.exchanges:
                if not (ends_the_run(exchange.error) if exchange.ended else was_stopped(call)):
                    yield call, call.id[len(top.id) :], exchange


def _same_script(a: Scripted, b: Scripted) -> bool:
    """For two with the same settings: whether their functions also work on the same objects."""
    return a is b or all(
        one is other or (type(one) in (str, int, float, bool) and one == other)
        for first, second in zip(a.replies, b.replies, strict=True)
        for one, other in zip(_bound_to(first), _bound_to(second), strict=False)
    )


def _bound_to(reply: Any) -> Iterable[Any]:
    if not callable(reply):
        return ()
    if not hasattr(reply, "__code__"):
        return [reply]
    held = [getattr(reply, "__self__", None), reply.__code__, *(reply.__defaults__ or ())]
    for cell in reply.__closure__ or ():
        try:
            held.append(cell.cell_contents)
        except ValueError:  # its variable is assigned later
            held.append(cell)
    return held
