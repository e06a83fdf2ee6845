"""The calls of one run, or of two runs in two columns, with the words in which they differ marked."""

from collections.abc import Sequence

from agentlab.record.calls import Call
from agentlab.record.comparison import compare
from agentlab.record.places import placed_calls
from agentlab.views.cards.markup import brief, dim, div, esc, mark
from agentlab.views.diff.words import changed_words
from agentlab.views.listing import is_listed
from agentlab.views.words.wording import count, shorten, shown_status

_LISTED = 30
_LENGTH = 1000  # characters of one call
# In one colour, since neither side is known to be the right one.
_MARKED = '<mark style="background:rgba(230,159,0,.3);color:inherit;border-radius:3px">{}</mark>'


def columns(*cells: str) -> str:
    """The style is inline, so that it outlasts the style sheet in a notebook that is not trusted."""
    inner = "".join(f'<div style="flex:1 1 0;min-width:0">{cell}</div>' for cell in cells)
    return f'<div style="display:flex;gap:1em;margin:.3em 0">{inner}</div>'


def texts_beside(texts: Sequence[str | None], length: int) -> list[str]:
    """None stands for a side that has no text."""
    if len(texts) < 2 or texts[0] is None or texts[1] is None or texts[0] == texts[1]:
        return [div(esc(shorten(text or "", length)), kind="words") for text in texts]
    pieces = changed_words(texts[0], texts[1], 2 * length)
    marked = [(kind, esc(text) if kind == "same" else _MARKED.format(esc(text))) for kind, text in pieces]
    return [
        div("".join(html for kind, html in marked if kind != other), kind="words")
        for other in ("added", "removed")
    ]


def calls_beside(roots: Sequence[Call | None]) -> str:
    """A line for each call, in which its partner in the other run stands beside it."""
    lines: list[Sequence[Call | None]]
    if len(roots) == 2 and roots[0] and roots[1]:
        lines = [(pair.a, pair.b) for pair in compare(roots[0], roots[1]).pairs]
    else:
        lines = [
            [each if root is own else None for root in roots] for own in roots if own for each in own.walk()
        ]
    lines = [calls for calls in lines if any(call and is_listed(call) for call in calls)]
    # Of many, those that differ are kept.
    kept = sorted(sorted(range(len(lines)), key=lambda at: len(set(map(_said, lines[at]))) == 1)[:_LISTED])
    names = {each.call: each.name for root in roots if root for each in placed_calls(root)}
    shown = []
    for calls in map(lines.__getitem__, kept):
        titles = [
            div(mark(shown_status(call)), f"<b>{brief(names[call])}</b>") if call else "" for call in calls
        ]
        texts = texts_beside(list(map(_said, calls)), _LENGTH)
        shown.append(columns(*(title + text for title, text in zip(titles, texts, strict=True))))
    more = len(lines) - len(kept)
    return "".join(shown) + div(dim(f"… and {count(more, 'more call')}" * bool(more)))


def _said(call: Call | None) -> str | None:
    return (call.error or call.output or "") if call else None
