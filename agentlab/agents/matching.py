"""Choosing by nearness in meaning. It stands in for a local default model, which chooses badly when asked."""

from collections.abc import Sequence

from agentlab.agents import topics
from agentlab.models import client

# The least score that counts as a fit; benchmarks/routing.py shows what a change does.
_FITS = 0.09
_BEATS_CATCH_ALL = 0.11  # higher, since a message that falls short still gets an answer
_CONCERNS = 0.16  # higher still, since no better fit is there to take the message away
# Some texts are near every candidate just by being questions; this share of that nearness is taken off.
_ANY_QUESTION, _DISCOUNT = "general question", 0.5


async def _scores(text: str, subjects: Sequence[list[str]]) -> list[float] | None:
    """For each list of phrases, the mean of the text's nearness to all together and to the nearest one."""
    # A question is nearer to "refunds question" than to "refunds", and unrelated ones are further.
    groups = [[f"{phrase} question" for phrase in (", ".join(each), *each)] for each in subjects]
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
    subjects = [[label.replace("_", " "), *topics.phrases(about)] for label, about in choices.items()]
    found = await _scores(topics.asked(text, earlier), subjects)
    if found is None:
        return None
    scores = dict(zip(choices, found, strict=True))
    catch_all = next((label for label, about in choices.items() if topics.takes_the_rest(label, about)), None)
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= (_FITS if catch_all is None else _BEATS_CATCH_ALL) else catch_all, scores


async def concerns(text: str, topic: str, *, earlier: Sequence[str] = ()) -> bool | None:
    """Whether an agent with this topic should answer; None if its chat model should decide."""
    subject = topics.phrases(topic)
    if not subject or topics.takes_the_rest("", topic):
        return None
    found = await _scores(topics.asked(text, earlier), [subject])
    return None if found is None else found[0] >= _CONCERNS
