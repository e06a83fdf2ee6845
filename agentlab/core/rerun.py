"""Running a record again. Each new call is paired with its earlier one, and takes from it what still holds."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from agentlab.core.errors import EditError, RunEndingError
from agentlab.core.frame import Frame
from agentlab.core.inputs import NotRestorableError, exact_form, is_plain, restore
from agentlab.core.interface import StepInterface
from agentlab.core.rerun_timing import NOISE, elapsed, let_others_catch_up, pass_time, wait_to_be_cut
from agentlab.core.result import Result
from agentlab.record.calls import Call, Exchange
from agentlab.record.files import with_files
from agentlab.record.pairing import Pairing
from agentlab.record.places import calls_named, list_names
from agentlab.record.recorded_errors import error_class, rebuild_error
from agentlab.record.secrets import redact
from agentlab.record.text import describe
from agentlab.record.timing import was_cut_off

_ABSENT: Any = object()
_MOST_RIVALS = 100  # among more, a near tie may fall the other way; watching them all would be quadratic


class _Selection:
    """The calls that `outputs=` or `fresh=` name, each with its value."""

    def __init__(self, argument: str, given: Mapping[Any, Any], earlier: Call, planned: Call) -> None:
        self.calls: dict[Call, tuple[str, Any]] = {}
        self._names: dict[tuple[str, bool], tuple[str, Any]] = {}
        self.unreached = dict.fromkeys(map(str, given))
        for which, value in zip(self.unreached, given.values(), strict=True):
            recorded = calls_named(earlier, which)
            found = recorded or [call for call in calls_named(planned, which) if call.name == which]
            if not found:
                raise ValueError(
                    f"{argument} names {which!r}, but no call has that id or name. "
                    f"The names are: {list_names(earlier)}. The ids are in result.transcript.call."
                )
            if found[0].name == which:
                self._names[which, found[0].has_row] = which, value
                self.calls = dict.fromkeys(recorded, (which, value)) | self.calls  # an id outranks a name
            else:
                self.calls |= dict.fromkeys(recorded, (which, value))

    def value_for(self, call: Call, earlier: Call | None) -> Any:
        if not (self.calls or self._names):
            return _ABSENT
        found = (self.calls.get(earlier) if earlier else None) or self._names.get((call.name, call.has_row))
        if found is None:
            return _ABSENT
        self.unreached.pop(found[0], None)
        return found[1]


class Rerun:
    """`leave_out` is asked about each member of a quorum as it starts; if true, the quorum goes without it."""

    def __init__(
        self,
        earlier: Call,
        planned: Call,
        outputs: Mapping[Any, Any] | None = None,
        fresh: Iterable[Any] = (),
        leave_out: Callable[[Result], bool] | None = None,
    ) -> None:
        if not isinstance(outputs, Mapping | None):
            raise TypeError('outputs must be a dict from a call to its output, as in {"critic": "Fine."}.')
        fresh = [fresh] if isinstance(fresh, str) else fresh
        self._edits = _Selection("outputs=", outputs or {}, earlier, planned)
        self._fresh = _Selection("fresh=", dict.fromkeys(fresh, True), earlier, planned)
        if both := self._edits.calls.keys() & self._fresh.calls.keys():
            raise ValueError(f"{both.pop().name!r} is in both outputs= and fresh=. Leave it in one of them.")
        self._leave_out = leave_out
        self._pairing = Pairing(earlier, planned)
        self._named = _with_ancestors([*self._edits.calls, *self._fresh.calls])
        self.knows_draws = not (earlier.marks.from_version_1 or earlier.marks.simulated)
        self._used: set[int] = set()
        self.requests_to: Counter[object] = Counter()  # by model, reused ones too
        self._planned_names = {call.name for call in planned.walk()}
        self._new_names = self._planned_names - {call.name for call in self._pairing.calls}
        self._prompts = {each.messages for call in self._pairing.calls for each in call.exchanges}

    @cached_property
    def _requests(self) -> dict[tuple[Any, ...], list[tuple[Call, Exchange]]]:
        """For a recorded prompt that now turns up in another place. `pop` gives the earliest."""
        requests: defaultdict[tuple[Any, ...], list[tuple[Call, Exchange]]] = defaultdict(list)
        for call in reversed(self._pairing.calls):
            for exchange in reversed(call.exchanges):
                if exchange.ended and not _ends_the_run(exchange.error):
                    requests[call.name, exchange.messages, exchange.settings].append((call, exchange))
                    if call.name not in self._planned_names and exchange.settings:  # it may have a new name
                        requests[None, exchange.messages, exchange.settings].append((call, exchange))
        return requests

    @property
    def unreached(self) -> list[str]:
        """What `outputs=` or `fresh=` named, but the rerun never came to."""
        return [*self._edits.unreached, *self._fresh.unreached]

    def opened(self, frame: Frame) -> None:
        call = frame.call
        frame.earlier = self._pairing.pair(call)
        frame.fresh = self._fresh.value_for(call, frame.earlier) is True or frame.fresh
        if self._leave_out and call.parent and call.parent.tally:
            call.marks.left_out = self._leave_out(frame.result)

    def was_cut(self, frame: Frame) -> bool:
        """Whether a race or a timeout cut the earlier call off, and may well do so again."""
        earlier = frame.earlier
        if earlier is None or frame.fresh or earlier in self._named or not was_cut_off(earlier):
            return False
        while earlier.status == "cancelled":
            if earlier.marks.left_out or earlier.parent is None:
                return False
            earlier = earlier.parent
        return not _ends_the_run(earlier.error)

    def _was_cut_itself(self, frame: Frame) -> bool:
        """And not in a call below it, which has waited for the cut already."""
        return self.was_cut(frame) and not (frame.earlier and any(map(was_cut_off, frame.earlier.children)))

    async def before_calls(self, frame: Frame) -> None:
        """A step that was cut off before it made further calls does not make them now, if it is cut again."""
        earlier = frame.earlier
        if earlier and len(frame.call.children) >= len(earlier.children) and self.was_cut(frame):
            await wait_to_be_cut(frame, paid=False)
            frame.earlier = None

    async def perform(self, frame: Frame, step: StepInterface, value: Any) -> Any:
        call = frame.call
        if call.marks.left_out and frame.member:
            frame.member.cut("cancelled", None)
            raise asyncio.CancelledError
        if (edit := self._edit(frame, step)) is not _ABSENT:
            return _edited(call, step, edit)
        try:
            if call.kind in ("tool", "human"):
                output = await self._ask_outside(frame, step, value)
            else:
                output = await step.execute(value)
        except (RunEndingError, MemoryError):
            raise
        except Exception:
            await self._end_in_order(frame, ok=False)
            raise
        await self._end_in_order(frame, ok=type(output) is not Result or output.ok)
        return output

    def _edit(self, frame: Frame, step: StepInterface) -> Any:
        """One that is given now, or one that the earlier run had, as long as the call is the same."""
        call, earlier = frame.call, frame.earlier
        edit = self._edits.value_for(call, earlier)
        if edit is not _ABSENT or frame.fresh or not (earlier and earlier.marks.edited):
            return edit
        if (earlier.input, earlier.marks.description) != (call.input, redact(step.description_for_models())):
            return _ABSENT
        if earlier.original is not None:
            return earlier.original
        return rebuild_error(earlier.error) if earlier.error else _saved_edit(earlier)

    async def _ask_outside(self, frame: Frame, step: StepInterface, value: Any) -> Any:
        """A tool or a person is not asked again what they were asked before."""
        call = frame.call
        earlier = None if frame.fresh else self._pairing.with_same_input(call)
        if earlier and not (earlier in self._named or earlier.marks.edited or _ends_the_run(earlier.error)):
            if not was_cut_off(earlier):
                _copy_outcome(earlier, call)
                people = sum(each.seconds for each in earlier.walk() if each.kind == "human")
                await pass_time(frame, max(earlier.seconds - people, 0.0))
                if earlier.error:
                    raise rebuild_error(earlier.error, earlier.original)
                return _output_of(earlier)
            if earlier is frame.earlier and self.was_cut(frame):
                before = call.marks
                _copy_outcome(earlier, call)
                await wait_to_be_cut(frame, paid=True)
                call.marks, call.cached, call.children = before, False, []
        call.marks.live = True
        return await step.execute(value)

    def after_approval(self, frame: Frame) -> tuple[Any] | None:
        """The output of a tool that has already run, where only its approval was edited or asked for again."""
        call, earlier = frame.call, None if frame.fresh else self._pairing.with_same_input(frame.call)
        if earlier not in self._named or earlier.status != "ok" or earlier.marks.edited:
            return None
        if earlier.children[len(call.children) :]:  # what the tool itself called may be what has changed
            return None
        call.marks.live, call.marks.reused, call.cached, call.seconds = False, True, True, earlier.seconds
        return (_output_of(earlier),)

    async def _end_in_order(self, frame: Frame, *, ok: bool) -> None:
        call, earlier = frame.call, frame.earlier
        if earlier is None or frame.over or call.marks.live:
            return
        if earlier.status == "cancelled":
            # A function that ends at about the time when it was cut would win or lose by chance.
            if self._was_cut_itself(frame) and elapsed(frame) > earlier.seconds - NOISE:
                await wait_to_be_cut(frame, paid=False)
        elif rest := _cancelled_with(frame, earlier, ok=ok):
            await let_others_catch_up(frame, lambda: not all(map(self._pairing.has_caught_up, rest)))

    def earlier_exchange(self, frame: Frame, exchange: Exchange) -> tuple[Call, Exchange] | None:
        """The recording of a model request that the frame's call is about to make. It may have been cut off."""
        call, earlier = frame.call, frame.earlier
        if frame.fresh or exchange.messages not in self._prompts:
            return None
        for own in earlier.exchanges[len(call.exchanges) - 1 :][:1] if earlier else ():
            assert earlier is not None
            same = own.settings == exchange.settings if own.settings else earlier.model == call.model
            if same and own.messages is exchange.messages and not _ends_the_run(own.error):
                self._used.add(id(own))
                return earlier, own
        keys: list[tuple[Any, ...]] = [
            (call.name, exchange.messages, exchange.settings),
            (call.name, exchange.messages, None),
        ]
        if call.name in self._new_names:
            keys.append((None, exchange.messages, exchange.settings))
        for key in keys:
            spare = self._requests.get(key, [])
            while spare:
                other, found = spare.pop()
                if id(found) not in self._used and (found.settings or other.model == call.model):
                    self._used.add(id(found))
                    self._pairing.renamed[call] = other.name
                    return other, found
        return None


