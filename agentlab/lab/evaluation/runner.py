"""Putting every case to every pattern, and keeping each answer as it comes."""

import asyncio
import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from agentlab.core.authoring import current_call, fan_out
from agentlab.core.budget import Budget
from agentlab.core.checks import check_unique
from agentlab.core.frame import current_frame
from agentlab.core.history import outside_history
from agentlab.core.input_copies import input_copy
from agentlab.core.interceptors import Interceptor
from agentlab.core.launch import run_async
from agentlab.core.member import run_members
from agentlab.core.result import Result, checked, derive, recorded_result
from agentlab.core.settings import snapshot
from agentlab.core.step import Step, as_step, plan
from agentlab.core.structure import Structure
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer, Answers, sameness, spent_on
from agentlab.lab.evaluation.earlier import Earlier
from agentlab.lab.evaluation.scoring import Judge, Scorer, Scorers, grade, reads_result
from agentlab.record.calls import Call, Items
from agentlab.record.stamps import Stamp
from agentlab.record.text import to_data
from agentlab.record.usage import Usage, usage_of
from agentlab.record.writer import write
from agentlab.replay.draws import RowDraws, fresh_seed
from agentlab.replay.experiments import HandsOff
from agentlab.replay.sharing import Scripts, Sharing
from agentlab.store.garbage import full_passes_put_off
from agentlab.store.heads import Head
from agentlab.views.cell_output import make_way

_WINDOW = 256  # answers under way at once, unless max_concurrency is higher


def named_steps(patterns: Any) -> dict[str, Step]:
    if not isinstance(patterns, Mapping):
        raise TypeError('patterns must be a dict from name to step, such as {"alone": agent, "team": panel}.')
    if not patterns:
        raise ValueError("patterns is empty. Give at least one, as in {'alone': agent}.")
    check_unique("Patterns", map(str, patterns))
    return {str(name): as_step(pattern) for name, pattern in patterns.items()}


