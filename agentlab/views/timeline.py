"""The timeline: a bar for each call, with its queueing and retries, timeouts, and when quorums were decided."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from agentlab.core.record import UNFINISHED, Call
from agentlab.views.captions import FAILURES, cause, counted, duration, outcome, provenance, score
from agentlab.views.fonts import literal
from agentlab.views.lettering import fit, width
from agentlab.views.schedule import Schedule
from agentlab.views.slots import Slot, foldings, slots_of
from agentlab.views.status_style import STYLES

_MAX_ROWS = 44
_MAX_BARS = 40  # in a row, beyond which they are drawn as one collection, without detail
_ROW = 21.0  # points
_BAR = 0.62  # of a row
_SIZE = 9.0
_INDENT = 9.0
_GREY = "#858C96"


@dataclass
class _Row:
    slot: Slot
    depth: int
    calls: list[Call]  # in the order in which they began
    abreast: bool  # its calls overlap, so each has a strip of its own
    top: float = 0.0

    @property
    def height(self) -> float:
        return min(6.0, max(1.0, 0.4 * len(self.calls))) if self.abreast else 1.0

    @property
    def middle(self) -> float:
        return self.top + self.height / 2

    def strips(self) -> Iterator[tuple[Call, float, float]]:
        """Each call with the middle and the thickness of its bar."""
        step = (self.height - 1 + _BAR) / len(self.calls)
        for at, call in enumerate(self.calls):
            if self.abreast:
                yield call, self.top + (1 - _BAR) / 2 + (at + 0.5) * step, step * (0.8 if step > 0.1 else 1)
            else:
                yield call, self.middle, _BAR


def plot_timeline(root: Call, ax: Axes | None = None) -> Axes:
    tree = next(
        each for each in foldings(slots_of(root, routes=False)) if len(list(each.walk())) <= _MAX_ROWS
    )
    schedule = Schedule(root)
    rows = list(_rows(tree, schedule, 0))
    if tree.is_frame and not root.tally:
        rows = [row for child in tree.children for row in _rows(child, schedule, 0)]
    for above, row in pairwise(rows):
        row.top = above.top + above.height
    return _Timeline(root, rows, schedule, ax).ax


def _rows(slot: Slot, schedule: Schedule, depth: int) -> Iterator[_Row]:
    calls = sorted(slot.calls, key=schedule.spans.__getitem__)
    abreast = any(schedule.spans[b][0] < schedule.spans[a][1] - 1e-9 for a, b in pairwise(calls))
    yield _Row(slot, depth, calls, abreast and not slot.is_frame)
    for child in slot.children:
        yield from _rows(child, schedule, depth + 1)


def _note(row: _Row, schedule: Schedule) -> str:
    slot, calls = row.slot, row.calls
    if slot.is_frame and slot.first.tally:
        timeout = slot.first.tally.timeout
        return score(calls or slot.plans)[1] + (f" · timeout {timeout:g} s" if timeout else "")
    words = []
    if len(calls) > 1:
        words.append(counted(calls))
    elif calls:
        words += [duration(schedule.seconds(calls[0]))] + [STYLES[slot.status].label] * (slot.status != "ok")
    retried = [each for call in calls for each in call.attempts[:-1] if each.error]
    if retried:
        codes = dict.fromkeys(str(each.http_status) for each in retried if each.http_status)
        words.append(f"{len(retried):,} {'retry' if len(retried) == 1 else 'retries'}")
        words[-1] += f" ({', '.join(codes)})" if codes else ""
    why = "" if slot.is_frame else cause(calls)
    return " · ".join(filter(None, [*words, *provenance(slot.contents()), why]))


class _Timeline:
    def __init__(self, root: Call, rows: list[_Row], schedule: Schedule, ax: Axes | None) -> None:
        self.rows, self.schedule = rows, schedule
        self.ink = matplotlib.rcParams["text.color"]
        self.legend: dict[str, Artist] = {}
        height = rows[-1].top + rows[-1].height
        names = [fit(row.slot.name, 170, _SIZE, row.slot.is_frame) for row in rows]
        notes = [fit(_note(row, schedule), 290 if ax is None else 170, _SIZE - 1) for row in rows]
        left = 10 + max(
            width(name, _SIZE, row.slot.is_frame) + row.depth * _INDENT
            for name, row in zip(names, rows, strict=True)
        )
        right = 26 + max(width(note, _SIZE - 1) for note in notes)
        self.ax = ax = ax or _new_axes(left, right, height)
        self.end = max(end for _, end in schedule.spans.values()) or 1.0
        deadlines = [each for row in rows for each in self._deadlines(row)]
        # A timeout far beyond the run would squeeze the bars, so it is only named.
        self.end = max([self.end, *(x for x, _, _ in deadlines if x <= 1.5 * self.end)])
        self._dress(root, height, left)
        for row, name, note in zip(rows, names, notes, strict=True):
            self._label(row, name, note, left)
            if row.slot.is_frame:
                self._frame(row)
            elif row.calls:
                self._bars(row)
        for x, top, bottom in deadlines:
            if x <= self.end:
                look: dict[str, Any] = {
                    "color": STYLES["timeout"].colour,
                    "linestyle": (0, (3, 2)),
                    "linewidth": 1.4,
                }
                self.legend["timeout"] = ax.add_line(Line2D([x, x], [top, bottom], label="_timeout", **look))
        self._legend(left)

    def _dress(self, root: Call, height: float, left: float) -> None:
        ax, end = self.ax, self.end
        ax.set(xlim=(0, end * 1.02), ylim=(height + 0.2, -0.2))
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.spines["bottom"].set_color(_GREY)
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        scale, unit = (1000, "ms") if end < 1 else (1, "s")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x * scale:g} {unit}" if x else "0"))
        ax.tick_params(axis="x", labelsize=_SIZE - 1, color=_GREY)
        ax.tick_params(axis="y", length=0)
        ax.grid(False)
        ax.grid(axis="x", color=_GREY, alpha=0.2, linewidth=0.6)
        ax.set_axisbelow(True)
        ax.set_yticks([row.middle for row in self.rows])
        if root.status == "planned":
            ax.set_xticks([])
        room = left + ax.bbox.width * 72 / ax.figure.dpi + 60
        subtitle = outcome(root, self.schedule.seconds(root))
        if root.marked("session"):
            subtitle += " · pauses between turns left out"
        self._write(fit(root.name, room, 14, bold=True), (0, 1), (-left, 32), size=14, bold=True)
        self._write(fit(subtitle, room, _SIZE), (0, 1), (-left, 15), size=_SIZE, alpha=0.68)

    def _write(
        self, text: str, at: tuple[float, float], offset: tuple[float, float], bold: bool = False, **look: Any
    ) -> None:
        shown, font = literal(text, bold)
        look = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "center", **font, **look}
        self.ax.annotate(shown, at, offset, annotation_clip=False, **look)

    def _label(self, row: _Row, name: str, note: str, left: float) -> None:
        ax, slot = self.ax, row.slot
        beside: dict[str, Any] = {"xycoords": ax.get_yaxis_transform()}
        ax.tick_params(axis="y", labelleft=False)
        self._write(
            name, (0, row.middle), (row.depth * _INDENT - left, 0), slot.is_frame, size=_SIZE, **beside
        )
        status = score(row.calls)[0] if slot.is_frame and slot.first.tally and row.calls else slot.status
        style = STYLES[status]
        self._write(
            style.mark,
            (1, row.middle),
            (11, 0),
            True,
            size=_SIZE + 1,
            color=style.colour,
            ha="center",
            **beside,
        )
        alpha = 1.0 if status in FAILURES else 0.68
        self._write(note, (1, row.middle), (21, 0), size=_SIZE - 1, alpha=alpha, **beside)

    def _below(self, row: _Row) -> list[_Row]:
        inside = set(row.slot.walk())
        return [each for each in self.rows if each.slot in inside and each is not row]

    def _deadlines(self, row: _Row) -> Iterator[tuple[float, float, float]]:
        """Each member has its own, since its timeout stands still while it is queued."""
        if not row.slot.is_frame and len(row.calls) > _MAX_BARS:
            return
        for call, y, thickness in row.strips() if 0 < len(row.calls) <= _MAX_BARS else ():
            tally = call.parent.tally if call.parent else None
            if tally and tally.timeout:
                half, below = thickness / _BAR / 2, self._below(row)
                bottom = below[-1].top + below[-1].height if below else y + half
                yield self.schedule.spans[call][0] + call.queued + tally.timeout, y - half, bottom

    def _frame(self, row: _Row) -> None:
        last, spans = self._below(row)[-1], self.schedule.spans
        bottom, merged = last.top + last.height, [spans[call] for call in row.calls[:1]]
        for start, end in (spans[call] for call in row.calls[1:]):
            if start <= merged[-1][1] + self.end / 300:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        self.ax.hlines(
            [row.middle] * len(merged),
            [a for a, _ in merged],
            [b for _, b in merged],
            _GREY,
            linewidth=2,
            alpha=0.55,
        )
        if row.slot.first.tally:
            self.ax.axhspan(row.top + 0.06, bottom - 0.06, color=_GREY, alpha=0.07, linewidth=0, zorder=0)
        for quorum in row.calls if len(row.calls) <= 8 else ():
            if quorum.tally and (x := self.schedule.decided_at(quorum)) is not None:
                met = quorum.tally.achieved >= quorum.tally.needed
                label = "quorum met" if met else "quorum lost"
                look: dict[str, Any] = {
                    "color": self.ink, "linewidth": 1, "marker": "D" if met else "X", "markersize": 7 if met else 9,
                    "markerfacecolor": STYLES["ok" if met else "failed"].colour, "markeredgewidth": 0.8,
                }  # fmt: skip
                self.ax.add_line(
                    Line2D(
                        [x, x],
                        [row.middle, bottom],
                        markevery=[0],
                        label=f"_{label}",
                        zorder=4,
                        clip_on=False,
                        **look,
                    )
                )
                self.legend[label] = Line2D([], [], linestyle="none", **look)

    def _bars(self, row: _Row) -> None:
        least = self.end / 250  # so that an instant call still shows
        many: dict[str, list[list[tuple[float, float]]]] = {}
        for call, y, thickness in row.strips():
            start, end = self.schedule.spans[call]
            end, style = max(end, start + least), STYLES[call.status]
            self.legend.setdefault(style.label, Patch(color=style.colour, linewidth=0))
            if len(row.calls) > _MAX_BARS:
                half = max(thickness, 0.07 if call.status in FAILURES else 0.03) / 2
                for a, b, kind in [
                    (start, end, call.status),
                    *(each for each in self._phases(call) if each[2] == "queued"),
                ]:
                    many.setdefault(kind, []).append(
                        [(a, y - half), (b, y - half), (b, y + half), (a, y + half)]
                    )
                continue
            look: dict[str, Any] = {"facecolor": style.colour, "linewidth": 0}
            if call.cached:
                look = {"facecolor": to_rgba(style.colour, 0.45), "edgecolor": style.colour, "linewidth": 1}
                self.legend["cached"] = Patch(facecolor=to_rgba(_GREY, 0.45), edgecolor=_GREY)
            elif len(row.calls) > 1 and not row.abreast and end - start > 3 * least:
                end -= least / 2  # or calls that follow each other would look like one
            self.ax.add_artist(
                Rectangle((start, y - thickness / 2), end - start, thickness, label="_call", **look)
            )
            for a, b, kind in self._phases(call):
                size = max(b - a, least)
                self.ax.add_artist(
                    Rectangle((a, y - thickness / 2), size, thickness, label=f"_{kind}", **self._look(kind))
                )
        for kind in sorted(many, key=lambda kind: (kind in FAILURES, kind == "queued")):
            colour = STYLES[kind].colour if kind in STYLES else self._look(kind)["facecolor"]
            self.ax.add_collection(PolyCollection(many[kind], facecolors=colour, linewidths=0), autolim=False)

    def _phases(self, call: Call) -> Iterator[tuple[float, float, str]]:
        """The parts of a call in which no answer was on its way."""
        start, end = self.schedule.spans[call]
        shift, attempts, least = start - call.start, list(call.attempts), self.end / 250
        if not attempts and call.queued > least:
            yield start, min(end, start + call.queued), "queued"
        for attempt, following in zip(attempts, [*attempts[1:], None], strict=False):
            sent = attempt.start + shift
            if attempt.queued > least:
                yield sent - attempt.queued, sent, "queued"
            if following and attempt.error not in (None, UNFINISHED):
                yield sent + attempt.seconds, following.start - following.queued + shift, "waiting to retry"
                yield sent, sent + attempt.seconds, "failed attempt"

    def _look(self, phase: str) -> dict[str, Any]:
        look: dict[str, Any] = {
            "queued": {"facecolor": "#D5D9DE"},
            "waiting to retry": {"facecolor": "#F8E3D3"},
            "failed attempt": {
                "facecolor": STYLES["failed"].colour,
                "edgecolor": "#FFFFFF",
                "hatch": "/////",
            },
        }[phase]
        look["linewidth"] = 0
        if phase not in self.legend:
            self.legend[phase] = Patch(**look)
        return look

    def _legend(self, left: float) -> None:
        order = [style.label for style in STYLES.values()]
        labels = sorted(self.legend, key=lambda label: order.index(label) if label in order else len(order))
        if labels:
            ax = self.ax
            below = ax.transAxes + ScaledTranslation(-left / 72, -24 / 72, ax.figure.dpi_scale_trans)
            ax.legend(
                [self.legend[label] for label in labels], labels, loc="upper left", bbox_to_anchor=(0, 0),
                bbox_transform=below, ncols=7 if ax.bbox.width > 5 * ax.figure.dpi else 4, frameon=False, fontsize=_SIZE - 1, handlelength=1.4,
                columnspacing=1.4, handletextpad=0.5, borderpad=0, borderaxespad=0,
            )  # fmt: skip


def _new_axes(left: float, right: float, rows: float) -> Axes:
    from matplotlib import pyplot

    plot = (400.0, (rows + 0.4) * _ROW)
    left, below, above = left + 10, 56.0, 50.0
    wide, high = left + plot[0] + max(right, 60) + 8, below + plot[1] + above
    figure = pyplot.figure(figsize=(wide / 72, high / 72))
    return figure.add_axes((left / wide, below / high, plot[0] / wide, plot[1] / high))
