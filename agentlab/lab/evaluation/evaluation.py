"""What `evaluate` gives: its tables, its card, and the questions that can be put to it."""

import difflib
import functools
import itertools
import math
import warnings
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from agentlab.core.budget import Budget
from agentlab.core.checks import check_count
from agentlab.core.result import Result
from agentlab.core.seam import lab
from agentlab.core.settings import check_budget
from agentlab.core.step import Step, StepLike, as_step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation import storage
from agentlab.lab.evaluation.changes import Changes
from agentlab.lab.evaluation.exact import is_near_miss
from agentlab.lab.evaluation.extending import next_run
from agentlab.lab.evaluation.reports import Report, is_scripted, skipped_remarks
from agentlab.lab.evaluation.reruns import LeaveOneOut
from agentlab.lab.evaluation.scoring import SCORE, Scorer, as_scorer, exact
from agentlab.lab.workers import check_executor
from agentlab.record.calls import FAILURES
from agentlab.record.text import clip
from agentlab.record.usage import Usage
from agentlab.store.files import PathLike, write_file
from agentlab.views.words.wording import count

if TYPE_CHECKING:
    import ipywidgets
    import pandas
    from matplotlib.axes import Axes

    from agentlab.lab.evaluation.card import Display
    from agentlab.lab.evaluation.contributions import Contributions


