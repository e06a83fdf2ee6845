"""`simulate`, and the table of trials that it gives."""

import math
import operator
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from agentlab.core.checks import check_count
from agentlab.core.planning import note_planned_quorums
from agentlab.core.result import Result
from agentlab.core.settings import snapshot
from agentlab.core.step import Step, StepLike, as_step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.scoring import as_scorer
from agentlab.lab.simulation.trials import Experiment, seconds_of
from agentlab.lab.stats import mean_interval, percentile, wilson
from agentlab.record.calls import FAILURES, ROW_KINDS, SUCCESSES, Call
from agentlab.record.places import placed_calls
from agentlab.record.secrets import remember_environment
from agentlab.record.tags import is_simulated
from agentlab.replay.faults import check_seed
from agentlab.replay.fixed_replies import FixedReplies
from agentlab.replay.samples import Samples

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_LISTED = 8  # causes on the card


class Row(NamedTuple):
    """What is kept of a trial."""

    ok: bool
    seconds: float
    calls: int
    cost: float
    error: str | None
    culprits: tuple[tuple[str, str], ...]  # (agent, cause)
    cut_off: tuple[str, ...]
    assumed: tuple[str, ...]
    score: float = math.nan


def _cause(call: Call) -> str:
    injected = call.marks.injected
    if injected in ("error", "hang", "outage"):
        return f"injected {injected}"
    if call.marks.cut_off is not None:
        return "cut off in the recording"
    if call.marks.stuck:
        return "hang"
    return "timeout" if call.status == "timeout" else (call.error or "").partition(":")[0]


def _at_fault(call: Call) -> list[Call]:
    """The innermost failures from which this call's failure came."""
    failed = [child for child in call.ordered_children() if child.status in FAILURES]
    return [inner for child in failed for inner in _at_fault(child)] or [call]


def _culprits(root: Call) -> tuple[tuple[str, str], ...]:
    names = {placed.call: placed.name for placed in placed_calls(root)}
    calls = [call for call in names if call.marks.stuck] or _at_fault(root)
    return tuple(dict.fromkeys((names[call], _cause(call)) for call in calls))


def read_trial(result: Result) -> Row:
    calls, cost = 0, 0.0
    cut_off: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    everything = [result.record]
    for call in everything:
        everything += call.children
        calls += call.kind in ROW_KINDS
        cost += call.cost or 0.0
        if is_simulated(call):
            marks = call.marks
            if call.cost is None and call.model and call.status in SUCCESSES:
                cost = math.nan
            if marks.cut_off is not None and (marks.cut_off <= call.seconds + 1e-9 or marks.stuck):
                cut_off += (call.name,)
            assumed += (call.name,) * (call.origin == "assumed")
    culprits = () if result.ok else _culprits(result.record)
    return Row(result.ok, seconds_of(result), calls, cost, result.record.error, culprits, cut_off, assumed)


