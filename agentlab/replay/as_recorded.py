"""A run played from its record on a virtual clock, under other rules for its quorums. Nothing real is called.

Where the record cannot tell how a call goes on, that call hangs, and the moment is noted as a doubt.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from agentlab.core.frame import Frame, current_frame
from agentlab.core.interceptors import Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.member import Activity, TimedGroup, run_members
from agentlab.core.quorum import Quorum
from agentlab.core.result import Result
from agentlab.core.step import Step
from agentlab.models.client import Asking, SimulationError
from agentlab.models.limits import OrderedSemaphore, admit, keep_pace
from agentlab.models.scripted import Scripted
from agentlab.record.calls import SUCCESSES, Call, Exchange, Tally
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.timing import stages
from agentlab.record.writer import write
from agentlab.replay.cut_offs import timeout_that_cut
from agentlab.replay.earlier_runs import EarlierRuns, Match, Replayer, ends_the_run
from agentlab.replay.recorded_values import output_of
from agentlab.replay.replies import RecordedReplies, outcome_of
from agentlab.store.typed_values import NotRestorableError

_SAME, _OTHER = "as recorded", "another output"


class Doubt(NamedTuple):
    since: float
    reason: str
    timeout: float | None = None  # a limit that the call is known not to meet


class Played(Step):
    """A recorded call in place of the step that made it. It has that call's times, but not its output."""

    def __init__(self, call: Call, after: float = 0.0) -> None:
        self.name, self.kind, self.call, self.after = call.name, call.kind, call, after


