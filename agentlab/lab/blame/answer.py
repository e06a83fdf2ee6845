"""What `pattern.blame` gives."""

import functools
from typing import TYPE_CHECKING

from agentlab.core.result import Result
from agentlab.lab.blame.search import Search
from agentlab.lab.blame.story import Story
from agentlab.record.calls import stamp_of
from agentlab.record.joining import moved_copy
from agentlab.record.stamps import Stamp
from agentlab.record.usage import Usage, usage_of
from agentlab.record.writer import write

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


class Blame:
    """Who is to blame for one run. As a cell's value it shows the culprit in the graph, and what it said.

    `.call` and `.agent` are the culprit's id and name, as in the transcript, or None. `.reason` says why in
    words. `.stopped` says what ended the search early, or is None.
    """

    def __init__(self, search: Search, stopped: str | None) -> None:
        self._search, self._story_ = search, Story(search, stopped)
        culprit = self._story_.culprit
        self.call: str | None = culprit.id if culprit else None
        self.agent: str | None = self._story_.names[culprit] if culprit else None
        self.stopped: str | None = None if search.finding or search.misfit else stopped
        self.reason: str = " ".join([self._story_.verdict, *self._story_.remarks])

    @functools.cached_property
    def proof(self) -> Result | None:
        """The rerun in which the culprit was changed and the run came right. Its calls have the run's ids."""
        trials, finding = self._search.trials, self._search.finding
        if not (finding and finding.proof):
            return None
        made, run = finding.proof.result, trials.result.record
        record = moved_copy(made.record, None, run.id, -made.record.start)
        write(record, stamp=Stamp(parent=stamp_of(run).id, tags=stamp_of(made.record).tags))
        proof: Result = Result(record, made.began + made.record.start)
        proof.output, proof.input, proof._source_ = made.output, trials.case.input, made._source_
        return proof

    @property
    def rows(self) -> "pandas.DataFrame":
        """One row for each `change` that was tried at a call: its `tries`, and how many `mended` or were `blocked`."""
        import pandas

        return pandas.DataFrame(
            self._story_.tried(), columns=["call", "agent", "change", "tries", "mended", "blocked"]
        ).astype(dict.fromkeys(["tries", "mended", "blocked"], "int64"))

    @property
    def usage(self) -> Usage:
        """What the search spent, a judge included."""
        return usage_of(self._search.call.walk() if self._search.call else ())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the run's graph with the culprit marked, what it said, and what it should have said.

        ax: the matplotlib axes to draw on; by default those of a new figure.

        >>> desk.blame(result, expected="42").plot()
        """
        from agentlab.lab.blame.plot import plot_blame

        return plot_blame(self._story_, ax)

    def _repr_html_(self) -> str:
        from agentlab.lab.blame.card import blame_card

        return blame_card(self._story_, self.usage)

    def __repr__(self) -> str:
        from agentlab.lab.blame.card import blame_text

        return blame_text(self._story_, self.usage)
