"""The small pieces: at_least, parallel, race, branch and loop."""

from collections.abc import Mapping
from typing import Any

from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import current_call, fan_out, note
from agentlab.core.chaining import chains_of, check_input, shape_of
from agentlab.core.checks import check_count
from agentlab.core.quorum import Quorum
from agentlab.core.result import Result, checked, derive
from agentlab.core.step import Step, StepLike, as_step, as_steps
from agentlab.core.structure import Structure
from agentlab.patterns._check import Check
from agentlab.patterns._helpers import as_helper, holds
from agentlab.record.writer import write


def at_least(
    k: float,
    *steps: StepLike,
    timeout: float | None = None,
    wait: str = "all",
    name: str = "at_least",
    description: str | None = None,
) -> Step:
    """Run the steps at once and give a `QuorumResult`; fewer than `k` successes raise `QuorumError`.

    k: how many must succeed, or a share such as 0.5.
    steps: the members, which all get the same input.
    timeout: seconds for each member, after which it is cancelled.
    wait: "all" hears everybody; "quorum" goes on as soon as the outcome is certain.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> at_least(2, historian, engineer, critic, timeout=30).run(question).output.succeeded
    """
    return Quorum(steps, k, timeout, wait, name=name, description=description)


class _Race(Quorum):
    async def execute(self, input: Any) -> Any:
        return next(result for result in await self.gather(input) if result.ok)


def race(
    *steps: StepLike, timeout: float | None = None, name: str = "race", description: str | None = None
) -> Step:
    """Run the steps at once, give the first success and cancel the rest. If all fail: `QuorumError`.

    steps: the runners, which all get the same input.
    timeout: seconds for each, after which it is cancelled.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> race(in_europe, in_america).run(question)
    """
    return _Race(steps, 1, timeout, "quorum", name=name, description=description)


@adjustable
class _Parallel(Step):
    kind = "pattern"
    keys: list[Any] | None = None  # of the dict that it gives, if it gives one

    def __init__(self, steps: list[Step], keys: list[Any] | None, name: str, description: str | None) -> None:
        super().__init__(name=name, description=description)
        self.steps, self.keys = steps, keys

    def _output_shape_(self) -> Any:
        return self.keys and dict(zip(map(str, self.keys), map(shape_of, self.steps), strict=True))

    def _chains_(self) -> list[Any]:
        return [links for step in self.steps for links in chains_of(step)]

    def structure(self) -> Structure:
        return Structure.parallel(*self.steps)

    async def execute(self, input: Any) -> Any:
        write(current_call().record, needs_all=True)
        for links in self._chains_():
            check_input(links, input)
        failures: list[Result] = []

        def failed(result: Result) -> bool:
            if not result.ok:
                failures.append(result)
            return not result.ok

        results = await fan_out([(step, input) for step in self.steps], until=failed, needed=len(self.steps))
        if failures:
            return checked(failures[0])
        return results if self.keys is None else dict(zip(self.keys, results, strict=True))


def parallel(
    *steps: "StepLike | Mapping[Any, StepLike]", name: str = "parallel", description: str | None = None
) -> Step:
    """Run the steps at once on one input and give the list of outputs. A failure cancels the rest.

    steps: the steps, in the order of their outputs. One dict of steps gives a dict of outputs, whose keys
        are columns in the `.items` of a `MapReduce`.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> summary, title = parallel(summarizer, headliner).run(article).output
    >>> MapReduce(parallel({"kind": sorter, "urgency": rater})).run(tickets.text).items.urgency
    """
    named = next((each for each in steps if isinstance(each, Mapping)), None)
    if named is None:
        return _Parallel(as_steps(steps, "The list of parallel steps"), None, name, description)
    if len(steps) > 1:
        raise TypeError("parallel() takes steps, or one dict of steps. Put all of them into the dict.")
    return _Parallel(as_steps(named.values(), "The dict of parallel steps"), list(named), name, description)


@adjustable
class _Branch(Step):
    kind = "pattern"

    def __init__(self, predicate: Any, routes: dict[str, Step], name: str, description: str | None) -> None:
        super().__init__(name=name, description=description)
        self.predicate, self.routes = as_helper(predicate, "predicate"), routes
        self.decision = Check(name, self, self.predicate, ("then", "otherwise"), routes)

    def _with_changes_(self, arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        routes = {label: as_step(changes.pop(label, step)) for label, step in arguments["routes"].items()}
        return arguments | {"routes": routes} | changes

    def structure(self) -> Structure:
        return Structure.choice(self.decision, self.routes)

    async def execute(self, input: Any) -> Any:
        decision = await self.decision.arun(input)
        return await self.routes[decision.output].arun(derive(input, decision))


def branch(
    predicate: StepLike,
    then: StepLike,
    otherwise: StepLike,
    *,
    name: str = "branch",
    description: str | None = None,
) -> Step:
    """Run `then` on the input if the predicate holds, else `otherwise`.

    predicate: a function of the input, or a step whose reply is read as yes or no.
    then, otherwise: the two routes. Each gets the original input.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> branch(lambda text: len(text) > 2000, summarizer, str.strip).run(article)
    """
    routes = {"then": as_step(then), "otherwise": as_step(otherwise)}
    return _Branch(predicate, routes, name, description)


@adjustable
class _Loop(Step):
    kind = "pattern"

    def __init__(
        self, body: StepLike, until: Any, max_iterations: int, name: str, description: str | None
    ) -> None:
        super().__init__(name=name, description=description)
        check_count("max_iterations", max_iterations)
        self.body, self.until, self.max_iterations = as_step(body), as_helper(until, "until"), max_iterations

    def structure(self) -> Structure:
        if isinstance(self.until, Step):
            return Structure([self.body, self.until], links=[(0, 0), (0, 1)], last=[0])
        return Structure([self.body], links=[(0, 0)])

    async def execute(self, input: Any) -> Any:
        for _ in range(self.max_iterations):
            input = await self.body.arun(input)
            if await holds(self.until, input):
                note(stop_reason="finished")
                return input
        note(stop_reason="max_iterations")
        return input


def loop(
    body: StepLike,
    until: StepLike,
    max_iterations: int = 10,
    *,
    name: str = "loop",
    description: str | None = None,
) -> Step:
    """Feed `body` its own output until `until(output)` holds.

    At the cap it gives the last output, and `result.stop_reason` is "max_iterations", not "finished".
    To keep the task in view while revising, use `Refine`.

    body: the step that is repeated.
    until: a function of the output, or a step whose reply is read as yes or no.
    max_iterations: the most times that `body` runs.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> loop(shortener, until=lambda text: len(text) < 280).run(article)
    """
    return _Loop(body, until, max_iterations, name, description)