class AsRecorded(Replayer):
    """Built-in patterns and agents run their own code. A user's functions and tools are only played."""

    def __init__(self, root: Call, planned: Call, new_rule: Callable[[Tally, int], Tally]) -> None:
        self._runs, self._new_rule = EarlierRuns(root, planned), new_rule
        self._replies = RecordedReplies(self._runs)
        self._matches: dict[Call, Match] = {}
        self.limits = next((call.marks.limits for call in (root, *root.children) if call.marks.limits), None)
        # A real run has gaps between its calls, which are not played.
        self.slack = 0.0 if any(call.marks.simulated for call in root.lineage()) else 0.02
        self.doubts: dict[Call, Doubt] = {}
        self._slot_in_doubt = math.inf  # since when a request of unknown length has held a place in a queue

    def opened(self, call: Call) -> None:
        played = call.frame.result._source_[0]
        self._matches[call] = Match(played.call, []) if isinstance(played, Played) else self._runs.pair(call)

    def unchanged_earlier(self, call: Call) -> Call | None:
        return self._matches[call].earlier

    async def pass_time(self, frame: Frame, seconds: float) -> None:
        if seconds > 0:
            await asyncio.sleep(seconds)

    def quorum_rule(self, call: Call, rule: Tally, members: Sequence[StepInterface]) -> Tally:
        earlier = self._matches[call].earlier
        return self._new_rule((earlier and earlier.tally) or rule, len(members))

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        frame, earlier = current_frame(), self._matches[call].earlier
        if isinstance(step, Played):
            await self.pass_time(frame, step.after)
            return await self._play(frame, step.call)
        made_up = earlier is not None and earlier.origin in ("edited", "sampled", "assumed")
        if not (made_up or call.kind in ("function", "tool", "human")):
            if earlier is None and any(each.leaves_to_chance for each in step._interceptors_):
                await self._doubt(frame, f"{call.name} never ran")
            return await proceed()
        if earlier is None or earlier.input != call.input:
            await self._doubt(frame, f"{call.name} {'would get another input' if earlier else 'never ran'}")
        if await self._play(frame, earlier) is not _SAME:
            await self._doubt(frame, f"{call.name} would give another output")
        try:
            return step.accept_edit(output_of(earlier)) if made_up else output_of(earlier)
        except NotRestorableError:
            raise SimulationError(f"The record lacks the output of {call.name}.") from None

    async def around_request(self, call: Call, asking: Asking, proceed: Proceed) -> Any:
        frame, match, model = current_frame(), self._matches[call], asking.model
        asking.settings()
        if found := self._replies.take(call, match, asking.exchange):
            await self._request(frame, model.name, match.earlier, found)
            return outcome_of(found)
        if not asking.live:
            return None
        if isinstance(model, Scripted) and len(model.replies) == 1 and not callable(model.replies[0]):
            return await proceed()  # its reply is the same whatever it is asked
        asked = match.earlier is not None and match.earlier.exchanges
        async with self._queued(frame, model.name, None):
            self._slot_in_doubt = min(self._slot_in_doubt, frame.run.now())
            await self._doubt(frame, f"{call.name} {'would get another input' if asked else 'never ran'}")

    async def _doubt(self, frame: Frame, reason: str, timeout: float | None = None) -> NoReturn:
        self.doubts.setdefault(frame.call, Doubt(frame.run.now(), reason, timeout))
        await _for_ever(frame)

    async def _cut_off(self, frame: Frame, earlier: Call) -> NoReturn:
        limit = timeout_that_cut(earlier)
        timed = [each for each in earlier.lineage() if limit and each.marks.timeout == limit]
        as_then = timed and not any(each.tally for each in timed[-1].walk())  # all before it took as long
        seconds = limit or earlier.seconds
        await self._doubt(frame, f"{earlier.name} was cut off at {seconds:.3g} s", limit if as_then else None)

    @contextlib.asynccontextmanager
    async def _queued(self, frame: Frame, model: str, earlier: Call | None) -> AsyncIterator[None]:
        """Through the real queues, under the recorded limits. Without those, for as long as it waited then."""
        held: list[OrderedSemaphore] = []
        asked = frame.run.now()
        try:
            with Activity(frame, waiting=True):
                try:
                    if self.limits:
                        await admit(frame, model, self.limits[2].get(model), held)
                        await keep_pace(frame)
                    elif earlier and earlier.exchanges:
                        waited = sum(each.queued for each in earlier.attempts)
                        await self.pass_time(frame, waited / len(earlier.exchanges))
                finally:
                    since = max(asked, self._slot_in_doubt)
                    if self.limits and frame.run.now() > since + self.slack:
                        reason = f"{frame.call.name} would wait behind a request of unknown length"
                        self.doubts.setdefault(frame.call, Doubt(since, reason))
            with Activity(frame, waiting=False):
                yield
        finally:
            for semaphore in held:
                semaphore.leave()

    async def _request(self, frame: Frame, model: str, earlier: Call | None, exchange: Exchange) -> None:
        async with self._queued(frame, model, earlier):
            if exchange.ended and not ends_the_run(exchange.error):
                return await self.pass_time(frame, exchange.seconds)
            assert earlier is not None
            spent = sum(each.seconds for each in earlier.exchanges) + earlier.marks.delay
            known = earlier.seconds - spent - sum(each.queued for each in earlier.attempts)
            await self.pass_time(frame, known if earlier.attempts or earlier.replayed else 0.0)
            self._slot_in_doubt = min(self._slot_in_doubt, frame.run.now())
            await self._cut_off(frame, earlier)

    async def _play(self, frame: Frame, earlier: Call) -> str:
        write(frame.call, items=earlier.items, needs_all=earlier.marks.needs_all)
        if earlier.marks.injected == "hang":
            await _for_ever(frame)
        await self.pass_time(frame, earlier.marks.delay)
        if earlier.tally and earlier.children:
            return await self._play_quorum(earlier)
        for exchange in earlier.exchanges:
            await self._request(frame, earlier.model or "", earlier, exchange)
        found = stages(earlier, earlier.ordered_children())
        for lanes in found:
            if not await self._play_stage(frame, earlier, lanes):
                side_by_side = len(lanes) > 1
                if (
                    earlier.marks.needs_all
                    and lanes is found[-1]
                    and (side_by_side or earlier.status == "ok")
                ):
                    return _OTHER
                await _for_ever(frame)
        if not earlier.exchanges:
            with Activity(frame, waiting=earlier.kind == "human"):
                await self.pass_time(frame, _own_seconds(earlier))
        if earlier.was_cut_off or ends_the_run(earlier.error):
            await self._cut_off(frame, earlier)
        if earlier.error:
            raise rebuild_error(earlier.error)
        return _SAME

    async def _play_quorum(self, earlier: Call) -> str:
        members = [each for each in earlier.ordered_children() if each.origin != "left_out"]
        # Members start a moment apart, which must not change the order in which they end.
        played = [Played(each, each.start - members[0].start) for each in members]
        results = await Quorum(played, 1, name=earlier.name, kind=earlier.kind).gather(_SAME)
        return _SAME if earlier.status == "ok" and all(map(_as_recorded, results, members)) else _OTHER

    async def _play_stage(self, frame: Frame, holder: Call, lanes: list[list[Call]]) -> bool:
        """Whether all went as recorded. What the holder's own code makes of anything else is a doubt."""
        ended: asyncio.Queue[tuple[Call, Result]] = asyncio.Queue()

        async def play_lane(lane: list[Call]) -> None:
            for call in lane:
                limit = call.marks.timeout if call.marks.timeout != holder.marks.timeout else None
                (result,) = await run_members(
                    [(Played(call), _SAME)],
                    timeout=limit,
                    group=TimedGroup(limit) if limit else None,
                    items=() if call.item is None else [call.item],
                )
                if not _as_recorded(result, call):
                    break
            ended.put_nowait((call, result))

        tasks = [asyncio.create_task(play_lane(lane)) for lane in lanes]
        # Calls that the holder itself cancelled are cancelled again, as long as all else is the same.
        cancelled = {lane[-1] for lane in lanes if lane[-1].status == "cancelled" and not holder.was_cut_off}
        left, awaited, same = len(lanes), len(lanes) - len(cancelled), True
        try:
            while left and (awaited or not same):
                call, result = await ended.get()
                left, awaited = left - 1, awaited - (call not in cancelled)
                if holder.marks.needs_all and not result.ok:
                    raise result.error
                if not _as_recorded(result, call):
                    same, title = (
                        False,
                        f"layer {call.tally.layer}" if call.tally and call.tally.layer else call.name,
                    )
                    reason = f"{title} would {'end otherwise' if result.ok else 'fail'} before it"
                    if not holder.marks.needs_all:
                        self.doubts.setdefault(frame.call, Doubt(frame.run.now(), reason))
        finally:
            for task in tasks:
                task.cancel()
        if not same:
            self.doubts.setdefault(frame.call, Doubt(frame.run.now(), reason))
        return same


def _as_recorded(result: Result, call: Call) -> bool:
    return result.output == _SAME and call.status in SUCCESSES if result.ok else call.status not in SUCCESSES


def _own_seconds(call: Call) -> float:
    """Those that it spent neither on injected latency nor waiting for its calls."""
    if not call.children:
        return call.seconds - call.marks.delay
    if call.kind in ("pattern", "group") or call.replayed:
        return 0.0
    waited = max(each.start + each.seconds for each in call.children) - call.children[0].start
    return call.seconds - call.marks.delay - waited


async def _for_ever(frame: Frame) -> NoReturn:
    await frame.run.loop.create_future()
    raise AssertionError
