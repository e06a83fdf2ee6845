"""A diff in matplotlib: the graph, and beside or below it each changed call's text before and after."""

from matplotlib.axes import Axes

from agentlab.record.comparison import Comparison
from agentlab.views.diff.changes import Change, Changes
from agentlab.views.drawing.lettering import fit, wrap
from agentlab.views.drawing.scene import MUTED, PAGE, Scene, Shape, Text, rounded
from agentlab.views.drawing.scene_plot import plot_scene
from agentlab.views.words.status_style import STYLES

_LISTED, _CAUSES, _LINES, _LENGTH = 6, 3, 4, 400
_SIZE, _LEADING = 9.0, 13.0
_BESIDE, _BELOW, _GAP = 200.0, 430.0, 20.0  # the least width of the changes in each place
_SIDES = (("removed", "−", STYLES["failed"].colour), ("added", "+", STYLES["ok"].colour))


def plot_diff(comparison: Comparison, ax: Axes | None = None) -> Axes:
    changes = Changes(comparison)
    scene = changes.scene()
    listed, left_out = changes.listed(_LISTED)
    if 0 < len(listed) <= 3 and scene.width + _GAP + _BESIDE <= PAGE:
        x, y, scene.width = scene.width + _GAP, -10.0, PAGE
    else:
        x, y, scene.width = 0.0, scene.height, max(scene.width, _BELOW)
    for change in listed:
        y = _add_change(scene, change, x, y + 18)
    if left_out:
        scene.texts.append(Text(x, y + 16, f"… and {left_out:,} more in .rows", opacity=MUTED))
        y += 22
    scene.height = max(scene.height, y)
    counts = [", ".join(words) for words in (changes.figures(), changes.tags()) if words]
    causes = [f"{cause.name}: {cause.how}" for cause in changes.causes(_CAUSES)[0]]
    scene.add_heading(changes.title, [*changes.quorums(), *causes, " · ".join(counts)])
    return plot_scene(scene, ax)


def _add_change(scene: Scene, change: Change, x: float, y: float) -> float:
    """It gives the y at which it ends."""
    room = scene.width - x
    scene.texts.append(Text(x, y, fit(change.name, room, 10, bold=True), 10, bold=True))
    for line in wrap(" · ".join([change.how, *change.tags]), room, _SIZE, 2):
        y += _LEADING
        scene.texts.append(Text(x, y, line, _SIZE, opacity=MUTED))
    y += 9
    pieces = change.pieces(_LENGTH)
    for side, sign, colour in _SIDES:
        if not (text := "".join(words for kind, words in pieces if kind in (side, "same"))):
            continue
        lines = wrap(text, room - 24, _SIZE, _LINES)
        height = _LEADING * len(lines) + 4
        scene.shapes.append(Shape(rounded(x, y, room, height, 3), "detail", fill=colour, tint=0.14))
        middle = y + 2 + _LEADING / 2
        scene.texts.append(Text(x + 9, middle, sign, _SIZE, bold=True, centred=True, colour=colour))
        scene.texts += [Text(x + 18, middle + _LEADING * at, line, _SIZE) for at, line in enumerate(lines)]
        y += height + 2
    return y
