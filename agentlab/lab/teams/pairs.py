"""What a cheap and a strong agent can do together: route by the input, or escalate when two samples disagree."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy

from agentlab.core.step import Step
from agentlab.lab.evaluation.evaluation import Evaluation
from agentlab.lab.teams.answers import AnswerSheet
from agentlab.lab.teams.candidates import Routing, Team
from agentlab.lab.teams.need import Need

FEWEST_TO_LEARN = 10  # picking rows


class Pair(NamedTuple):
    cheap: str
    strong: str


def check_pair(pair: Any, agents: Mapping[str, Step]) -> Pair | None:
    """The pair that the user named, if any."""
    if pair is None or pair is False:
        return None
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise TypeError(f'pair must name a cheap and a strong agent, as in ("small", "large"), not {pair!r}.')
    cheap, strong = (next((name for name in agents if agents[name] is each), each) for each in pair)
    for name in (cheap, strong):
        if not isinstance(name, str) or name not in agents:
            raise ValueError(f"pair names {name!r}, which is none of the agents: {', '.join(agents)}.")
    if cheap == strong:
        raise ValueError(f"pair names {cheap!r} twice. Give the cheap agent, and then the strong one.")
    return Pair(cheap, strong)


def cheap_first(sheet: AnswerSheet, first: str, second: str) -> Pair:
    """By price. Where that does not tell, the one that scores lower on the picking rows counts as cheap."""
    lines = sheet.line[first], sheet.line[second]
    costs = [float(sheet.costs[line].mean()) for line in lines]
    if any(map(math.isnan, costs)) or math.isclose(*costs):
        costs = [sheet.by_question(sheet.scores[line])[~sheet.held_out].mean() for line in lines]
    return Pair(first, second) if costs[0] < costs[1] else Pair(second, first)


def acts(evaluation: Evaluation, name: str) -> bool:
    """Whether asking it twice would do an action twice, or ask a person twice."""
    answers = (answer for (_, of), answer in evaluation._runner_.answers.items() if of == name)
    calls = (call for answer in answers for call in answer.result.record.walk())
    return any(call.marks.effect == "action" or call.kind == "human" for call in calls)


def routers(sheet: AnswerSheet, pair: Pair) -> Iterator[Team]:
    """One for each tenth of the picking rows that goes to the strong agent, and one that does best on them."""
    picking = numpy.flatnonzero(~sheet.held_out)
    if len(picking) < FEWEST_TO_LEARN:
        return
    cheap, strong = (sheet.by_question(sheet.scores[sheet.line[name]])[picking] for name in pair)
    gains = numpy.nan_to_num(strong - cheap)
    rows = numpy.unique(sheet.questions, return_index=True)[1][picking]
    need = Need([sheet.inputs[row] for row in rows], gains.tolist())
    needs = sheet.needs(need)[rows]
    order = numpy.argsort(-needs, kind="stable")
    best = int(gains[order].cumsum()[:-1].round(9).argmax()) + 1
    sizes = [*(round(len(rows) * tenth / 10) for tenth in range(1, 10)), best]
    for percent, size in sorted({round(100 * size / len(rows)): size for size in sizes}.items()):
        if 0 < percent < 100:
            threshold = float(needs[order[size - 1 : size + 1]].mean())
            yield Team((pair.cheap,), pair.strong, Routing(need, threshold, percent))