class Simulation:
    """What `simulate` found. `.trials` has a row for each trial, and `.trial(n)` opens one as a `Result`.

    `.success_rate` with its 95% `.interval`, `.latency` and `.summary` sum it up; `.causes` says who made
    trials fail; `.notes` lists what the figures take for granted.
    """

    def __init__(self, experiment: Experiment, rows: list[Row], warned: list[str]) -> None:
        self._experiment, self._rows, self._warned = experiment, rows, warned

    @property
    def name(self) -> str:
        """The name of the step that was simulated."""
        return self._experiment.step.name

    @property
    def success_rate(self) -> float:
        """The share of the trials that ended with an output."""
        return sum(row.ok for row in self._rows) / len(self._rows)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the success rate. It covers the luck of the draws, and nothing else."""
        return wilson(sum(row.ok for row in self._rows), len(self._rows))

    @property
    def accuracy(self) -> float | None:
        """The mean score of all trials, a failed one counting as 0. None without `expected=` or `score=`."""
        return sum(row.score for row in self._rows) / len(self._rows) if self._experiment.scorer else None

    @property
    def latency(self) -> dict[str, float]:
        """Percentiles of the seconds until a trial ended, well or badly: p50, p90, p95 and p99."""
        ordered = sorted(row.seconds for row in self._rows)
        return {f"p{percent}": percentile(ordered, percent) for percent in (50, 90, 95, 99)}

    def _figures_(self) -> dict[str, float]:
        rows, (low, high) = self._rows, self.interval
        return {
            "success_rate": self.success_rate,
            "low": low,
            "high": high,
            **({} if self.accuracy is None else {"accuracy": self.accuracy}),
            **self.latency,
            "calls": sum(row.calls for row in rows) / len(rows),
            "cost": sum(row.cost for row in rows) / len(rows),
            "cut_off": sum(bool(row.cut_off) for row in rows) / len(rows),
        }

    @property
    def summary(self) -> "pandas.Series":
        """Success rate and interval, latency, mean calls and cost, and the share of trials with a cut-off call."""
        import pandas

        return pandas.Series(self._figures_(), name=self.name)

    @property
    def trials(self) -> "pandas.DataFrame":
        """One row for each trial: `ok, seconds, calls, cost, error, caused_by, cut_off`, and its `score` if scored.

        `seconds` is infinite where a trial would never end. `cut_off` says that it drew a call of `like=`
        which had been cut off, and waited for it at least as long as the recording did.
        """
        import pandas

        rows, text = self._rows, pandas.Series([""]).dtype
        blamed = [", ".join(dict.fromkeys(name for name, _ in row.culprits)) or None for row in rows]
        columns = {
            **{name: [getattr(row, name) for row in rows] for name in ("ok", "seconds", "calls", "cost")},
            "error": pandas.Series([row.error for row in rows], dtype=text),
            "caused_by": pandas.Series(blamed, dtype=text),
            "cut_off": [bool(row.cut_off) for row in rows],
        }
        if self._experiment.scorer:
            columns["score"] = [row.score for row in rows]
        return pandas.DataFrame(columns).rename_axis("trial")

    def _causes(self) -> list[tuple[str, str, int, float]]:
        counts = Counter(culprit for row in self._rows for culprit in row.culprits)
        failures = sum(not row.ok for row in self._rows)
        return [(*culprit, count, count / failures) for culprit, count in counts.most_common()]

    @property
    def causes(self) -> "pandas.DataFrame":
        """For each agent and cause, the failed `trials` in which it had a part, and their `share` of all failed."""
        import pandas

        table = pandas.DataFrame(self._causes(), columns=["agent", "cause", "trials", "share"])
        return table.astype({"trials": "int64", "share": "float64"})

    @property
    def notes(self) -> list[str]:
        """What the figures take for granted, in sentences."""
        rows, samples, notes = self._rows, self._experiment.samples, list(self._warned)
        if hung := sum(row.seconds == math.inf for row in rows):
            notes.append(
                f"{hung:,} of the trials would never end, for want of a timeout. They count as failed."
            )
        if cut_off := sorted({name for row in rows for name in row.cut_off}):
            notes.append(
                f"{sum(bool(row.cut_off) for row in rows):,} of the trials drew a call that was cut off in the "
                f"recording ({', '.join(cut_off)}). Such a call never answers here, though with more time it "
                "might have."
            )
        if assumed := sorted({name for row in rows for name in row.assumed}):
            notes.append(
                f"The recorded runs ended before they reached {', '.join(assumed)}: assumed to answer, "
                "in the time that the other agents took."
            )
        if samples and samples.namesakes:
            notes.append(
                f"Agents that share a name share their recorded calls: {', '.join(sorted(samples.namesakes))}."
            )
        return notes

    def trial(self, number: int) -> Result:
        """One trial as an ordinary `Result`, run again from its seed. `simulation[n]` does the same.

        number: its row in `.trials`.

        >>> simulation.trial(3).plot_quorum()
        """
        count = len(self._rows)
        if not -count <= operator.index(number) < count:
            raise IndexError(f"There is no trial {number}. They are numbered from 0 to {count - 1}.")
        (result,), _ = self._experiment.run([int(number) % count], lambda result: result)
        note_planned_quorums(self._experiment.step, result.record)
        if repr(read_trial(result)[:4]) != repr(self._rows[number][:4]):
            warnings.warn(
                f"Trial {number} went differently this time: a step has changed, keeps state or draws its own "
                "random numbers. Leave the draws to faulty(...).",
                stacklevel=2,
            )
        return result

    __getitem__ = trial

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the share of the trials that had succeeded, and that had failed, by each moment.

        ax: the matplotlib axes to draw on; by default new ones.

        >>> simulation.plot()
        """
        from agentlab.lab.simulation.plots import plot_outcomes

        return plot_outcomes([(row.ok, row.seconds) for row in self._rows], self.name, ax)

    def _headline(self) -> str:
        low, high = self.interval
        return (
            f"{self.success_rate:.1%} of {len(self._rows):,} simulated trials succeeded "
            f"(95% interval {low:.1%} to {high:.1%})"
        )

    def _accuracy_line(self) -> str:
        if self.accuracy is None:
            return ""
        scores = [row.score for row in self._rows]
        shown = "{:.1%}" if set(scores) <= {0, 1} else "{:.3g}"
        return f"Accuracy {shown} (95% interval {shown} to {shown})".format(
            self.accuracy, *mean_interval(scores)
        )

    def _latency_line(self) -> str:
        shown = {
            name: "never ends" if each == math.inf else f"{each:.3g} s" for name, each in self.latency.items()
        }
        return ", ".join(f"{name} {seconds}" for name, seconds in shown.items())

    def _repr_html_(self) -> str:
        from agentlab.views.cards.markup import box, brief, chips, dim, div, esc, panel, table

        causes = self._causes()
        rows = [
            (brief(agent), brief(cause), f"{trials:,}", f"{share:.0%}")
            for agent, cause, trials, share in causes
        ]
        failed = next((number for number, row in enumerate(self._rows) if not row.ok), None)
        return panel(
            div(f'<b class="al-name">{brief(self.name)}</b>', chips(["simulated"])),
            div(esc(self._headline())),
            *[div(esc(self._accuracy_line()))] * (self.accuracy is not None),
            div(f"Latency: {esc(self._latency_line())}"),
            table(rows[:_LISTED], "wtnn", ["at fault", "cause", "failed trials", "share of them"]),
            *(box("timeout", brief(note, 600)) for note in self.notes),
            dim(
                f"{len(rows) - _LISTED:,} more in .causes" if len(rows) > _LISTED else "",
                "" if failed is None else f".trial({failed}) opens the first failure",
            ),
        )

    def __repr__(self) -> str:
        return "\n".join(
            filter(
                None,
                [
                    f"{self.name}: {self._headline()}",
                    self._accuracy_line(),
                    self._latency_line(),
                    *self.notes,
                ],
            )
        )


