"""A trial that changes some calls of a record, down to one request of an agent, and holds all the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from agentlab.core.errors import RunEndingError
from agentlab.core.frame import Frame, current_frame
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.result import Result, unwrap
from agentlab.models.client import Asking, Outcome, ask
from agentlab.record.calls import Call
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.text import capture
from agentlab.record.writer import write
from agentlab.replay.draws import RowDraws
from agentlab.replay.earlier_runs import Match
from agentlab.replay.experiments import HandsOff
from agentlab.replay.recorded_values import output_of
from agentlab.replay.rerun import Rerun, trial
from agentlab.store.typed_values import NotRestorableError


class Point(NamedTuple):
    """A recorded call, or one of its requests. It does not stand for the calls inside it."""

    call: Call
    request: int | None = None


@dataclass(frozen=True)
class Change:
    anew: Sequence[Point] = ()
    helped: Sequence[Call] = ()  # their requests go to `helper`
    helper: Any = None
    outputs: Mapping[Call, Any] = field(default_factory=dict)


class Changing(Interceptor):
    """Makes one trial with a change, and then knows how its calls compare with the recorded ones.

    `draws` is where its injected faults come from, since each trial must draw as a run of its own.
    """

    def __init__(self, change: Change, draws: RowDraws | None = None) -> None:
        self.change, self._draws = change, draws
        self._points, self._helped = set(change.anew), set(change.helped)
        self._named = {point.call for point in change.anew} | self._helped
        self._own: dict[Call, Call] = {}  # the trial's calls that are named, with their recorded ones
        self._asking_helper: set[Call] = set()
        self.later: dict[Call, Call] = {}  # the trial's calls, by the recorded ones
        self.unsteady: set[Call] = set()  # recorded functions that would now give something else

    async def run(self, step: StepInterface, result: Result, input: Any) -> Result:
        outputs = {call.id: value for call, value in self.change.outputs.items()}
        return await trial(step, result, input, outputs, [call.id for call in self._named], adding=[self])

    def opened(self, call: Call) -> None:
        if call.parent in self._own and call.parent:  # a rerun would make all inside it anew too
            match = match_of(call.frame, call.parent)
            match.fresh = match.redo = False

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        frame = current_frame()
        if self._draws:
            self._draws.applies_to(frame)
            self._draws = None
        match = match_of(frame, call)
        match.keep = True  # a tool that has been changed since must not mend the run unasked
        if (earlier := match.earlier) is None:
            return await proceed()
        self.later[earlier] = call
        if earlier in self._named:
            self._own[call] = earlier
            if earlier in self._helped:  # the member's injected faults are not the helper's
                return await frame.execute(step, input)
        elif (
            is_plain_function(earlier) and earlier.input == call.input and earlier not in self.change.outputs
        ):
            return await self._held(call, earlier, proceed)
        return await proceed()

    async def _held(self, call: Call, earlier: Call, proceed: Proceed) -> Any:
        """A function runs again, for whatever else it does. Should it give something else, the record stands."""
        output: Any = None
        failure: BaseException | None = None
        try:
            output = await proceed()
            same = earlier.error is None and capture(unwrap(output)[0])[0] == earlier.output
        except (RunEndingError, MemoryError):
            raise
        except Exception as error:
            same, failure = earlier.error is not None, error
        if not (same or call.children or call.marks.code != earlier.marks.code):
            try:
                output = None if earlier.error else output_of(earlier)
            except NotRestorableError:
                pass
            else:
                failure = rebuild_error(earlier.error, earlier.original) if earlier.error else None
                self.unsteady.add(earlier)
                write(call, origin="reused")
        if failure:
            raise failure
        return output

    async def around_request(self, call: Call, asking: Asking, proceed: Proceed) -> Any:
        asking.fresh = True  # what the record does not answer is a new sample, which no cache has
        if earlier := self._own.get(call):
            if earlier in self._helped and asking.live and not asking.exchange.embeds:
                if call not in self._asking_helper:
                    return await self._ask_helper(call, asking)
            else:
                own = {Point(earlier), Point(earlier, len(call.exchanges) - 1)}
                match_of(current_frame(), call).fresh = not own.isdisjoint(self._points)
        return await proceed()

    async def _ask_helper(self, call: Call, asking: Asking) -> Outcome:
        """It gets none of the options, which may hold another server's address and key."""
        write(call, exchanges=call.exchanges[:-1])
        self._asking_helper.add(call)
        try:
            return Outcome(await ask(self.change.helper, replace(asking.request, options={})), None, 0.0)
        finally:
            self._asking_helper.remove(call)

    def redrawn(self) -> dict[Point, bool]:
        """The points that were made anew although they were asked the same, and whether each came out otherwise."""
        found = {}
        for point in self.change.anew:
            earlier, at = point.call, point.request or 0
            later = self.later.get(earlier)
            if later is None or later.input != earlier.input:
                continue
            old, new = earlier.exchanges[at : at + 1], later.exchanges[at : at + 1]
            if old and (new[0].messages != old[0].messages if new else at):
                continue
            if point.request is None or not new or at == len(earlier.exchanges) - 1:
                found[point] = not same_outcome(earlier, later)
            else:
                found[point] = old[0].reply != new[0].reply
        return found


class Retracing(Changing):
    """A trial without a change, which may send no request. It learns which step made each recorded call."""

    def __init__(self) -> None:
        super().__init__(Change())
        self.steps: dict[Call, StepInterface] = {}
        self.calls_before: dict[Point, int] = {}  # how many calls an agent had made before each request

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        if earlier := match_of(current_frame(), call).earlier:
            self.steps[earlier] = step
        return await super().around_call(call, step, input, proceed)

    async def around_request(self, call: Call, asking: Asking, proceed: Proceed) -> Any:
        frame, needed = current_frame(), asking.live
        earlier = match_of(frame, call).earlier
        if earlier:
            self.calls_before[Point(earlier, len(call.exchanges) - 1)] = len(call.children)
        asking.live, asking.fresh = False, True
        outcome = await proceed()
        if outcome is None and needed and frame.interceptors and (guard := frame.interceptors.find(HandsOff)):
            what = "has another model, prompt or options" if earlier else "is not in the record"
            guard.block(frame, f"{call.name!r} {what}.")
        return outcome


def match_of(frame: Frame, call: Call) -> Match:
    rerun = frame.interceptors.find(Rerun) if frame.interceptors else None
    assert rerun is not None
    return rerun.match_of(call)


def is_plain_function(call: Call) -> bool:
    """One that a rerun runs again, and whose outcome is all its own."""
    paid_or_given = call.marks.reports or call.origin == "edited"
    return call.kind == "function" and not (
        call.children or call.is_tool or paid_or_given or call.was_cut_off
    )


def same_outcome(a: Call, b: Call) -> bool:
    return (a.status, a.output, a.data) == (b.status, b.output, b.data)
