"""Assertions on a `Result` or a `Session`, for pytest. Each checks at once and prints the transcript if it fails."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agentlab.agents.asking import ask_and_read, closed_object
from agentlab.agents.decision import Chooser, Decision
from agentlab.agents.prompts import as_messages
from agentlab.core.options import check_model_options
from agentlab.core.result import RecordViews
from agentlab.core.seam import views
from agentlab.core.step import as_step
from agentlab.reading.replies import UnreadableError, answer_of, json_values
from agentlab.reading.verdicts import read_verdict
from agentlab.record.calls import ROW_KINDS, Call
from agentlab.record.places import placed_calls
from agentlab.record.text import clip

__all__ = [
    "assert_agent_participated",
    "assert_agent_silent",
    "assert_max_calls",
    "assert_order",
    "assert_requirements",
    "assert_routed_to",
]


def _root(run: RecordViews) -> Call:
    if not isinstance(run, RecordViews):
        raise TypeError(f"The first argument must be a Result or a Session, not a {type(run).__name__}.")
    return run.record


def _rows(run: RecordViews, *, patterns: bool = False) -> list[tuple[str, Call]]:
    """With `patterns`, a team that stands in an agent's place counts under its name too."""
    kinds = ROW_KINDS | {"pattern"} if patterns else ROW_KINDS
    placed = placed_calls(_root(run))
    return [
        (each.name, each.call) for each in placed if each.call.kind in kinds and each.call.status != "planned"
    ]


def _check(run: RecordViews, holds: object, complaint: str) -> None:
    __tracebackhide__ = True
    if not holds:
        lines = [
            f"  {name} [{call.kind}, {call.status}] {clip(call.input, 60)!r} -> "
            f"{clip(call.error or call.output or '', 120)!r}"
            for name, call in _rows(run)
        ]
        raise AssertionError("\n".join([complaint, "Transcript:", *(lines or ["  (empty)"])]))


def _name(agent: Any) -> str:
    return agent if isinstance(agent, str) else as_step(agent).name


def assert_agent_participated(run: RecordViews, agent: Any) -> None:
    """The agent answered at least once.

    run: a `Result` or a `Session`.
    agent: an agent or a team, or its name.

    >>> assert_agent_participated(team.run("Plan a trip."), "critic")
    """
    __tracebackhide__ = True
    answered = any(name == _name(agent) and call.status == "ok" for name, call in _rows(run, patterns=True))
    _check(run, answered, f"{_name(agent)} gave no answer.")


def assert_agent_silent(run: RecordViews, agent: Any) -> None:
    """The agent was not asked, or abstained each time. Failing is not silence, and an unknown name fails too.

    run: a `Result` or a `Session`.
    agent: an agent or a team, or its name.

    >>> assert_agent_silent(session, "weather")
    """
    __tracebackhide__ = True
    root, who = _root(run), _name(agent)
    known = {
        *views.Flow(root).nodes,
        *(each.name for call in root.walk() for each in (call, *(call.offered or {}).values())),
        *(name for call in root.walk() for name in call.marks.present or ()),
    }
    _check(
        run, who in known or not isinstance(agent, str), f"There is no {who!r} here, only {sorted(known)}."
    )
    statuses = {call.status for name, call in _rows(run, patterns=True) if name == who} - {"ignored"}
    _check(run, not statuses, f"{who} was not silent: its calls ended as {', '.join(sorted(statuses))}.")


def assert_routed_to(run: RecordViews, route: Any) -> None:
    """The router took this route, or this agent was the responder.

    run: a `Result`, or a `Session`, of which the latest turn counts.
    route: a route's label, or an agent or its name.

    >>> assert_routed_to(router.run("I was charged twice."), "billing")
    """
    __tracebackhide__ = True
    root = _root(run)
    turn = root.children[-1] if root.marks.session else root
    holder = turn.outermost(lambda call: call.facts and call.facts.keys() & {"route", "responder"})
    _check(run, holder, "Nothing was routed: there is no router, broadcast or handoff here.")
    facts = (holder and holder.facts) or {}
    taken, wanted = facts.get("route", facts.get("responder")), getattr(route, "name", route)
    _check(run, taken == wanted, f"It went to {taken!r}, not to {wanted!r}.")


