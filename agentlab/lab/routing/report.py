"""evaluate_routing: where do a router's or a session's messages go, and where should they?"""

import functools
import math
import warnings
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentlab.agents.learning.examples import NOBODY, label_named, means_nobody, plain
from agentlab.agents.prompts import as_prompt
from agentlab.lab.cases import Source, read_cases
from agentlab.lab.evaluation.reports import Report, is_scripted, skipped_remarks
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import as_scorer
from agentlab.lab.routing.probe import FAILED, UNREADABLE, RouteProbe, destination, scores_of
from agentlab.lab.stats import wilson
from agentlab.lab.workers import check_executor
from agentlab.patterns.router import Router
from agentlab.patterns.session import Session
from agentlab.record.text import clip

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


class RoutingReport(Report):
    """What `evaluate_routing` found: `.accuracy`, `.confusion`, `.misrouted`, `.rows` and three plots.

    `.skipped` lists the rows that `missing="skip"` left out.
    """

    def __init__(
        self, runner: EvaluationRun, probe: RouteProbe, outside: set[int], skipped: list[Any]
    ) -> None:
        super().__init__(runner, skipped)
        self._probe, self._outside = probe, outside
        taught = {plain(text) for texts in probe.examples.values() for text in texts}
        known = sum(plain(as_prompt(case.input)) in taught for case in runner.cases) if taught else 0
        self._caveat = (
            f"{known:,} of the {len(runner.cases):,} messages are among the router's examples, so the accuracy "
            "is higher than it will be on new ones. Measure on messages that it has not seen."
            if known
            else None
        )

    @functools.cached_property
    def rows(self) -> "pandas.DataFrame":
        """One row for each message that was routed, on the index of the data.

        `chosen` is a route, "nobody", "(unreadable)" or "(failed)". `answered` lists all of a session's
        agents that replied, and `scores` has each route's score where there are any.
        """
        import pandas

        columns = ["input", "expected", "chosen", "correct", "in_scope", "answered", "scores", "error"]
        labels, cells = [], []
        for (position, _), answer in sorted(self._runner_.answers.items()):
            case, result = self._runner_.cases[position], answer.result
            if result.record.status == "cancelled":
                continue
            chosen = destination(result)
            error = answer.error or next(filter(None, (call.error for call in result.record.walk())), None)
            answered = None if result.replies is None else list(result.replies)
            in_scope = position not in self._outside
            # With both a default and a catch-all, either is right for a message that is out of scope.
            expected = chosen if not in_scope and self._probe.is_refusal(chosen) else case.expected
            verdict = chosen == expected, in_scope
            labels.append(case.label)
            cells.append((case.input, expected, chosen, *verdict, answered, scores_of(result), error))
        table = pandas.DataFrame(cells, columns=columns, index=pandas.Index(labels))
        return table.astype({"correct": bool, "in_scope": bool})

    @property
    def misrouted(self) -> "pandas.DataFrame":
        """The messages that went elsewhere than expected, without the columns that are empty."""
        unused = [name for name in ("answered", "scores", "error") if self.rows[name].isna().all()]
        return self.rows[~self.rows.correct].drop(columns=["correct", "in_scope", *unused])

    @property
    def accuracy(self) -> float:
        """The share of all messages that went where they should."""
        return float(self.rows.correct.mean())

    @property
    def summary(self) -> "pandas.DataFrame":
        """Accuracy with its 95% interval for all messages, those in scope and those for nobody."""
        import pandas

        rows = self.rows
        parts = {"all": rows, "in scope": rows[rows.in_scope], "out of scope": rows[~rows.in_scope]}
        counts = [(len(part), int(part.correct.sum())) for part in parts.values()]
        cells = [(n, right, right / n if n else math.nan, *wilson(right, n)) for n, right in counts]
        return pandas.DataFrame(
            cells, index=list(parts), columns=["rows", "correct", "accuracy", "low", "high"]
        )

    @property
    def confusion(self) -> "pandas.DataFrame":
        """How many messages went from each expected route (the rows) to each chosen one (the columns)."""
        import pandas

        rows, seen = self.rows, {*self.rows.expected, *self.rows.chosen}
        labels = list(dict.fromkeys([*self._probe.routes, *({NOBODY} & seen)]))
        chosen = labels + [label for label in (UNREADABLE, FAILED) if label in seen]
        counts = pandas.crosstab(rows.expected.to_numpy(), rows.chosen.to_numpy())
        table = counts.reindex(index=labels, columns=chosen, fill_value=0)
        return table.rename_axis(index="expected", columns="chosen")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the confusion matrix.

        ax: the matplotlib axes to draw on. By default a new figure's.

        >>> report.plot()
        """
        from agentlab.lab.routing.plots import plot_confusion

        return plot_confusion(self.confusion, self._title(), ax)

    def plot_flow(self, ax: "Axes | None" = None) -> "Axes":
        """Draw where the messages went: a band from each expected route to each chosen one.

        ax: the matplotlib axes to draw on. By default a new figure's.

        >>> report.plot_flow()
        """
        from agentlab.lab.routing.plots import plot_flow

        return plot_flow(self.confusion, self._title(), ax)

    def plot_threshold(self, ax: "Axes | None" = None) -> "Axes":
        """Draw how right routes and refusals would change with the threshold, from the recorded scores.

        A refused message is one that would go to the default, a catch-all route, the router's `model` or nowhere.

        ax: the matplotlib axes to draw on. By default a new figure's.

        >>> report.plot_threshold()
        """
        from agentlab.lab.routing.plots import plot_threshold

        scored = self.rows[self.rows.scores.notna()]
        calls = (call for answer in self._runner_.answers.values() for call in answer.result.record.children)
        threshold = next((call.marks.threshold for call in calls if call.marks.threshold is not None), None)
        if scored.empty or threshold is None:
            raise ValueError(
                "These decisions have no scores, so there is no threshold to move. A router has scores when it "
                "has examples=, or when it chooses by descriptions on the local default model."
            )
        title = f"By the scores of {len(scored):,} messages"
        return plot_threshold(_curves(scored, self._probe), threshold, title, ax)

    def _title(self) -> str:
        if self.rows.empty:
            raise ValueError("No message was routed, so there is nothing to draw.")
        scripted = ", scripted replies" if is_scripted(self._runner_) else ""
        return f"{self.rows.correct.sum():,} of {len(self.rows):,} routed as expected ({self.accuracy:.1%}){scripted}"

    def _shown(self) -> "tuple[pandas.DataFrame, list[str]]":
        rows, summary = self.rows, self.summary
        remarks = [
            f"{each.Index.capitalize()}: {each.correct:,} of {each.rows:,} routed as expected, "
            f"{each.accuracy:.1%} (95% interval {each.low:.1%} to {each.high:.1%})."
            for each in (summary if summary.rows.all() else summary[:1]).itertuples()
            if each.rows
        ]
        remarks += skipped_remarks(self.skipped)
        if self._caveat:
            remarks.append(self._caveat)
        if overlaps := sum(len(names) > 1 for names in rows.answered.dropna()):
            remarks.append(
                f"Several agents answered {overlaps:,} of the messages. The first declared counts."
            )
        if len(errors := rows.error.dropna()):
            remarks.append(f"{len(errors):,} met an error. The first: {clip(errors.iloc[0], 300)}")
        if left := len(self._runner_.cases) - len(rows):
            remarks.append(f"It was stopped early: {left:,} messages were not routed.")
        return self.confusion, remarks + ["Replies are scripted."] * is_scripted(self._runner_)


def _curves(rows: "pandas.DataFrame", probe: RouteProbe) -> "pandas.DataFrame":
    """For a range of thresholds, the shares of messages that would be routed right and refused."""
    import numpy
    import pandas

    best, top = zip(*(next(iter(scores.items())) for scores in rows.scores), strict=True)
    thresholds = numpy.linspace(min(0, *top), max(top) + 0.01, 200)
    no_route = numpy.array([label not in probe.routes or label == probe.catch_all for label in best])
    refused = (numpy.array(top) < thresholds[:, None]) | no_route
    wanted, inside = rows.expected.to_numpy(), rows.in_scope.to_numpy()
    right = numpy.where(refused, wanted == (probe.catch_all or probe.rest), wanted == numpy.array(best))
    lines = {
        "in scope, routed right": right[:, inside],
        "in scope, refused": (refused & ~right)[:, inside],
        "out of scope, refused": refused[:, ~inside],
    }
    return pandas.DataFrame(
        {name: hits.mean(axis=1) for name, hits in lines.items() if hits.size}, thresholds
    )


def _label(expected: Any, probe: RouteProbe) -> str | None:
    """The route that an expected value names, or None for nobody."""
    if expected is None:
        return None
    if (label := label_named(expected, probe.routes)) is not None:
        return label
    text = str(expected)
    if means_nobody(text) or text.strip() in ("", getattr(probe.routes.get(probe.rest), "name", None)):
        return None
    raise ValueError(
        f"The expected route {clip(text, 60)!r} is none of {clip(', '.join(probe.routes), 300)}. "
        f'Use one of these, or "{NOBODY}" for a message that fits none.'
    )


def evaluate_routing(
    router: Router | Session,
    data: Any,
    input: Source = "input",
    expected: Source = "expected",
    executor: Executor | None = None,
    *,
    missing: str = "error",
) -> RoutingReport:
    """Send each message of a table through a `Router` or a `Session`, and see where it goes.

    Only the decision is made, and no route is run. The exception is a session under `IgnoreMessage()` or
    no policy, where the reply is the decision. Each message opens a conversation of its own, so the
    session's history is neither read nor changed.

    router: the `Router` or `Session` to measure.
    data: a DataFrame or a list of dicts, with one row for each message.
    input: the column that holds the message, a template such as "{subject}: {body}", or a function of the row.
    expected: the column that holds the label, or the name of a session's agent. "nobody" or an empty cell
        marks a message that is out of scope: it should go to the default or a catch-all route, else nowhere.
    executor: spreads the rows over its workers, as in `evaluate`.
    missing: what an empty cell in the input does: "error", "skip" the row, or count as "blank" text.

    >>> evaluate_routing(router, messages, input="text", expected="route").misrouted
    """
    probe = RouteProbe(router)
    check_executor(executor)
    if expected is None:
        raise ValueError("expected= must name the column that says where each message should go.")
    cases = read_cases(data, input, expected, missing, may_expect_nothing=True)
    labels = [_label(case.expected, probe) for case in cases]
    outside = {position for position, label in enumerate(labels) if label is None}
    routed = [
        replace(case, expected=(probe.catch_all or probe.rest) if label is None else label)
        for case, label in zip(cases, labels, strict=True)
    ]
    runner = EvaluationRun(
        "evaluate_routing", {probe.name: probe}, routed, as_scorer("exact", has_expected=True)
    )
    report = RoutingReport(runner, probe, outside, cases.skipped)
    if report._caveat:
        warnings.warn(report._caveat, stacklevel=2)
    report._fill_(executor)
    return report
