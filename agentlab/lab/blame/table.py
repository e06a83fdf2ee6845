"""What `evaluation.blame` gives."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentlab.core.result import Result
from agentlab.lab.blame import card
from agentlab.lab.blame.answer import Blame
from agentlab.lab.blame.trials import FULL_MARKS
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.record.calls import Call
from agentlab.record.usage import Usage, usage_of
from agentlab.views.words.wording import count

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


class TableBlame:
    """Who is to blame for each wrong row: `.summary`, `.rows`, `.plot()`, `.row(label)` and `.proof(label)`.

    `.stopped` says what ended the search early, or is None. The rows that were done are kept.
    """

    def __init__(
        self,
        name: str,
        wrong: Sequence[tuple[Case, Blame]],
        runner: EvaluationRun,
        answers: int,
        record: Call | None,
        stopped: str | None,
    ) -> None:
        self._name, self._answers, self._record = name, answers, record
        self._done = [(case, blame) for case, blame in wrong if not blame.stopped]
        self._runner, self._wrong = runner, len(wrong)
        self._repeats, self._labels_repeat = runner.repeats, any(case.occurrence for case in runner.cases)
        self._noun = "row" if runner.repeats == 1 else "answer"
        self.stopped = stopped

    @property
    def rows(self) -> "pandas.DataFrame":
        """The wrong rows, on the index of the data: the culprit's `call` and `agent`, or None, and the `reason`.

        With `repeats` there is a column `repeat`, and where index labels repeat, a column `occurrence`.
        """
        import pandas

        from agentlab.lab.evaluation.tables import table_index

        cells = [[each.call, each.agent, each.reason] for _, each in self._done]
        index = table_index(self._runner, [case for case, _ in self._done])
        rows = pandas.DataFrame(cells, index, ["call", "agent", "reason"], dtype=object)
        for column, needed in (("occurrence", self._labels_repeat), ("repeat", self._repeats > 1)):
            if needed:
                rows[column] = [getattr(case, column) for case, _ in self._done]
        return rows

    def _counts(self) -> dict[str, int]:
        return dict(Counter(each.agent for _, each in self._done if each.agent is not None).most_common())

    def _bars(self) -> dict[str, int]:
        unexplained = sum(each.agent is None for _, each in self._done)
        return self._counts() | ({card.NOBODY: unexplained} if unexplained else {})

    @property
    def summary(self) -> "pandas.DataFrame":
        """The `rows` that each agent is to blame for, by name and the most first, and their `share` of the wrong."""
        import pandas

        counts = self._counts()
        rows = pandas.Series(list(counts.values()), pandas.Index(list(counts), name="agent"), "int64")
        return pandas.DataFrame({"rows": rows, "share": rows / max(len(self._done), 1)})

    @property
    def usage(self) -> Usage:
        """What the search spent, a judge included."""
        return usage_of(self._record.walk() if self._record else ())

    def row(self, label: Any, *, occurrence: int | None = None, repeat: int | None = None) -> Blame:
        """The answer for one wrong row, as `pattern.blame` gives it, with its card and what was tried.

        label: the row's index label.
        occurrence: which of several rows with that label, as in that column of `.rows`.
        repeat: which of the row's `repeats`. By default the first that was wrong.

        >>> evaluation.blame("desk").row(15).rows
        """
        found = [
            (case, each)
            for case, each in self._done
            if case.label == label and occurrence in (None, case.occurrence) and repeat in (None, case.repeat)
        ]
        if not found:
            raise KeyError(
                f"{label!r} is not among the wrong rows that were searched. See the index of .rows."
            )
        if len(occurrences := sorted({case.occurrence for case, _ in found})) > 1:
            raise ValueError(
                f"Several wrong rows have the label {label!r}. Give occurrence=, one of {occurrences}."
            )
        return found[0][1]

    def proof(self, label: Any, *, occurrence: int | None = None, repeat: int | None = None) -> Result | None:
        """The rerun of one row that came right. None if the row has no culprit.

        label, occurrence, repeat: as for `row`.

        >>> evaluation.blame("desk").proof(15).transcript
        """
        return self.row(label, occurrence=occurrence, repeat=repeat).proof

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a bar for each culprit, with the number of its rows.

        ax: the matplotlib axes to draw on; by default those of a new figure.

        >>> evaluation.blame("desk").plot()
        """
        from agentlab.lab.blame.plot import plot_counts

        return plot_counts(self._bars(), self._name, ax, scripted=self._is_scripted())

    def _is_scripted(self) -> bool:
        return any(each._story_.scripted for _, each in self._done)

    def _remarks(self) -> list[str]:
        """The verdict first."""
        wrong, counts = count(self._wrong, f"wrong {self._noun}"), self._counts()
        if not self._wrong:
            found = [
                f"Nobody is to blame: {self._name} has none wrong of {count(self._answers, self._noun)}.",
                f"A score of {FULL_MARKS:g} or more counts as right. For another scale, give score=.",
            ]
        elif counts:
            agent, rows = next(iter(counts.items()))
            found = [f"In {self._name}, {agent} is to blame for {rows:,} of {wrong}."]
        else:
            found = [f"In {self._name}, no culprit was found for the {wrong}."]
        if self.stopped:
            found.append(f"It stopped early, with {len(self._done):,} of them done. {self.stopped}")
        if unexplained := [(case, each) for case, each in self._done if each.agent is None]:
            case, first = unexplained[0]
            has = count(len(unexplained), f"{self._noun} has", f"{self._noun}s have")
            found.append(f"{has} no culprit. Row {case.label!r}: {first.reason}")
        return found

    def _repr_html_(self) -> str:
        stories = [
            (str(case.label) + (f", repeat {case.repeat}" if self._repeats > 1 else ""), each._story_)
            for case, each in self._done
        ]
        return card.table_card(self._remarks(), self._bars(), stories, self.usage)

    def __repr__(self) -> str:
        return card.table_text(self._remarks(), self._bars(), self.usage, scripted=self._is_scripted())