def _cancelled_with(frame: Frame, earlier: Call, *, ok: bool) -> list[Call]:
    """The earlier calls whose successors would be cancelled if this call ended now."""
    parent = earlier.parent
    if parent is None or len(parent.children) > _MOST_RIVALS:
        return []
    others = [each for each in parent.children if each is not earlier]
    if earlier.marks.batch is not None:
        decides = _would_cancel_the_rest(frame, parent, ok=ok)
        return [each for each in others if each.marks.batch == earlier.marks.batch] if decides else []
    # A task of the user's own, as under `gather`. What their code does next shows only in the record.
    task = earlier.id.rpartition(".")[0]
    tasks = [each for each in others if each.id.rpartition(".")[0] not in (task, parent.id)]
    decided = any(each.status == "cancelled" for each in tasks) if ok else parent.error == earlier.error
    return tasks if decided and task != parent.id else []


def _would_cancel_the_rest(frame: Frame, earlier_parent: Call, *, ok: bool) -> bool:
    """Whether this member's end decides a race, or fails a `parallel`, under the same rule as before."""
    member, parent = frame.member, frame.call.parent
    if not (member and member.group and member.frame is frame and parent):
        return False
    rule, earlier_rule = parent.tally, earlier_parent.tally
    if rule is None or earlier_rule is None:
        return not ok and rule is earlier_rule and len(member.group.members) > 1
    if (rule.needed, rule.wait, earlier_rule.wait) != (earlier_rule.needed, "quorum", "quorum"):
        return False
    others = sum(not each.ended for each in member.group.members) - 1
    return rule.achieved + 1 >= rule.needed if ok else rule.achieved + others < rule.needed


