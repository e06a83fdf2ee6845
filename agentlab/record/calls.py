"""The record of a run: a tree of calls. Every table, picture and saved file is read from it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from agentlab.record.files import StoredFile, with_files
from agentlab.record.marks import Marks
from agentlab.record.prompt import Prompt
from agentlab.record.stamps import Stamp, derived_id

# Calls of these kinds have a transcript row. A "pattern" only names a place in `path`,
# and a "group" (a MoA layer, an agent with its handoffs) only holds calls together.
ROW_KINDS = frozenset({"agent", "function", "tool", "human", "decision"})
KINDS = ROW_KINDS | {"pattern", "group"}
SUCCESSES = frozenset({"ok", "ignored"})
FAILURES = frozenset({"failed", "timeout"})
STATUSES = SUCCESSES | FAILURES | {"cancelled", "running", "planned"}
_ENDED = SUCCESSES | FAILURES
MAX_DEPTH = 100
WHOLE_OUTPUT = ""  # in `Items.types`, in place of a field's name
UNFINISHED = "unfinished"  # the error of an attempt that is under way, or was cut off

# Where a call's outcome came from.
Origin: TypeAlias = Literal[
    "live",  # the step ran
    "anew",  # a rerun really made this request, tool call or question
    "cached",
    "reused",  # a rerun took it from the earlier run
    "edited",  # a rerun was given it in `outputs=`
    "left_out",  # a rerun went without this member of a quorum, or this unfinished item
    "given",  # a session's reply that came in `history=`, with no call behind it
    "sampled",  # a simulation drew it from recorded calls
    "assumed",  # a simulation made it up, since no recorded run reached it
]


@dataclass(slots=True)
class Attempt:
    """One live model request. It waited `queued` seconds in our queues, then was sent at `start`."""

    start: float
    queued: float
    seconds: float = 0.0
    http_status: int | None = None
    error: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None


@dataclass(slots=True)
class Exchange:
    """The exact messages of one prompt and how it ended, whatever number of attempts it took."""

    messages: Prompt
    reply: str | None = None  # the raw text, and a line for each tool call
    thinking: str = ""
    truncated: bool = False
    cached: bool = False
    cache_entry: str | None = None  # "key sample" of the entry that holds it, or would
    settings: str | None = None  # a digest of the model, its options, the tools and the schema
    options: str | None = None  # a digest of the same without the model, so that a diff can say which changed
    code: str | None = None  # for a user's own model: the version of Python, and a digest of its code
    tool_reply: dict[str, Any] | None = None  # with tool calls: `text`, `tool_calls` and `provider_fields`
    error: str | None = None
    http_status: int | None = None
    seconds: float = 0.0  # without the time in our own queues
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None
    model: str | None = None  # a call may ask an embedder and then a chat model
    provider: str | None = None  # who serves it, by litellm's prefix where it has one
    embeds: bool = False  # its reply holds scores that were worked out from embeddings
    exception: BaseException | None = None  # not saved

    @property
    def ended(self) -> bool:
        """False while it is under way, and if it was cut off."""
        return self.reply is not None or self.error is not None


@dataclass(slots=True)
class Tally:
    """A quorum's rule and verdict. Its members are the children of the call that holds it."""

    needed: int
    timeout: float | None
    wait: str
    layer: int | None = None
    achieved: int = 0
    held: bool | None = None  # None while open, or if the run was stopped first
    decided_at: float | None = None  # when it was met or went out of reach

    def verdict(self, succeeded: int, failed: int, members: int) -> bool | None:
        """The rule of a quorum: whether it holds, or None while the other members could still decide."""
        if succeeded >= self.needed:
            return True
        return False if members - failed < self.needed else None


