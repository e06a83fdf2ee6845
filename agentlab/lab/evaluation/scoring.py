"""What an output is worth: by exact match, a function or a judge, or by several of them."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentlab.core.checks import check_unique
from agentlab.core.errors import RunEndingError
from agentlab.core.functions import call_function
from agentlab.core.result import Result, unwrap
from agentlab.core.step import as_step, is_step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.exact import is_match
from agentlab.lab.evaluation.judge import Judge
from agentlab.reading.grades import as_number
from agentlab.record.text import describe

Scorer = Callable[[Case, Result], Awaitable[float]]
Scorers = Mapping[str, Scorer]  # the first gives the score of cards and plots

SCORE = "score"  # the name of a score that was given none


@dataclass(slots=True)
class Grade:
    """The scores of one answer. A failure, of the pattern or of a scorer, counts as 0."""

    status: str = "unfinished"
    scores: dict[str, float] = field(default_factory=dict)
    error: str | None = None


async def grade(scorers: Scorers, case: Case, answer: Result) -> Grade:
    found = Grade(answer.record.status, dict.fromkeys(scorers, 0.0), answer.record.error)
    if not answer.ok:
        return found
    found.status = "ok"
    for name, scorer in scorers.items():
        try:
            found.scores[name] = await scorer(case, answer)
        except (RunEndingError, MemoryError):
            raise
        except Exception as error:
            which = f"{name}: " if len(scorers) > 1 else ""
            found.status, found.error = "unscored", found.error or which + describe(error)
    return found


def as_scorer(score: Any, *, has_expected: bool) -> Scorers:
    named = score if isinstance(score, Mapping) else {SCORE: score}
    if not named:
        raise ValueError('score is empty. Give at least one, as in {"right": "exact"}.')
    check_unique("Scores", map(str, named))
    return {str(name): _scorer(each, has_expected) for name, each in named.items()}


def _scorer(score: Any, has_expected: bool) -> Scorer:
    if score is None or (isinstance(score, str) and score == "exact"):
        if not has_expected:
            raise ValueError("Exact match needs expected=. Name that column, or give a judge as score=.")
        return exact
    if is_step(score):
        return Judge(as_step(score))
    if not callable(score):
        raise TypeError(
            'score must be "exact", a function of (output, expected), a judge such as an Agent, or a dict '
            f"of these by name, not {score!r}."
        )
    try:
        inspect.signature(score).bind("output", "expected")
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        raise TypeError("The function given as score= must take two arguments: output, expected.") from None

    async def by_function(case: Case, answer: Result) -> float:
        value = await call_function(lambda output: score(output, case.expected), answer.output)
        return as_number(unwrap(value)[0])

    return by_function


async def exact(case: Case, answer: Result) -> float:
    return float(is_match(answer.output, case.expected))
