"""The rule of a vote: when two votes are the same, and which bloc wins."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any, NamedTuple

from agentlab.reading.numbers import read_amount
from agentlab.record.tables import is_missing
from agentlab.record.text import to_data, to_text

_PAIRS = ("**", "``", '""', "''", "“”", "„“", "«»", "»«", "「」", "『』", "《》", "【】", "¡!")
_TYPED = {"’": "'", "‘": "'", "−": "-"}
_STOPS = ("FULL STOP", "DANDA")  # as Unicode names them in every script
_MAYBE_VERSION = re.compile(r"[1-9]\d*\.\d*[1-9](0+)")  # as a number 3.10 is 3.1
_ASKS_FOR_VERSION = re.compile(
    r"\bversions?\b|\b(which|what)( \S+){0,3} (python|release|edition|section|chapter|clause|verse|rule)\b",
    re.IGNORECASE,
)


class Ballot(NamedTuple):
    choice: Hashable
    unit: str = ""  # of a number, such as "$"
    zeros: int = 0  # that end a number which may be a version


def ballot(vote: Any, *, keyed: bool, question: Any = "") -> Ballot | None:
    """What votes of one bloc have in common; None abstains.

    A key's value counts exactly. A bare answer counts as its number, or else as its text less what only dresses it.
    Where the question asks for a version, 3.10 is no number.
    """
    if is_missing(vote):
        return None
    if keyed and isinstance(vote, Number | tuple):
        return Ballot(shown_vote(vote, keyed=True))
    data = vote if isinstance(vote, str) else to_data(vote)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, sort_keys=True)
    if not keyed and isinstance(data, str):
        text = " ".join(_undressed("".join(map(_common_form, text))).casefold().split())
    if not keyed and (amount := read_amount(text)) and not amount.is_code:
        doubtful = _MAYBE_VERSION.fullmatch(text)
        if not (doubtful and _ASKS_FOR_VERSION.search(to_text(question))):
            return Ballot(amount.number, amount.unit, len(doubtful[1]) if doubtful else 0)
    return Ballot(unicodedata.normalize("NFC", text))


def blocs(ballots: Sequence[Ballot | None]) -> list[list[int]]:
    """The positions of each bloc's voters. The winner is first: the largest, and of equals the earliest."""
    units: dict[Hashable, set[str]] = {}
    for each in ballots:
        if each and each.unit:
            units.setdefault(each.choice, set()).add(each.unit)
    found: dict[Hashable, list[int]] = {}
    for position, each in enumerate(ballots):
        if each:
            # "18" votes with "$18", unless there is also "€18", which it could mean as well.
            is_disputed = len(units.get(each.choice, ())) > 1
            found.setdefault((each.choice, each.unit * is_disputed), []).append(position)
    return [_led_by_most(bloc, ballots) for bloc in sorted(found.values(), key=len, reverse=True)]


def _led_by_most(bloc: list[int], ballots: Sequence[Any]) -> list[int]:
    """Of 3.1, 3.10 and 3.10, the second speaks for all, which is right for numbers and for versions."""
    if not any(ballots[voter].zeros for voter in bloc):
        return bloc
    counts = Counter(ballots[voter].zeros for voter in bloc)
    return sorted(bloc, key=lambda voter: -counts[ballots[voter].zeros])


def shown_vote(vote: Any, *, keyed: bool) -> Hashable:
    """The vote as `result.votes` lists it."""
    if isinstance(vote, str):
        return vote if keyed else vote.strip()
    if isinstance(vote, tuple):
        return tuple(None if part is None else shown_vote(part, keyed=True) for part in vote)
    return vote if isinstance(vote, Number) else to_text(vote)


def _common_form(character: str) -> str:
    """Only widths, digits and typography are folded. All of NFKC would make 10² the same as 102."""
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if unicodedata.category(character) == "Cf" and character not in "\u200c\u200d":  # these two spell words
        return ""
    sized = unicodedata.decomposition(character).startswith(("<wide>", "<narrow>"))
    return unicodedata.normalize("NFKC", character) if sized else _TYPED.get(character, character)


def _undressed(text: str) -> str:
    """Without closing stops and enclosing quotes or emphasis."""
    start, end = 0, len(text)
    while end - start > 1:
        first, last = text[start], text[end - 1]
        if first.isspace():
            start += 1
        elif end - start > 2 and first + last in _PAIRS:
            start, end = start + 1, end - 1
        elif last.isspace() or _closes(last, after=text[end - 2]):
            end -= 1
        else:
            break
    return text[start:end]


def _closes(mark: str, *, after: str) -> bool:
    if mark == "!":
        return not after.isdigit()  # 5! is not 5
    return unicodedata.category(mark) == "Po" and unicodedata.name(mark, "").endswith(_STOPS)