@dataclass(slots=True)
class Items:
    """A MapReduce's input index. Each child call's `item` is a position in it."""

    labels: list[Any]
    names: list[Any] = field(default_factory=list)  # of the index levels
    dtypes: list[str] = field(default_factory=list)  # of the index levels; empty for a plain list
    columns: list[str] = field(default_factory=list)  # of the input, which `.items` must not repeat
    skipped: list[int] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)  # of the output's fields, such as "date"; "" for any
    exact_levels: list[str] = field(default_factory=list)  # typed forms, where a dtype's name says too little
    index: Any = None  # the live pandas index; not saved
    outputs: dict[int, Any] = field(default_factory=dict)  # by position, those that are no text; not saved


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """One call of one step. Times are seconds since the run began."""

    id: str  # its place in the structure, such as "1.2.1": the same however the timing fell
    name: str
    kind: str
    actor: int  # equal for calls of the same agent or function, which tells namesakes apart
    parent: "Call | None" = None
    start: float = 0.0
    input: str = ""
    sources: "Sequence[Call]" = ()  # the rows whose output it was given; none means the run's input
    status: str = "running"  # or a transcript status, or "planned" in a structure that has not run
    seconds: float = 0.0
    queued: float = 0.0  # the part of `seconds` during which its timeout stood still
    input_data: str | None = None  # the input as JSON, unless it is plain text
    output: str | None = None
    data: str | None = None  # the output as JSON, unless it is plain text
    error: str | None = None
    outlets: "Sequence[Call] | None" = None  # the rows that its output came from, if not from itself
    children: "list[Call]" = field(default_factory=list)
    item: int | None = None
    model: str | None = None
    exchanges: Sequence[Exchange] = ()
    attempts: Sequence[Attempt] = ()
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None
    origin: Origin = "live"
    tally: Tally | None = None
    items: Items | None = None
    offered: "dict[str, Call] | None" = None  # planned calls by label; shared between like decisions
    facts: dict[str, Any] | None = None  # from `note`
    marks: Marks = field(default_factory=Marks)
    files: Sequence[StoredFile] = ()  # those in its input and output
    exact_input: str | None = None  # the input with its types, where its JSON would lose them
    exact_output: str | None = None  # likewise the output of a function, a tool or a person, or an edit
    # On a rerun's outermost call: what earlier runs hold that this one did not come to, newest first.
    leftovers: "Sequence[Call]" = ()
    stamp: Stamp | None = None  # on a run's outermost call; saved in the file's head
    original: Any = None  # the object behind `error`, or behind an output that may be reused; not saved
    frame: Any = None  # its running state; None once it has ended

    def __repr__(self) -> str:
        return f"<Call {self.id} {self.kind} {self.name!r} {self.status}>"

    @property
    def has_row(self) -> bool:
        return self.kind in ROW_KINDS or self.origin == "edited"  # an edited pattern has no rows inside it

    @property
    def replayed(self) -> bool:
        """Whether it took no time, and has the seconds, tokens and cost of the call that it repeats."""
        return self.origin in ("cached", "reused")

    @property
    def is_tool(self) -> bool:
        """A function that an agent calls is a tool too, even inside a step, a chain or a wrapper."""
        if self.kind != "function":
            return self.kind == "tool"
        above = self.parent
        while above is not None and above.kind != "agent":
            above = above.parent
        return above is not None

    @property
    def may_have_taken_effect(self) -> bool:
        """Whether it is an action that began, and of which nobody knows how it ended."""
        if self.marks.effect != "action" or self.status == "running" or self.origin == "edited":
            return False
        return self.was_cut_off or (self.error or "").startswith("UnknownOutcomeError")

    @property
    def was_cut_off(self) -> bool:
        """Whether it was stopped from outside, so that nobody knows what it would have given."""
        return self.status not in _ENDED or self.marks.timeout is not None

    @property
    def answered(self) -> bool:
        """Whether a model replied to it, so that it should have tokens and a cost."""
        return bool(self.marks.reports) or any(each.reply is not None for each in self.exchanges)

    @property
    def value(self) -> Any:
        """The output's snapshot."""
        return self.output if self.data is None else json.loads(self.data)

    @property
    def input_value(self) -> Any:
        """The input's snapshot."""
        return self.input if self.input_data is None else json.loads(self.input_data)

    @property
    def producers(self) -> "Sequence[Call]":
        """The rows that stand for its output in the graph."""
        if self.outlets is not None:
            return self.outlets
        return (self,) if self.has_row else self.sources

    def lineage(self) -> "Iterator[Call]":
        """This call and those that enclose it, innermost first."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent

    def ordered_children(self) -> "list[Call]":
        return sorted(self.children, key=_position) if len(self.children) > 1 else self.children[:]

    def walk(self) -> "Iterator[Call]":
        """This call and all below it, in the order of the structure."""
        stack = [self]
        while stack:
            call = stack.pop()
            yield call
            if call.children:
                stack.extend(reversed(call.ordered_children()))

    def outermost(self, wanted: "Callable[[Call], object]") -> "Call | None":
        """The shallowest call that `wanted` accepts; the last among equals."""
        level = [self]
        while level:
            found = [call for call in level if wanted(call)]
            if found:
                return found[-1]
            # Groups are no patterns, so what they hold stands at their own depth.
            level = [
                inner for call in level for child in call.ordered_children() for inner in _ungroup(child)
            ]
        return None


def is_other_code(a: str | None, b: str | None) -> bool:
    """Of two exchanges. Older files do not say, and the digests of two versions of Python cannot be compared."""
    return bool(a and b and a != b and a.partition(" ")[0] == b.partition(" ")[0])


def stamp_of(call: Call) -> Stamp:
    """A call inside a run has the run's tags, and an id that follows from what it did."""
    if call.stamp:
        return call.stamp
    tags = next((each.stamp.tags for each in call.lineage() if each.stamp), {})
    return Stamp(derived_id(call.id, call.name, call.start, call.seconds, call.input, call.output), tags=tags)


def _ungroup(call: Call) -> Iterator[Call]:
    if call.kind != "group" or call.facts:
        yield call
    else:
        for child in call.ordered_children():
            yield from _ungroup(child)


def _position(call: Call) -> list[int]:
    return list(map(int, call.id.split(".")))


def with_its_files(text: str, call: Call) -> str:
    """A call's recorded input or output, carrying again the files whose labels stand in it."""
    return with_files(text, *(file for file in call.files if file.label in text))
