"""A model's Markdown as HTML that can run nothing and load nothing."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from agentlab.views.cards.markup import esc, pre, size
from agentlab.views.words.wording import printable, shorten


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return re.match(r"(https?://|mailto:)", url, re.IGNORECASE) is not None


def _image_as_text(renderer: Any, tokens: Sequence[Token], at: int, *_: Any) -> str:
    return esc(f"![{tokens[at].content}]({tokens[at].attrGet('src')})")


_OPERATOR = re.compile(r"(?<=[\d)])\*{1,2}(?=\.?\d)|(?<=\d)\*(?=[($])")


def _operator_as_text(state: StateInline, silent: bool) -> bool:
    """As emphasis, the stars in 2*3*4 would vanish and leave 234."""
    found = _OPERATOR.match(state.src, state.pos, state.posMax)
    if found:
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return found is not None


_parser = _Parser("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_parser.disable("reference")  # it would swallow a reply's "[1]: https://..." list of sources
_parser.inline.ruler.before("emphasis", "operator", _operator_as_text)
_parser.add_render_rule("image", _image_as_text)
# A reply's headings must not enter the notebook's table of contents.
_parser.add_render_rule("heading_open", lambda *_: "<p><strong>")
_parser.add_render_rule("heading_close", lambda *_: "</strong></p>\n")


def markdown(text: str, length: int) -> str:
    """About `length` characters of the text, in no more than six bytes for each."""
    shown = printable(shorten(text, length))
    lines = shown.split("\n")
    # Every row of a table is padded to the widest, so a short text can make millions of cells.
    if len(lines) * max(each.count("|") for each in lines) > length:
        return pre(text, length)
    tokens = _parser.parse(shown)
    if any(token.level >= _parser.options["maxNesting"] - 1 for token in tokens):
        return pre(text, length)  # the parser drops what lies deeper
    rendered: str = _parser.renderer.render(tokens, _parser.options, {})
    # Nothing is left of a reply such as "42.", which is an empty list.
    if size(rendered) > 6 * length or (text.strip() and not re.sub(r"<[^>]*>|\s", "", rendered)):
        return pre(text, length)
    return f'<div dir="auto">{rendered}</div>'
