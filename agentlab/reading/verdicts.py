"""The one reader of a judge's verdict or mark. It takes only what is unmistakable, and never interprets prose."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Self

from agentlab.reading.replies import UnreadableError, answer_of, unfenced
from agentlab.record.text import to_text


def _words(yes: str, no: str) -> dict[str, bool]:
    return dict.fromkeys(yes.split(", "), True) | dict.fromkeys(no.split(", "), False)


# An answer means nothing without its question, while a grade says by itself how the work fared.
_ANSWERS = _words(
    yes="yes, true, ja, oui, sí, sì, sim, да, 是, 是的, 对, はい, 네, 예",
    no="no, false, nein, non, não, нет, 否, 不, 不是, 不对, いいえ, 아니요",
)
_GRADES = _words(
    yes="correct, pass, passed, accept, accepted, approve, approved, lgtm, looks good, no changes needed, "
    "nothing needs to change, 正确, 通过",
    no="incorrect, not correct, wrong, fail, failed, reject, rejected, not approved, 不正确, 错误, 不通过",
)
_VERDICTS = _ANSWERS | _GRADES
_ANY_VERDICT = re.compile(rf"\b(?:{'|'.join(_VERDICTS)})\b")

# What a verdict or a mark is called, as a field of JSON or as the label of a line.
_VERDICT_NAMES = ("verdict", "decision", "conclusion", "judgment", "judgement", "grade")
_MARK_NAMES = ("score", "rating", "grade", "mark", "verdict")
_QUESTIONS = ("correct", "is_correct", "approved", "passed", "pass", "accept", "accepted")
_NAMES = (*_VERDICT_NAMES, *_MARK_NAMES, *_QUESTIONS)
# These may hold something else, such as the answer that was judged, so they count only when alone.
_VAGUE_NAMES = ("answer", "result", "choice", "status", "overall")

_LABELLED = re.compile(r"(?:my )?(?:final |overall )?(?P<name>\w+)(?: \([^()]*\))? ?[:=] ?(?P<value>.+)")
_REASONS = re.compile(r"(?:reason|reasons|reasoning|explanation|rationale|justification|feedback) ?:")
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_MARK = re.compile(
    rf"(?P<mark>-?{_NUMBER})(?: ?(?:/|out of) ?(?P<scale>{_NUMBER})| ?(?P<percent>%|percent))?"
)
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=。)(?=.)")


class Mark(float):
    """A judge's number. One that came with its scale, as "8/10" does, is the share of it."""

    out_of: float | None = None

    @classmethod
    def share(cls, mark: float, out_of: float) -> Self:
        share = cls(mark / out_of)
        share.out_of = out_of
        return share


def read_verdict(reply: Any, *, graded: bool = True) -> bool:
    """The yes or no of a text or a typed output. Raises UnreadableError for anything less than plain.

    graded: it judges a piece of work. Otherwise it answers some question, as `{"is_spam": true}` does.
    """
    return bool(_the_one([each for each in _stated(reply, graded) if isinstance(each, bool)]))


def read_mark(reply: Any) -> float:
    """A `Mark`, or else 1.0 or 0.0 for a verdict. Raises UnreadableError."""
    stated = _stated(reply, graded=True)
    marks = [each for each in stated if isinstance(each, Mark)]
    verdicts = [each for each in stated if isinstance(each, bool)]
    if not marks:
        return float(_the_one(verdicts))
    mark: Mark = _the_one(marks)
    if verdicts and (mark.out_of or mark <= 1) and _the_one(verdicts) != (mark >= 0.5):
        raise UnreadableError("The verdict and the mark disagree.")
    return mark


def _the_one(stated: list[Any]) -> Any:
    if len(set(stated)) != 1:
        raise UnreadableError("It holds several verdicts." if stated else "It holds no plain verdict.")
    return stated[0]