class TableRun(Step):
    """One run over a table. It goes row by row, so that a stopped run leaves rows that can be compared."""

    kind = "pattern"

    def __init__(self, name: str, cases: Sequence[Case], *, width: int) -> None:
        """`width` is the number of answers that a row has under way at once."""
        super().__init__(name=name)
        self.cases, self._width = cases, width

    async def do_row(self, position: int, input: Any) -> Any:
        raise NotImplementedError

    def is_idle_rerun(self) -> bool:
        """Whether no row is being timed, and the next one will probably wait for nothing either."""
        return False

    async def execute(self, input: Any) -> Any:
        write(current_call().record, items=Items(to_data([case.label for case in self.cases])))
        rows = ((_Row(self, position), case.input) for position, case in enumerate(self.cases))
        for row in await fan_out(rows, window=max(_WINDOW // self._width, 1), items=range(len(self.cases))):
            checked(row)  # a pattern's failure is an answer, so this is one that must not go unseen

    def run_table(self, budget: Budget | None = None) -> None:
        with outside_history(), full_passes_put_off():
            done = self.run([case.input for case in self.cases], budget=budget)
        make_way(done.record)  # the run has no output of its own: the report takes the place of its card

    async def arun_table(self, budget: Budget | None = None) -> None:
        with outside_history(), full_passes_put_off():
            done = await self.arun([case.input for case in self.cases], budget=budget)
        make_way(done.record)


class _Gate(asyncio.Lock):
    """Lets the rows of a run set out."""


class _Row(Step):
    kind = "group"
    name = "row"

    def __init__(self, table: TableRun, position: int) -> None:
        self.table, self.position = table, position

    async def execute(self, input: Any) -> Any:
        # Rows set out one at a time. All at once, the first would be timed while the others start up.
        if not self.table.is_idle_rerun():
            async with current_frame().run.state(_Gate):
                await asyncio.sleep(0)
        return await self.table.do_row(self.position, input)


class EvaluationRun(TableRun):
    """It fills the gaps in `answers`: a `running` pattern gives those that are missing, and all get a grade."""

    def __init__(
        self,
        name: str,
        patterns: Mapping[str, Step],
        cases: Sequence[Case],
        scorers: Scorers,
        *,
        running: Collection[str] | None = None,
        shares: bool = True,
    ) -> None:
        """Without `shares`, each pattern draws its own replies, as the members of a team would."""
        super().__init__(name, cases, width=1 if shares else len(patterns))
        self.patterns, self.scorers, self.shares = patterns, scorers, shares
        self.index: Any = None  # of the table's rows that have cases. A file of format version 2 lacks it
        self.running = list(patterns if running is None else running)
        self.answers: Answers = {}
        self.blames: dict[tuple[int, str, str], Any] = {}  # the latest `Blame` by position, pattern and score
        self.unfinished: Answers = {}  # where an answer is missing: the record from which to go on
        self.earlier: Earlier | None = None
        self.hands_off = False  # a row that would start an action or ask a person fails as blocked
        self.doubts: dict[str, None] = {}  # what the reruns of its rows warn of
        self.unseeded_salt = fresh_seed()
        self.stamp = Stamp(tags=snapshot().tags)
        self.head: Head | None = None  # once it has ended
        self._under_way: dict[tuple[int, str], Result] = {}

    def continues(self, earlier: "EvaluationRun") -> None:
        """Before it runs: name the evaluation of which it is a rerun, which a history lists as its parent."""
        self.stamp = Stamp(self.stamp.id, earlier.stamp.id, self.stamp.tags)

    @property
    def repeats(self) -> int:
        return self.cases[-1].repeat + 1

    @property
    def usage(self) -> Usage:
        return spent_on([*self.answers.values(), *self.unfinished.values()])

    @cached_property
    def plans(self) -> dict[str, Call]:
        return {name: plan(self.patterns[name]) for name in self.running}

    @cached_property
    def _step_names(self) -> dict[str, set[str]]:
        return {name: {call.name for call in planned.walk()} for name, planned in self.plans.items()}

    def is_idle_rerun(self) -> bool:
        return self.earlier is not None and not self._under_way

    def structure(self) -> Structure:
        # A cache knows a run by its structure. With another, a second sample would borrow the first one's reply.
        steps = self.patterns.values()
        return Structure.parallel(*(steps if self.shares else {id(step): step for step in steps}.values()))

    def part(self, cases: Sequence[Case]) -> "EvaluationRun":
        """A runner for some of its cases, which holds nothing of the others."""
        part, keys = copy.copy(self), [(case.position, name) for case in cases for name in self.patterns]
        part.cases, part.earlier = list(cases), self.earlier and self.earlier.of_cases(cases)
        part.answers = {key: copy.copy(self.answers[key]) for key in keys if key in self.answers}
        part.unfinished, part.doubts, part._under_way, part.index = {}, {}, {}, None
        return part

    def add(self, answers: Answers) -> None:
        self.answers.update(answers)
        for key in answers:
            self.unfinished.pop(key, None)

    def wind_up(self) -> None:
        """After the run, however it ended. Of the answers that were under way, all that was paid for is kept."""
        for key, attempt in self._under_way.copy().items():
            if not (calls := attempt.record.ordered_children()):
                continue
            if answer := self.answers.get(key):
                _keep_judging(answer, attempt)
                continue
            changes = self.earlier and self.earlier.changes.get(key)
            self.unfinished[key] = Answer(
                recorded_result(calls[0], attempt.began),
                None,
                judging=self._judging_before(key),
                spent=usage_of(attempt.record.walk()),
                owed=(changes and changes.left_by(calls[0])) or None,
            )
        self._under_way, self.earlier = {}, None

    def _judging_before(self, key: tuple[int, str]) -> Sequence[Result]:
        before = self.earlier and self.earlier.rows[key[0]].get(key[1])
        return before.judging if before else ()

    async def execute(self, input: Any) -> Any:
        current_frame().count = self.cases[0].position  # so that a call has one id, whichever batch it is in
        await super().execute(input)

    async def do_row(self, position: int, input: Any) -> Any:
        case = self.cases[position]
        if not (self.shares or self.earlier):
            results = await fan_out((_Attempt(self, case, name), input) for name in self.patterns)
            return dict(zip(self.patterns, results, strict=True))
        # One after the other, so that each finds whole records to share from, whatever the timing.
        frame, done, scripts = current_frame(), dict[str, Result](), Scripts()
        for number, name in enumerate(self.patterns):
            answer = self.answers.get((case.position, name))
            if answer.grade.status == "unfinished" if answer else name in self.running:
                frame.count = frame.forks = number  # its id and its place in a cache, whichever others run
                attempt = _Attempt(self, case, name, frame.next_place())
                sharing = self._sharing(case, name, done, scripts)
                done[name] = await run_async(attempt, input, True, None, sharing)
        return done

    def _sharing(self, case: Case, name: str, done: Mapping[str, Result], scripts: Scripts) -> list[Sharing]:
        if not (self.earlier or len(self.patterns) > 1):
            return []
        older, newer = self.earlier.records(case, None if self.shares else name) if self.earlier else ([], [])
        if self.shares:
            newer += [call for attempt in done.values() for call in attempt.record.ordered_children()]
        runs = (case.position, name) not in self.answers
        basis = self.earlier.followed(case, name) if self.earlier and runs else None
        followed = basis.result.record if basis else None
        if (
            len(self.patterns) == 1
            and not newer
            and older in ([], [followed])
            and not current_frame().run.settings.cache
        ):
            return []  # its rerun has all that there is
        return [Sharing(older, newer, followed, self._step_names.get(name, ()), scripts)]

    async def attempt(self, case: Case, name: str) -> Answer:
        frame, key = current_frame(), (case.position, name)
        RowDraws(case.position, self.unseeded_salt).applies_to(frame)
        self._under_way[key] = frame.result
        if (answer := self.answers.get(key)) is None:
            result = await self._ask(case, name)
            answer = Answer(result, result.output)
            self.add({key: answer})
        else:
            frame.count = 1  # the pattern's call has the first id
            answer.result.output = answer.output  # a result that has travelled has only its JSON
        found = await grade(self.scorers, case, answer.result, self._known_scores(case, name, answer))
        answer.judging = ()
        _keep_judging(answer, frame.result)
        answer.grade = found
        self._under_way.pop(key, None)
        return answer

    async def _ask(self, case: Case, name: str) -> Result:
        pattern, input = self.patterns[name], input_copy(case.input)
        rerun = self.earlier and self.earlier.rerun(case, name, pattern, self.plans[name])
        adding: list[Interceptor] = [rerun] if rerun else []
        if self.hands_off:
            (result,) = await run_members([(pattern, input)], adding=[*adding, HandsOff()])
        else:
            result = await run_async(pattern, input, False, None, adding)
        result.input = case.input
        if rerun:
            self.doubts.update(dict.fromkeys(rerun.doubts()))
        return result

    def _known_scores(self, case: Case, name: str, answer: Answer) -> dict[str, float]:
        """An output that the row has had keeps its scores, so that a function's whims flip nothing."""
        if self.earlier and self.earlier.same_scorers:
            row, same = self.earlier.rows[case.position], sameness(answer.result)
            for other in sorted(row, key=name.__ne__):
                if row[other].grade.status == "ok" and sameness(row[other].result) == same:
                    scores = row[other].grade.scores.items()
                    return {each: score for each, score in scores if _stands(self.scorers[each])}
        return {}


def _stands(scorer: Scorer) -> bool:
    """A judge that is a model is asked again, and gets its recorded reply, which keeps that reply in the record."""
    return scorer.step.kind == "function" if isinstance(scorer, Judge) else not reads_result(scorer)


def _keep_judging(answer: Answer, attempt: Result) -> None:
    answer.spent = usage_of(attempt.record.walk())
    if calls := [call for call in attempt.record.ordered_children() if call is not answer.result.record]:
        answer.judging = [recorded_result(call, attempt.began) for call in calls]
        answer.new = "all" if answer.new == "all" else "score"


class _Attempt(Step):
    kind = "pattern"

    def __init__(self, runner: EvaluationRun, case: Case, name: str, place: tuple[int, ...] = ()) -> None:
        """`place` is for one that runs in its row's task, and so gets none of its own."""
        self.runner, self.case, self.name, self.place = runner, case, name, place

    async def execute(self, input: Any) -> Any:
        frame = current_frame()
        frame.place = self.place or frame.place
        result = (await self.runner.attempt(self.case, self.name)).result
        if result.record.parent is not frame.call:  # only its score is new
            return None
        return result if result.ok else derive(None, result)
