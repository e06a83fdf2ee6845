"""Running a record again. Each new call is paired with its earlier one, and takes from it what still holds."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentlab.core.clock import Clock
from agentlab.core.errors import EditError, RunEndingError
from agentlab.core.frame import Frame, current_frame, own_copy
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.member import run_members
from agentlab.core.result import Result
from agentlab.core.step import plan
from agentlab.models.client import Asking
from agentlab.models.scripted import Scripted, skip_to
from agentlab.record.calls import Call, stamp_of
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.secrets import redact
from agentlab.record.text import describe
from agentlab.record.writer import shown_as_replayed, write, write_output
from agentlab.replay.chosen_items import ChosenItems
from agentlab.replay.cut_offs import NOISE, elapsed, let_rivals_catch_up, pass_time, wait_to_be_cut
from agentlab.replay.earlier_runs import ABSENT, EarlierRuns, Match, Replayer, Selection, was_stopped
from agentlab.replay.experiments import HandsOff
from agentlab.replay.recorded_values import input_of, output_of
from agentlab.replay.replies import RecordedReplies, outcome_of
from agentlab.replay.skipping_clock import SkippingClock
from agentlab.replay.tool_calls import RecordedToolCalls
from agentlab.store.typed_values import NotRestorableError, typed_form


def prepare_rerun(
    step: StepInterface,
    result: Result,
    outputs: Any,
    fresh: Any,
    keep: Any,
    other_input: Sequence[Any],
    items: Any = None,
) -> "tuple[Any, Rerun]":
    """The input and the interceptor of a user's rerun. Whatever can be refused is refused here."""
    if not isinstance(result, Result):
        raise TypeError(f"rerun() takes the Result of one run, not a {type(result).__name__}. {_SESSION}")
    turn = result.record.parent or result.record
    if any(each.marks.session or each.marks.present is not None for each in (result.record, turn)):
        raise TypeError(
            f"rerun() takes the Result of one run, and a session's turn needs its history. {_SESSION}"
        )
    rerun = Rerun(step, result.record, outputs, fresh, keep, items, *other_input)
    rerun.repeats = stamp_of(result.record).id
    rerun.refuse_unknown()
    return other_input[0] if other_input else input_of(result), rerun


_SESSION = "agentlab.load(path) opens a saved run. To go on from a session, use session.fork(turn)."


async def trial(
    step: StepInterface,
    result: Result,
    input: Any,
    outputs: Mapping[str, Any] | None = None,
    fresh: Iterable[str] = (),
    adding: Sequence[Interceptor] = (),
) -> Result:
    """A rerun as an experiment inside the run that is under way. It does not raise the step's failure.

    It starts no action and asks nobody: its error is a `BlockedError` where it would have to.
    """
    chain = [*adding, Rerun(step, result.record, outputs, fresh), HandsOff()]
    (again,) = await run_members([(step, input)], adding=chain)
    return again


