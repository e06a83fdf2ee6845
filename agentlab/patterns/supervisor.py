"""Supervisor: a manager delegates to workers until it is satisfied."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentlab.agents.asking import ask_and_read
from agentlab.agents.decision import Chooser, Decision
from agentlab.agents.prompts import as_messages, as_prompt, briefing
from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import fan_out, note
from agentlab.core.checks import check_count, check_unique
from agentlab.core.errors import DecisionError
from agentlab.core.options import check_model_options
from agentlab.core.quorum import quorum_error
from agentlab.core.result import Result, derive
from agentlab.core.step import Step, StepLike, as_steps
from agentlab.core.structure import Structure
from agentlab.patterns._delegation import Orders, Task, narrow_schema, read_orders, schema, system_prompt
from agentlab.patterns._speakers import as_heard
from agentlab.reading.replies import UnreadableError
from agentlab.record.files import with_files
from agentlab.record.text import describe, to_text

Work = list[tuple[Task, Result]]


class _Delegation(Decision):
    request = ""

    def read_edit(self, output: Any) -> Orders:
        """A worker's name, which then gets the request, or orders as the manager gives them."""
        return read_orders(to_text(output), list(self.routes), self.request)

    def chosen(self, verdict: Orders) -> list[str]:
        return [task["worker"] for task in verdict["delegate"]]


@adjustable
class Supervisor(Step):
    """A manager that reads each worker's description and replies, and delegates or finishes.

    `result.stop_reason` is "finished" when the manager gave the answer. Otherwise the output is the work
    so far, and the reason is "max_iterations", "repeated" (the same delegation twice in a row) or
    "unreadable" (the manager's reply, even after asking again).

    name: its name in the transcript and the graph.
    instructions: what the manager is told about its job.
    workers: a list of steps, or a dict from role to step.
    max_iterations: the most times that the manager is asked.
    model: the manager's model, as for an `Agent`. It needs no native tool calls.
    description: what routers and other managers are told about it, in place of its instructions.
    model_options: further keywords, such as `temperature`, go to the model.

    >>> Supervisor("editor", "Get the facts checked.", [researcher, writer]).run("Announce version 2.")
    """

    kind = "pattern"

    def __init__(
        self,
        name: str = "Supervisor",
        instructions: str = "",
        workers: Mapping[str, StepLike] | Iterable[StepLike] = (),
        max_iterations: int = 10,
        model: Any = None,
        *,
        description: str | None = None,
        **model_options: Any,
    ) -> None:
        super().__init__(name=name, description=description)
        if callable(instructions):
            raise TypeError(f"The instructions of {name} must be text. Only an Agent takes a function.")
        check_count("max_iterations", max_iterations)
        check_model_options(Supervisor, model_options)
        steps = as_steps(workers.values() if isinstance(workers, Mapping) else workers, "The list of workers")
        roles = list(map(str, workers)) if isinstance(workers, Mapping) else [step.name for step in steps]
        check_unique("Workers", roles)
        self.instructions, self.max_iterations = instructions, max_iterations
        self.workers = dict(zip(roles, steps, strict=True))
        self._manager = Chooser(model, model_options)

    def _arguments_(self) -> dict[str, Any]:
        return {"model": self._manager.model, "model_options": self._manager.options}

    def description_for_models(self) -> str:
        return self.description or self.instructions

    def _decision(self, request: str, work: Work) -> Decision:
        roles = list(self.workers)
        system = system_prompt(
            self.instructions, {role: step.description_for_models() for role, step in self.workers.items()}
        )

        def read(reply: str) -> Orders:
            orders = read_orders(reply, roles, request)
            if not (orders["delegate"] or orders["answer"] or any(result.ok for _, result in work)):
                raise UnreadableError("Nothing has been done yet. Delegate a task, or give the answer.")
            return orders

        async def choose(situation: str) -> Orders:
            messages = as_messages([system], situation)
            asked, delivered = {task["worker"] for task, _ in work}, any(result.ok for _, result in work)
            waiting = [role for role in roles if role not in asked]
            narrow = narrow_schema(waiting, may_finish=delivered) if waiting or delivered else None
            model, options = self._manager.model, self._manager.options
            return await ask_and_read(
                model, options, messages, schema(roles), read, narrow, is_needed=not delivered
            )

        delegation = _Delegation(self.name, self, self.workers, choose)
        delegation.request = request
        return delegation

    def structure(self) -> Structure:
        team = Structure.choice(self._decision("", []), self.workers)
        reports = [(position, 0) for position in range(1, len(team.parts))]
        return Structure(team.parts, links=[*team.links, *reports], last=[0])

    async def execute(self, input: Any) -> Any:
        request = as_prompt(input)
        work: Work = []
        latest: list[Result] = []
        given: list[list[Task]] = []
        for _ in range(self.max_iterations):
            situation = _situation(request, work)
            try:
                decision = await self._decision(request, work).arun(derive(situation, *latest))
            except DecisionError:
                if not work:
                    raise
                return self._work_so_far(work, "unreadable")
            tasks = decision.output["delegate"]
            if not tasks:
                note(stop_reason="finished")
                return derive(
                    decision.output["answer"] or [each for _, each in work if each.ok][-1], decision
                )
            # Failed work may be ordered once more.
            if given[-1:] == [tasks] and (
                all(result.ok for result in latest) or given[-2:] == [tasks, tasks]
            ):
                return self._work_so_far(work, "repeated")
            given.append(tasks)
            briefs = [
                briefing(situation)
                if situation == task["task"]
                else briefing(task["task"], background=situation)
                for task in tasks
            ]
            jobs = [
                (self.workers[task["worker"]], derive(brief, decision))
                for task, brief in zip(tasks, briefs, strict=True)
            ]
            latest = await fan_out(jobs)
            work += zip(tasks, latest, strict=True)
        return self._work_so_far(work, "max_iterations")

    def _work_so_far(self, work: Work, reason: str) -> Any:
        note(stop_reason=reason)
        done = [(task, result) for task, result in work if result.ok]
        if not done:
            failures = [(task["worker"], result.error) for task, result in work]
            raise quorum_error(
                f"{self.name} stopped ({reason}) with no work done.", failures, "Mend these failures."
            )
        text = "\n\n".join(f"[{task['worker']}] {result}" for task, result in done)
        return derive(text, *(result for _, result in done))


def _situation(request: str, work: Work) -> str:
    reports = [
        f"{number}. {task['worker']} was asked: {task['task']}\n"
        + (f"Reply: {result}" if result.ok else f"It failed: {describe(result.error)}")
        for number, (task, result) in enumerate(work, 1)
    ]
    text = "\n\n".join([f"Request: {request}", "Work so far:", *reports])
    return with_files(text, request, *(as_heard(result.record) for _, result in work)) if work else request
