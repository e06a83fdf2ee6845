"""When two votes are the same vote."""

import json
import unicodedata
from collections.abc import Hashable
from numbers import Number
from typing import Any

from agentlab.record.tables import is_missing
from agentlab.record.text import to_data, to_text

_PAIRS = ("**", "``", '""', "''", "“”", "„“", "«»", "»«", "「」", "『』", "《》", "【】", "¡!")
_TYPED = {"’": "'", "‘": "'", "−": "-"}
_STOPS = ("FULL STOP", "DANDA")  # as Unicode names them in every script


def ballot(vote: Any, *, keyed: bool) -> Hashable | None:
    """What votes of one bloc have in common; None abstains.

    A key's value counts exactly. A bare answer counts as its text, less what only dresses it.
    """
    if is_missing(vote):
        return None
    if keyed and isinstance(vote, Number | tuple):
        return shown_vote(vote, keyed=True)
    if isinstance(vote, float) and vote.is_integer():
        vote = int(vote)
    data = vote if isinstance(vote, str) else to_data(vote)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, sort_keys=True)
    if not keyed and isinstance(data, str):
        text = " ".join(_undressed("".join(map(_common_form, text))).casefold().split())
    return unicodedata.normalize("NFC", text)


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