class Rerun(Replayer):
    def __init__(
        self,
        step: StepInterface,
        earlier: Call,
        outputs: Mapping[Any, Any] | None = None,
        fresh: Iterable[Any] = (),
        keep: Iterable[Any] = (),
        items: Any = None,
        new_input: Any = None,
        *,
        others: Sequence[Call] = (),
        planned: Call | None = None,
    ) -> None:
        """`others` are as in `EarlierRuns`. `planned` is the step's plan, for a caller that makes many reruns."""
        if not isinstance(outputs, Mapping | None):
            raise TypeError('outputs must be a dict from a call to its output, as in {"critic": "Fine."}.')
        self._runs = runs = EarlierRuns(earlier, planned or plan(step), others)
        self._edits = Selection("outputs=", outputs or {}, runs)
        self._fresh = Selection("fresh=", _as_names("fresh", fresh), runs)
        self._keep = Selection("keep=", _as_names("keep", keep), runs)
        self._items = None if items is None else ChosenItems(runs, items, new_input)
        if self._items:
            self._items.narrow("outputs=", self._edits)
            self._items.narrow("fresh=", self._fresh)
        for name, other in (("outputs=", self._edits), ("keep=", self._keep)):
            if both := other.calls.keys() & self._fresh.calls.keys():
                raise ValueError(
                    f"{both.pop().name!r} is in both {name} and fresh=. Leave it in one of them."
                )
        self._named = {each for call in (*self._edits.calls, *self._fresh.calls) for each in call.lineage()}
        if self._items:
            self._named |= self._items.readings()
        self._names_calls = bool(self._fresh or self._keep)
        self._has_edits = bool(self._edits)
        self._replies = RecordedReplies(runs)
        self._tools = RecordedToolCalls(runs, step, self._named)
        self._matches: dict[Call, Match] = {}
        self._top: Call | None = None
        self._requests_to: Counter[Scripted] = Counter()  # reused ones too

    def refuse_unknown(self) -> None:
        def is_settled(call: Call) -> bool:
            redone = any(each in self._fresh.calls for each in _up_to_its_agent(call))
            left_alone = self._items is not None and call in self._items.left_alone
            return redone or left_alone or not self._edits.calls.keys().isdisjoint(call.lineage())

        self._tools.refuse_unknown(
            is_settled, lambda call: not self._keep.calls.keys().isdisjoint(call.lineage())
        )

    def warnings(self, result: Result) -> list[str]:
        """What the caller should be told once the rerun is over."""
        found = self._items.warnings(result.ok) if self._items else []
        if result.ok and (unreached := [*self._edits.unreached, *self._fresh.unreached]):
            found.append(
                f"The rerun never came to {', '.join(map(repr, unreached))}, so naming it changed nothing."
            )
        return found + self.doubts()

    def doubts(self) -> list[str]:
        return [
            f"The recorded result of {name!r} was reused after an action of the same agent ran, so it may be out of "
            "date. If that tool changes nothing, declare it with read_only=True, and it will run again."
            for name in self._tools.doubtful
        ]

    def match_of(self, call: Call) -> Match:
        """For an interceptor that decides request by request what is made anew."""
        return self._matches[call]

    def unchanged_earlier(self, call: Call) -> Call | None:
        match = self._matches.get(call)
        return match.earlier if match and not match.fresh else None

    async def pass_time(self, frame: Frame, seconds: float) -> None:
        await pass_time(frame, seconds)

    def opened(self, call: Call) -> None:
        match = self._matches[call] = self._runs.pair(call)
        if self._names_calls:
            named = self._fresh.value_for(call, match.candidates) is True
            match.fresh, match.redo = named, named and (call.kind == "tool" or call.frame.in_agent)
            match.keep = self._keep.value_for(call, match.candidates) is True
        parent = call.parent
        if parent is None or (above := self._matches.get(parent)) is None:
            self._top = call
            return
        # An approval belongs to one execution, and so does whatever else a running action asks of a person.
        approves = parent.kind == "tool" and parent.origin == "anew" and not parent.marks.effect
        in_action = call.kind == "human" and not self._tools.acting.isdisjoint(call.lineage())
        match.fresh |= above.fresh or approves or in_action
        match.redo |= (above.redo and parent.kind != "agent") or approves
        match.keep |= above.keep
        if self._items:
            self._items.opened(call, match)

    def closed(self, call: Call) -> None:
        match = self._matches[call]
        if call.kind != "agent":
            self._tools.closed(call, match)
        if self._items:
            self._items.closed(call)
        if call is self._top:
            if self._items:
                self._items.join_actors(call)
            self._leave_over(call)

    def _leave_over(self, top: Call) -> None:
        finished = top.status == "ok"
        if finished and not self._tools.calls:
            return

        def is_outdated(call: Call) -> bool:
            stale = call.marks.effect == "read" and bool(self._tools.acted)
            renewed = self._items is not None and call in self._items.outdated
            return stale or renewed or not self._fresh.calls.keys().isdisjoint(call.lineage())

        copies = self._runs.leftovers(finished=finished, is_outdated=is_outdated)
        for call, (_, edit) in self._edits.calls.items():
            if call in copies and not finished:  # the edit is still to come
                _keep_edit(copies[call], edit, description=None)
                if is_failure(edit):
                    write(
                        copies[call],
                        status="failed",
                        error=describe(edit() if isinstance(edit, type) else edit),
                    )
                else:
                    write(copies[call], status="ok", error=None, timeout=None)
                    write_output(copies[call], edit)
        write(top, leftovers=[copies[each] for each in self._runs.tops if each in copies])

    def for_started_run(self, call: Call) -> Interceptor | None:
        match = self._matches[call]
        if match.earlier is None or match.fresh:
            return None
        return HandsOff(
            f"{call.name} begins a run with start(), which is not in the record, so a rerun cannot tell what it "
            f"has done. Use run() there, or let it act again with fresh=[{call.name!r}]. "
        )

    def clock_for(self, call: Call, *, own_tasks: bool) -> Clock:
        match = self._matches[call]
        if own_tasks and match.task_clock:
            return match.task_clock
        later = match.earlier.children[len(call.children) :] if match.earlier else []
        clock = SkippingClock(current_frame().run.loop, call, later[0].start if later else math.inf)
        if own_tasks:
            match.task_clock = clock
        return clock

    def _cut_before(self, match: Match) -> Call | None:
        """The earlier call, if a race or a timeout cut it off and may well do so again."""
        earlier = match.earlier
        if earlier is None or not earlier.was_cut_off or match.fresh or earlier in self._named:
            return None
        return None if was_stopped(earlier) else earlier

    async def before_calls(self, call: Call) -> None:
        """A step that was cut off before it made further calls does not make them now, if it is cut again."""
        match = self._matches[call]
        if self._items:
            self._items.before_calls(call, match)
        if (earlier := self._cut_before(match)) and len(call.children) >= len(earlier.children):
            await wait_to_be_cut(current_frame(), earlier, paid=False)
            match.earlier = None

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        frame, match = current_frame(), self._matches[call]
        if self._items and self._items.keeps(call):
            return self._items.outcome(frame, step)
        if (edit := self._edit(call, match, step)) is not ABSENT:
            return self._edited(call, match, step, edit)
        try:
            if call.kind == "tool" or (call.kind == "function" and frame.in_agent):
                output = await self._tools.use_tool(frame, match, step, input, proceed)
            elif call.kind == "human" or (
                call.kind == "function" and call.name in self._tools.paid_functions
            ):
                output = await self._tools.ask(frame, match, step, proceed)
            else:
                output = await proceed()
        except (RunEndingError, MemoryError):
            raise
        except Exception:
            await self._end_in_order(frame, match, ok=False)
            raise
        ok = type(output) is not Result or output.ok
        if ok and match.earlier and not self._had_rivals(match.earlier):
            self._runs.ending.add(call)
        else:
            await self._end_in_order(frame, match, ok=ok)
        return output

    def _edit(self, call: Call, match: Match, step: StepInterface) -> Any:
        """One that is given now, or one that the earlier run had, as long as the call is the same."""
        if self._has_edits:
            candidates = match.candidates
            if call.parent and call.parent.kind == "tool":  # a yes is for the arguments that it was given for
                candidates = [
                    each for each in candidates if each.parent and each.parent.input == call.parent.input
                ]
            if (edit := self._edits.value_for(call, candidates)) is not ABSENT:
                return edit
        earlier = match.earlier
        if match.fresh or not (earlier and earlier.origin == "edited"):
            return ABSENT
        same = (earlier.input, earlier.marks.description) == (
            call.input,
            redact(step.description_for_models()),
        )
        if not (same or earlier.marks.description is None):
            return ABSENT
        if earlier.error:
            return earlier.original or rebuild_error(earlier.error)
        try:
            return output_of(earlier)
        except NotRestorableError as error:
            if earlier.kind == "agent":  # which makes its `output_type` from the JSON again
                return earlier.value
            raise EditError(
                f"The edit of {earlier.name!r} holds a {error}, which a saved run cannot give back. "
                "Give it again in outputs=, or name the call in fresh=."
            ) from None

    def _edited(self, call: Call, match: Match, step: StepInterface, edit: Any) -> Any:
        _keep_edit(call, edit, redact(step.description_for_models()))
        if call.is_tool and (done := self._tools.take(call, match, step)) and done.marks.effect:
            write(call, effect=done.marks.effect)  # the edit is that action's outcome from now on
            self._runs.passed_on.add(id(done))
        if is_failure(edit):
            raise edit
        try:
            return step.accept_edit(own_copy(edit))
        except Exception as error:  # as the call's own failure, a quorum would swallow it
            raise EditError(f"outputs= cannot be the output of {call.name!r}. {describe(error)}") from None

    @staticmethod
    def _had_rivals(earlier: Call) -> bool:
        """False where it is plain that its success cancelled nobody."""
        parent = earlier.parent
        if parent is None or earlier.status == "cancelled" or parent.kind == "function":
            return True
        return (
            parent.tally.wait != "all" if parent.tally else earlier.id.count(".") > parent.id.count(".") + 1
        )

    async def _end_in_order(self, frame: Frame, match: Match, *, ok: bool) -> None:
        earlier = match.earlier
        if earlier is None or frame.over or frame.call.origin == "anew":
            return
        if earlier.status != "cancelled":
            self._runs.ending.add(frame.call)
            await let_rivals_catch_up(frame, earlier, self._runs.has_caught_up, ok=ok)
        # A function that ends at about the time when it was cut would win or lose by chance.
        elif (
            self._cut_before(match)
            and not any(each.was_cut_off for each in earlier.children)
            and elapsed(frame) > earlier.seconds - NOISE
        ):
            await wait_to_be_cut(frame, earlier, paid=False)

    async def around_request(self, call: Call, asking: Asking, proceed: Proceed) -> Any:
        frame, match = current_frame(), self._matches[call]
        if isinstance(script := asking.model, Scripted):
            skip_to(script, frame.run, self._requests_to[script])
            self._requests_to[script] += 1
        asking.settings()
        found = None if match.fresh else self._replies.take(call, match, asking.exchange)
        if found and found.ended:
            if frame.clock is not frame.run.clock:
                with shown_as_replayed(call, "reused"):
                    await pass_time(frame, found.seconds)
            self._runs.passed_on.add(id(found))
            return outcome_of(found)
        if earlier := self._cut_before(match):
            cut_before_asking = earlier.status == "cancelled" and len(earlier.exchanges) < len(call.exchanges)
            if found or cut_before_asking:
                with shown_as_replayed(call, "reused"):
                    await wait_to_be_cut(frame, earlier, paid=True)
        asking.fresh |= match.fresh
        asking.origin_if_sent = "anew"
        return await proceed()


def _as_names(argument: str, names: Any) -> dict[Any, bool]:
    if not isinstance(names, Iterable):
        raise TypeError(
            f'{argument} must be a list of ids or names, as in {argument}=["critic"], not {names!r}.'
        )
    return dict.fromkeys([names] if isinstance(names, str) else names, True)


def _up_to_its_agent(call: Call) -> list[Call]:
    """A tool's own call, with the chains and wrappers in which it stands among an agent's tools."""
    found: list[Call] = []
    for each in call.lineage():
        if each.kind == "agent":
            return found
        found.append(each)
    return [call]


def is_failure(edit: Any) -> bool:
    return isinstance(edit, Exception) or (isinstance(edit, type) and issubclass(edit, Exception))


def _keep_edit(call: Call, edit: Any, description: str | None) -> None:
    write(
        call, origin="edited", description=description, original=edit if is_failure(edit) else own_copy(edit)
    )
    write(call, exact_output=None if is_failure(edit) else typed_form(edit))
