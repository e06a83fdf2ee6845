"""From what the user gave to the one run in which all searches are made."""

import warnings
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

from agentlab.core.authoring import current_call
from agentlab.core.budget import Budget
from agentlab.core.checks import check_count
from agentlab.core.errors import BudgetError, RunCancelledError
from agentlab.core.frame import current_frame
from agentlab.core.history import outside_history
from agentlab.core.input_copies import input_copy
from agentlab.core.launch import Handle, refuse_on_loop
from agentlab.core.member import run_members
from agentlab.core.result import Result, checked, unwrap
from agentlab.core.settings import check_budget, check_model
from agentlab.core.step import NOT_GIVEN, Step, plan
from agentlab.lab.blame.answer import Blame
from agentlab.lab.blame.search import Search
from agentlab.lab.blame.table import TableBlame
from agentlab.lab.blame.trials import FULL_MARKS, CannotBlameError, Trials
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import Scorer, as_scorer, reads_row
from agentlab.record.calls import Call, Items
from agentlab.record.places import Directory, list_names
from agentlab.record.tables import is_gap
from agentlab.record.text import clip, to_data
from agentlab.record.writer import write
from agentlab.replay.earlier_runs import was_stopped
from agentlab.replay.recorded_values import input_of
from agentlab.views.cell_output import make_way

T = TypeVar("T")

_SHARE_UNDER_WAY = (
    8  # so that a budget or an interrupt finds rows that are done, and not all of them half done
)


class Inquiry(Generic[T]):
    """Searches that are ready to be made, by blocking or async code."""

    def __init__(
        self, searches: "_Searches", budget: Budget | None, answer: Callable[[str | None], T]
    ) -> None:
        """`answer` is told what stopped the searches, if anything did."""
        self._searches, self._budget, self._answer = searches, budget, answer

    def run(self) -> T:
        refuse_on_loop(".blame()", "ablame(...)")
        try:
            with outside_history():
                self._searches.run("", budget=self._budget)
        except (BudgetError, KeyboardInterrupt) as error:
            return self._ended(error)
        return self._ended(None)

    async def arun(self) -> T:
        try:
            with outside_history():
                await self._searches.arun("", budget=self._budget)
        except BudgetError as error:
            return self._ended(error)
        return self._ended(None)

    def start(self) -> Handle:
        with outside_history():
            return self._searches.start("", budget=self._budget)

    def answer_of(self, handle: Handle) -> T:
        """Once the run that `start` gave has ended."""
        try:
            handle.result()
        except (BudgetError, RunCancelledError) as error:
            return self._answer(_cause(error))
        return self._answer(None)

    def _ended(self, error: BaseException | None) -> T:
        if self._searches.record:
            make_way(self._searches.record)
        if error is None:
            return self._answer(None)
        cause = _cause(error)
        warnings.warn(f"blame stopped early, and gives what it has. {cause}", stacklevel=4)
        return self._answer(cause)


def _cause(error: BaseException) -> str:
    return str(error).partition(". ")[0] + "." if isinstance(error, BudgetError) else "It was interrupted."


