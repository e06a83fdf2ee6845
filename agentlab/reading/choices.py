"""Which of several labels a reply chose."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from agentlab.reading.replies import UnreadableError, answer_of, json_values, undecorated

_NOBODY = re.compile(
    r"(none|nobody|no one|neither|null|n/a|no (option|route|agent|choice|match))"
    r"($| of\b| fits?\b| appl| match|\s*[.,;:(–—])"
    r"|(无|没有|都不是|都不[适符]合|なし|該当なし|없음|keine[rs]?|aucune?|ningun[oa]|nenhuma?|никто)$"
)
_CHOICE_KEYS = ("choice", "route", "agent", "label", "name", "next", "speaker", "worker", "verdict", "answer")
_NEGATIONS = r"not|no|non|never|nor|cannot|nicht|kein\w*|pas|não|niet|не|ليس|không"
_NEGATION = re.compile(
    rf"((\b({_NEGATIONS}|unrelated|without|except|anything but|instead of|(rather|other) than)|n['’]t)\b"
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
_LONGEST_PROSE = 20_000


def _fold(text: str) -> str:
    return " ".join(re.sub(r"\\?[_-]", " ", unicodedata.normalize("NFKC", text).casefold()).split())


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
