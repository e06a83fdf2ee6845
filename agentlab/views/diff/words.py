"""Which words of a text changed."""

import re
from difflib import SequenceMatcher
from typing import Literal

from agentlab.views.words.wording import shorten

Piece = tuple[Literal["same", "removed", "added"], str]

# A word with the space after it. Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"(?:[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S)|\s+")
_MOST_WORDS = 1500  # to match one by one, which takes the square of their number in time
_ALIKE = 0.4  # below this share of common text, the few words that match are chance
_CONTEXT = 60  # characters beside a change


def changed_words(old: str, new: str, length: int) -> list[Piece]:
    """Both texts as one, in about `length` characters. Long stretches that stayed the same are left out."""
    a, b = _WORD.findall(old), _WORD.findall(new)
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    pieces: list[Piece] = [
        ("same", "".join(a[:head])),
        *_matched(a[head : len(a) - tail], b[head : len(b) - tail]),
        ("same", "".join(a[len(a) - tail :])),
    ]
    shown: list[Piece] = []
    room = length
    for kind, text in pieces:
        if room <= 0:
            return [*shown, ("same", " … and more")]
        if text:
            shown.append((kind, _abridged(text) if kind == "same" else shorten(text, length // 2)))
            room -= len(shown[-1][1])
    return shown


def _shared_start(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _matched(a: list[str], b: list[str]) -> list[Piece]:
    whole: list[Piece] = [("removed", "".join(a)), ("added", "".join(b))]
    if max(len(a), len(b)) > 2 * _MOST_WORDS:  # spaces count as words here
        return whole
    pieces: list[Piece] = []
    for how, i, j, k, m in SequenceMatcher(str.isspace, a, b, autojunk=False).get_opcodes():
        old, new = "".join(a[i:j]), "".join(b[k:m])
        pieces += [("same", old)] if how == "equal" else [("removed", old), ("added", new)]
    common = sum(len(text) for kind, text in pieces if kind == "same")
    return pieces if common >= _ALIKE * min(len(text) for _, text in whole) else whole


def _abridged(text: str) -> str:
    return text if len(text) <= 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
