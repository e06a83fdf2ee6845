"""What is drawn inside the timeline's axes: bars, their idle parts, timeouts and quorums' verdicts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from agentlab.record.calls import FAILURES, Call
from agentlab.record.tags import reply_tags
from agentlab.record.timing import Schedule
from agentlab.views.drawing.scene import GREY, Point
from agentlab.views.listing import failed_itself
from agentlab.views.timeline.rows import BAR, Row
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import shown_status

_MAX_BARS = 40  # in a row; more are thin strips in one collection
_MAX_VERDICTS = 8
_NOTICEABLE = 0.002  # seconds in a queue; less is only our own overhead
# For a call that was not made now: the opacity of its bar, and the line around it.
_ORIGINS: dict[str, tuple[float, Any]] = {
    "cached": (0.5, "solid"),
    "reused": (0.25, "solid"),
    "edited": (0.1, "dotted"),
}
_PHASES: dict[str, dict[str, Any]] = {
    "queued": {"facecolor": "#D0D5DB"},
    "waiting to retry": {"facecolor": "#F6DCC6"},
    "failed attempt": {"facecolor": STYLES["failed"].colour, "edgecolor": "#FFFFFF", "hatch": "/////"},
}


class Bars:
    """Draws the rows. Then `.end` is the latest time drawn, and `.legend` has a handle for each thing used."""

    def __init__(self, ax: Axes, rows: list[Row], schedule: Schedule) -> None:
        self.ax, self.schedule = ax, schedule
        self.legend: dict[str, Artist] = {}
        end = max(end for _, end in schedule.spans.values()) or 1.0
        # A timeout far beyond the run would squeeze the bars, so the quorum's note only names it.
        deadlines = [each for row in rows for each in self._deadlines(row) if each[0] <= 1.5 * end]
        self.end = max([end, *(x for x, _, _ in deadlines)])
        self.least = self.end / 250  # so that an instant call still shows
        for row in rows:
            if row.slot.is_frame:
                self._frame(row)
            elif len(row.calls) > _MAX_BARS:
                self._strips(row)
            else:
                self._bars(row)
        for x, top, bottom in deadlines:
            line = Line2D([x, x], [top, bottom], label="_timeout", linestyle=(0, (2.5, 1.7)), linewidth=1.3)
            line.set_color(matplotlib.rcParams["text.color"])
            self.legend["timeout"] = ax.add_line(line)

    def _deadlines(self, row: Row) -> Iterator[tuple[float, float, float]]:
        """Each member has its own, since its timeout stands still while it is queued."""
        if len(row.calls) > (_MAX_VERDICTS if row.slot.is_frame else _MAX_BARS):
            return
        for call, y, thickness in row.strips():
            if (
                call.parent in self.schedule.spans
                and call.parent
                and (tally := call.parent.tally)
                and tally.timeout
            ):
                half = thickness / BAR / 2
                x = self.schedule.spans[call][0] + call.queued + tally.timeout
                yield x, y - half, row.end if row.slot.children else y + half

    def _frame(self, row: Row) -> None:
        spans: list[Point] = []
        for start, end in (self.schedule.spans[call] for call in row.calls):
            if spans and start <= spans[-1][1] + self.least:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        for start, end in spans:
            self.ax.add_line(
                Line2D(
                    [start, end], [row.middle] * 2, color=GREY, linewidth=2, alpha=0.55, solid_capstyle="butt"
                )
            )
        if failed := [call for call in row.calls if not call.tally and failed_itself(call)]:
            ends = [self.schedule.spans[call][1] for call in failed]
            colours = [self._look(call)["facecolor"] for call in failed]
            self.ax.scatter(
                ends, [row.middle] * len(ends), 30, colours, marker="s", zorder=4, label="_failure"
            )
        if row.is_quorum:
            self.ax.axhspan(row.top + 0.06, row.end - 0.06, color=GREY, alpha=0.07, linewidth=0, zorder=0)
        for quorum in row.calls if len(row.calls) <= _MAX_VERDICTS else ():
            if quorum.tally and (x := self.schedule.decided_at(quorum)) is not None:
                met = quorum.tally.achieved >= quorum.tally.needed
                label, colour = (
                    "quorum met" if met else "quorum lost",
                    STYLES["ok" if met else "failed"].colour,
                )
                look: dict[str, Any] = {
                    "color": matplotlib.rcParams["text.color"], "marker": "D" if met else "X",
                    "markersize": 7 if met else 9, "markerfacecolor": colour, "markeredgewidth": 0.8,
                }  # fmt: skip
                line = Line2D(
                    [x, x], [row.middle, row.end], markevery=[0], linewidth=0.9, label=f"_{label}", **look
                )
                self.ax.add_line(line).set(zorder=4, clip_on=False)
                self.legend[label] = Line2D([], [], linestyle="none", **look)

    def _look(self, call: Call) -> dict[str, Any]:
        style = STYLES[shown_status(call)]
        if style.label not in self.legend:
            self.legend[style.label] = Patch(color=style.colour, linewidth=0)
        origin = next((tag for tag in reply_tags(call) if tag in _ORIGINS), None)
        if origin is None:
            return {"facecolor": style.colour, "linewidth": 0}
        tint, line = _ORIGINS[origin]
        if origin not in self.legend:
            self.legend[origin] = Patch(facecolor=to_rgba(GREY, tint), edgecolor=GREY, linestyle=line)
        return {"facecolor": to_rgba(style.colour, tint), "edgecolor": style.colour, "linestyle": line}

    def _bars(self, row: Row) -> None:
        for call, y, thickness in row.strips():
            start, end = self.schedule.spans[call]
            parts = [(start, end, "call", self._look(call))]
            parts += [(a, b, phase, {"linewidth": 0, **_PHASES[phase]}) for a, b, phase in self._phases(call)]
            for a, b, label, look in parts:
                bar = Rectangle(
                    (a, y - thickness / 2), max(b - a, self.least), thickness, label=f"_{label}", **look
                )
                self.ax.add_artist(bar)
            if (
                not row.abreast and call is not row.calls[0]
            ):  # or calls that follow each other would look like one
                seam = Line2D([start] * 2, [y - BAR / 2, y + BAR / 2], linewidth=0.8, solid_capstyle="butt")
                if end - start > 3 * self.least:
                    self.ax.add_line(seam).set_color(self.ax.get_facecolor())

    def _strips(self, row: Row) -> None:
        boxes: dict[str, list[list[Point]]] = defaultdict(list)
        colours: dict[str, list[Any]] = defaultdict(list)
        # Failures are thickened to be seen, but never so much that they seem to be the rule.
        bold = min(0.08, 0.2 * row.height / (1 + sum(call.status in FAILURES for call in row.calls)))
        for call, y, thickness in row.strips():
            start, end = self.schedule.spans[call]
            colour = self._look(call)["facecolor"]
            half = max(thickness, bold if call.status in FAILURES else 0.04) / 2
            for a, b, kind in [(start, max(end, start + self.least), call.status), *self._phases(call)]:
                colours[kind].append(_PHASES[kind]["facecolor"] if kind in _PHASES else colour)
                boxes[kind].append([(a, y - half), (b, y - half), (b, y + half), (a, y + half)])
        # The rare and the bad go on top, where thousands of successes cannot hide them.
        for kind in sorted(boxes, key=lambda kind: (kind in _PHASES, kind in FAILURES)):
            strips = PolyCollection(
                boxes[kind], facecolors=colours[kind], linewidths=0, snap=False, label=f"_{kind}"
            )
            self.ax.add_collection(strips, autolim=False)

    def _phases(self, call: Call) -> list[tuple[float, float, str]]:
        """The parts of a call in which no answer was on its way."""
        start, end = self.schedule.spans[call]
        shift, attempts, phases = start - call.start, list(call.attempts), []
        if not attempts and call.queued > self.least:
            phases.append((start, min(end, start + call.queued), "queued"))
        for attempt, following in zip(attempts, [*attempts[1:], None], strict=False):
            sent = attempt.start + shift
            if attempt.queued > max(self.least, _NOTICEABLE):
                joined = sent - attempt.queued
                phases.append((start if joined - start < 2 * self.least else joined, sent, "queued"))
            if following and attempt.error:
                phases.append(
                    (sent + attempt.seconds, following.start - following.queued + shift, "waiting to retry")
                )
                phases.append((sent, sent + attempt.seconds, "failed attempt"))
        for _, _, phase in phases:
            if phase not in self.legend:
                self.legend[phase] = Patch(linewidth=0, **_PHASES[phase])
        return phases
