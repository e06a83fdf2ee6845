"""The one writer of the record. Outside `record` and `store`, no code assigns to a call."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agentlab.record.calls import UNFINISHED, Attempt, Call, Exchange, Origin
from agentlab.record.files import files_of
from agentlab.record.marks import Marks
from agentlab.record.text import capture, describe

_MARKS = frozenset(Marks.__slots__)


def write(call: Call, **facts: Any) -> None:
    """Set fields of the call or of its marks, by name."""
    for name, fact in facts.items():
        setattr(call.marks if name in _MARKS else call, name, fact)


def adopt(call: Call) -> None:
    """Enter a new call among its parent's."""
    if call.parent:
        call.parent.children.append(call)


def show_input_as(call: Call, text: str) -> None:
    """Show the input as the step read it. The value stays, so that the call can be run again."""
    call.input = text
    if call.parent is not None:
        call.exact_input, call.input_data = call.exact_input or call.input_data, None


def write_output(call: Call, output: Any) -> None:
    call.output, call.data, files = capture(output)
    if files:
        call.files = files_of(*call.files, *files)


def end_call(call: Call, status: str, error: BaseException | None, now: float) -> None:
    if not call.replayed:
        call.seconds = now - call.start
    if call.attempts and call.attempts[-1].error == UNFINISHED:
        call.attempts[-1].seconds = now - call.attempts[-1].start
    call.status = status
    if status != "ok":
        call.output = call.data = call.exact_output = None
    if error is not None:
        call.error, call.original = describe(error), error


def add_attempt(call: Call, attempt: Attempt) -> None:
    call.attempts = (*call.attempts, attempt)


def add_usage(call: Call, tokens_in: int | None, tokens_out: int | None, cost: float | None) -> None:
    if tokens_in is not None:
        call.tokens_in = (call.tokens_in or 0) + tokens_in
    if tokens_out is not None:
        call.tokens_out = (call.tokens_out or 0) + tokens_out
    if cost is not None:
        call.cost = (call.cost or 0.0) + cost


def add_exchange(call: Call, exchange: Exchange, *, scripted: bool) -> None:
    call.model, call.exchanges = exchange.model, (*call.exchanges, exchange)
    if scripted:
        call.marks.scripted = True


def count_replayed(call: Call, exchange: Exchange, origin: Origin) -> None:
    """The call shows what the request used when it was live."""
    add_usage(call, exchange.tokens_in, exchange.tokens_out, exchange.cost)
    set_exchange_origin(call, exchange, origin)
    call.seconds += exchange.seconds


def set_exchange_origin(call: Call, exchange: Exchange, origin: Origin) -> None:
    """A call counts as replayed only if all its requests were."""
    exchange.cached = origin in ("cached", "reused")
    if not exchange.cached or len(call.exchanges) == 1 or all(each.cached for each in call.exchanges):
        call.origin = origin


@contextlib.contextmanager
def shown_as_replayed(call: Call, origin: Origin, seconds: float | None = None) -> Iterator[None]:
    """For a call that waits to be cut off as it was before. If it is not, this is undone."""
    waiting = call.exchanges[-1] if call.exchanges and not call.exchanges[-1].ended else None
    before = call.origin, call.seconds
    if waiting:
        set_exchange_origin(call, waiting, origin)
    else:
        call.origin = origin
    if seconds is not None:
        call.seconds = seconds
    yield
    call.origin, call.seconds = before
    if waiting:
        waiting.cached = False


