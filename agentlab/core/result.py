"""What a run gives back."""

import copy
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from agentlab.core.errors import AgentLabError, as_format_error
from agentlab.core.generics import Out, Subscriptable
from agentlab.core.interface import StepInterface
from agentlab.core.loop import FRAME
from agentlab.core.seam import lab, views
from agentlab.core.settings import Settings
from agentlab.core.tracebacks import drop_own_frames
from agentlab.record.calls import SUCCESSES, Call, stamp_of
from agentlab.record.facts import fact, facts
from agentlab.record.labels import item_call
from agentlab.record.places import Directory, list_names
from agentlab.record.text import capture
from agentlab.record.usage import Usage, usage_of
from agentlab.store.files import PathLike, write_file
from agentlab.store.saved_runs import decode, encode, save_file
from agentlab.store.typed_values import typed_form

if TYPE_CHECKING:
    import ipywidgets
    import networkx
    import pandas
    from matplotlib.axes import Axes


class RecordViews:
    """The tables, pictures and files of a record, which results and sessions share."""

    record: Call  # the outermost call, from which every table and picture is read
    began: float  # the Unix time from which the record's times count
    _charged_: Usage | None = None  # for a scorer: as if no reply had been shared, reused or cached

    def call(self, which: str) -> "Result":
        """One call inside this record as a result of its own, with its transcript, card and plots.

        which: its id, as in `transcript.call`, or a name that only this call has.

        Its `.output` and `.input` are the recorded JSON or text, and its `.error` is text.

        >>> result.call("critic").messages
        """
        root = self.record
        found = Directory(root).find(str(which))
        if not found:
            raise ValueError(f"No call has the id or name {which!r}. The names are: {list_names(root)}.")
        if len(found) > 1:
            ids = ", ".join(call.id for call in found[:20]) + (", …" if len(found) > 20 else "")
            raise ValueError(f"{len(found):,} calls are named {which!r}. Give one of their ids: {ids}.")
        return (
            self if found[0] is root and isinstance(self, Result) else recorded_result(found[0], self.began)
        )

    @property
    def id(self) -> str:
        """What tells it from all others in `agentlab.runs`. Saving and loading keep it."""
        return stamp_of(self.record).id

    @property
    def parent(self) -> str | None:
        """The id of the run of which it is a rerun, or of the session from which it goes on."""
        return stamp_of(self.record).parent

    @property
    def tags(self) -> dict[str, Any]:
        """Those of `configure(tags=...)` when it ran."""
        return dict(stamp_of(self.record).tags)

    @property
    def usage(self) -> Usage:
        """Tokens, cost and number of live model requests. Cached replies count for nothing."""
        return self._charged_ or usage_of(self.record.walk())

    @property
    def transcript(self) -> "pandas.DataFrame":
        """One row for each call of an agent, function or tool, and for each decision."""
        return views.transcript(self.record)

    @property
    def quorums(self) -> "pandas.DataFrame":
        """One row for each quorum: what it needed and what it achieved."""
        return views.quorums(self.record)

    @property
    def attempts(self) -> "pandas.DataFrame":
        """One row for each live model request, retries included."""
        return views.attempts(self.record)

    @property
    def graph(self) -> "networkx.DiGraph":
        """Where the data went: a node for each agent, function, tool and decision."""
        return views.networkx_graph(self.record)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the routing graph.

        ax: the matplotlib axes to draw on; by default those of a new figure.

        >>> result.plot()
        """
        return views.plot_graph(self.record, ax)

    def plot_timeline(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a bar for each call, with its queueing, retries and timeout.

        ax: the matplotlib axes to draw on; by default those of a new figure.

        >>> result.plot_timeline()
        """
        return views.plot_timeline(self.record, ax)

    def plot_quorum(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each quorum's members with their status, time and cause of failure.

        ax: the matplotlib axes to draw on; by default those of a new figure.

        >>> result.plot_quorum()
        """
        return views.plot_quorum(self.record, ax)

    def explore(self, pattern: StepInterface | None = None, **blame: Any) -> "ipywidgets.Widget":
        """A debugger: click a call in the graph to read its prompt, reply, time and cost.

        pattern: the step that ran. With it you can edit a call's output, fail it or draw it anew, and see
            what that changes. The widget's `.result` is then the run with all your changes.
        blame: what "Who broke it?" gives to `pattern.blame`, such as `expected`, `score`, `helper` or `budget`.

        >>> result.explore(panel)
        """
        return lab.explore(self, pattern, blame)

    def to_mermaid(self) -> str:
        """The routing graph as Mermaid text.

        >>> print(result.to_mermaid())
        """
        return views.mermaid(self.record)

    def to_otel(self, tracer_provider: Any = None, content: bool = False) -> None:
        """Emit the record as OpenTelemetry spans, with the recorded times. Needs the `otel` extra.

        tracer_provider: where the spans go. By default the global provider.
        content: whether prompts, replies, tool arguments and error messages go out too.

        >>> result.to_otel(provider)
        """
        views.to_otel(self.record, self.began, tracer_provider, content)

    def to_html(self, path: PathLike) -> None:
        """Write one self-contained page that shows the run.

        path: the file to write.

        >>> result.to_html("run.html")
        """
        write_file(path, views.page(self.record))

    def save(self, path: PathLike) -> None:
        """Write the record as JSON, which `agentlab.load` opens.

        path: the file to write. It holds your prompts and replies in plain text.

        >>> result.save("run.json")
        """
        with as_format_error():
            save_file(path, "This record", lambda: encode(self.record, self.began), decode)

    def _repr_html_(self) -> str:
        return views.card(self.record)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(views.text_card(self.record))


class Result(RecordViews, Subscriptable[Out]):
    """A run's output together with its record. As a cell's value it shows as a card.

    `.output`, `.ok` and `.error` say how it ended; `.transcript`, `.graph` and the plots show how.
    Given as an input to another step, or returned from one, it stands for its output.

    >>> result = agent.run("Why are there tides?")
    """

    _source_: tuple[StepInterface, Settings]  # what ran. A loaded run lacks it
    _given_: tuple[Any, tuple[str, str | None]] | None = None  # its input, and its state at that time

    def __init__(self, call: Call, began: float) -> None:
        self.record = call
        self.began = began
        self.output: Out = None  # type: ignore[assignment]
        self.error: Any = None

    @property
    def input(self) -> Any:
        """What it was given. For a call inside a run, or a loaded run, the recorded JSON or text.

        Assign to it to give `rerun` an input that a saved run cannot hold.
        """
        return self._given_[0] if self._given_ else self.record.input_value

    @input.setter
    def input(self, value: Any) -> None:
        self._given_ = value, state_of(value)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The exact message dicts of its last prompt; for a pattern, of the last prompt inside it."""
        asked = (
            [self.record]
            if self.record.exchanges
            else [call for call in self.record.walk() if call.exchanges]
        )
        return copy.deepcopy(list(asked[-1].exchanges[-1].messages)) if asked else []

    @property
    def name(self) -> str:
        """The name of the step that ran."""
        return self.record.name

    @property
    def ok(self) -> bool:
        """Whether it ended with an output."""
        return self.record.status in SUCCESSES

    @property
    def seconds(self) -> float:
        """How long it took."""
        return self.record.seconds

    @property
    def started_at(self) -> datetime:
        """When it began, in UTC."""
        return datetime.fromtimestamp(self.began + self.record.start, UTC)

    @property
    def items(self) -> "pandas.DataFrame":
        """One row for each item of the outermost MapReduce, on the index of its input."""
        return views.items(self.record)

    def item(self, label: Any) -> "Result":
        """One item of the outermost MapReduce as a result of its own, with its transcript, card and plots.

        label: its label in `.items`, which for a list is its position.

        As for `call`, its `.output` and `.input` are the recorded JSON or text, and its `.error` is text.

        >>> result.item("ticket-17").transcript
        """
        return recorded_result(item_call(self.record, label), self.began)

    @property
    def truncated(self) -> list[str]:
        """The ids of the calls whose reply was cut at the token limit."""
        return [call.id for call in self.record.walk() if any(each.truncated for each in call.exchanges)]

    @property
    def facts(self) -> dict[str, Any]:
        """All that patterns set with `note`. Of two with one name, the outermost pattern's."""
        return facts(self.record)

    @property
    def route(self) -> Any:
        """The label that a `Router` chose."""
        return fact(self.record, "route")

    @property
    def responder(self) -> str | None:
        """Who answered a broadcast, gave the answer after handoffs, or was the tier of a `Cascade` that did."""
        responder: str | None = fact(self.record, "responder")
        return responder

    @property
    def replies(self) -> dict[str, Any] | None:
        """Each reply to a broadcast, by the name of the agent that gave it."""
        replies: dict[str, Any] | None = fact(self.record, "replies")
        return replies

    @property
    def stop_reason(self) -> str | None:
        """Why a `Supervisor`, a `Refine` or a `loop` stopped: "finished", "max_iterations" or "repeated"."""
        reason: str | None = fact(self.record, "stop_reason")
        return reason

    @property
    def votes(self) -> dict[Any, int] | None:
        """The tally of a `Consensus`, winner first."""
        votes: dict[Any, int] | None = fact(self.record, "votes")
        return votes

    @property
    def tie(self) -> bool | None:
        """Whether the vote of a `Consensus` was tied, and went to the earliest expert."""
        tie: bool | None = fact(self.record, "tie")
        return tie

    def __str__(self) -> str:
        return self.record.output or ""

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __repr__(self) -> str:
        body = str(self) if self.ok else ": ".join(filter(None, (self.record.status, self.record.error)))
        return f"Result({self.name}: {body})"

    # IPython would take this class's __repr__ before an inherited _repr_pretty_.
    _repr_pretty_ = RecordViews._repr_pretty_

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_text, (encode(self.record, self.began), "a pickled result")

    def _snapshot_(self) -> Any:
        return self.record.value


def state_of(value: Any) -> tuple[str, str | None]:
    """It differs once the value has been changed in place."""
    return capture(value)[0], typed_form(value)


def recorded_result(call: Call, began: float) -> Result:
    result: Result = Result(call, began)
    result.output, result.error = call.value, call.error
    return result


def keep_input(result: Result, value: Any) -> None:
    """For the input that its call was opened with, whose state the record has already."""
    result._given_ = value, (result.record.input, result.record.exact_input)


def _from_text(text: str, source: str) -> Result:
    """Released pickles name this function, so it stays here."""
    with as_format_error():
        return recorded_result(*decode(text, source))


def checked(result: Result) -> Result:
    """The result if it succeeded; otherwise raise its error."""
    if result.error is None:
        return result
    if isinstance(result.error, AgentLabError):
        result.error.result = result
    if FRAME.get() is None:  # it leaves the run here
        drop_own_frames(result.error)
    raise result.error


class Derived:
    __slots__ = ("sources", "value")

    def __init__(self, value: Any, sources: Sequence[Call]) -> None:
        self.value = value
        self.sources = sources


class ItemSources(list[Call]):
    """The sources of a list whose items each have their own, so that a map over it links item to item."""

    def __init__(self, value: Any, parts: Sequence[Any]) -> None:
        self.value_id = id(value)  # a pattern that passes on another value inherits these sources too
        self.of_item = [part.record if type(part) is Result else None for part in parts]
        super().__init__(producer for call in self.of_item if call for producer in call.producers)


def derive(value: Any, *results: "Result | list[Result | None]") -> Any:
    """Say what `value` was made from, so that the graph can draw the edges.

    Pass it to `arun` or return it from a step, where it stands for `value`.

    value: any value.
    results: the results that it was made from. For a list or a Series you may instead give one list, with
        the result behind each item, or None.

    >>> await editor.arun(derive(f"Shorten: {draft}", draft))
    """
    inner, sources = unwrap(value)
    if len(results) == 1 and isinstance(parts := results[0], list):
        if len(parts) != len(inner):
            raise ValueError(f"derive() got {len(parts)} results for {len(inner)} items. Give one for each.")
        return Derived(inner, ItemSources(inner, parts))
    return Derived(inner, (*sources, *_producers(results)))


def _producers(results: Iterable[Any]) -> list[Call]:
    return [call for result in results for call in result.record.producers]


def unwrap(value: Any) -> tuple[Any, Sequence[Call]]:
    """The plain value for which results stand, and the calls that produced it."""
    kind = type(value)
    if kind is str:
        return value, ()
    if kind is Result:
        return value.output, value.record.producers
    if kind is Derived:
        return value.value, value.sources
    if kind is dict and (results := [part for part in value.values() if type(part) is Result]):
        return {key: _output(part) for key, part in value.items()}, _producers(results)
    if kind in (list, tuple) and any(type(part) is Result for part in value):
        plain = kind(map(_output, value))
        return plain, ItemSources(plain, value)
    return value, ()


def _output(value: Any) -> Any:
    return value.output if type(value) is Result else value
