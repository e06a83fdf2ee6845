"""The run in which all of a tuning happens: first the choice on the picking rows, then its test on the others."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from agentlab.agents.learning.examples import plain
from agentlab.core.authoring import current_call
from agentlab.core.errors import ModelError
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function
from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.tables import requests_of
from agentlab.lab.tuning.evidence import does_as_well, is_ahead, is_clearly_higher
from agentlab.lab.tuning.examples import NEAREST, Example, calls_of, harvest, selections
from agentlab.lab.tuning.trials import Half, Trial, mean, rerun_of
from agentlab.lab.tuning.wishes import Changes, Wishes, changed, model_name, with_change
from agentlab.models import hub
from agentlab.models.embeddings.encoder import load_encoder
from agentlab.patterns.router import Router
from agentlab.record.calls import Call
from agentlab.record.text import clip
from agentlab.replay.replacing import no_such_member
from agentlab.views.words.wording import count


class _OutOfRoom(BaseException):
    """One more trial would leave too little of a budget to test the choice."""


class Search(Step):
    kind = "pattern"
    name = "tune"

    def __init__(self, wishes: Wishes, picking: Half, held_out: Half, seed: int) -> None:
        self.wishes, self.picking, self.held_out, self._seed = wishes, picking, held_out, seed
        self.before = Trial("before", wishes.pattern)
        self.choice = Trial("before", wishes.pattern)  # the best so far, on the picking rows
        self.after: Trial | None = None
        self.test = held_out.runner(self.before, held_out.cases, wishes.pattern, None)
        self.record: Call | None = None
        self.troubles: list[str] = []
        self.ended_early = False
        self._routers: dict[str, list[Example]] = {}
        self._best_examples: dict[str, Trial] = {}
        self._seconds_a_row = 0.0

    async def execute(self, input: Any) -> None:
        self.record = current_call().record
        first, picking = self.choice, self.picking
        await self._run(first, picking.runner(first, picking.cases, first.pattern, None), len(picking.cases))
        self._check_start(first)
        try:
            if self.wishes.teacher:
                await self._rewrite(self.wishes.teacher)
            for name in self.wishes.examples:
                await self._give_examples(name)
            await self._give_examples_together()
            anchor = self.choice
            for name, candidates in self.wishes.models.items():
                await self._pick_model(name, candidates, anchor)
        except _OutOfRoom:
            self.ended_early = True
        await self.held_out.run(self.before, self.test)
        await self.held_out.run(*self.final_test())

    def final_test(self) -> tuple[Trial, EvaluationRun]:
        if self.after is None:
            self.after = Trial("after", self.choice.pattern, self.choice.changes)
            self.test = rerun_of(self.test, "after", self.after.pattern)
        return self.after, self.test

    def _check_start(self, first: Trial) -> None:
        runs = [answer.result.record for answer in first.answers.values()]
        if all(answer.grade.status == "unscored" for answer in first.answers.values()):
            raise ValueError(f"No answer could be scored, so there is nothing to tune by. {first.errors[0]}")
        met = list(dict.fromkeys(call.name for run in runs for call in run.walk()))
        for name in dict.fromkeys([*self.wishes.instructions, *self.wishes.examples, *self.wishes.models]):
            if self.wishes.member(name) is None and name not in met:
                raise ValueError(no_such_member(name, met))

    async def _run(self, trial: Trial, runner: EvaluationRun, rows: int) -> None:
        began = current_frame().run.now()
        await self.picking.run(trial, runner)
        self._seconds_a_row = max(self._seconds_a_row, (current_frame().run.now() - began) / rows)

    def _trial(self, member: str, change: str, changes: Changes) -> Trial:
        name = f"trial {len(self.picking.trials)}"
        return Trial(name, changed(self.wishes.pattern, changes), changes, member, change)

    async def _try(self, trial: Trial, cases: Sequence[Case] | None = None) -> Trial:
        if lacking := self.picking.lacking(trial, cases):
            self._keep_room(len(lacking))
            for part, pattern in self._without_own_rows(trial, lacking):
                await self._run(trial, self.picking.runner(trial, part, pattern, self.choice), len(part))
        return trial

    def _without_own_rows(self, trial: Trial, cases: list[Case]) -> Iterator[tuple[list[Case], Step]]:
        """A router would know its own examples by heart. So each half of the rows gets those of the other."""
        taught = [name for name in self._routers if "examples" in trial.changes.get(name, {})]
        if not taught:
            yield cases, trial.pattern
            return
        for side in (0, 1):
            changes = trial.changes
            for name in taught:
                others = [each for each in self._routers[name] if each.question % 2 != side]
                changes = with_change(changes, name, examples=self._pairs(name, others))
            if part := [case for case in cases if self.picking.questions[case.position] % 2 == side]:
                yield part, changed(self.wishes.pattern, changes)

    def _keep_room(self, rows: int) -> None:
        """By an estimate from the rows so far, in which no call is reused."""
        frame, first = current_frame(), self.picking.trials[0]
        if not frame.budgets or not self.choice.changes:  # there is nothing to test yet
            return
        held_out, dearest = len(self.held_out.cases), [self._of_a_row(each) for each in self.picking.trials]
        for budget in frame.budgets:
            for cap, own in self._of_a_row(first).items():
                spent = (getattr(budget.spent, cap) or 0) + frame.run.now() * (cap == "seconds")
                needed = own * held_out + max(each[cap] for each in dearest) * (held_out + rows)
                if getattr(budget, cap) is not None and spent + needed > getattr(budget, cap):
                    raise _OutOfRoom

    def _of_a_row(self, trial: Trial) -> dict[str, float]:
        answers = trial.answers.values()
        records = [record for answer in answers for record in answer.records]
        requests, rows = list(map(requests_of, records)), len(answers) or 1
        return {
            "calls": sum(calls for calls, _ in requests) / rows,
            "tokens": sum(tokens or 0 for _, tokens in requests) / rows,
            "cost": sum(call.cost or 0.0 for record in records for call in record.walk()) / rows,
            "seconds": self._seconds_a_row,
        }

    def _take_if_ahead(self, trial: Trial) -> None:
        half = self.picking
        if not half.lacking(trial) and is_ahead(half.scores(trial), half.scores(self.choice)):
            self.choice = trial

    async def _rewrite(self, teacher: Step) -> None:
        from agentlab.lab.tuning.instructions import Halt, rewrite

        start = self.choice
        texts = {name: self.wishes.setting(name, "instructions") for name in self.wishes.instructions}
        known = {tuple(texts.items()): start}
        right = self.picking.right_rows(start)
        wrong = [answer.result.record for at, answer in start.answers.items() if at not in right]
        for name in texts:
            member = self.wishes.member(name)
            if wrong and not any(calls_of(member.name if member else name, run) for run in wrong):
                self.troubles.append(
                    f"The teacher has nothing to read for {name}, since it was called on no wrong picking row."
                )

        async def attempt(candidate: dict[str, str], cases: Sequence[Case]) -> Trial | None:
            if (key := tuple((name, candidate[name]) for name in texts)) not in known:
                new = {name: {"instructions": text} for name, text in key if text != texts[name]}
                known[key] = self._trial(", ".join(new), f"instructions {len(known)}", new)
            try:
                self._take_if_ahead(await self._try(known[key], cases))
            except _OutOfRoom:  # it would end the whole run, if it left a step
                return None
            return known[key]

        def tried(candidate: dict[str, str], cases: Sequence[Case]) -> Trial:
            job = _Job(lambda: attempt(candidate, cases))
            job.run("")
            if job.trial is None:
                raise _OutOfRoom
            return job.trial

        try:
            await call_function(
                lambda _: rewrite(texts, self.picking, start, tried, teacher, self.wishes.rounds, self._seed),
                None,
            )
        except Halt as halt:
            self.troubles.append(clip(str(halt), 500))

    def _pairs(self, name: str, examples: Sequence[Example]) -> list[tuple[Any, Any]]:
        """With those that the member has already, which take precedence."""
        own = self.wishes.setting(name, "examples") or ()
        if isinstance(own, dict):
            own = [(text, label) for label, texts in own.items() for text in texts]
        have = {plain(input) for input, _ in own if isinstance(input, str)}
        new = [each for each in examples if plain(each.input) not in have]
        return [*own, *((each.input, each.output) for each in new)]

    async def _give_examples(self, name: str) -> None:
        member, start = self.wishes.member(name), self.choice
        recorded = member.name if member else name
        if not (pool := harvest(recorded, member, self.picking, start)):
            called = any(calls_of(recorded, answer.result.record) for answer in start.answers.values())
            why = "was in no run that came right" if called else "was not called on any picking row"
            self.troubles.append(f"{name} got no examples, since it {why}.")
            return
        for change, keywords in await self._ways_to_show(name, member, pool):
            if name not in self.wishes.models and self.picking.is_perfect(self.choice):
                break
            trial = await self._try(self._trial(name, change, with_change(start.changes, name, **keywords)))
            best = self._best_examples.setdefault(name, trial)
            if not is_ahead(self.picking.scores(best), self.picking.scores(trial)):
                self._best_examples[name] = trial
            self._take_if_ahead(trial)

    async def _give_examples_together(self) -> None:
        """One member's gain may not show while the others still fail, as in a vote."""
        changes = self.choice.changes
        left = [name for name in self._best_examples if "examples" not in changes.get(name, {})]
        if len(left) > 1 and not self.picking.is_perfect(self.choice):
            for name in left:
                changes = with_change(changes, name, **self._best_examples[name].changes[name])
            self._take_if_ahead(await self._try(self._trial(", ".join(left), "examples for each", changes)))

    async def _ways_to_show(
        self, name: str, member: Step | None, pool: list[Example]
    ) -> list[tuple[str, dict[str, Any]]]:
        """The likeliest to help comes first, in case the budget allows no other."""
        pairs, nearest = self._pairs(name, pool), self.wishes.setting(name, "nearest")
        if isinstance(member, Router):
            self._routers[name] = pool
            return [(count(len(pairs), "example"), {"examples": pairs})]
        ways: list[tuple[str, dict[str, Any]]] = []
        if nearest or (len(pool) > NEAREST + 1 and await self._has_embedder()):
            change = f"the {nearest or NEAREST} nearest of {count(len(pairs), 'example')}"
            ways.append((change, {"examples": pairs, "nearest": nearest or NEAREST}))
        for chosen in () if nearest else selections(pool, self._seed):
            pairs = self._pairs(name, chosen)
            ways.append((count(len(pairs), "example"), {"examples": pairs}))
        return ways

    async def _has_embedder(self) -> bool:
        try:
            await load_encoder(hub.EMBEDDER)
        except ModelError as error:
            self.troubles.append(f"Only fixed examples were tried, for want of the embedder. {error}")
            return False
        return True

    async def _pick_model(self, name: str, candidates: Sequence[Any], anchor: Trial) -> None:
        """`anchor` is the choice before any model moved, so that small losses cannot add up."""
        start, present = self.choice, self.wishes.setting(name, "model")
        rivals = [start]
        for model in candidates:
            if model is present or (isinstance(model, str) and model == present):
                continue
            changes = with_change(start.changes, name, model=model)
            rivals.append(await self._try(self._trial(name, f"model {model_name(model)}", changes)))
            shown = self._best_examples.get(name)
            if shown and "examples" not in changes[name] and not self._does_as_well(rivals[-1], start):
                change = f"{rivals[-1].change}, with {shown.change}"
                changes = with_change(changes, name, **shown.changes[name])
                rivals.append(await self._try(self._trial(name, change, changes)))
            self.choice = self._cheapest(name, rivals, anchor)
        self._explain_prices(name, rivals)

    def _cheapest(self, name: str, rivals: list[Trial], anchor: Trial) -> Trial:
        """Of those that do as well as the first, or as one that is clearly better."""
        half, start = self.picking, rivals[0]
        best = max(rivals, key=lambda trial: mean(half.scores(trial)))
        mark = best if is_clearly_higher(half.scores(best), half.scores(start)) else start
        fit = [
            trial
            for trial in rivals
            if self._does_as_well(trial, mark) and self._does_as_well(trial, anchor) and not trial.blocks
            if is_comparable(half, trial, mark, [name])
        ]
        return min([mark, *fit], key=lambda trial: round(mean(half.costs(trial)), 12))

    def _does_as_well(self, trial: Trial, other: Trial) -> bool:
        half = self.picking
        return all(does_as_well(of(trial), of(other)) for of in (half.scores, half.successes))

    def _explain_prices(self, name: str, rivals: list[Trial]) -> None:
        models = [self.wishes.setting(name, "model"), *self.wishes.models[name]]
        unpriced = {each for trial in rivals for each in self.picking.unpriced(trial)}
        if unknown := sorted(unpriced.intersection(map(model_name, models))):
            self.troubles.append(f"No price is known for {', '.join(unknown)}. Give cost={{model: price}}.")
        elif len(rivals) > 1 and not any(any(self.picking.costs(trial)) for trial in rivals):
            self.troubles.append(f"No candidate for {name} costs anything. Give cost={{model: price}}.")


def is_comparable(half: Half, trial: Trial, other: Trial, names: Sequence[str]) -> bool:
    """Whether the known costs tell which is cheaper. A model without a price is not a free one."""
    unpriced = half.unpriced(trial)
    moved = {
        model_name(trial.changes[name]["model"]) for name in names if "model" in trial.changes.get(name, {})
    }
    return unpriced <= half.unpriced(other) and unpriced.isdisjoint(moved)


class _Job(Step):
    """Brings a trial from the thread of a blocking search back into the run."""

    kind = "group"
    name = "instructions"

    def __init__(self, work: Callable[[], Awaitable[Trial | None]]) -> None:
        self._work = work
        self.trial: Trial | None = None

    async def execute(self, input: Any) -> None:
        self.trial = await self._work()
