"""The one reader of what a model chose: constrain it, read it tolerantly, and ask once more."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from agentlab.agents.prompts import as_content, from_content
from agentlab.core.errors import DecisionError
from agentlab.models.base import Message, Request
from agentlab.models.client import ask
from agentlab.models.failures import EmptyReplyError
from agentlab.models.thinking import split_thinking
from agentlab.record.files import with_files
from agentlab.record.text import clip

T = TypeVar("T")

_DECORATION = " \t\r\n*_`'\"“”‘’[](){}<>.,:;!"
_NOBODY = re.compile(
    r"(none|nobody|no one|neither|null|n/a|no (option|route|agent|choice|match))"
    r"($| of\b| fits?\b| appl| match|\s*[.,;:(–—])"
)
_CHOICE_KEYS = ("choice", "route", "agent", "label", "name", "next", "speaker", "worker", "verdict", "answer")
_NEGATION = re.compile(
    r"(\b(not|no|non|never|nor|cannot|unrelated|without)|n['’]t)\b((?! but | so )[^.,;:!?])*$"
)
_JSON_START = re.compile(r'[{\[]\s*["{\[]')
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]]')
_ABSTENTION = re.compile(r"""[\s*_`'"“”\[(<]*ignore\\?_message(?![^\W_])""", re.IGNORECASE)
_MOST_JSON_STARTS = 200


class UnreadableError(ValueError):
    """Its message tells the model what was wrong."""


def json_values(reply: str, opening: str = "{") -> Iterator[Any]:
    """The JSON values in a reply, whatever prose or fences surround them."""
    decoder, position = json.JSONDecoder(strict=False), 0
    opener = re.compile(f"[{re.escape(opening)}]")
    for _ in range(_MOST_JSON_STARTS):
        start = opener.search(reply, position)
        if start is None:
            return
        try:
            value, position = decoder.raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            position = _end_of_broken(reply, start.start())
        else:
            yield value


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


def exact_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that the text is, give or take case, spelling of spaces and decoration."""
    forms: list[Callable[[str], str]] = [
        str.strip,
        lambda each: each.strip(_DECORATION),
        lambda each: each.strip(_DECORATION).casefold(),
        lambda each: _fold(each).strip(_DECORATION),
    ]
    for form in forms:
        found = [choice for choice in choices if form(choice) == form(text) != ""]
        if len(found) == 1:
            return found[0]
    return None


def _mentions(text: str, choices: Sequence[str]) -> set[str]:
    folded, spans = _fold(text), []
    for choice in choices:
        # Prose is full of "a" and "I", so a single letter counts only in its own case.
        haystack, needle = (text, choice) if len(choice) == 1 else (folded, _fold(choice))
        for found in re.finditer(rf"(?<!\w){re.escape(needle)}(?![\w+#])", haystack) if needle else ():
            spans.append(
                (found.start(), found.end(), choice, _NEGATION.search(haystack[: found.start()][-60:]))
            )
    return {
        choice
        for start, end, choice, negated in spans
        if not negated and not any(a <= start and end <= b and b - a > end - start for a, b, *_ in spans)
    }


def _choice_field(value: dict[str, Any]) -> str | None:
    fields = {key.lower(): field for key, field in value.items() if not isinstance(field, dict)}
    keys = [key for key in _CHOICE_KEYS if key in fields] or (list(fields) if len(value) == 1 else [])
    return str(fields[keys[0]]) if keys else None


def read_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The choice that a reply means, or None for "nobody fits". Raises UnreadableError."""
    text = split_thinking(reply)[0].strip()[:4000]
    named = dict.fromkeys(field for value in json_values(text) if (field := _choice_field(value)) is not None)
    if named:
        text = " or ".join(named)
    first_line = text.partition("\n")[0]
    for part in (text, first_line, first_line.partition(":")[2]):
        if (choice := exact_choice(part, choices)) is not None:
            return choice
        if _NOBODY.match(_fold(part).strip(_DECORATION)):
            return None
    # One word that is no label, such as "billing_dispute", is another label and not a sentence.
    mentioned = _mentions(text, choices) if len(text.split()) > 1 else set()
    if len(mentioned) != 1:
        raise UnreadableError(f"Name exactly one of: {', '.join(choices)}.")
    return mentioned.pop()


def is_abstention(reply: Any) -> bool:
    return isinstance(reply, str) and bool(_ABSTENTION.match(split_thinking(reply)[0]))


def with_complaint(messages: list[Message], reply: str, complaint: Exception) -> list[Message]:
    correction = f"That reply could not be used. {complaint}"
    if not reply.strip():  # providers refuse an empty assistant turn
        asked = from_content(messages[-1]["content"])
        content = as_content(with_files(f"{asked}\n\n{complaint}", asked))
        return [*messages[:-1], {**messages[-1], "content": content}]
    return [*messages, {"role": "assistant", "content": reply}, {"role": "user", "content": correction}]


async def ask_and_read(
    model: Any,
    options: Mapping[str, Any],
    messages: list[Message],
    schema: dict[str, Any],
    read: Callable[[str], T],
    narrow_schema: dict[str, Any] | None = None,
) -> T:
    for last_try in (False, True):
        try:
            request = Request(messages, dict(options), schema=schema, narrow_schema=narrow_schema)
            reply = (await ask(model, request, stream=False)).text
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