def copy_outcome(earlier: Call, call: Call) -> None:
    """Make the call a reuse of the earlier one, with the calls below it that it does not have yet."""
    call.marks = replace(earlier.marks, batch=call.marks.batch, timeout=call.marks.timeout)
    call.origin, call.seconds = "edited" if earlier.origin == "edited" else "reused", earlier.seconds
    call.tokens_in, call.tokens_out, call.cost = earlier.tokens_in, earlier.tokens_out, earlier.cost
    call.output, call.data, call.exact_output = earlier.output, earlier.data, earlier.exact_output
    call.files, call.facts = files_of(*call.files, *earlier.files), earlier.facts
    call.original = earlier.original
    copies: dict[Call | None, Call] = {earlier: call}
    for each in (inner for child in earlier.children[len(call.children) :] for inner in child.walk()):
        copies[each] = replace(
            each,
            id=call.id + each.id[len(earlier.id) :],
            parent=copies[each.parent],
            children=[],
            start=call.start,
            origin="reused" if each.has_row and each.origin != "edited" else each.origin,
            attempts=(),
            exchanges=[replace(exchange, cached=True) for exchange in each.exchanges],
            marks=replace(each.marks),
        )
        copies[each.parent].children.append(copies[each])
    for copy in list(copies.values())[1:]:
        copy.sources = _among(copies, copy.sources)
        copy.outlets = copy.outlets and _among(copies, copy.outlets)


def copy_whole(earlier: Call, call: Call, offers: dict[int, dict[str, Call]]) -> None:
    """Make the call a copy of the earlier one and all below it, whatever step and input it was opened with.

    It has yet to be ended. `offers` collects the copies of planned routes, which like decisions share.
    """
    copies: dict[Call | None, Call] = {earlier.parent: call.parent} if call.parent else {}
    place = {name: getattr(call, name) for name in ("id", "parent", "start", "sources", "item", "frame")}
    batch = call.marks.batch
    for each in earlier.walk():
        copy = replace(
            each, id=call.id + each.id[len(earlier.id) :], parent=copies.get(each.parent), children=[],
            start=call.start, attempts=(), leftovers=(), marks=replace(each.marks),
            exchanges=[replace(exchange, cached=True) for exchange in each.exchanges],
        )  # fmt: skip
        if each.has_row and each.origin not in ("edited", "left_out"):
            copy.origin, copy.seconds = "reused", _own_seconds(each)
        if each.offered:
            if id(each.offered) not in offers:
                offers[id(each.offered)] = {label: _copy_plan(plan) for label, plan in each.offered.items()}
            copy.offered = offers[id(each.offered)]
        if each is earlier:
            write(call, **{name: getattr(copy, name) for name in Call.__slots__ if name != "status"} | place)
            copy, call.marks.batch = call, batch
        else:
            copies[each.parent].children.append(copy)
        copies[each] = copy
    copies.pop(earlier.parent, None)
    for copy in copies.values():
        if copy is not call:
            copy.sources = _among(copies, copy.sources) or call.sources
        copy.outlets = copy.outlets and (_among(copies, copy.outlets) or None)


def _own_seconds(call: Call) -> float:
    """The seconds of a replayed call leave out those of the calls below it."""
    if call.replayed or call.was_cut_off or not call.children:
        return call.seconds
    if call.exchanges:
        return sum(exchange.seconds for exchange in call.exchanges)
    waited = max(each.start + each.seconds for each in call.children) - call.children[0].start
    return max(call.seconds - waited, 0.0)


def _copy_plan(plan: Call) -> Call:
    copies: dict[Call | None, Call] = {}
    for each in plan.walk():
        copies[each] = detached_copy(each, copies.get(each.parent), ())
    for each in plan.walk():
        copies[each].sources = _among(copies, each.sources)
        copies[each].outlets = each.outlets and _among(copies, each.outlets)
    return copies[plan]


def _among(copies: dict[Call | None, Call], calls: Sequence[Call]) -> list[Call]:
    return [copies[call] for call in calls if call in copies]


def detached_copy(call: Call, parent: Call | None, exchanges: Sequence[Exchange]) -> Call:
    """A copy that belongs to no run: it has no links to other calls, and nothing of it counts as spent."""
    copy = replace(
        call, parent=parent, children=[], sources=(), outlets=None, offered=None, leftovers=(), attempts=(),
        exchanges=exchanges, marks=replace(call.marks),
    )  # fmt: skip
    if parent:
        parent.children.append(copy)
    return copy