def prepare(
    pattern: StepLike,
    input: Any,
    seed: int | None,
    samples: Samples | None,
    expected: Any = None,
    score: Any = None,
) -> Experiment:
    check_seed(seed)
    remember_environment()
    if isinstance(input, Iterator):  # the first trial would use it up
        input = list(input)
    seed = random.SystemRandom().getrandbits(64) if seed is None else seed
    scorer = None if expected is None and score is None else _Scoring(input, expected, score)
    return Experiment(as_step(pattern), input, snapshot(), seed, samples, scorer)


class _Scoring(Step):
    """Scores a trial's result as `evaluate` would."""

    kind = "pattern"

    def __init__(self, input: Any, expected: Any, score: Any) -> None:
        self._case = Case(0, input, expected, 0)
        self._scorer, *more = as_scorer(score, has_expected=expected is not None).values()
        if more:
            raise ValueError("A simulation has one accuracy, so give score= one function or judge.")

    async def execute(self, input: Callable[[], Result]) -> float:
        return await self._scorer(self._case, input())


def run_trials(experiment: Experiment, trials: int) -> Simulation:
    def read(result: Result) -> Row:
        row = read_trial(result)
        return row._replace(score=experiment.score(result)) if experiment.scorer else row

    return Simulation(
        experiment, *replace(experiment, interceptors=[FixedReplies()]).run(range(trials), read)
    )


def simulate(
    pattern: StepLike,
    input: Any,
    trials: int = 1000,
    seed: int | None = 0,
    like: Any = None,
    *,
    expected: Any = None,
    score: Any = None,
) -> Simulation:
    """Run a pattern many times on a virtual clock, to see how often it fails or errs and how slow its tail is.

    The real pattern code runs, but waiting costs nothing, and no real model is ever called. Each trial has
    fresh scripts and its own draws for `faulty`.

    pattern, input: what each trial runs. Its agents need `Scripted` models, or `like`.
    trials: how many times to run it.
    seed: the same seed gives the same table; None draws one.
    like: one or more results, from whose calls each agent's replies, times and failures are drawn.
    expected: the right output. With it, `.accuracy` says how often the output is right.
    score: how to score an output, as in `evaluate`: "exact" or a function of (output, expected).

    The outcome has `.success_rate`, `.interval`, `.accuracy`, `.latency`, `.causes`, `.trials` (a DataFrame),
    `.plot()`, and `.trial(n)`, which opens one trial as a `Result`.

    >>> simulate(panel, "What is 6 times 7?", expected="42").accuracy
    """
    check_count("trials", trials)
    samples = None if like is None else Samples(like)
    return run_trials(prepare(pattern, input, seed, samples, expected, score), trials)
