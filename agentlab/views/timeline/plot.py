"""The timeline: a bar for each call, with names on its left and how each went on its right."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from agentlab.record.calls import FAILURES, Call
from agentlab.record.timing import Schedule
from agentlab.views.drawing.fonts import literal
from agentlab.views.drawing.lettering import fit, width, wrap_name
from agentlab.views.drawing.scene import GREY, MUTED
from agentlab.views.graph.slots import slots_of
from agentlab.views.timeline.bars import Bars
from agentlab.views.timeline.rows import Row, rows_of
from agentlab.views.words.captions import outcome
from agentlab.views.words.status_style import STYLES

# In points, at full scale.
_ROW = 24.0
_PLOT = 330.0
_NAME = 9.5
_NOTE = 9.0
_INDENT = 9.0
_BELOW = 54.0


def plot_timeline(root: Call, ax: Axes | None = None) -> Axes:
    slots = slots_of(root, routes=False)
    schedule = Schedule(root)  # after the slots, so that it has all their calls even if the run goes on
    rows = rows_of(slots, schedule)
    subtitles = outcome(root, schedule.seconds(root))
    if root.marks.session:
        subtitles[0] += " · pauses between turns left out"
    names = [wrap_name(row.slot.name, 150, _NAME, 1, row.slot.is_frame)[0] for row in rows]
    notes = [[fit(line, 250, _NOTE) for line in row.notes(schedule)] for row in rows]
    left = 10 + max(
        width(name, _NAME, row.slot.is_frame) + row.depth * _INDENT
        for name, row in zip(names, rows, strict=True)
    )
    right = max(80, 26 + max(width(line, _NOTE) for lines in notes for line in lines))
    above, height = 32.0 + 13 * len(subtitles), rows[-1].end
    ax, scale = _make_room(ax, (left, right, above), (height + 0.4) * _ROW)
    bars = Bars(ax, rows, schedule)
    ax.set(xlim=(0, bars.end * 1.02), ylim=(height + 0.2, -0.2))
    margins = _Margins(ax, scale, left)
    margins.time_axis(None if root.status == "planned" else bars.end)
    margins.heading(root.name, subtitles, above, left + _PLOT + right)
    margins.names(rows, names)
    for row, lines in zip(rows, notes, strict=True):
        margins.note(row, lines)
    margins.legend(bars.legend, left + _PLOT + right)
    return ax


def _make_room(
    ax: Axes | None, margins: tuple[float, float, float], plot_height: float
) -> tuple[Axes, float]:
    """Axes with room around them for the text, and the scale at which that text fits."""
    left, right, above = margins
    wide, high = left + _PLOT + right, above + plot_height + _BELOW
    if ax is None:
        from agentlab.views.drawing.figure import new_figure

        outer = (wide + 20, high + 4)
        figure = new_figure(outer[0] / 72, outer[1] / 72)
        return figure.add_axes(
            ((left + 10) / outer[0], _BELOW / outer[1], _PLOT / outer[0], plot_height / outer[1])
        ), 1.0
    given_wide, given_high = (pixels * 72 / ax.figure.dpi for pixels in (ax.bbox.width, ax.bbox.height))
    scale = min(1.0, given_wide / (wide - _PLOT / 2), given_high / high)
    engine = ax.figure.figure.get_layout_engine()
    if engine is None or engine.adjust_compatible:  # as a colorbar does, take the room from the axes
        x, y, across, up = ax.get_position().bounds
        dx, dy = scale * across / given_wide, scale * up / given_high
        ax.set_position(
            (x + left * dx, y + _BELOW * dy, across - (left + right) * dx, up - (above + _BELOW) * dy)
        )
        ax.set_in_layout(True)
    return ax, scale


class _Margins:
    """Writes around the axes. Sizes and offsets are given at full scale."""

    def __init__(self, ax: Axes, scale: float, left: float) -> None:
        self.ax, self.scale, self.left = ax, scale, left

    def _write(
        self, text: str, at: tuple[float, float], dx: float, dy: float, size: float, **look: Any
    ) -> None:
        shown, font = literal(text, look.pop("bold", False))
        look = {
            "xycoords": "axes fraction",
            "textcoords": "offset points",
            "va": "center_baseline",
            **font,
            **look,
        }
        offset = (dx * self.scale, dy * self.scale)
        self.ax.annotate(shown, at, offset, size=size * self.scale, annotation_clip=False, **look)

    def time_axis(self, end: float | None) -> None:
        ax = self.ax
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.spines["bottom"].set_color(GREY)
        ax.tick_params(
            axis="x", labelsize=_NOTE * self.scale, color=GREY, length=3.5 * self.scale, pad=3.5 * self.scale
        )
        ax.grid(False)
        ax.grid(axis="x", color=GREY, alpha=0.2, linewidth=0.6)
        ax.set_axisbelow(True)
        if end is None:
            ax.set_xticks([])
            return
        factor, unit = (1000, "ms") if end < 1 else (1, "s")
        ax.xaxis.set_major_locator(MaxNLocator(6 if self.scale == 1 else 4, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x * factor:g} {unit}" if x else "0"))

    def heading(self, title: str, subtitles: list[str], above: float, room: float) -> None:
        self._write(fit(title, room, 14, bold=True), (0, 1), -self.left, above - 12, 14, bold=True)
        for at, line in enumerate(subtitles):
            self._write(fit(line, room, 9), (0, 1), -self.left, above - 30 - 13 * at, 9, alpha=MUTED)

    def names(self, rows: list[Row], names: list[str]) -> None:
        lettered = [literal(name, row.slot.is_frame) for row, name in zip(rows, names, strict=True)]
        self.ax.tick_params(axis="y", length=0)
        self.ax.set_yticks([row.middle for row in rows], [shown for shown, _ in lettered])
        for row, tick, (_, font) in zip(rows, self.ax.yaxis.get_major_ticks(), lettered, strict=True):
            tick.label1.set(ha="left", size=_NAME * self.scale, **font)
            shift = ScaledTranslation(
                (row.depth * _INDENT - self.left) * self.scale / 72, 0, self.ax.figure.dpi_scale_trans
            )
            tick.label1.set_transform(self.ax.get_yaxis_transform() + shift)

    def note(self, row: Row, lines: list[str]) -> None:
        style, at, beside = STYLES[row.status], (1, row.middle), self.ax.get_yaxis_transform()
        self._write(style.mark, at, 11, 0, 10, bold=True, color=style.colour, ha="center", xycoords=beside)
        for number, line in enumerate(lines):
            dy = 5.6 * (len(lines) - 1 - 2 * number)
            self._write(
                line, at, 21, dy, _NOTE, alpha=1 if row.status in FAILURES else MUTED, xycoords=beside
            )

    def legend(self, handles: dict[str, Artist], room: float) -> None:
        if not handles:
            return
        order = [style.label for style in STYLES.values()]
        labels = sorted(handles, key=lambda label: order.index(label) if label in order else len(order))
        needed = sum(width(label, _NOTE) + 27 for label in labels)
        shift = ScaledTranslation(
            -self.left * self.scale / 72, -26 * self.scale / 72, self.ax.figure.dpi_scale_trans
        )
        self.ax.legend(
            [handles[label] for label in labels],
            labels,
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=self.ax.transAxes + shift,
            ncols=len(labels) if needed < room - (self.scale < 1) * _PLOT / 2 else (len(labels) + 1) // 2,
            frameon=False,
            fontsize=_NOTE * self.scale,
            handlelength=1.4,
            markerscale=self.scale,
            columnspacing=1.4,
            handletextpad=0.5,
            borderpad=0,
            borderaxespad=0,
        )