def _stated(reply: Any, graded: bool) -> list[bool | Mark]:
    text = answer_of(to_text(reply))
    reasons, fence, block = text.partition("```json")
    try:
        fields = json.loads(unfenced(fence + block if fence and not _states_any(reasons) else text))
    except (ValueError, RecursionError):
        fields = None
    found = _in_fields(fields, graded) if isinstance(fields, dict) else _in_text(text, graded)
    # One part that is no plain verdict, such as "partly", puts the others in doubt.
    return [] if None in (stated := list(found)) else [each for each in stated if each is not None]


def _in_fields(fields: dict[str, Any], graded: bool) -> list[bool | Mark | None]:
    fields = {name.lower(): value for name, value in fields.items()}
    names = [name for name in fields if name in _NAMES]
    if not names and not graded:
        names = [name for name, value in fields.items() if isinstance(value, bool)]
    if not names and len(fields) == 1:
        names = [name for name in fields if name in _VAGUE_NAMES]
    stated = [_named(name, _plain(to_text(fields[name]))) for name in names]
    # Beside `"correct": true`, a field such as "conclusion" holds the reasons.
    is_typed = any(isinstance(fields[name], int | float) for name in names)
    return [each for each in stated if each is not None or not is_typed]


def _in_text(text: str, graded: bool) -> Iterator[bool | Mark | None]:
    lines = [line for line in map(_plain, text.splitlines()) if line]
    if len(lines) > 1 and lines[-2].removesuffix(":") in _NAMES:  # a heading, with the verdict below it
        lines[-2:] = [f"{lines[-2].removesuffix(':')}: {lines[-1]}"]
    if not lines:
        return
    if len(lines) == 1:
        alone = _LABELLED.fullmatch(lines[0])
        if (
            bare := _value(alone["value"] if alone and alone["name"] in _VAGUE_NAMES else lines[0])
        ) is not None:
            yield bare
            return
    *before, last = [sentence for line in lines for sentence in _SENTENCE_END.split(line)]
    opens = len(lines) > 1 and _label(lines[0]) and _REASONS.match(lines[1])
    is_quoted = sum(map(last.count, "\"“”'")) % 2 or (before and before[-1].endswith(":"))
    closes = not (is_quoted or (before and before[-1].endswith("?") and not _label(last)))
    if opens or (closes and _label(last)):
        for sentence in (*before, last):
            if label := _label(sentence):
                yield _named(label["name"], label["value"])
            elif (word := _VERDICTS.get(_undressed(sentence))) is not None:
                yield word
    elif graded and closes and not _ANY_VERDICT.search(" ".join(before)):
        yield _GRADES.get(last.rstrip(".!。"))


def _states_any(reasons: str) -> bool:
    """Whether the words before a block of JSON could be a verdict of their own, or introduce a quotation."""
    return reasons.rstrip().endswith(":") or bool(_ANY_VERDICT.search(_plain(reasons)))


def _label(line: str) -> re.Match[str] | None:
    found = _LABELLED.fullmatch(line)
    return found if found and found["name"] in _NAMES else None


def _named(name: str, text: str) -> bool | Mark | None:
    value = _value(text)
    if name in _QUESTIONS and isinstance(value, Mark):  # "Passed: 2" is a count
        return bool(value) if float(value) in (0, 1) and not value.out_of else None
    return value


def _value(text: str) -> bool | Mark | None:
    text = _undressed(text)
    if not (found := _MARK.fullmatch(text)):
        return _VERDICTS.get(text)
    mark, scale = float(found["mark"]), 100 if found["percent"] else found["scale"]
    if scale is None:
        return Mark(mark) if math.isfinite(mark) else None
    return Mark.share(mark, float(scale)) if 0 <= mark <= float(scale) != 0 else None


def _plain(line: str) -> str:
    """In lower case and without Markdown. A tag such as <score> becomes a label."""
    line = re.sub(r"<(\w+)>([^<]*)</\1>", r"\1: \2", unicodedata.normalize("NFKC", line).casefold())
    return " ".join(re.sub(r"[*`#\ufeff\u200b]|\b_+|_+\b", "", line).split())


def _undressed(text: str) -> str:
    return text.lstrip(" \"'“„«「[(✅❌").rstrip(" \"'”“»」]).!。✅❌")
