"""What a pattern can do inside its run, beyond calling other steps. Built-in patterns have no more."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentlab.core.budget import refusal
from agentlab.core.checks import check_amount, check_count
from agentlab.core.frame import actor_of, current_frame
from agentlab.core.member import TimedGroup, run_members
from agentlab.core.result import Result
from agentlab.core.step import Step, StepLike, as_step, plan
from agentlab.record.calls import Attempt, Call
from agentlab.record.text import to_data
from agentlab.record.writer import write


def note(**facts: Any) -> None:
    """Keep facts about the running step in its record, where they survive `save` and `load`.

    facts: any values, by name. They appear in `result.facts`; `route`, `responder`, `stop_reason`
        and `votes` also as attributes.

    >>> note(sources_read=3)
    """
    frame = current_frame("note()")
    if isinstance(facts.get("votes"), dict):
        facts["votes"] = list(facts["votes"].items())
    if not frame.over:
        write(
            frame.call, facts=(frame.call.facts or {}) | {name: to_data(fact) for name, fact in facts.items()}
        )


def current_call() -> Result:
    """The result of the running step, which has no output yet. Its `.record` can still be written to.

    >>> current_call().record.id
    """
    return current_frame("current_call()").result


async def fan_out(
    jobs: Iterable[tuple[StepLike, Any]],
    *,
    timeout: float | None = None,
    until: Callable[[Result], bool] | None = None,
    needed: int | None = None,
    window: int | None = None,
    items: Iterable[int] = (),
) -> list[Result]:
    """Run steps at once, inside a step. Gives their results in the order of the jobs, failed ones too.

    jobs: pairs of a step and its input.
    timeout: seconds for each job.
    until: sees each result as it comes. Once it is true, the other jobs are cancelled.
    needed: how many must succeed for `until` to have cancelled the rest rightly. With it, a replay
        from the cache and a rerun cancel the same jobs again, and do not pay for them.
    window: how many jobs are under way at once, unless `max_concurrency` is higher. By default all.
    items: each job's position in `current_call().record.items`, for the table `result.items`.

    >>> drafts = await fan_out([(writer, topic) for writer in writers], timeout=60)
    """
    settings = current_frame("fan_out()").run.settings
    check_amount("timeout", timeout)
    if window is not None:
        check_count("window", window)
        window = max(window, settings.max_concurrency)
    pending: Iterable[Any] = ((as_step(step), input) for step, input in jobs)
    group = None
    if timeout is not None or needed is not None:
        pending = list(pending)
        steps = [step for step, _ in pending]
        group = TimedGroup(steps if timeout is None else (timeout, steps), needed or 0)
    return await run_members(pending, window=window, timeout=timeout, group=group, items=items, enough=until)


class _Offers(dict[tuple[tuple[str, int], ...], dict[str, Call]]):
    """The plans of a run's routes, so that like decisions share them."""


def offer(routes: Mapping[str, Step]) -> None:
    """Record the routes open to the running call, so that the graph can show those not taken."""
    frame = current_frame()
    run = frame.run
    offers, key = (
        run.state(_Offers),
        tuple((label, actor_of(step, run.actors)) for label, step in routes.items()),
    )
    if key not in offers:
        offers[key] = {label: plan(step, run.actors) for label, step in routes.items()}
    write(frame.call, offered=offers[key])


def report_usage(
    tokens_in: int | None = None, tokens_out: int | None = None, cost: float | None = None
) -> None:
    """Count what another framework spent inside your function: in its row, in `.usage` and against budgets.

    Each report counts as one model request. Once a budget is used up, the run sends no further request, and
    a function that goes on reporting gets a `BudgetError` from here.

    tokens_in, tokens_out: the tokens that its model read and wrote.
    cost: in dollars. Without it the run's cost is unknown.

    >>> report_usage(tokens_in=120, tokens_out=35, cost=0.0004)
    """
    frame = current_frame("report_usage()")
    for name, tokens in (("tokens_in", tokens_in), ("tokens_out", tokens_out)):
        if tokens is not None:
            check_count(name, tokens, least=0)
    check_amount("cost", cost, zero=True)
    attempt = Attempt(frame.run.now(), 0.0)
    attempt.tokens_in = None if tokens_in is None else int(tokens_in)
    attempt.tokens_out = None if tokens_out is None else int(tokens_out)
    attempt.cost = None if cost is None else float(cost)
    error = next(filter(None, (refusal(budget, free=cost == 0) for budget in frame.budgets)), None)
    goes_on_spending = frame.call.marks.reports
    if asyncio._get_running_loop() is frame.run.loop or frame.run.clock.virtual:
        frame.count_reported(attempt)
    else:  # a sync function's thread; its return reaches the loop after this
        frame.run.loop.call_soon_threadsafe(frame.count_reported, attempt)
    if error and goes_on_spending:  # nothing else can stop a loop inside the function
        raise error
