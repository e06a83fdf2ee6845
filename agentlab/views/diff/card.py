"""The card of a diff, as HTML without JavaScript and as plain text."""

import textwrap

from agentlab.record.comparison import Comparison
from agentlab.views import cell_output
from agentlab.views.cards.markup import box, chips, dim, div, esc, fitting, mark, panel, picture
from agentlab.views.diff.changes import Cause, Change, Changes
from agentlab.views.graph.svg import scene_svg
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import printable, shown_status

_LISTED, _CAUSES = 30, 8
_LENGTH, _PLAIN_LENGTH = 3000, 600  # characters of one call
_ROOM = 150_000  # bytes of all calls
_HTML = {"same": "{}", "removed": "<del>{}</del>", "added": "<ins>{}</ins>"}
_PLAIN = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


def diff_card(comparison: Comparison) -> str:
    cell_output.make_way(comparison.b)
    changes = Changes(comparison)
    graph = picture(scene_svg(changes.scene(), "The second run's graph, with its changes marked"))
    return panel(diff_heading(changes), graph, *change_boxes(changes))


def diff_heading(changes: Changes) -> str:
    title = f'<b class="al-name">{esc(changes.title)}</b>'
    first = div(title, "&ensp;", dim(*changes.figures()), chips(changes.tags()))
    return "\n".join([first, *(div(esc(verdict)) for verdict in changes.quorums())])


def change_boxes(changes: Changes) -> list[str]:
    """The calls that differ, word by word."""
    listed, left_out = changes.listed(_LISTED)
    shown = fitting(map(_change_html, listed), _ROOM)
    left_out += len(listed) - len(shown)
    causes, more = changes.causes(_CAUSES)
    return [*map(_cause_html, causes), _more(more), *shown, _more(left_out)]


def _more(number: int) -> str:
    return div(dim(f"… and {number:,} more in <code>.rows</code>")) if number else ""


def _cause_html(cause: Cause) -> str:
    words = "".join(_HTML[kind].format(esc(text)) for kind, text in cause.pieces(_LENGTH))
    return div(div(f"<b>{esc(cause.name)}</b>", dim(cause.how)), div(words, kind="words"), kind="box")


def _change_html(change: Change) -> str:
    status = shown_status(change.pair.call)
    words = "".join(_HTML[kind].format(esc(text)) for kind, text in change.pieces(_LENGTH))
    title = div(mark(status), f"<b>{esc(change.name)}</b>", dim(change.how), chips(change.tags))
    return box(status, title, div(words, kind="words"))


def diff_text(comparison: Comparison) -> str:
    changes = Changes(comparison)
    listed, left_out = changes.listed(_LISTED)
    lines = [" · ".join([changes.title, *changes.figures(), *changes.tags()]), *changes.quorums()]
    for cause in changes.causes(_CAUSES)[0]:
        words = "".join(_PLAIN[kind].format(text) for kind, text in cause.pieces(_PLAIN_LENGTH))
        lines += [f"  {cause.name}: {cause.how}", *[textwrap.indent(words, "      ")] * bool(words)]
    for change in listed:
        words = "".join(_PLAIN[kind].format(text) for kind, text in change.pieces(_PLAIN_LENGTH))
        notes = ", ".join([change.how, *change.tags])
        lines.append(f"  {STYLES[shown_status(change.pair.call)].mark} {change.name} ({notes})")
        lines += [textwrap.indent(words, "      ")] * bool(words)
    return printable("\n".join([*lines, *[f"  … and {left_out:,} more"] * bool(left_out)]))
