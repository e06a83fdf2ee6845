"""Examples for a member, from the record of the picking rows."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from agentlab.agents.agent import Agent
from agentlab.agents.learning.examples import NOBODY, plain
from agentlab.agents.prompts import from_content
from agentlab.core.step import Step, plan
from agentlab.lab.cases import Case
from agentlab.lab.tuning.trials import Half, Trial
from agentlab.record.calls import Call
from agentlab.record.text import to_data

NEAREST = 5
_FEW, _MANY = 4, 16


@dataclass(frozen=True)
class Example:
    input: str
    output: Any
    question: int  # the number of its row's input


def calls_of(name: str, run: Call) -> list[Call]:
    return [call for call in run.walk() if call.name == name and call.kind in ("agent", "decision")]


def prompt_in(call: Call) -> str:
    """What it was asked, as its model read it."""
    asked = next((each for each in call.exchanges if not each.embeds), None)
    return (
        call.input if asked is None or call.kind != "agent" else from_content(asked.messages[-1]["content"])
    )


def harvest(name: str, member: Step | None, half: Half, trial: Trial) -> list[Example]:
    """Its own calls in the runs that came right. If it gives the output, the expected values of all rows."""
    right, gives_output = half.right_rows(trial), name in _givers(trial)
    found: dict[str, Example] = {}
    for case in half.cases:
        calls = calls_of(name, trial.answers[case.position].result.record)
        taught = {call: _own_output(call) for call in calls if case.position in right and call.status == "ok"}
        if calls and gives_output and (expected := _expected_output(case, calls[-1], member)) is not None:
            taught[calls[-1]] = expected
        for call, output in taught.items():
            if output not in (None, "") and (prompt := prompt_in(call)).strip():
                found.setdefault(plain(prompt), Example(prompt, output, half.questions[case.position]))
    return list(found.values())


def _own_output(call: Call) -> Any:
    if call.kind == "decision":
        return call.output or NOBODY
    return None if call.marks.chosen else call.value  # a handoff is no reply


def _expected_output(case: Case, call: Call, member: Step | None) -> Any:
    """None where the expected value is not what the agent should say, but only something to score it by."""
    if call.marks.chosen or case.expected is None:
        return None
    expected = to_data(case.expected)
    # A list may be the answer, or hold the accepted ones.
    forms = [expected, *expected[:1]] if isinstance(expected, list) else [expected]
    if isinstance(member, Agent) and member.output_type is not None:
        for form in forms:
            with suppress(ValueError):
                return to_data(member.accept_edit(form))
        return None
    if call.data is not None:  # it has an output_type, which cannot be seen from here
        return next((form for form in forms if type(form) is type(call.value)), None)
    return expected if (call.output or "").lstrip().startswith(("[", "{")) else forms[-1]


def _givers(trial: Trial) -> set[str]:
    """The agents whose reply is the pattern's output."""
    names = set()
    runs = [answer.result.record for answer in trial.answers.values() if answer.result.ok]
    for run in runs:
        same = [call for call in run.walk() if call.kind == "agent" and call.output == run.output]
        names |= {call.name for call in [each for each in same if each in run.producers] or same[-1:]}
    return names if runs else {call.name for call in plan(trial.pattern).producers if call.kind == "agent"}


def selections(pool: list[Example], seed: int) -> Iterator[list[Example]]:
    """A few, and then many. Each has as many different outputs as it can."""
    shuffled, by_output = random.Random(seed).sample(pool, len(pool)), defaultdict(list)
    for example in shuffled:
        by_output[repr(example.output)].append(example)
    in_turn = [each for group in zip_longest(*by_output.values()) for each in group if each]
    yield in_turn[:_FEW]
    if len(pool) > _FEW:
        yield in_turn[:_MANY]