class Evaluation(Report):
    """What `evaluate` found: `.summary`, `.rows`, `.plot()`, and `.result(pattern, row)` for one run.

    `.rerun(patterns)` tries a change and pays only for that. `.transcript` and `.steps(name)` have the calls.
    `.flips(a, b)` shows where two patterns differ, `.contributions(name)` who in a team helps, and
    `.save(path)` keeps it all. `.skipped` lists the rows that `missing="skip"` left out.
    """

    _way_on = "The finished rows are in agentlab.last_evaluation(), and its .rerun() goes on from there."

    @property
    def id(self) -> str:
        """What tells it from all others in `agentlab.runs`. Saving and loading keep it."""
        return self._runner_.stamp.id

    @property
    def parent(self) -> str | None:
        """The id of the evaluation of which it is a rerun."""
        return self._runner_.stamp.parent

    @property
    def tags(self) -> dict[str, Any]:
        """Those of `configure(tags=...)` when it was made."""
        return dict(self._runner_.stamp.tags)

    @property
    def usage(self) -> Usage:
        """What making it really spent, judges included. Shared, reused and cached replies count for nothing."""
        return self._runner_.usage

    @functools.cached_property
    def rows(self) -> "pandas.DataFrame":
        """One row for each answer, with its pattern, row, output, score, status, time, cost, route and facts.

        `status` is "ok", "failed", "timeout", "unscored" (the scoring failed) or "unfinished". With
        `repeats` there is a column `repeat`, and where index labels repeat, a column `occurrence`.
        """
        from agentlab.lab.evaluation.tables import rows

        return rows(self._runner_)

    @functools.cached_property
    def summary(self) -> "pandas.DataFrame":
        """One row for each pattern, by name.

        `score` is the mean, with its 95% interval from `low` to `high`. `difference` is the mean gain over
        the first pattern on the same rows, also with its interval. `seconds` is the median row's latency.
        `calls`, `tokens` and `cost` are totals as recorded, cached or not, and leave out the judge.
        A score named "short" has the columns `short`, `short_low`, `short_difference` and so on.
        """
        from agentlab.lab.evaluation.tables import summary

        return summary(self.rows, self._runner_, len(self.skipped))

    @functools.cached_property
    def transcript(self) -> "pandas.DataFrame":
        """One row for each call of every answer: `pattern`, `row` and `repeat`, then as in `result.transcript`.

        `live` marks the requests and tool calls that this evaluation really made, `reused` those that it shared
        or took from an earlier one, and `judging` those of a judge.
        """
        from agentlab.lab.evaluation.calls import transcript

        return transcript(self._runner_)

    def steps(self, name: str) -> "pandas.DataFrame":
        """What each step of one pattern gave: a column for each step, on the table's index.

        name: the pattern's name.

        A cell is missing where the step failed or was not reached. A step that ran more than once in some row
        has lists of its outputs. With `repeats` each label stands that often, beside a column `repeat`.

        >>> tickets.join(evaluation.steps("v1")).query("router != team")
        """
        from agentlab.lab.evaluation.calls import steps

        return steps(self._runner_, self._pattern_name(name))

    @functools.cached_property
    def _cases_by_label(self) -> dict[Any, list[Case]]:
        found: dict[Any, list[Case]] = {}
        for case in self._runner_.cases:
            found.setdefault(_key(case.label), []).append(case)
        return found

    def result(self, pattern: str, row: Any, *, occurrence: int | None = None, repeat: int = 0) -> Result:
        """The run of one pattern on one row, with its transcript and plots.

        pattern: the pattern's name.
        row: the row's index label.
        occurrence: which of several rows with that label, from 0, as in that column of `.rows`.
        repeat: which of the row's `repeats`, from 0.

        >>> evaluation.result("team", 15).transcript
        """
        cases = [case for case in self._cases_by_label.get(_key(row), ()) if case.repeat == repeat]
        if occurrence is None and len(cases) > 1:
            raise ValueError(
                f"{len(cases):,} rows have the index label {row!r}. Say which with occurrence=0 to "
                f"{len(cases) - 1}, as in that column of .rows, or evaluate data.reset_index()."
            )
        for case in cases:
            answer = self._runner_.answers.get((case.position, str(pattern)))
            if answer and occurrence in (None, case.occurrence):
                return answer.result
        if _key(row) in self._cases_by_label and str(pattern) in self._runner_.patterns:
            remedy = "See the columns of .rows for those that it has."
        elif str(pattern) in self._runner_.patterns:
            remedy = f"The table has no such label. {_choices(row, self._cases_by_label)}"
        else:
            remedy = f"There is no such pattern. {_choices(pattern, self._runner_.patterns)}"
        raise KeyError(f"{pattern!r} has no finished row {row!r}. {remedy}")

    def rerun(
        self,
        patterns: Mapping[Any, StepLike] | None = None,
        *,
        fresh: Iterable[str] = (),
        keep: Iterable[str] = (),
        score: Any = None,
        budget: Budget | None = None,
        outputs: Mapping[str, Any] | None = None,
        executor: Executor | None = None,
    ) -> "Evaluation":
        """A new evaluation with the earlier patterns and these, which pays only for what is different.

        Each row reuses the replies and the tools' results that any earlier pattern recorded for it, so no
        action is done twice. Rows that an interrupt or a budget left unfinished are finished.

        patterns: steps by name. A name that exists is replaced, and the other patterns keep their answers.
            Without it the earlier patterns run again, which a loaded evaluation cannot do.
        fresh: names of the calls to make anew, or ids from `.transcript`. A tool runs again only if it is named itself.
        keep: names of the tools whose recorded results hold, although their code has changed.
        score: another score for all the answers, as in `evaluate`. Given alone, it asks no pattern.
        budget: a `Budget` for the new calls.
        outputs: outputs to put in place of calls, by a call's name or by its id.
        executor: spreads the rows over its workers, as in `evaluate`.

        >>> evaluation.rerun({"v2": desk.replace("writer", instructions="Be brief.")}).flips("v1", "v2")
        """
        return self._next(patterns, Changes.given(outputs, fresh, keep), score)._completed_(executor, budget)

    async def arerun(
        self,
        patterns: Mapping[Any, StepLike] | None = None,
        *,
        fresh: Iterable[str] = (),
        keep: Iterable[str] = (),
        score: Any = None,
        budget: Budget | None = None,
        outputs: Mapping[str, Any] | None = None,
    ) -> "Evaluation":
        """`rerun` for async code.

        patterns, fresh, keep, score, budget, outputs: as for `rerun`.

        >>> await evaluation.arerun({"v2": better})
        """
        check_budget(budget)
        later = self._next(patterns, Changes.given(outputs, fresh, keep), score)
        with later._filling_():
            await later._runner_.arun_table(budget)
        later._warn(stacklevel=3)
        return later

    def _next(self, patterns: Any, changes: Changes, score: Any) -> "Evaluation":
        return Evaluation(next_run(self._runner_, patterns, changes, score), self.skipped)

    def _completed_(self, executor: Executor | None, budget: Budget | None) -> "Evaluation":
        check_executor(executor)
        check_budget(budget)
        self._fill_(executor, budget)
        self._warn(stacklevel=4)
        return self

    def _warn(self, stacklevel: int) -> None:
        for trouble in (*self._scoring_troubles(), *self._runner_.doubts):
            warnings.warn(trouble, stacklevel=stacklevel)

    def flips(self, a: str, b: str, *, score: str | None = None) -> "pandas.DataFrame":
        """The rows that one pattern got right and the other wrong, on the index of the data.

        a, b: the patterns' names. `better` names the one that scored higher, beside `output_a` and `output_b`.
        score: which of several scores to compare. By default the first.

        Where scores are not just right or wrong, these are the rows on which they differ. With `repeats`,
        a row's means are compared. An answer that could not be scored is left out.

        >>> evaluation.flips("alone", "team").query("better == 'alone'")
        """
        from agentlab.lab.evaluation.tables import flips

        names = self._pattern_name(a), self._pattern_name(b)
        return flips(self.rows, names, self._score_name(score), self._runner_)

    def contributions(
        self, name: str, budget: Budget | None = None, *, score: Any = None, pattern: "StepLike | None" = None
    ) -> "Contributions":
        """Who earns their place? A DataFrame with one row for each member of the pattern's quorums.

        Each row of the data is rerun without each member. The others' replies are reused, so only what
        comes after the quorum, such as an aggregator or a judge, is paid for again.

        name: the pattern's name.
        budget: a `Budget` for those calls.
        score: the name of one of several scores; by default the first. Or a scorer as in `evaluate`,
            which a loaded evaluation needs, unless its score is "exact".
        pattern: the pattern itself, which a loaded evaluation needs.

        `alone` is the score of the member's own `answers`, `without` the team's score when it is left
        out, and `gain` what it adds, from `gain_low` to `gain_high`. `calls` and `cost` are its totals.
        `.attrs["score"]` is the team's score, and `.attrs["oracle"]` the score of the best member's
        answer on every row. `.plot()` draws it.

        >>> evaluation.contributions("team").plot()
        """
        from agentlab.lab.evaluation.contributions import contributions

        runner, (name, step, scorer, known) = self._runner_, self._subject(name, pattern, score)
        reruns = LeaveOneOut(runner, name, step, scorer, known)
        return contributions(reruns, name, runner.repeats, budget, scripted=is_scripted(runner))

    def blame(
        self,
        name: str,
        *,
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
        pattern: "StepLike | None" = None,
        score: Any = None,
    ) -> "lab.TableBlame":
        """Find the call to blame in each wrong row, as `pattern.blame` does for one run.

        A row is wrong if it failed, or scores less than 1. The answer's `.summary` has the rows that each
        agent is to blame for, `.rows` has each row's culprit, and `.proof(label)` the rerun that came right.

        name: the pattern's name.
        truth: for calls by name, the column that holds their true output, or a function of the row.
        helper, tries: as for `pattern.blame`.
        budget: a `Budget` for the search. When it is used up, or on an interrupt, you get the rows that were done.
        pattern, score: as for `contributions`.

        >>> evaluation.blame("desk", truth={"lookup": "price"}).summary
        """
        subject = self._subject(name, pattern, score)
        return lab.inquire_table(self._runner_, *subject, truth, helper, tries, budget).run()

    async def ablame(
        self,
        name: str,
        *,
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
        pattern: "StepLike | None" = None,
        score: Any = None,
    ) -> "lab.TableBlame":
        """`blame` for async code.

        name, truth, helper, tries, budget, pattern, score: as for `blame`.

        >>> found = await evaluation.ablame("desk")
        """
        subject = self._subject(name, pattern, score)
        return await lab.inquire_table(self._runner_, *subject, truth, helper, tries, budget).arun()

    def explore(
        self,
        patterns: "Mapping[str, StepLike] | None" = None,
        *,
        score: Any = None,
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
    ) -> "ipywidgets.Widget":
        """A debugger for the table: filter and search its rows, compare two answers, and open a row's run.

        patterns: the patterns by name, which a loaded evaluation needs for changing a run and for blame.
        score: the name of the score by which a row is wrong; by default the first. Or the scorer, which blame
            needs for a loaded evaluation, unless its score is "exact".
        truth, helper, tries, budget: what "Who broke it?" gives to `blame`.

        >>> evaluation.explore()
        """
        runner = self._runner_
        if not isinstance(patterns, Mapping | None):
            raise TypeError(
                f"patterns must be a dict by name, as in {{{next(iter(runner.patterns))!r}: pattern}}."
            )
        check_count("tries", tries)
        check_budget(budget)
        steps = {name: step for name, step in runner.patterns.items() if not storage.is_lost(step)}
        steps |= {self._pattern_name(name): as_step(step) for name, step in (patterns or {}).items()}
        is_name = isinstance(score, str) and (score != "exact" or score in runner.scorers)
        shown = self._score_name(score if is_name else None)

        def inquire(name: str, only: Collection[int]) -> Any:
            _, step, scorer, _ = self._subject(name, steps[name], score)
            return lab.inquire_table(runner, name, step, scorer, shown, truth, helper, tries, budget, only)

        given = {"score": score, "truth": truth, "helper": helper, "tries": tries, "budget": budget}
        options = {name: value for name, value in given.items() if value not in (None, 5)}  # not the defaults
        return lab.TableExplorer(self, runner, steps, shown, inquire, options)

    def _subject(
        self, name: str, pattern: "StepLike | None", score: Any
    ) -> tuple[str, Step, Scorer, str | None]:
        """Of an experiment: the pattern's name, the pattern, the scorer, and its name if it is one of our own."""
        runner, name = self._runner_, self._pattern_name(name)
        step = runner.patterns[name] if pattern is None else as_step(pattern)
        scorer: Scorer
        if score is None or (isinstance(score, str) and (score != "exact" or score in runner.scorers)):
            known = self._score_name(score)
            scorer = runner.scorers[known]
        else:
            known, (scorer, *_) = None, as_scorer(score, has_expected=True).values()
        storage.check_not_lost(step, scorer)
        return name, step, scorer, known

    def plot(self, ax: "Axes | None" = None, *, against: str | None = None) -> "Axes":
        """Draw each pattern's score, with its interval, against what a row costs.

        ax: the axes to draw on. By default a new figure's.
        against: "cost", "tokens", "calls" or "seconds". By default the first of these that is known
            for all patterns and is not zero throughout, so that free models can be compared too.

        >>> evaluation.plot(against="seconds")
        """
        from agentlab.lab.evaluation.plot import plot_scores

        answers = self.rows.pattern[self.rows.status != "unfinished"].value_counts()
        return plot_scores(self.summary, answers, ax, against, scripted=is_scripted(self._runner_))

    def to_html(self, path: PathLike) -> None:
        """Write one self-contained page for a colleague: the summary, the plot, the wrong rows and their runs.

        path: the file to write. It holds the wrong rows' prompts and replies.

        >>> evaluation.to_html("evaluation.html")
        """
        write_file(path, self._display().page(self.plot))

    def save(self, path: PathLike) -> None:
        """Write the scores and every run as JSON, which `agentlab.load` opens.

        path: the file. Patterns and scorers are code, and are not in it.

        >>> evaluation.save("evaluation.json")
        """
        storage.save(self._runner_, self.skipped, path)

    def _pattern_name(self, name: object) -> str:
        return _among("pattern", str(name), self._runner_.patterns)

    def _score_name(self, name: str | None) -> str:
        names = self._runner_.scorers
        return next(iter(names)) if name in (None, SCORE) else _among("score", str(name), names)

    def _display(self) -> "Display":
        from agentlab.lab.evaluation.card import Display

        return Display(self._runner_, self.summary, self._remarks_())

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().card()

    def _remarks_(self) -> list[str]:
        runner = self._runner_
        remarks = [*self._troubles("failed", FAILURES), *self._scoring_troubles()]
        remarks += [*self._near_misses(), *skipped_remarks(self.skipped)]
        if runner.repeats > 1:
            remarks.append(f"Each row was answered {runner.repeats} times. The intervals count rows.")
        if unfinished := int((self.rows.status == "unfinished").sum()):
            remarks.append(
                f"It was stopped early: {unfinished:,} of {len(self.rows):,} answers are not counted. Its .rerun() "
                "goes on from there. Just after the stop, this evaluation is agentlab.last_evaluation()."
            )
        return remarks + ["Replies are scripted."] * is_scripted(runner)

    def _near_misses(self) -> list[str]:
        name = next((name for name, scorer in self._runner_.scorers.items() if scorer is exact), None)
        if name is None:
            return []
        wrong = self.rows[(self.rows.status == "ok") & (self.rows[name] == 0)]
        near = [pair for pair in zip(wrong.output, wrong.expected, strict=True) if is_near_miss(*pair)]
        return [
            f"Exact match refused {count(len(near), 'answer')} only for case or punctuation, such as "
            f"{clip(output, 40)!r} for {clip(str(expected), 40)!r}. To accept them, give score= a function."
            for output, expected in near[:1]
        ]

    def _scoring_troubles(self) -> list[str]:
        return self._troubles("could not be scored", {"unscored"})

    def _troubles(self, what: str, statuses: Collection[str]) -> list[str]:
        answers = self._runner_.answers
        found = sorted(key for key, answer in answers.items() if answer.grade.status in statuses)
        if not found:
            return []
        position, name = found[0]
        counted = "0" if min(answers[found[0]].grade.scores.values()) >= 0 else "twice the lowest score"
        return [
            f"{len(found)} of {len(answers)} answers {what}, which counts as {counted}. The first is {name}, "
            f"row {self._runner_.cases[position].label!r}: {clip(answers[found[0]].error or '', 300)}"
        ]


def _key(label: Any) -> Any:
    """NaN equals nothing, so it is found only as one and the same object."""
    return math.nan if isinstance(label, float) and math.isnan(label) else label


def _choices(wanted: Any, known: Iterable[Any]) -> str:
    shown = {str(each): repr(each) for each in itertools.islice(known, 10_000)}
    near = difflib.get_close_matches(str(wanted), shown)
    listed = clip(", ".join(shown[each] for each in near or list(shown)[:20]), 300)
    return f"The nearest are: {listed}." if near else f"It has: {listed}."


def _among(what: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise ValueError(f"This evaluation has no {what} {name!r}. It has: {clip(', '.join(names), 300)}.")
    return name
