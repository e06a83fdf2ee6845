"""Keeps a reasoning model's <think> block apart from its answer."""

from agentlab.models.base import OnText

_OPEN, _CLOSE = "<think>", "</think>"


def split_thinking(text: str) -> tuple[str, str]:
    """(answer, thinking). Some chat templates open the block themselves, so the reply only closes it."""
    if "think>" not in text:
        return text, ""
    before, closed, after = text.partition(_CLOSE)
    opens = before.lstrip().startswith(_OPEN)
    if not opens and (not closed or _OPEN in before):
        return text, ""  # it only talks about the tags
    thinking = before.lstrip().removeprefix(_OPEN).strip()
    answer, more = split_thinking(after) if after.lstrip().startswith(_OPEN) else (after, "")
    return answer.lstrip(), f"{thinking}\n{more}".strip()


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
