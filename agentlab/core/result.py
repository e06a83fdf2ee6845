"""What a run gives back."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from agentlab.core.errors import AgentLabError
from agentlab.core.record import SUCCESSES, Call, Usage, usage_of
from agentlab.core.seam import views
from agentlab.core.settings import PathLike
from agentlab.core.storage import check_size, decode, encode, read_file, write_file

if TYPE_CHECKING:
    import networkx
    import pandas
    from matplotlib.axes import Axes


class Recorded:
    """The tables, pictures and files of a record, which results and sessions share."""

    _call: Call
    _began: float

    @property
    def usage(self) -> Usage:
        """Tokens, cost and number of live model requests. Cached replies count for nothing."""
        return usage_of(self._call.walk())

    @property
    def transcript(self) -> "pandas.DataFrame":
        """One row for each call of an agent, function or tool, and for each decision."""
        return views().transcript(self._call)

    @property
    def quorums(self) -> "pandas.DataFrame":
        """One row for each quorum: what it needed and what it achieved."""
        return views().quorums(self._call)

    @property
    def attempts(self) -> "pandas.DataFrame":
        """One row for each live model request, retries included."""
        return views().attempts(self._call)

    @property
    def graph(self) -> "networkx.DiGraph":
        """Where the data went: a node for each agent, function, tool and decision."""
        return views().graph(self._call)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the routing graph."""
        axes: Axes = views().plot_graph(self._call, ax)
        return axes

    def plot_timeline(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a bar for each call, with its queueing, retries and timeout."""
        axes: Axes = views().plot_timeline(self._call, ax)
        return axes

    def plot_quorum(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each quorum's members with their status, time and cause of failure."""
        axes: Axes = views().plot_quorum(self._call, ax)
        return axes

    def explore(self) -> Any:
        """A widget for stepping through the calls, with the exact messages beside the graph."""
        return views().explore(self._call)

    def to_mermaid(self) -> str:
        """The routing graph as Mermaid text."""
        return str(views().mermaid(self._call))

    def to_html(self, path: PathLike) -> None:
        """Write one self-contained page that shows the run."""
        write_file(path, views().page(self._call))

    def save(self, path: PathLike) -> None:
        """Write the record as JSON, which `agentlab.load` opens."""
        text = encode(self._call, self._began)
        check_size("This record", len(text.encode(errors="backslashreplace")))
        write_file(path, text)

    def _repr_html_(self) -> str:
        return str(views().card(self._call))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(views().text_card(self._call))


class Result(Recorded):
    """A run's output together with its record. As a cell's value it shows as a card.

    `.output`, `.ok` and `.error` say how it ended; `.transcript`, `.graph` and the plots show how.
    Given as an input to another step, or returned from one, it stands for its output.
    """

    def __init__(self, call: Call, began: float) -> None:
        self._call = call
        self._began = began
        self.output: Any = None
        self.error: Any = None

    @property
    def name(self) -> str:
        """The name of the step that ran."""
        return self._call.name

    @property
    def ok(self) -> bool:
        """Whether it ended with an output."""
        return self._call.status in SUCCESSES

    @property
    def seconds(self) -> float:
        """How long it took."""
        return self._call.seconds

    @property
    def started_at(self) -> datetime:
        """When it began, in UTC."""
        return datetime.fromtimestamp(self._began + self._call.start, UTC)

    @property
    def items(self) -> "pandas.DataFrame":
        """One row for each item of the outermost MapReduce, on the index of its input."""
        return views().items(self._call)

    @property
    def truncated(self) -> list[str]:
        """The ids of the calls whose reply was cut at the token limit."""
        return [call.id for call in self._call.walk() if any(each.truncated for each in call.exchanges)]

    @property
    def facts(self) -> dict[str, Any]:
        """All that patterns set with `note`. Of two with one name, the outermost pattern's."""
        names = dict.fromkeys(name for call in self._call.walk() for name in call.facts or ())
        return {name: self._fact(name) for name in names}

    def _fact(self, name: str) -> Any:
        holder = self._call.outermost(lambda call: call.facts and name in call.facts)
        value = holder.facts[name] if holder and holder.facts else None
        # Votes are kept as pairs, because JSON would turn a key of 42 into "42".
        if name == "votes" and isinstance(value, list) and all(isinstance(pair, list) for pair in value):
            return {as_label(answer): count for answer, count in value}
        return value

    @property
    def route(self) -> Any:
        """The label that a `Router` chose."""
        return self._fact("route")

    @property
    def responder(self) -> str | None:
        """Who answered a broadcast, or gave the answer after handoffs."""
        responder: str | None = self._fact("responder")
        return responder

    @property
    def replies(self) -> dict[str, Any] | None:
        """Each reply to a broadcast, by the name of the agent that gave it."""
        replies: dict[str, Any] | None = self._fact("replies")
        return replies

    @property
    def stop_reason(self) -> str | None:
        """Why a `Supervisor` or a `loop` stopped: "finished", "max_iterations" or "repeated"."""
        reason: str | None = self._fact("stop_reason")
        return reason

    @property
    def votes(self) -> dict[Any, int] | None:
        """The tally of a `Consensus`, winner first."""
        votes: dict[Any, int] | None = self._fact("votes")
        return votes

    @property
    def tie(self) -> bool | None:
        """Whether the vote of a `Consensus` was tied, and went to the earliest expert."""
        tie: bool | None = self._fact("tie")
        return tie

    def __str__(self) -> str:
        return self._call.output or ""

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __repr__(self) -> str:
        body = str(self) if self.ok else ": ".join(filter(None, (self._call.status, self._call.error)))
        return f"Result({self.name}: {body})"

    # IPython would take this class's __repr__ before an inherited _repr_pretty_.
    _repr_pretty_ = Recorded._repr_pretty_

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_text, (encode(self._call, self._began), "a pickled result")

    def _snapshot_(self) -> Any:
        return self._call.value


def as_label(value: Any) -> Any:
    """A hashable value back from its JSON form, which has lists for tuples."""
    return tuple(map(as_label, value)) if isinstance(value, list) else value


def _from_text(text: str, source: str) -> Result:
    result = Result(*decode(text, source))
    result.output, result.error = result._call.value, result._call.error
    return result


def load(path: PathLike) -> Result:
    """Open a run or a session that `.save(path)` or `configure(runs=...)` wrote.

    All tables and views work as before. `.output` is the recorded JSON or text, and `.error` is text.
    """
    return _from_text(read_file(path), str(path))


def checked(result: Result) -> Result:
    """The result if it succeeded; otherwise raise its error."""
    if result.error is None:
        return result
    if isinstance(result.error, AgentLabError):
        result.error.result = result
    raise result.error


class Derived:
    __slots__ = ("sources", "value")

    def __init__(self, value: Any, sources: Sequence[Call]) -> None:
        self.value = value
        self.sources = sources


def derive(value: Any, *results: Result) -> Any:
    """Say that `value` was made from these results, so that the graph can draw the edges.

    Pass it to `arun` or return it from a step, where it stands for `value`:
    `await editor.arun(derive(f"Shorten: {draft}", draft))`.
    """
    inner, sources = unwrap(value)
    return Derived(inner, (*sources, *_producers(results)))


def _producers(results: Iterable[Result]) -> list[Call]:
    return [call for result in results for call in result._call.producers]


def unwrap(value: Any) -> tuple[Any, Sequence[Call]]:
    """The plain value for which results stand, and the calls that produced it."""
    kind = type(value)
    if kind is str:
        return value, ()
    if kind is Result:
        return value.output, value._call.producers
    if kind is Derived:
        return value.value, value.sources
    if kind in (list, tuple, dict):
        results = [part for part in (value.values() if kind is dict else value) if type(part) is Result]
        if results and kind is dict:
            return {key: _output(part) for key, part in value.items()}, _producers(results)
        if results:
            return kind(map(_output, value)), _producers(results)
    return value, ()


def _output(value: Any) -> Any:
    return value.output if type(value) is Result else value
