"""A diff in matplotlib: the graph, and below it each changed call's text before and after."""

from matplotlib.axes import Axes

from agentlab.record.comparison import Comparison
from agentlab.views.diff.changes import Change, Changes
from agentlab.views.drawing.lettering import fit, width, wrap
from agentlab.views.drawing.scene import MUTED, Scene, Shape, Text, rounded
from agentlab.views.drawing.scene_plot import plot_scene
from agentlab.views.words.status_style import STYLES

_LISTED, _LINES, _LENGTH = 6, 3, 400
_SIZE, _LEADING = 9.0, 13.0
_NARROWEST = 430.0
_SIDES = (("removed", "−", STYLES["failed"].colour), ("added", "+", STYLES["ok"].colour))


def plot_diff(comparison: Comparison, ax: Axes | None = None) -> Axes:
    changes = Changes(comparison)
    scene = changes.scene()
    scene.width = max(scene.width, _NARROWEST)
    listed, left_out = changes.listed(_LISTED)
    for change in listed:
        _add_change(scene, change)
    if left_out:
        scene.texts.append(Text(0, scene.height + 16, f"… and {left_out:,} more in .rows", opacity=MUTED))
        scene.height += 22
    scene.add_heading(changes.title, [" · ".join([*changes.figures(), *changes.tags()]), *changes.quorums()])
    return plot_scene(scene, ax)


def _add_change(scene: Scene, change: Change) -> None:
    y, name = scene.height + 18, fit(change.name, scene.width / 2, 10, bold=True)
    x = width(name, 10, bold=True) + 8
    notes = fit(" · ".join([change.how, *change.tags]), scene.width - x, _SIZE)
    scene.texts += [Text(0, y, name, 10, bold=True), Text(x, y, notes, _SIZE, opacity=MUTED)]
    y += 9
    pieces = change.pieces(_LENGTH)
    for side, sign, colour in _SIDES:
        if not (text := "".join(words for kind, words in pieces if kind in (side, "same"))):
            continue
        lines = wrap(text, scene.width - 24, _SIZE, _LINES)
        height = _LEADING * len(lines) + 4
        scene.shapes.append(Shape(rounded(0, y, scene.width, height, 3), "detail", fill=colour, tint=0.14))
        middle = y + 2 + _LEADING / 2
        scene.texts.append(Text(9, middle, sign, _SIZE, bold=True, centred=True, colour=colour))
        scene.texts += [Text(18, middle + _LEADING * at, line, _SIZE) for at, line in enumerate(lines)]
        y += height + 2
    scene.height = y
