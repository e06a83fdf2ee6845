"""Reading what a judge's reply is worth: a mark such as "8/10", or else a verdict."""

import math
import re
import unicodedata
from typing import Any

from agentlab.reading.replies import UnreadableError, answer_of, json_spans
from agentlab.reading.verdicts import read_verdict
from agentlab.record.text import clip

_FIELDS = ("score", "rating", "grade", "mark", "correct")
_NUMBERS = "zero one two three four five six seven eight nine ten".split()  # noqa: SIM905
_WORD, _UNIT = f"(?:{'|'.join(_NUMBERS)})", "(?: (?:stars?|points?|marks?))?"
# Each rewrites some spellings as the one that `_MARK` reads.
_SPELLINGS: tuple[tuple[str, Any], ...] = (
    (r"<(score|rating|grade)>", r"\1: "),
    (r"[*_`#\"“”]|\[\[|\]\]|</\w+>", ""),
    (
        rf"\b{_WORD}(?={_UNIT} out of )|(?<= out of ){_WORD}\b",
        lambda word: str(_NUMBERS.index(word[0].lower())),
    ),
    (r"(?<=\d),(?=\d *(?:/|out of))", "."),
    (rf"(?<=\d){_UNIT} *\((?:out )?of (\d+)\)", r"/\1"),
    (rf"(?<=\d){_UNIT} *(?:[/⁄]|(?:out )?of|on a scale (?:of|from)(?: [01] ?(?:to|-))?) *(?=\d)", "/"),
    (r"(?<=\d) *(?:%|per ?cent\b)", "%"),
)
_MARK = rf"(?P<mark>-?(?:\d+(?:\.\d+)?|\.\d+))(?:/(?P<scale>\d+(?:\.\d+)?)|(?P<percent>%))?{_UNIT}"
# What follows a mark does not make it a count, a range or a date.
_END = (
    r"(?= *(?:$|[.,;:!)](?!\d)|[-–—(] *[^\d\s]|(?:because|since|as|for|on|overall)\b)"
    r"| +(?-i:[A-Z][a-z]|[☀-➿🌀-🫿]))"
)
_NOUN = "(?:score|rating|grade|verdict|mark(?=:))"
_IT = r"(?:it|this|that|th(?:e|is) (?:answer|response|reply))"
# A number is a mark only where it is called one or stands alone: "the answer 3/4 is wrong" has none.
_CALLED_A_MARK = re.compile(
    rf"\b(?:(?P<final>overall|(?:final|overall|total) {_NOUN})|{_NOUN}(?: *\([^()]{{1,20}}\))?"
    rf"|(?:rate|give|score|grade|award) {_IT}"
    rf"|(?P<loose>i(?:['’]d| would)? (?:say|give)|scores|deserves|earns|{_IT}(?: is|['’]s)(?= an? )))"
    rf"(?: +(?:is|of|as|an?|solid))*(?:[\s:=]|[,–—-] )*{_MARK}{_END}",
    re.IGNORECASE | re.MULTILINE,
)
_STANDING_ALONE = re.compile(rf"(?:^|(?<=[.!] ))\(?{_MARK}{_END}\)?", re.IGNORECASE | re.MULTILINE)
_WITHHELD = re.compile(r"(?:\b(?:not|never|cannot|if)|n['’]t)\b[^.,;:!?\n]*$", re.IGNORECASE)


class Share(float):
    """A mark that came with its scale, as "8/10" does."""


def as_number(value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise TypeError(f"A score must be True, False or a finite number, not {clip(repr(value), 80)}.")
    return float(value)


def read_mark(reply: str) -> float:
    """Raises UnreadableError where the reply leaves a doubt."""
    text, marks, rest, position = answer_of(reply), [], "", 0
    for start, end, fields in json_spans(text):
        if isinstance(fields, dict) and (mark := _in_fields(fields)) is not None:
            marks.append(mark)
            rest, position = f"{rest}{text[position:start]}\n", end
    prose = rest + text[position:]
    marks += _in_prose(_respelled(prose))
    if not marks:
        return float(read_verdict(text))
    mark = marks[-1]
    # Two marks, or words against the mark: one may be quoted from the answer, and nothing says which.
    if len(set(marks)) > 1 or _contradicts(prose, mark):
        raise UnreadableError
    return mark


def _respelled(text: str) -> str:
    text = re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFKC", text))
    for spelling, common in _SPELLINGS:
        text = re.sub(spelling, common, text, flags=re.IGNORECASE)
    return text.strip()


def _in_fields(fields: dict[str, Any]) -> float | None:
    fields = {name.lower(): value for name, value in fields.items()}
    for value in map(fields.get, _FIELDS):
        if isinstance(value, int | float):
            return as_number(value)
        if isinstance(value, str) and (found := _STANDING_ALONE.fullmatch(_respelled(value))):
            return _value(found)
    return None


def _in_prose(prose: str) -> list[float]:
    if whole := _STANDING_ALONE.fullmatch(prose.removesuffix(".")):
        return [_value(whole)]
    called = [
        found
        for found in _CALLED_A_MARK.finditer(prose)
        # "It scores 12" may be about the answer's sum, and "I would not give it 10/10" gives no mark.
        if (found["scale"] or not found["loose"])
        and not _WITHHELD.search(prose[max(found.start() - 80, 0) : found.start()])
    ]
    # In "The total score is 45, so it is correct", the number may be the question's own.
    if any(not (found["scale"] or ":" in found[0]) for found in called) and _verdict(prose) is not None:
        raise UnreadableError
    # Without a scale, a number that opens a line may be that of a list's item. After a colon it is a quotation.
    alone = [
        found
        for found in _STANDING_ALONE.finditer(prose)
        if found["scale"] and not prose[: found.start()].rstrip().endswith(":")
    ]
    return [_value(found) for found in [each for each in called if each["final"]] or called or alone]


def _value(found: re.Match[str]) -> float:
    mark, scale = float(found["mark"]), 100 if found["percent"] else found["scale"]
    if scale is None:
        return mark
    if not 0 <= mark <= float(scale) != 0:
        raise UnreadableError
    return Share(mark / float(scale))


def _verdict(prose: str) -> bool | None:
    try:
        return read_verdict(prose)
    except UnreadableError:
        return None


def _contradicts(prose: str, mark: float) -> bool:
    if (right := _verdict(prose)) is None:
        return False
    if isinstance(mark, Share):
        return mark < 0.5 if right else mark > 0.5
    return mark == (0 if right else 1)
