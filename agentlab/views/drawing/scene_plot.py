"""Drawing a scene with matplotlib."""

from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.text import Text

from agentlab.views.drawing.fonts import literal
from agentlab.views.drawing.scene import INK, MARGIN, Scene, Shape

_WIDEST = 24.0  # inches


class _Scaler(Artist):
    """Drawn first. It sizes text and lines to the axes as they then are, so the picture fits any axes."""

    zorder = -1

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax = ax
        self.texts: list[tuple[Text, float]] = []
        self.patches: list[tuple[PathPatch, float]] = []
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        self.rescale()

    def rescale(self) -> None:
        (left, _), (right, _) = self.ax.transData.transform([(0, 0), (1, 0)])
        scale = (right - left) * 72 / self.ax.figure.dpi
        for text, size in self.texts:
            text.set_fontsize(max(size * scale, 1.0))
        for patch, weight in self.patches:
            patch.set_linewidth(weight * scale)


def plot_scene(scene: Scene, ax: Axes | None) -> Axes:
    width, height = scene.width + 2 * MARGIN, scene.height - scene.top + 2 * MARGIN
    if ax is None:
        from agentlab.views.drawing.figure import new_figure

        inch = min(1.15 / 72, _WIDEST / max(width, height))
        ax = new_figure(width * inch, height * inch).add_axes((0, 0, 1, 1))
    ax.set(xlim=(-MARGIN, scene.width + MARGIN), ylim=(scene.height + MARGIN, scene.top - MARGIN))
    ax.set_aspect("equal")
    ax.set_axis_off()
    scaler = _Scaler(ax)
    for shape in scene.shapes:
        patch = _patch(shape)
        ax.add_artist(patch)
        scaler.patches.append((patch, shape.weight))
    for text in scene.texts:
        shown, font = literal(text.text, text.bold)
        artist = ax.text(
            text.x,
            text.y + 0.35 * text.size,
            shown,
            color=_colour(text.colour),
            alpha=text.opacity,
            ha="center" if text.centred else "left",
            va="baseline",
            in_layout=False,
            **font,
        )
        scaler.texts.append((artist, text.size))
    ax.add_artist(scaler)
    ax.apply_aspect()
    scaler.rescale()
    return ax


def _colour(colour: str) -> Any:
    return matplotlib.rcParams["text.color"] if colour == INK else colour


def _patch(shape: Shape) -> PathPatch:
    points = [point for segment in shape.path for point in segment]
    codes = [Path.LINETO if len(segment) == 1 else Path.CURVE4 for segment in shape.path for _ in segment]
    return PathPatch(
        Path(points, [Path.MOVETO, *codes[1:]]),
        facecolor=to_rgba(shape.fill, shape.tint * shape.opacity) if shape.fill else "none",
        edgecolor=to_rgba(_colour(shape.stroke), shape.opacity) if shape.stroke else "none",
        linestyle=(0, (3.5, 2.5)) if shape.dashed else "solid",
        joinstyle="round",
        label=f"_{shape.role}",  # the underscore keeps it out of a legend
        snap=False,
        in_layout=False,
    )