class _Searches(Step):
    kind = "pattern"
    name = "blame"

    def __init__(self, searches: Sequence[Search], *, graded: bool, all_must_fit: bool) -> None:
        """`graded` says that the runs are known to be wrong."""
        self.searches, self._graded, self._all_must_fit = searches, graded, all_must_fit
        self.record: Call | None = None
        self.right: list[Search] = []
        self._retraced: dict[Search, Result] = {}

    async def execute(self, input: Any) -> None:
        self.record = current_call().record
        write(self.record, items=Items(to_data([each.trials.case.label for each in self.searches])))
        most = current_frame().run.settings.max_concurrency
        await self._for_each("check", self._prepare, most, ())
        if self.searches and not self._retraced:
            raise CannotBlameError(self.searches[0].misfit)
        window = max(1, min(most // 2, len(self.searches) // _SHARE_UNDER_WAY + 1))
        await self._for_each("search", self._search, window, range(len(self.searches)))

    async def _for_each(
        self, name: str, work: Callable[[Search], Awaitable[None]], window: int, items: Sequence[int]
    ) -> None:
        jobs = ((_Part(name, work, search), "") for search in self.searches)
        for each in await run_members(jobs, window=window, items=items):
            checked(each)

    async def _prepare(self, search: Search) -> None:
        if again := await search.prepare():
            self._retraced[search] = again
        elif self._all_must_fit:
            row = "" if search.trials.case.label is None else f"Row {search.trials.case.label!r}: "
            raise CannotBlameError(f"{row}{search.misfit}")

    async def _search(self, search: Search) -> None:
        search.call = current_call().record
        if (again := self._retraced.get(search)) is None:
            return
        if self._graded:
            search.trials.take_as_wrong(again)
        elif await search.trials.is_right(again):
            self.right.append(search)
            return
        await search.run()


class _Part(Step):
    kind = "group"

    def __init__(self, name: str, work: Callable[[Search], Awaitable[None]], search: Search) -> None:
        self.name, self.work, self.search = name, work, search

    async def execute(self, input: Any) -> None:
        await self.work(self.search)


def inquire_run(
    step: Step,
    result: Result,
    expected: Any,
    score: Any,
    truth: Any,
    helper: Any,
    tries: int,
    budget: Budget | None,
    message: str | None = None,
) -> Inquiry[Blame]:
    """`message` is the user's, where the run is a session's turn."""
    if message is None:
        _check_run(result)
    if was_stopped(result.record):
        raise ValueError(
            "This run was stopped, by a budget or an interrupt, so no call is to blame for how it ended. "
            "pattern.rerun(result) finishes it."
        )
    _check_options(truth, helper, tries, budget, step, [result.record])
    by_default = score is None or (isinstance(score, str) and score == "exact")
    scorer = (
        None
        if by_default and expected is NOT_GIVEN
        else next(iter(as_scorer(score, has_expected=True).values()))
    )
    if scorer and reads_row(scorer):
        raise TypeError(
            "The function given as score= asks for `row`, which one run lacks. Use evaluation.blame."
        )
    if scorer is None and result.ok:
        raise ValueError(
            "This run did not fail, so there is nothing to blame. If its output is wrong, say what is right "
            "with expected= or score=."
        )
    wanted = None if expected is NOT_GIVEN else unwrap(expected)[0]
    case = Case(None, input_of(result) if message is None else message, wanted, 0)
    values = {str(name): value for name, value in (truth or {}).items()}
    search = Search(Trials(step, result, case, scorer, int(tries)), values, helper)
    searches = _Searches([search], graded=False, all_must_fit=True)

    def answer(stopped: str | None) -> Blame:
        if searches.right:
            raise CannotBlameError(
                f"This run is already right, so there is nothing to blame: its output {clip(repr(str(result)), 80)} "
                f"is as expected, or scores {FULL_MARKS:g} or more."
            )
        return Blame(search, stopped)

    return Inquiry(searches, budget, answer)


def _check_run(result: Result) -> None:
    if not isinstance(result, Result):
        raise TypeError(
            f"blame() takes the Result of one run, not a {type(result).__name__}. agentlab.load(path) opens a "
            "saved run, and an evaluation and a session have a blame() of their own."
        )
    around = (result.record, result.record.parent or result.record)
    if any(each.marks.session or each.marks.present is not None for each in around):
        raise TypeError(
            "A session's turn needs its history, so use session.blame(turn). For a saved session, first make "
            "session = Session(agents, history=agentlab.load(path)), and take the turn from session.turns."
        )


def inquire_table(
    runner: EvaluationRun,
    name: str,
    step: Step,
    scorer: Scorer,
    score: str | None,
    truth: Any,
    helper: Any,
    tries: int,
    budget: Budget | None,
    only: Collection[int] | None = None,
) -> Inquiry[TableBlame]:
    """`score` names the scorer among the evaluation's own, whose grades then hold.

    `only` has the positions of the cases to search, if not all.
    """
    finished = {
        position: answer
        for (position, of), answer in sorted(runner.answers.items())
        if of == name and answer.grade.status != "unfinished" and (only is None or position in only)
    }
    _check_options(truth, helper, tries, budget, step, [each.result.record for each in finished.values()])
    searches = []
    for position, answer in finished.items():
        case = runner.cases[position]
        values = _true_values(truth or {}, case)  # of every row, so that a slip in truth= always shows
        if score is None or answer.grade.scores[score] < FULL_MARKS:
            searches.append(Search(Trials(step, answer.result, case, scorer, int(tries)), values, helper))
            searches[-1].trials.unscored = answer.error if answer.grade.status == "unscored" else None
    run = _Searches(searches, graded=score is not None, all_must_fit=step is not runner.patterns[name])

    def table(stopped: str | None) -> TableBlame:
        right = set(run.right)
        wrong = [(each.trials.case, Blame(each, stopped)) for each in searches if each not in right]
        if known := score or (len(runner.scorers) == 1 and next(iter(runner.scorers))):  # for the explorer
            runner.blames |= {
                (case.position, name, known): blame for case, blame in wrong if not blame.stopped
            }
        return TableBlame(name, wrong, runner, len(finished), run.record, stopped)

    return Inquiry(run, budget, table)


def _true_values(truth: Mapping[Any, Any], case: Case) -> dict[str, Any]:
    """A row with a missing cell has no true value for that call."""
    if truth and case.row is None:
        raise ValueError(
            "truth= needs the table's cells, which this file of an earlier release lacks. Evaluate again."
        )
    row, values = case.row or {}, {}
    for name, source in truth.items():
        if callable(source):
            try:
                value = source(input_copy(row))
            except Exception as error:
                error.add_note(f"The function in truth= for {name!r} raised this for row {case.label!r}.")
                raise
        elif isinstance(source, str | int | tuple) and source in row:
            value = row[source]
        else:
            raise ValueError(
                f"truth= gives {clip(repr(source), 80)} for {name!r}, which is no column of the data. Give one of "
                f"{clip(str(list(row)), 300)}, or a function of the row."
            )
        if not is_gap(value):
            values[str(name)] = value
    return values


def _check_options(
    truth: Any, helper: Any, tries: int, budget: Budget | None, step: Step, records: Sequence[Call]
) -> None:
    check_count("tries", tries)
    check_budget(budget)
    if isinstance(helper, Step):
        raise TypeError('helper must be a model, such as "openai/gpt-4o" or agent.model, and not a step.')
    check_model(helper)
    if not isinstance(truth, Mapping | None):
        raise TypeError('truth must be a dict from a call\'s name to its true output, as in {"lookup": 42}.')
    planned = plan(step)
    for name in map(str, truth or ()):
        in_plan = any(call.name == name for call in Directory(planned).find(name))
        if not (in_plan or any(Directory(record).find(name) for record in records)):
            raise ValueError(
                f"truth= names {name!r}, but no call has that id or name. "
                f"The names are: {list_names(records[0] if len(records) == 1 else planned)}."
            )
