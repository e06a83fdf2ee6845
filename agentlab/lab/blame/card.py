"""The cards of blame, as HTML without JavaScript and as plain text."""

import textwrap
from collections.abc import Mapping, Sequence

from agentlab.lab.blame.story import Story
from agentlab.record.calls import Call
from agentlab.record.usage import Usage
from agentlab.views.cards.markup import box, brief, chips, dim, div, esc, fitting, fold, panel, picture, table
from agentlab.views.drawing.scene import Scene
from agentlab.views.graph.diagram import diagram_of
from agentlab.views.graph.scene import diagram_scene
from agentlab.views.graph.svg import scene_svg
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import count, line, money, printable, shorten

_LENGTH, _PLAIN_LENGTH = 3000, 400  # characters of one text
_MOST_TRIED, _MOST_ROWS, _MOST_BARS = 60, 200, 20
_OPEN_ROWS = 15  # the others are behind one more click
_ROOM = 400_000  # bytes of all rows of a table
NOBODY = "(no culprit found)"


def flags_of(story: Story) -> dict[Call, str]:
    return {story.culprit: "to blame"} if story.culprit else dict.fromkeys(story.finding.together, "together")


def marked_scene(story: Story) -> Scene:
    """The run's graph, with a flag on the culprit."""
    diagram = diagram_of(story.root)
    diagram.flag(flags_of(story))
    return diagram_scene(diagram)


def spending(usage: Usage) -> str:
    figures = [count(usage.calls, "model call"), *[count(usage.tokens, "token")] * bool(usage.tokens)]
    cost = [] if usage.cost == 0 else ["an unknown cost" if usage.cost is None else money(usage.cost)]
    return f"The search spent {', '.join([*figures, *cost])}"


def blame_card(story: Story, usage: Usage) -> str:
    heading = div(f'<b class="al-name">{esc(story.verdict)}</b>')
    return panel(heading, *_evidence(story), div(dim(spending(usage)), chips(["scripted"] * story.scripted)))


def _evidence(story: Story) -> list[str]:
    return grounds(story, picture(scene_svg(marked_scene(story), "The run's graph, with the culprit marked")))


def grounds(story: Story, graph: str = "") -> list[str]:
    parts = [*(div(esc(remark)) for remark in story.remarks), graph]
    for each in story.contrasts():
        parts.append(
            _quote("failed", each.wrong_caption, each.wrong) + _quote("ok", each.right_caption, each.right)
        )
    tried = story.tried()
    cells = [[esc(id), brief(name), brief(change, 100), *map(str, numbers)]
             for id, name, change, *numbers in tried[:_MOST_TRIED]]  # fmt: skip
    listed = table(cells, "tttnnn", ["call", "agent", "change", "tries", "mended", "blocked"])
    more = div(
        dim(f"… and {len(tried) - _MOST_TRIED:,} more in <code>.rows</code>" * (len(tried) > _MOST_TRIED))
    )
    return [*parts, fold(f"What was tried: {count(sum(row[3] for row in tried), 'rerun')}", listed + more)]


def _quote(status: str, caption: str, text: str) -> str:
    return box(status, div(dim(caption)), div(esc(shorten(text, _LENGTH)) or dim("(nothing)"), kind="words"))


def blame_text(story: Story, usage: Usage) -> str:
    lines = [story.verdict, *story.remarks]
    for each in story.contrasts():
        for caption, text in (each[:2], each[2:]):
            lines.append(f"  {caption}: {textwrap.indent(shorten(text, _PLAIN_LENGTH), '    ').lstrip()}")
    return printable("\n".join([*lines, f"{spending(usage)}." + " Replies are scripted." * story.scripted]))


def table_card(
    remarks: Sequence[str], counts: Mapping[str, int], stories: Sequence[tuple[str, Story]], usage: Usage
) -> str:
    """`remarks` begin with the verdict. `stories` are those of the wrong rows, each with its label."""
    most = max(counts.values(), default=1)
    bars = [
        [brief(name), f"{rows:,}", _bar(rows / most, "ignored" if name == NOBODY else "failed")]
        for name, rows in list(counts.items())[:_MOST_BARS]
    ]
    folds = (
        fold(f"Row {brief(label, 40)}: {brief(story.verdict, 200)}", "".join(_evidence(story)))
        for label, story in stories[:_MOST_ROWS]
    )
    shown = fitting(folds, _ROOM)
    left_out = len(stories) - len(shown)
    return panel(
        div(f'<b class="al-name">{esc(remarks[0])}</b>'),
        *(div(esc(remark)) for remark in remarks[1:]),
        table(bars, "tnt", ["to blame", "rows", ""]),
        div(*shown[:_OPEN_ROWS]),
        fold(f"{count(len(shown[_OPEN_ROWS:]), 'more row')}", "".join(shown[_OPEN_ROWS:])),
        div(dim(f"… and {left_out:,} more in <code>.rows</code>" * bool(left_out))),
        div(dim(spending(usage)), chips(["scripted"] * any(story.scripted for _, story in stories))),
    )


def _bar(share: float, status: str) -> str:
    style = f"width:{max(share * 20, 0.15):.2f}em;height:.9em;border-radius:2px;background:{STYLES[status].colour}"
    return f'<div style="{style}"></div>'


def table_text(remarks: Sequence[str], counts: Mapping[str, int], usage: Usage, *, scripted: bool) -> str:
    bars = [f"  {rows:>5,}  {line(name)}" for name, rows in list(counts.items())[:_MOST_BARS]]
    last = f"{spending(usage)}." + " Replies are scripted." * scripted
    return printable("\n".join([remarks[0], *bars, *remarks[1:], last]))
