"""tune: can other examples, instructions or models make this pattern better, or cheaper?"""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentlab.core.budget import Budget
from agentlab.core.checks import check_count
from agentlab.core.errors import BudgetError
from agentlab.core.history import outside_history
from agentlab.core.launch import refuse_on_loop
from agentlab.core.settings import check_budget
from agentlab.core.step import StepLike, as_step
from agentlab.lab.cases import Source, as_table, read_cases
from agentlab.lab.evaluation.scoring import as_scorer
from agentlab.lab.tuning.wishes import Wishes
from agentlab.views.cell_output import make_way

if TYPE_CHECKING:
    from agentlab.lab.tuning.report import Tuning


def tune(
    pattern: StepLike,
    data: Any,
    input: Source = "input",
    expected: Source = None,
    score: Any = "exact",
    *,
    examples: Iterable[str] = (),
    models: Mapping[str, Sequence[Any]] | None = None,
    instructions: Iterable[str] = (),
    teacher: Any = None,
    cost: Mapping[str, float] | None = None,
    seed: int = 0,
    budget: Budget | None = None,
    rounds: int = 8,
    missing: str = "error",
) -> "Tuning":
    """Look for a better or cheaper version of a pattern on half of the rows, and test it on the other half.

    The pattern runs once on each row. Every candidate is a rerun, which pays only for the changed member and
    what follows it, and which starts no action and asks nobody.

    pattern: the step to tune. It stays as it is.
    data, input, expected, score, missing: as in `evaluate`. Of several scores, the first is tuned for.
    examples: the names of agents or routers that may get examples: their own calls in runs that came right,
        and for the agent that gives the output, the expected values.
    models: candidate models by the name of a role. Each role gets the cheapest that does as well.
    instructions: the names of those whose instructions `teacher` may rewrite. It needs the `tune` extra.
    teacher: a strong model, which reads the wrong rows. To give it options, give an `Agent`.
    cost: the price of one call by the model's name, used where no cost above 0 is recorded.
    seed: decides which rows are held out, and which examples are tried.
    budget: a `Budget` for it all. Once it is used up, or after an interrupt, you get what was found so far.
    rounds: the most times that the teacher is asked, for each name in `instructions`.

    >>> tune(desk, tickets, input="text", expected="answer", examples=["writer"]).best()
    """
    refuse_on_loop("tune()", "atune(...)")
    wishes = Wishes(as_step(pattern), examples, models, instructions, teacher, cost, rounds)
    job = _Job(wishes, data, input, expected, score, missing, seed, budget)
    with job.running(BudgetError, KeyboardInterrupt):
        job.search.run("", budget=budget)
    return job.report()


async def atune(
    pattern: StepLike,
    data: Any,
    input: Source = "input",
    expected: Source = None,
    score: Any = "exact",
    *,
    examples: Iterable[str] = (),
    models: Mapping[str, Sequence[Any]] | None = None,
    instructions: Iterable[str] = (),
    teacher: Any = None,
    cost: Mapping[str, float] | None = None,
    seed: int = 0,
    budget: Budget | None = None,
    rounds: int = 8,
    missing: str = "error",
) -> "Tuning":
    """`tune` for async code.

    pattern, data, input, expected, score, missing: as for `tune`.
    examples, models, instructions, teacher, cost, seed, budget, rounds: likewise.

    >>> await atune(desk, tickets, input="text", expected="answer", examples=["writer"])
    """
    wishes = Wishes(as_step(pattern), examples, models, instructions, teacher, cost, rounds)
    job = _Job(wishes, data, input, expected, score, missing, seed, budget)
    with job.running(BudgetError):
        await job.search.arun("", budget=budget)
    return job.report()


class _Job:
    def __init__(
        self,
        wishes: Wishes,
        data: Any,
        input: Source,
        expected: Source,
        score: Any,
        missing: str,
        seed: int,
        budget: Budget | None,
    ) -> None:
        from agentlab.lab.evaluation.tables import check_score_names
        from agentlab.lab.tuning.search import Search
        from agentlab.lab.tuning.trials import Half, halves

        check_count("seed", seed, least=0)
        check_budget(budget)
        table = as_table(data)
        if expected is None and "expected" in table.columns:
            expected = "expected"
        scorers = as_scorer(score, has_expected=expected is not None)
        check_score_names(list(scorers))
        cases = read_cases(table, input, expected, missing)
        picking, held_out = (Half(side, scorers, wishes.prices) for side in halves(cases, int(seed)))
        self.search, self._skipped = Search(wishes, picking, held_out, int(seed)), cases.skipped
        self._stopped: str | None = None

    @contextlib.contextmanager
    def running(self, *endings: type[BaseException]) -> Iterator[None]:
        try:
            with outside_history():
                yield
        except endings as error:
            used_up = isinstance(error, BudgetError)
            self._stopped = (
                str(error).partition(". ")[0].rstrip(".") + "." if used_up else "It was interrupted."
            )

    def report(self) -> "Tuning":
        from agentlab.lab.tuning.report import Tuning

        if self.search.record:
            make_way(self.search.record)
        report = Tuning(self.search, self._skipped, self._stopped)
        for trouble in report.troubles:
            warnings.warn(trouble, stacklevel=3)
        return report
