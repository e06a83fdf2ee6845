"""Keeps a reasoning model's <think> block apart from its answer."""

import re

from agentlab.models.base import OnText

_OPEN, _CLOSE = "<think>", "</think>"
_ABOUT_THE_TAG = re.compile(r"[,:]| (is an?|is the|and|or|tags?|blocks?|opens|marks|starts|begins)\W")
# What follows a tag that is part of a sentence or of code: punctuation, closing markup, or a word in lower case.
_SENTENCE_GOES_ON = re.compile(r"""[.,;:)。，、：」）]|\*+(?:[\s.,]|$)|</|['"][,)\]]| [a-z]+ """)
_QUOTED_CLOSE = re.compile(rf"""[`'"“(]{_CLOSE}[`'"”)]""")


def split_thinking(text: str) -> tuple[str, str]:
    """(answer, thinking). Some chat templates open the block themselves, so the reply only closes it."""
    if "think>" not in text:
        return text, ""
    body = text.lstrip()
    if not body.startswith(_OPEN):
        before, closed, after = body.partition(_CLOSE)
        if not (closed and _ends_a_block(before, after)):
            return text, ""
    elif _ABOUT_THE_TAG.match(body, len(_OPEN)):
        return text, ""
    else:
        before, after = _block(body.removeprefix(_OPEN))
        if before in ("", "...", "…") and _SENTENCE_GOES_ON.match(after):  # "<think>...</think> wraps it"
            return text, ""
    thoughts = [before.strip()]
    while (after := after.lstrip()).startswith(_OPEN) and not _ABOUT_THE_TAG.match(after, len(_OPEN)):
        before, after = _block(after.removeprefix(_OPEN))
        thoughts.append(before.strip())
    return after, "\n".join(thoughts).strip()


def _block(text: str) -> tuple[str, str]:
    """What stands before and after the closing tag. The thinking itself may quote that tag."""
    end = text.find(_CLOSE)
    while end > 0 and _QUOTED_CLOSE.match(text, end - 1):
        end = text.find(_CLOSE, end + 1)
    return (text, "") if end < 0 else (text[:end], text[end + len(_CLOSE) :])


def _ends_a_block(before: str, after: str) -> bool:
    """A closing tag with no opening one is only mentioned if it stands in code, in quotes or as a word."""
    line = before.rpartition("\n")[2]
    quoted = (
        before.count("```") % 2 or line.count("`") % 2 or line.count('"') % 2 or line.endswith(tuple("'“(="))
    )
    # After a full stop and a space, the thinking has ended.
    as_word = line.endswith(" ") and line.rstrip()[-1:] not in ".!?"
    # Scripts without spaces put a letter on either side of it.
    amid_letters = all(each.isalpha() and not each.isascii() for each in (before[-1:], after[:1]))
    announced = before.rstrip().endswith((":", "："))
    mentioned = quoted or as_word or amid_letters or announced or _SENTENCE_GOES_ON.match(after)
    return not (_OPEN in before or mentioned)


class AnswerStream:
    """Passes streamed text on, less a leading think block."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._held: str | None = ""

    def __call__(self, piece: str) -> None:
        if self._held is not None:
            self._held += piece
            piece = split_thinking(self._held)[0]
            if _OPEN.startswith(piece.lstrip()):
                return
            self._held = None
        self._on_text(piece)
