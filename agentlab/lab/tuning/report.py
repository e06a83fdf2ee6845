"""What `tune` gives: the changes that it picked, and how they fared on rows that it never saw."""

import functools
import math
import pprint
import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas

from agentlab.core.step import Step
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.evaluation.reports import with_interval
from agentlab.lab.stats import mean_interval, paired_interval
from agentlab.lab.tuning.evidence import FEWEST_ROWS, TELLING_ROWS, is_clearly_higher, is_shown_lower
from agentlab.lab.tuning.search import Search, is_comparable
from agentlab.lab.tuning.trials import Trial, mean
from agentlab.lab.tuning.wishes import Changes, model_name
from agentlab.record.secrets import redact
from agentlab.record.text import clip
from agentlab.record.usage import Usage, usage_of
from agentlab.views.cards import markup
from agentlab.views.words.wording import count, money, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ["member", "change", "score", "cost", "calls", "rows", "failures", "blocked", "paid", "picked"]
_OPEN_LINES, _MOST_CODE, _SHOWN_PAIRS = 14, 200_000, 3

Estimate = tuple[float, float, float]


class Tuning:
    """What `tune` found: `.improved`, `.best()`, `.changes`, `.held_out`, `.trials`, `.usage` and `.plot()`.

    `.troubles` says in sentences what kept the search from doing all that it was asked to.
    """

    def __init__(self, search: Search, skipped: Sequence[Any], stopped: str | None) -> None:
        self._search, self._stopped, self._skipped = search, stopped, skipped
        self._half, self._before = search.held_out, search.before
        self._after, self._runner = search.final_test()
        self._is_tested = not (self._half.lacking(self._before) or self._half.lacking(self._after))
        self.troubles = self._troubles()

    @property
    def improved(self) -> bool:
        """Whether on the held-out rows it scores better beyond chance, or costs less and is not shown to be worse."""
        return self._is_better or self._is_cheaper

    @property
    def _is_better(self) -> bool:
        return self._has_verdict and is_clearly_higher(*self._pair(self._half.scores))

    @property
    def _is_cheaper(self) -> bool:
        """Rows that were blocked, or that failed, are cheap only because they were cut short."""
        half = self._half
        if not self._has_verdict or half.size < FEWEST_ROWS or self._after.blocks:
            return False
        after, before = self._pair(half.costs)
        return (
            is_comparable(half, self._after, self._before, list(self.changes))
            and is_clearly_higher(before, after)
            and not any(is_shown_lower(*self._pair(of)) for of in (half.scores, half.successes))
        )

    @property
    def _has_verdict(self) -> bool:
        return self._is_tested and bool(self.changes)

    def _pair(self, figures: Any) -> tuple[list[float], list[float]]:
        return figures(self._after), figures(self._before)

    def best(self) -> Step:
        """The tuned pattern if `.improved`, else the original.

        >>> desk = tuning.best()
        """
        return (self._after if self.improved else self._before).pattern

    @property
    def changes(self) -> Changes:
        """The keywords for `replace` that did best on the picking rows, by name. Only `.improved` vouches for them."""
        return {name: dict(keywords) for name, keywords in self._after.changes.items()}

    @functools.cached_property
    def held_out(self) -> Evaluation:
        """The patterns "before" and "after" on the held-out rows. If it was stopped, its `rerun()` finishes it."""
        return Evaluation(self._runner, self._skipped)

    @property
    def usage(self) -> Usage:
        """What it all spent: the pattern's own run, the trials, the teacher, a judge and the held-out rows."""
        return usage_of(self._search.record.walk() if self._search.record else ())

    @functools.cached_property
    def trials(self) -> pandas.DataFrame:
        """One row for each candidate, in the order in which they were tried. The first is the pattern as given.

        `member` and `change` say how it differs from the best before it. `score`, `cost` and `calls` are means
        over the picking `rows` that it ran on, as if it had run alone. `paid` counts the calls that it really made.
        `blocked` counts the rows on which it would have started an action or asked a person, which score as failures.
        """
        half, rows = self._search.picking, []
        for trial in half.trials:
            rows.append([
                trial.member, trial.change, mean(half.scores(trial)), half.cost(trial),
                trial.calls / len(trial.answers) if trial.answers else math.nan, len(trial.answers),
                len(trial.errors), len(trial.blocks), trial.paid, trial is self._search.choice,
            ])  # fmt: skip
        return pandas.DataFrame(rows, columns=_COLUMNS).rename_axis("trial")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each candidate's score on the picking rows, above the test of the choice on the held-out rows.

        ax: the axes to draw on. By default a new figure's.

        >>> tuning.plot()
        """
        from agentlab.lab.tuning.plot import plot_trials

        whole = self.trials[self.trials.rows == len(self._search.picking.cases)]
        if whole.empty:
            raise ValueError("No candidate was finished, so there is nothing to draw.")
        tested = [(each.name, self._estimate(each), self._half.cost(each)) for each in self._tested()]
        return plot_trials(whole, tested, ax, scripted=self._is_scripted)

    def _tested(self) -> list[Trial]:
        return [self._before, *[self._after] * bool(self.changes)] if self._is_tested else []

    @property
    def _is_scripted(self) -> bool:
        return bool(self._search.record and any(call.marks.scripted for call in self._search.record.walk()))

    def _estimate(self, trial: Trial) -> Estimate:
        scores = self._half.scores(trial)
        return mean(scores), *mean_interval(scores)

    def _troubles(self) -> list[str]:
        search = self._search
        found = [f"tune stopped early, and gives what it has. {self._stopped}"] if self._stopped else []
        if search.ended_early and not self._stopped:
            found.append("The search ended early, to leave enough of the budget for the held-out rows.")
        if blocked := [trial for trial in (*search.picking.trials, self._after) if trial.blocks]:
            rows = count(sum(len(trial.blocks) for trial in blocked), "row")
            found.append(
                f"In {count(len(blocked), 'trial')}, {rows} counted as failures for being blocked. "
                f"{blocked[0].blocks[0]}"
            )
        for trial in search.picking.trials:
            if trial.answers and len(trial.errors) == len(search.picking.cases):
                whose = f"{trial.member} with {trial.change}" if trial.member else "The pattern as given"
                found.append(f"{whose} failed on every row: {clip(trial.errors[0], 300)}")
        return list(dict.fromkeys([*found, *search.troubles]))

    def _verdict(self) -> tuple[str, str]:
        """The headline, and the figures behind it."""
        half, keep = self._half, "best() is the pattern as given."
        if not self._is_tested:
            way_on = " .held_out.rerun() tests the changes found so far." * bool(self.changes)
            return "Stopped before the held-out rows could tell.", keep + way_on
        rows, few = count(half.size, "held-out row"), half.size < TELLING_ROWS
        if not self.changes:
            picking = count(self._search.picking.size, "picking row")
            hint = " That is too few rows to tell much." * few
            return (
                "No candidate did better.",
                f"None beat the pattern as given on the {picking}.{hint} {keep}",
            )
        after, before = self._pair(half.scores)
        gain = mean(after) - mean(before), *paired_interval(after, before)
        figures = f"On the {rows}, the score changes by {with_interval(gain, '+.3f')}."
        if self._is_better:
            return "The tuned pattern scores better.", figures
        if self._is_cheaper:
            loss = f" A loss of up to {-gain[1]:.3f} would not have shown." * (gain[1] < 0)
            return "The tuned pattern costs less, and is not shown to be worse.", figures + loss
        if gain[2] < 0 and half.size >= FEWEST_ROWS:
            return "The changes did worse on the held-out rows.", f"{figures} {keep}"
        if few:
            return "There are too few rows to tell.", f"{figures} Give it more rows. {keep}"
        return "No improvement beyond chance.", f"{figures} {keep}"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        def cells(trial: Trial) -> list[str]:
            cost, calls = self._half.cost(trial), trial.calls / len(trial.answers)
            price = money(None if math.isnan(cost) else cost)
            return [trial.name, with_interval(self._estimate(trial), ".3f"), f"{calls:.2f}", price]

        return ["", "held out (95% interval)", "calls a row", "cost a row"], list(map(cells, self._tested()))

    def _remarks(self) -> list[str]:
        usage, trials = self.usage, self._search.picking.trials
        reruns = [*trials[1:], *[self._after] * bool(self.changes)]
        figures = [count(usage.calls, "call"), *[count(usage.tokens, "token")] * bool(usage.tokens)]
        figures += [money(usage.cost)] * bool(usage.cost)
        spent = (
            f"It tried {count(max(len(trials) - 1, 0), 'candidate')}, and spent in all: {', '.join(figures)}."
        )
        if (saved := sum(trial.calls - trial.paid for trial in reruns)) > 0:
            spent += f" Rerunning saved {count(saved, 'call')}."
        return [spent, *self.troubles, *["Replies are scripted."] * self._is_scripted]

    def __repr__(self) -> str:
        head, cells = self._table()
        table = pandas.DataFrame([row[1:] for row in cells], [row[0] for row in cells], head[1:])
        code = [as_code(self.changes, most_pairs=_SHOWN_PAIRS)] * self.improved
        return printable(
            "\n".join([*self._verdict(), *[table.to_string()] * bool(cells), *code, *self._remarks()])
        )

    def _repr_html_(self) -> str:
        (headline, figures), (head, cells) = self._verdict(), self._table()
        code = as_code(self.changes)
        shown = code and markup.pre(code, _MOST_CODE)
        if not self.improved:
            shown = markup.fold("The changes that were picked, but not proven", shown)
        elif code.count("\n") > _OPEN_LINES:
            brief = markup.pre(as_code(self.changes, most_pairs=_SHOWN_PAIRS), _MOST_CODE)
            shown = (
                shown
                if brief == shown
                else brief + markup.fold("The code to paste, with all examples", shown)
            )
        return markup.panel(
            markup.div(f"<b>{markup.esc(headline)}</b>", kind="name"),
            markup.div(markup.esc(figures)),
            markup.table([list(map(markup.esc, row)) for row in cells], "tnnn", head),
            markup.div(shown),
            *(markup.div(markup.dim(markup.esc(remark))) for remark in self._remarks()),
        )


def as_code(changes: Changes, most_pairs: int | None = None) -> str:
    statements = []
    for name, keywords in changes.items():
        lines = [
            f"{name!r},",
            *(_argument(keyword, value, most_pairs) for keyword, value in keywords.items()),
        ]
        inside = textwrap.indent("\n".join(lines), "    ")
        statements.append(f"pattern = pattern.replace(\n{inside}\n)")
    return redact("\n".join(statements))


def _argument(keyword: str, value: Any, most_pairs: int | None) -> str:
    if keyword == "model" and not isinstance(value, str | None):
        name = model_name(value)  # an object, which may hold a key or code
        variable = re.sub(r"\W+|^(?=\d)", "_", name)
        return f"model={variable},  # your {type(value).__name__} {name!r}"
    if keyword == "examples":
        lines = [f"    {pair!r}," for pair in value[:most_pairs]]
        more = [f"    # and {len(value) - len(lines):,} more, in .changes"] * (len(lines) < len(value))
        return "\n".join(["examples=[", *lines, *more, "],"])
    return f"{keyword}={pprint.pformat(value, width=90)},"
