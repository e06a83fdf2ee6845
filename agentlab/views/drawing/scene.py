"""A picture as plain shapes and text, in points with y downwards, which matplotlib and SVG both draw."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agentlab.views.drawing.lettering import fit, width
from agentlab.views.words.status_style import STYLES

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # x, y, width, height
Segment = tuple[Point, ...]  # one point for a line, three for a cubic curve; a path's first is its start

INK = "ink"  # the colour of text, which depends on the theme
GREY = "#858C96"  # shows on light and on dark
MUTED = 0.72  # opacity of lesser text
SMALL = 8.0
MARGIN = 8.0
PAGE = 640.0  # the width that a notebook shows without shrinking it


@dataclass
class Shape:
    path: list[Segment]
    role: str  # "node", "frame", "link" or "detail"
    stroke: str | None = None
    fill: str | None = None
    tint: float = 1.0  # the opacity of the fill
    weight: float = 1.0
    dashed: bool = False
    opacity: float = 1.0


@dataclass
class Text:
    x: float
    y: float  # of the middle of the line
    text: str
    size: float = SMALL
    bold: bool = False
    centred: bool = False
    colour: str = INK
    opacity: float = 1.0


@dataclass
class Scene:
    width: float = 0.0
    height: float = 0.0
    top: float = 0.0  # negative once it has a heading
    shapes: list[Shape] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)

    def badge(self, x: float, y: float, status: str, radius: float = 7.0) -> None:
        """A status as its mark on a disc of its colour."""
        style, hollow = STYLES[status], status in ("planned", "not taken")
        if not hollow:
            disc = rounded(x - radius, y - radius, 2 * radius, 2 * radius, radius)
            self.shapes.append(Shape(disc, "detail", fill=style.colour))
        size, colour = (radius * 1.9, style.colour) if hollow else (radius * 1.35, "#FFFFFF")
        size *= 1.2 if status in ("timeout", "cancelled", "running") else 1  # these glyphs are small
        self.texts.append(Text(x, y, style.mark, size, bold=True, centred=True, colour=colour))

    def add_legend(self, statuses: Iterable[str]) -> None:
        x, y = 0.0, self.height + 20
        for status in statuses:
            label = STYLES[status].label
            self.badge(x + 6, y, status, 6)
            self.texts.append(Text(x + 16, y, label, opacity=MUTED))
            x += 16 + width(label, SMALL) + 14
            self.width, self.height = max(self.width, x - 14), y + 6

    def add_heading(self, title: str, subtitles: Iterable[str]) -> None:
        room = max(self.width, 430.0)
        title, lines = fit(title, room, 13, bold=True), [fit(line, room, 9) for line in subtitles]
        y = -27.0 - 13 * len(lines)
        self.texts.append(Text(0, y, title, 13, bold=True))
        self.texts += [Text(0, y + 17 + 13 * at, line, 9, opacity=MUTED) for at, line in enumerate(lines)]
        self.top = y - 9
        self.width = max(self.width, width(title, 13, bold=True), *(width(line, 9) for line in lines))


def polygon(*corners: Point) -> list[Segment]:
    return [(corner,) for corner in (*corners, corners[0])]


def rounded(x: float, y: float, width: float, height: float, radius: float) -> list[Segment]:
    right, bottom = x + width, y + height
    r = min(radius, width / 2, height / 2)
    c = r * 0.448  # the control points of a quarter circle
    return [
        ((x + r, y),),
        ((right - r, y),),
        ((right - c, y), (right, y + c), (right, y + r)),
        ((right, bottom - r),),
        ((right, bottom - c), (right - c, bottom), (right - r, bottom)),
        ((x + r, bottom),),
        ((x + c, bottom), (x, bottom - c), (x, bottom - r)),
        ((x, y + r),),
        ((x, y + c), (x + c, y), (x + r, y)),
    ]
