"""The one reader of what a model chose: constrain it, read it tolerantly, and ask once more."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from agentlab.agents.prompts import as_content, from_content, joined
from agentlab.core.errors import DecisionError
from agentlab.models.base import Message, Request
from agentlab.models.client import ask
from agentlab.models.failures import EmptyReplyError
from agentlab.models.thinking import split_thinking
from agentlab.record.text import clip

T = TypeVar("T")

_DECORATION = "*_`'\"[](){}<>.,:;!"  # of ASCII; "#" and "+" belong to names such as C#
_NOBODY = re.compile(
    r"(none|nobody|no one|neither|null|n/a|no (option|route|agent|choice|match))"
    r"($| of\b| fits?\b| appl| match|\s*[.,;:(–—])"
    r"|(无|没有|都不是|都不[适符]合|なし|該当なし|없음|keine[rs]?|aucune?|ningun[oa]|nenhuma?|никто)$"
)
_CHOICE_KEYS = ("choice", "route", "agent", "label", "name", "next", "speaker", "worker", "verdict", "answer")
NEGATIONS = r"not|no|non|never|nor|cannot|nicht|kein\w*|pas|não|niet|не|ليس|không"
_NEGATION = re.compile(
    rf"((\b({NEGATIONS}|unrelated|without|except|anything but|instead of|(rather|other) than)|n['’]t)\b"
    r"|[不没沒无無]|非(?!常)|(?<!特)别|ไม่)((?! but | so |而是)[^.,;:!?。、])*$|\bnot: $"
)
_NEGATION_AFTER = re.compile(
    r"[^.,;:!?。、]{0,8}?(では?な|ではあり|じゃな|无关|無關|아니|아닙|नहीं|değil)"
    r"| (is|does|would)( not|n['’]t)\b|[:?] no($|[.,;!]| \w+:)"
)
_SECOND_THOUGHT = re.compile(
    r"^\W*(wait|actually|correction|on second thought)\b", re.IGNORECASE | re.MULTILINE
)
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul join a word to its neighbours or its particles.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_JSON_START = re.compile(r'[{\[]\s*["{\[]')
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]]')
_SCRATCHPAD = re.compile(
    r"""(?P<opening>[^{\["`<]{1,200}[.!\n])?\s*<(?P<tag>thinking|thought|reasoning|scratchpad|analysis)>"""
    r"(?! (tags?|is|and)\b).*?(</(?P=tag)>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_ABSTENTION = (
    r"""(ignore\\?_message|(?-i:IGNORE MESSAGE))(?![^\W_])(?![*_`'"”]* (is|means|tells|signals|marks)\b)"""
)
_MOST_JSON_STARTS = 200
_LONGEST_PROSE = 20_000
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


def _fold(text: str) -> str:
    return " ".join(re.sub(r"\\?[_-]", " ", unicodedata.normalize("NFKC", text).casefold()).split())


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


def exact_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that the text is, give or take case, spelling of spaces and decoration."""
    forms: list[Callable[[str], str]] = [
        str.strip,
        undecorated,
        lambda each: undecorated(each).casefold(),
        lambda each: undecorated(_fold(each)),
    ]
    for form in forms:
        wanted = form(text)
        found = [choice for choice in choices if form(choice) == wanted != ""]
        if len(found) == 1:
            return found[0]
    return None


def _continues(word: str, neighbour: str) -> bool:
    """Whether the character beside a word makes it part of a longer one."""
    if not neighbour or (_UNSPACED.match(neighbour) and not (len(word) == 1 and _UNSPACED.match(word))):
        return False
    return neighbour == "_" or unicodedata.category(neighbour)[0] in "LMN"


def _mentions(text: str, choices: Sequence[str]) -> set[str]:
    folded, spans = _fold(text), []
    for choice in choices:
        # Prose is full of "a" and "I", so a single letter counts only in its own case.
        haystack, needle = (text, choice) if len(choice) == 1 else (folded, _fold(choice))
        for found in re.finditer(rf"{re.escape(needle)}(?![+#])", haystack) if needle else ():
            start, end = found.span()
            before = haystack[max(start - 60, 0) : start]
            if not (_continues(needle, before[-1:]) or _continues(needle, haystack[end : end + 1])):
                spans.append(
                    (start, end, choice, _NEGATION.search(before) or _NEGATION_AFTER.match(haystack, end))
                )
    return {
        choice
        for start, end, choice, negated in spans
        if not negated and not any(a <= start and end <= b and b - a > end - start for a, b, *_ in spans)
    }


def _is_sentence(text: str, choices: Sequence[str]) -> bool:
    """One word that is no label, such as "billing_dispute", is another label."""
    if len(text.split()) > 1:
        return True
    return bool(_UNSPACED.search(text)) and any(
        len(text) > len(choice) + 2 for choice in choices if _fold(choice) in _fold(text)
    )


def _choice_field(value: dict[str, Any]) -> str | None:
    fields = {key.lower(): field for key, field in value.items() if not isinstance(field, dict)}
    keys = [key for key in _CHOICE_KEYS if key in fields] or (list(fields) if len(value) == 1 else [])
    return str(fields[keys[0]]) if keys else None


def read_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The choice that a reply means, or None for "nobody fits". Raises UnreadableError."""
    text = answer_of(reply)
    named = dict.fromkeys(field for value in json_values(text) if (field := _choice_field(value)) is not None)
    if named:
        text = " or ".join(named)
    first_line = "" if _SECOND_THOUGHT.search(text) else text.partition("\n")[0]
    heading, _, rest = first_line.replace("：", ":").partition(":")
    for part in (text, first_line, "" if _NEGATION.search(_fold(heading)) else rest):
        if (choice := exact_choice(part, choices)) is not None:
            return choice
        if _NOBODY.match(undecorated(_fold(part))):
            return None
    mentioned = (
        _mentions(text, choices) if len(text) <= _LONGEST_PROSE and _is_sentence(text, choices) else set()
    )
    if len(mentioned) != 1:
        raise UnreadableError(f"Name exactly one of: {', '.join(choices)}.")
    return mentioned.pop()


def _as_written(name: str) -> str:
    """A pattern for a speaker's name, as in "@Ann" or "Ann (assistant)"."""
    return "@?" + r"\s+".join(map(re.escape, name.split())) + r"(?: \([\w ]{1,30}\))?"


def without_label(reply: str, name: str) -> str:
    """A reply less its speaker's own name in front, which models copy from the labels of a conversation."""
    own = _as_written(name)
    label = (
        rf"\s*(?:#+ )?(?:(\*\*|__|\*|)(?:{own}|\[{own}\])(?:\1 ?[:：]|[:：]\1)(?![:/])|\[{own}\](?=\s))\s*"
    )
    found = re.match(f"(?:{label})+", reply, re.IGNORECASE)
    return reply[found.end() :] if found else reply


def is_abstention(reply: Any, name: str = "assistant") -> bool:
    """`name` is the speaker's, which may stand in front, as may a label such as "Reply:"."""
    label = rf"(?:{_as_written(name)}(?: says)?|[^\W_]+(?=[*_\]]*[:：]))"
    opening = rf"[\W_]{{0,40}}(?:{label}[\W_]{{1,10}}){{0,3}}{_ABSTENTION}"
    return isinstance(reply, str) and bool(re.match(opening, answer_of(reply), re.IGNORECASE))


def can_read(read: Callable[[T], object], reply: T) -> bool:
    try:
        read(reply)
    except UnreadableError:
        return False
    return True


def with_complaint(messages: list[Message], reply: str, complaint: Exception) -> list[Message]:
    correction = f"That reply could not be used. {complaint}"
    if not reply.strip():  # providers refuse an empty assistant turn
        content = as_content(joined("\n\n", [from_content(messages[-1]["content"]), str(complaint)]))
        return [*messages[:-1], {**messages[-1], "content": content}]
    return [*messages, {"role": "assistant", "content": reply}, {"role": "user", "content": correction}]


async def ask_and_read(
    model: Any,
    options: Mapping[str, Any],
    messages: list[Message],
    schema: dict[str, Any],
    read: Callable[[str], T],
    narrow_schema: dict[str, Any] | None = None,
    *,
    is_needed: bool = True,
) -> T:
    """`is_needed`: the run fails without it, so a cached last try that cannot be read is asked anew."""
    for last_try in (False, True):
        try:
            request = Request(messages, dict(options), schema=schema, narrow_schema=narrow_schema)
            accept = (lambda cached: can_read(read, cached.text)) if last_try and is_needed else None
            reply = (await ask(model, request, stream=False, accept=accept)).text
        except EmptyReplyError:
            reply = ""
        try:
            return read(reply)
        except UnreadableError as complaint:
            if last_try:
                raise DecisionError(
                    f"The model's reply could not be read, even after asking again: {clip(reply, 200)!r}. "
                    f"It was told: {complaint} Try clearer descriptions or a stronger model."
                ) from None
            messages = with_complaint(messages, reply, complaint)
    raise AssertionError


def closed_object(**properties: Any) -> dict[str, Any]:
    """A JSON schema in the form that providers can enforce strictly."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
