"""Choosing by nearness in meaning. It stands in for a local default model, which chooses badly when asked."""

from collections.abc import Mapping, Sequence

from agentlab.agents import topics
from agentlab.models import client

# The least score that counts as a fit; benchmarks/routing.py shows what a change does.
_FITS = 0.09
_BEATS_CATCH_ALL = 0.11  # higher, since a message that falls short still gets an answer
_CONCERNS = 0.16  # higher still, since no better fit is there to take the message away
# Some texts are near every candidate just by being questions; this share of that nearness is taken off.
_ANY_QUESTION, _DISCOUNT = "general question", 0.5


def subjects(label: str, description: str) -> list[str]:
    return [label.replace("_", " "), *topics.phrases(description)]


def as_questions(phrases: Sequence[str]) -> list[str]:
    """All the phrases together, then each alone."""
    # A question is nearer to "refunds question" than to "refunds", and unrelated ones are further.
    return [f"{phrase} question" for phrase in (", ".join(phrases), *phrases)]


def catch_all(choices: Mapping[str, str]) -> str | None:
    """The label that takes what fits no other."""
    return next((label for label, about in choices.items() if topics.takes_the_rest(label, about)), None)


def threshold(choices: Mapping[str, str]) -> float:
    return _FITS if catch_all(choices) is None else _BEATS_CATCH_ALL


def winner(scores: Mapping[str, float], least: float, rest: str | None) -> str | None:
    """The label with the best score if that reaches `least`, else `rest`."""
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= least else rest


async def _scores(text: str, phrases: Sequence[list[str]]) -> list[float] | None:
    """For each list of phrases, the mean of the text's nearness to all together and to the nearest one."""
    groups = [as_questions(each) for each in phrases]
    candidates = list(dict.fromkeys([_ANY_QUESTION, *(candidate for group in groups for candidate in group)]))
    found = await client.similarities(text, candidates)
    if found is None:
        return None
    near = dict(zip(candidates, found, strict=True))
    means = ((near[whole] + max(near[part] for part in parts)) / 2 for whole, *parts in groups)
    return [round(mean - _DISCOUNT * near[_ANY_QUESTION], 3) for mean in means]


async def match(
    text: str, choices: dict[str, str], *, earlier: Sequence[str] = ()
) -> tuple[str | None, dict[str, float]] | None:
    """The label that fits the text (None if none does) and all scores; None if a chat model should decide."""
    found = await _scores(topics.asked(text, earlier), [subjects(*each) for each in choices.items()])
    if found is None:
        return None
    scores = dict(zip(choices, found, strict=True))
    return winner(scores, threshold(choices), catch_all(choices)), scores


async def concerns(text: str, topic: str, *, earlier: Sequence[str] = ()) -> bool | None:
    """Whether an agent with this topic should answer; None if its chat model should decide."""
    subject = topics.phrases(topic)
    if not subject or topics.takes_the_rest("", topic):
        return None
    fits = None
    for reading in topics.readings(text):
        if (found := await _scores(topics.asked(reading, earlier), [subject])) is None:
            return None
        if fits := found[0] >= _CONCERNS:
            break
    return fits
