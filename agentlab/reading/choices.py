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
# All that may stand beside a label in its clause. A word that is missing here costs one more request, where a
# doubt that was missing from a list of doubts would cost a wrong route.
_PLAIN_WORDS = re.compile(
    r"\b(i|we|d|ll|s|m|it|this|that|the|a|an|my|your|is|be|am|are|would|will|should|must|let|us|so|then|therefore"
    r"|thus|sure|ok|okay|clearly|definitely|obviously|probably|likely|think|believe|say|choose|chose|chosen|pick"
    r"|select|selected|recommend|suggest|use|ask|send|sent|sending|pass|forward|hand|give|assign|assigned|route"
    r"|routed|routing|go|goes|going|belongs|falls|fits|fit|match|matches|handle|handles|handled|classify|classified"
    r"|looks|sounds|seems|like|makes|case|to|for|with|by|about|under|in|as|of|over|here|one|best|better|most|right"
    r"|correct|appropriate|suitable|suited|relevant|final|next|answer|choice|decision|verdict|result|output|option"
    r"|category|label|class|classification|intent|topic|type|destination|name|agent|assistant|expert|specialist"
    r"|worker|speaker|speak|respond|reply|team|department|message|question|request|query|ticket|issue|problem"
    r"|matter|task|user|customer|related)\b"
    r"|这个|问题|非常|明显|应该|属于|选择|[交转发分]给|转[到交至]|[这我是选]|これは|です|입니다"
)
_CLAUSE_END = re.compile(r"[.,;:!。、(—–]| but | so | because | since |而是|ではなく|(?<=\?)")
_TAKEN_BACK = re.compile(
    r"\W*(but|though|although|however|yet|or|unless|if|maybe|perhaps|which|no|not|wrong)\b"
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


def _is_plain(words: str) -> bool:
    return not re.search(r"[^\W_]|\?", _PLAIN_WORDS.sub("", words))


def _is_stated(choice: str, text: str) -> bool:
    """Whether the clause that names the choice says nothing else, and what follows does not take it back."""
    text = text.replace("\n", ". ")
    haystack, needle = (text, choice) if len(choice) == 1 else (_fold(text), _fold(choice))
    marked = re.sub(rf"(?<![A-Za-z]){re.escape(needle)}(?![A-Za-z])", "\0", haystack)
    before, _, after = _fold(marked).partition("\0")
    rest = _CLAUSE_END.split(after, maxsplit=1)[0]
    # After a colon, the heading is part of the clause.
    lead = _CLAUSE_END.split(before.replace(":", " "))[-1]
    return _is_plain(f"{lead} {rest}") and not _TAKEN_BACK.match(after.removeprefix(rest))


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
    for part in (text, first_line, rest if _is_plain(_fold(heading)) else ""):
        if (choice := exact_choice(part, choices)) is not None:
            return choice
        if _NOBODY.match(undecorated(_fold(part))):
            return None
    mentioned = (
        _mentions(text, choices) if len(text) <= _LONGEST_PROSE and _is_sentence(text, choices) else set()
    )
    if len(mentioned) != 1 or not _is_stated(min(mentioned), text):
        raise UnreadableError(f"Name exactly one of: {', '.join(choices)}.")
    return mentioned.pop()
