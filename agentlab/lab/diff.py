"""`diff`: what differs between two runs."""

from typing import TYPE_CHECKING

from agentlab.core.result import RecordViews
from agentlab.record.calls import Call
from agentlab.record.comparison import Comparison, compare
from agentlab.record.places import placed_calls

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_COLUMNS = [
    "call", "agent", "change", "output_a", "output_b", "status_a", "status_b", "error_a", "error_b", "item", "why",
]  # fmt: skip


class Diff:
    """What `diff` found. As a cell's value it shows the graph with the changes marked, and the changed words."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    @property
    def rows(self) -> "pandas.DataFrame":
        """One row for each call, with its `change` and its output, status and error in both runs.

        `item` is the label of its MapReduce item. `why` says which of the input, instructions, model and
        options differ, also where the output does not.
        """
        import pandas

        def of(call: Call | None, name: str) -> object:
            return call and getattr(call, name)

        roots = self._comparison.a, self._comparison.b
        items = {each.call: each.item for root in roots for each in placed_calls(root)}
        rows = [
            [pair.call.id, pair.call.name, pair.change]
            + [of(call, name) for name in ("output", "status", "error") for call in (pair.a, pair.b)]
            + [items[pair.call], ", ".join(pair.why)]
            for pair in self._comparison.rows
        ]
        return pandas.DataFrame(rows, columns=_COLUMNS, dtype=object)

    @property
    def first(self) -> str | None:
        """The id of the first call whose outcome differs, or None. It may be a pattern's."""
        differing = [pair.call for pair in self._comparison.pairs if pair.change != "same"]
        return next((call.id for call in differing if call.has_row), differing[-1].id if differing else None)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the second run's graph with its changes marked, above the texts that changed.

        ax: the matplotlib axes to draw in; by default a new figure's.

        >>> agentlab.diff(result, mended).plot()
        """
        from agentlab.views.diff.plot import plot_diff

        return plot_diff(self._comparison, ax)

    def _repr_html_(self) -> str:
        from agentlab.views.diff.card import diff_card

        return diff_card(self._comparison)

    def __repr__(self) -> str:
        from agentlab.views.diff.card import diff_text

        return diff_text(self._comparison)


def diff(a: RecordViews, b: RecordViews) -> Diff:
    """Compare two runs call by call. A call is "changed" if its output, status or error is.

    Calls are matched by name and place, so a member that was dropped does not shift the others. The items
    of a `MapReduce` are matched by their labels.

    a, b: results, loaded runs or sessions; usually a run and its rerun.

    >>> agentlab.diff(result, panel.rerun(result, fresh=["critic"])).first
    """
    for run in (a, b):
        if not isinstance(run, RecordViews):
            raise TypeError(
                f"diff() compares two results, not a {type(run).__name__}. agentlab.load(path) opens a saved run."
            )
    return Diff(compare(a.record, b.record))
