"""Putting every case to every pattern, and keeping each answer as it comes."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentlab.core.authoring import current_call, fan_out
from agentlab.core.budget import Budget
from agentlab.core.frame import current_frame
from agentlab.core.history import outside_history
from agentlab.core.result import Result, checked, derive
from agentlab.core.settings import snapshot
from agentlab.core.step import Step
from agentlab.core.structure import Structure
from agentlab.lab.cases import Case, own_copy
from agentlab.lab.evaluation.scoring import Grade, Scorers, grade
from agentlab.record.calls import Items
from agentlab.record.stamps import Stamp
from agentlab.record.text import to_data
from agentlab.record.writer import write
from agentlab.replay.draws import RowDraws, fresh_seed
from agentlab.store.heads import Head
from agentlab.views.cell_output import make_way

_WINDOW = 256  # answers under way at once, unless max_concurrency is higher


@dataclass(slots=True)
class Answer:
    """One pattern's go at one case."""

    result: Result
    output: Any
    grade: Grade = field(default_factory=Grade)

    @property
    def error(self) -> str | None:
        return self.grade.error


Answers = dict[tuple[int, str], Answer]  # by the case's position and the pattern's name


class TableRun(Step):
    """One run over a table. It goes row by row, so that a stopped run leaves rows that can be compared."""

    kind = "pattern"

    def __init__(self, name: str, cases: Sequence[Case], *, width: int) -> None:
        """`width` is the number of answers that a row has under way at once."""
        super().__init__(name=name)
        self.cases, self._width = cases, width

    async def do_row(self, position: int, input: Any) -> Any:
        raise NotImplementedError

    async def execute(self, input: Any) -> Any:
        write(current_call().record, items=Items(to_data([case.label for case in self.cases])))
        rows = ((_Row(self, position), case.input) for position, case in enumerate(self.cases))
        for row in await fan_out(rows, window=max(_WINDOW // self._width, 1), items=range(len(self.cases))):
            checked(row)  # a pattern's failure is an answer, so this is one that must not go unseen

    def run_table(self, budget: Budget | None = None) -> None:
        with outside_history():
            done = self.run([case.input for case in self.cases], budget=budget)
        make_way(done.record)  # the run has no output of its own: the report takes the place of its card


class _Gate(asyncio.Lock):
    """Lets the rows of a run set out."""


class _Row(Step):
    kind = "group"
    name = "row"

    def __init__(self, table: TableRun, position: int) -> None:
        self.table, self.position = table, position

    async def execute(self, input: Any) -> Any:
        # Rows set out one at a time. All at once, the first would be timed while the others start up.
        async with current_frame().run.state(_Gate):
            await asyncio.sleep(0)
        return await self.table.do_row(self.position, input)


class EvaluationRun(TableRun):
    def __init__(
        self, name: str, patterns: Mapping[str, Step], cases: Sequence[Case], scorers: Scorers
    ) -> None:
        super().__init__(name, cases, width=len(patterns))
        self.patterns, self.scorers = patterns, scorers
        self.answers: Answers = {}
        self.unseeded_salt = fresh_seed()
        self.stamp = Stamp(tags=snapshot().tags)
        self.head: Head | None = None  # once it has ended

    def continues(self, earlier: "EvaluationRun") -> None:
        """Before it runs: name the evaluation of which it is a rerun, which a history lists as its parent."""
        self.stamp = Stamp(self.stamp.id, earlier.stamp.id, self.stamp.tags)

    @property
    def repeats(self) -> int:
        return self.cases[-1].repeat + 1

    def structure(self) -> Structure:
        return Structure.parallel(*self.patterns.values())

    async def do_row(self, position: int, input: Any) -> Any:
        results = await fan_out((_Attempt(self, position, name), input) for name in self.patterns)
        return dict(zip(self.patterns, results, strict=True))


class _Attempt(Step):
    kind = "pattern"

    def __init__(self, runner: EvaluationRun, position: int, name: str) -> None:
        self.runner, self.position, self.name = runner, position, name

    async def execute(self, input: Any) -> Any:
        runner, case = self.runner, self.runner.cases[self.position]
        RowDraws(case.position, runner.unseeded_salt).applies_to(current_frame())
        result = await runner.patterns[self.name].arun(own_copy(input), raises=False)
        result.input = case.input
        answer = runner.answers[self.position, self.name] = Answer(result, result.output)
        answer.grade = await grade(runner.scorers, case, result)
        return result if result.ok else derive(None, result)
