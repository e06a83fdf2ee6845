"""What every reader starts from: a reply's answer, less its reasoning and decoration, and the JSON in it."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from agentlab.models.thinking import split_thinking

T = TypeVar("T")

_DECORATION = "*_`'\"[](){}<>.,:;!"  # of ASCII; "#" and "+" belong to names such as C#
_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL)
_JSON_START = re.compile(r'[{\[]\s*["{\[]')
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]]')
_SCRATCHPAD = re.compile(
    r"""(?P<opening>[^{\["`<]{1,200}[.!\n])?\s*<(?P<tag>thinking|thought|reasoning|scratchpad|analysis)>"""
    r"(?! (tags?|is|and)\b).*?(</(?P=tag)>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_MOST_JSON_STARTS = 200
BROKEN: Any = object()


class UnreadableError(ValueError):
    """Its message tells the model what was wrong."""


def answer_of(reply: str) -> str:
    """The reply less the reasoning that it opens with, in which drafts and doubts stand."""
    text = split_thinking(reply)[0]
    if scratchpad := _SCRATCHPAD.match(text):
        text = f"{scratchpad['opening'] or ''}\n{text[scratchpad.end() :]}"
    return text.strip()


def json_spans(reply: str, opening: str = "{") -> Iterator[tuple[int, int, Any]]:
    """The start, end and value of each piece of JSON in a reply. The value is BROKEN if it does not parse."""
    decoder, position = json.JSONDecoder(strict=False), 0
    opener = re.compile(f"[{re.escape(opening)}]")
    for _ in range(_MOST_JSON_STARTS):
        if not (found := opener.search(reply, position)):
            return
        start = found.start()
        try:
            value, position = decoder.raw_decode(reply, start)
        except (ValueError, RecursionError):
            value, position = BROKEN, _end_of_broken(reply, start)
        if position > start + 1:
            yield start, position, value


def json_values(reply: str, opening: str = "{") -> Iterator[Any]:
    """The JSON values in a reply, whatever prose or fences surround them."""
    return (value for _, _, value in json_spans(reply, opening) if value is not BROKEN)


def _end_of_broken(reply: str, start: int) -> int:
    """Where to look next. A whole value inside broken JSON is a fragment, and no answer."""
    if not _JSON_START.match(reply, start):
        return start + 1
    depth = 0
    for token in _BRACKETS.finditer(reply, start):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth == 0:
            return token.end()
    return len(reply)


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[1] if fenced else text).strip()


def undecorated(text: str) -> str:
    """The text less the spaces, quotes, emphasis, punctuation and invisible marks around it, in any script."""
    marks = (
        each
        for each in set(text)
        if each.isspace()
        or each in _DECORATION
        or (not each.isascii() and unicodedata.category(each).startswith(("P", "Cf")))
    )
    return text.strip("".join(marks))


def can_read(read: Callable[[T], object], reply: T) -> bool:
    try:
        read(reply)
    except UnreadableError:
        return False
    return True