def assert_order(run: RecordViews, *agents: Any) -> None:
    """These agents answered in this order in the transcript; others may stand between.

    run: a `Result` or a `Session`.
    agents: agents or their names, one by one or as a list.

    >>> assert_order(result, "researcher", "writer")
    """
    __tracebackhide__ = True
    listed = agents[0] if len(agents) == 1 and isinstance(agents[0], list | tuple) else agents
    if not listed:
        raise ValueError("assert_order needs the agents whose order to check.")
    answered = iter([name for name, call in _rows(run, patterns=True) if call.status == "ok"])
    wanted = [_name(agent) for agent in listed]
    _check(run, all(name in answered for name in wanted), f"They did not answer in the order {wanted}.")


def assert_max_calls(run: RecordViews, limit: int) -> None:
    """At most `limit` prompts went to models. Replayed ones count, so a cache cannot make this pass.

    run: a `Result` or a `Session`.
    limit: the number of prompts allowed. A prompt that was retried counts once.

    >>> assert_max_calls(result, 4)
    """
    __tracebackhide__ = True
    calls = sum(len(call.exchanges) for call in _root(run).walk())
    _check(run, calls <= limit, f"There were {calls} model calls, and the limit is {limit}.")


def assert_requirements(
    run: RecordViews, requirements: str | Iterable[str], model: Any = None, **model_options: Any
) -> None:
    """A model reads the transcript and judges each requirement. One that it leaves out is not met.

    A verdict that cannot be read, even after asking again, raises `DecisionError`.

    run: a `Result` or a `Session`.
    requirements: one sentence, or a list of them.
    model: the judge; by default the configured model.
    model_options: further keywords, such as `temperature`, go to the model.

    >>> assert_requirements(result, ["The critic names a flaw.", "The answer is in French."])
    """
    __tracebackhide__ = True
    listed = [requirements] if isinstance(requirements, str) else list(requirements)
    if not listed:
        raise ValueError("assert_requirements needs at least one requirement.")
    check_model_options(assert_requirements, model_options)
    judge, numbers = Chooser(model, model_options), [str(number) for number in range(1, len(listed) + 1)]
    system = (
        "Judge whether the transcript meets each numbered requirement. Reply with JSON only, "
        'with "pass" or "fail" for each number, as in {"1": "pass"}.'
    )
    schema = closed_object(**{number: {"type": "string", "enum": ["pass", "fail"]} for number in numbers})

    async def verdicts(case: str) -> dict[str, bool]:
        messages = as_messages([system], case)
        return await ask_and_read(
            judge.model, judge.options, messages, schema, lambda text: _read(text, numbers)
        )

    transcript = [f"{name} was given: {call.input}\n{_outcome(name, call)}" for name, call in _rows(run)]
    case = "\n\n".join(["Transcript:", *transcript, "Requirements:", *map("{}. {}".format, numbers, listed)])
    met = Decision("judge", judge, {}, verdicts).run(case).output
    unmet = [
        f"  {text} ({'failed' if number in met else 'the judge gave no verdict'})"
        for number, text in zip(numbers, listed, strict=True)
        if not met.get(number)
    ]
    _check(run, not unmet, "\n".join(["These requirements are not met:", *unmet]))


def _outcome(name: str, call: Call) -> str:
    if call.status == "ok":
        return f"{name} replied: {call.output}"
    return f"{name} stayed silent." if call.status == "ignored" else f"{name} failed: {call.error}"


def _read(reply: str, numbers: list[str]) -> dict[str, bool]:
    text = answer_of(reply)
    objects = [each for each in json_values(text) if each.keys() & numbers]
    if len(objects) > 1 and objects[0] == {"1": "pass"}:  # it only repeats the format
        del objects[0]
    if not objects and len(numbers) == len(text.split()) == 1:
        objects = [{numbers[0]: text}]
    with suppress(UnreadableError):
        readings = [{n: read_verdict(each[n]) for n in numbers if n in each} for each in objects]
        met = {number: verdict for each in readings for number, verdict in each.items()}
        if met and all(each.items() <= met.items() for each in readings):
            return met
    raise UnreadableError('Give "pass" or "fail" for each number, as in {"1": "pass"}.')
