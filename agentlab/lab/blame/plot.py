"""Blame in matplotlib: one run's graph with its culprit, and a table's bars."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from agentlab.lab.blame.card import NOBODY, marked_scene
from agentlab.lab.blame.story import Story
from agentlab.lab.evaluation.plot import new_axes
from agentlab.views.drawing.fonts import literal
from agentlab.views.drawing.lettering import wrap
from agentlab.views.drawing.scene import MUTED, Scene, Shape, Text, rounded
from agentlab.views.drawing.scene_plot import plot_scene
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import distinct_lines, line

_SIZE, _LEADING, _LINES, _GAP = 9.0, 13.0, 4, 12.0
_LEAST_WIDTH = 430.0
_MOST_BARS = 30


def plot_blame(story: Story, ax: Axes | None) -> Axes:
    scene = marked_scene(story)
    scene.width = max(scene.width, _LEAST_WIDTH)
    room = (scene.width - _GAP) / 2
    for each in story.contrasts():
        scene.height = max(
            _add_quote(scene, 0.0, room, "failed", each.wrong_caption, each.wrong),
            _add_quote(scene, room + _GAP, room, "ok", each.right_caption, each.right),
        )
    verdict, _, how = story.verdict.partition(": ")
    notes = [how[:1].upper() + how[1:] + " Replies are scripted." * story.scripted, *story.remarks]
    scene.add_heading(verdict, [each for note in notes for each in wrap(note, scene.width, _SIZE, _LINES)])
    return plot_scene(scene, ax)


def _add_quote(scene: Scene, x: float, room: float, status: str, caption: str, text: str) -> float:
    """Below all else. It gives the y at which it ends."""
    y = scene.height + 16
    lines = wrap(line(text, 600) or "(nothing)", room - 14, _SIZE, _LINES)
    height = _LEADING * len(lines) + 6
    scene.texts.append(Text(x, y, caption, _SIZE, opacity=MUTED))
    scene.shapes.append(
        Shape(rounded(x, y + 8, room, height, 3), "detail", fill=STYLES[status].colour, tint=0.14)
    )
    middle = y + 11 + _LEADING / 2
    scene.texts += [Text(x + 7, middle + _LEADING * at, each, _SIZE) for at, each in enumerate(lines)]
    return y + 8 + height


def plot_counts(counts: Mapping[str, int], name: str, ax: Axes | None, *, scripted: bool) -> Axes:
    shown = dict(list(counts.items())[:_MOST_BARS])
    ax = new_axes(ax, 1.4 + 0.4 * max(len(shown), 1))
    colours = [STYLES["ignored" if agent == NOBODY else "failed"].colour for agent in shown]
    ax.bar_label(ax.barh(range(len(shown)), list(shown.values()), 0.6, color=colours), padding=4)
    ax.set_yticks(range(len(shown)), [""] * len(shown))
    names = list(map(literal, distinct_lines(shown, 28)))
    for label, (_, font) in zip(ax.set_yticklabels([text for text, _ in names]), names, strict=True):
        label.set(**font)
    ax.set_ylim(max(len(shown), 1) - 0.5, -0.5)
    ax.set_xlim(0, 1.08 * max(shown.values(), default=1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel(
        "wrong rows" + (f" ({len(counts) - len(shown):,} more are in .summary)" * (counts != shown))
    )
    title, font = literal(f"Who is to blame in “{line(name, 32)}”" + " (scripted replies)" * scripted)
    ax.set_title(title, loc="left", **font)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