def _with_ancestors(calls: Iterable[Call | None]) -> set[Call]:
    found: set[Call] = set()
    for call in calls:
        while call is not None and call not in found:
            found.add(call)
            call = call.parent
    return found


def _ends_the_run(error: str | None) -> bool:
    """Such an error, as of a budget, says nothing about the call that it struck."""
    if error is None:
        return False
    kind = error_class(error)
    return issubclass(kind, RunEndingError | MemoryError) or not issubclass(kind, Exception)


def _edited(call: Call, step: StepInterface, edit: Any) -> Any:
    call.marks.edited, call.marks.description = True, redact(step.description_for_models())
    call.original = edit
    if isinstance(edit, Exception) or (isinstance(edit, type) and issubclass(edit, Exception)):
        raise edit
    call.exact_edit = None if is_plain(form := exact_form(edit)) else form
    try:
        return step.accept_edit(edit)
    except Exception as error:  # as the call's own failure, a quorum would swallow it
        raise EditError(f"outputs= cannot be the output of {call.name!r}. {describe(error)}") from None


def _saved_edit(earlier: Call) -> Any:
    try:
        return earlier.value if earlier.exact_edit is None else restore(earlier.exact_edit, earlier.files)
    except NotRestorableError as error:
        if earlier.kind == "agent":  # which makes its `output_type` from the JSON again
            return earlier.value
        raise EditError(
            f"The edit of {earlier.name!r} holds a {error}, which a saved run cannot give back. "
            "Give it again in outputs=, or name the call in fresh=."
        ) from None


def _output_of(earlier: Call) -> Any:
    return earlier.value if earlier.data else with_files(earlier.value, *earlier.files)


def _copy_outcome(earlier: Call, call: Call) -> None:
    """With the calls below it, such as the question that approved a tool."""
    call.marks = replace(earlier.marks, batch=call.marks.batch, timeout=None, reused=True, live=False)
    call.cached, call.seconds = True, earlier.seconds
    call.tokens_in, call.tokens_out, call.cost = earlier.tokens_in, earlier.tokens_out, earlier.cost
    copies: dict[Call | None, Call] = {earlier: call}
    for each in list(earlier.walk())[1:]:
        copies[each] = replace(
            each,
            id=call.id + each.id[len(earlier.id) :],
            parent=copies[each.parent],
            children=[],
            start=call.start,
            cached=each.has_row,
            attempts=(),
            exchanges=[replace(exchange, cached=True) for exchange in each.exchanges],
            marks=replace(each.marks, reused=each.has_row, live=False),
        )
        copies[each.parent].children.append(copies[each])
    for copy in list(copies.values())[1:]:
        copy.sources = [copies[source] for source in copy.sources if source in copies]
        copy.outlets = copy.outlets and [copies[outlet] for outlet in copy.outlets if outlet in copies]
