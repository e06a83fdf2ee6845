"""The quorum board: a row for each quorum and a cell for each member, with needed against achieved."""

from collections.abc import Callable
from typing import TypeVar

from matplotlib.axes import Axes

from agentlab.record.calls import FAILURES, SUCCESSES, Call
from agentlab.record.places import Names, Placed, placed_calls
from agentlab.record.timing import Schedule
from agentlab.views.drawing.lettering import fit, width, wrap, wrap_name
from agentlab.views.drawing.scene import GREY, INK, MUTED, PAGE, SMALL, Scene, Shape, Text, rounded
from agentlab.views.drawing.scene_plot import plot_scene
from agentlab.views.graph.flow import status_of
from agentlab.views.words.captions import cause, counted, duration, outcome, provenance, verdict
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import count

_SUMMARY = 146.0  # widths
_CELL = 156.0  # at most
_GAP = 8.0
_LINE = 11.0
_COLUMNS = 4
_MAX_QUORUMS = 6
_MAX_CELLS = 16


T = TypeVar("T")


def plot_quorum(root: Call, ax: Axes | None = None) -> Axes:
    return plot_scene(quorum_scene(root), ax)


def quorum_scene(root: Call) -> Scene:
    names = Names()
    quorums = [each for each in placed_calls(root, names) if each.call.tally and each.call.children]
    if not quorums:
        scene = Scene()
        name = fit(root.name, 200, 9)
        hint = "MoA, Consensus, at_least and race have quorums. Try plot() or plot_timeline()."
        scene.add_heading(
            "No quorum to show", [f"{name} has no quorum{' so far' if root.frame else ''}.", hint]
        )
        return scene
    shown = _worst(quorums, _MAX_QUORUMS, lambda each: verdict(each.call)[0] != "ok")
    widest = max(len(each.call.children) for each in shown)
    board = _Board(Schedule(root), names, widest if widest <= _COLUMNS else 3 if widest <= 6 else _COLUMNS)
    scene = board.scene
    for each in shown:
        board.add(each)
    if len(shown) < len(quorums):
        words = [verdict(each.call)[1] for each in quorums]
        totals = ", ".join(f"{words.count(word):,} {word}" for word in dict.fromkeys(words))
        footer = f"{len(shown)} of {len(quorums):,} quorums shown ({totals}). All are in .quorums."
        scene.texts.append(Text(0, scene.height + 16, footer, 9, opacity=MUTED))
        scene.width, scene.height = max(scene.width, width(footer, 9)), scene.height + 22
    scene.add_heading(root.name, outcome(root, board.schedule.seconds(root)))
    return scene


def _worst(things: list[T], limit: int, troubled: Callable[[T], bool]) -> list[T]:
    """At most `limit` of them in their own order, the troubled ones before all others."""
    kept = sorted(range(len(things)), key=lambda at: not troubled(things[at]))[:limit]
    return [things[at] for at in sorted(kept)]


def _why(member: Call) -> str:
    tally = member.parent.tally if member.parent else None
    if member.origin == "left_out":
        return "left out of this rerun"
    if tally and member.status == "timeout" and tally.timeout and member.seconds >= 0.99 * tally.timeout:
        return f"no answer within {tally.timeout:g} s"
    if tally and member.status == "cancelled" and tally.held is not None:
        return "no longer needed" if tally.held else "the quorum was lost"
    return member.error or ""


class _Board:
    def __init__(self, schedule: Schedule, names: Names, columns: int) -> None:
        self.schedule, self.names, self.columns = schedule, names, columns
        self.cell_width = min(_CELL, (PAGE + _GAP - _SUMMARY) / columns - _GAP)
        self.scene = Scene(_SUMMARY + columns * (self.cell_width + _GAP) - _GAP)

    def add(self, placed: Placed) -> None:
        scene, members, columns = self.scene, placed.call.ordered_children(), self.columns
        if scene.height:
            y = scene.height + 11
            scene.shapes.append(
                Shape([((0, y),), ((scene.width, y),)], "detail", GREY, weight=0.6, opacity=0.5)
            )
            scene.height += 22
        cells = [[member] for member in members]
        if len(members) > _MAX_CELLS:
            kept = _worst(members, 2 * _COLUMNS - 1, lambda member: member.status in FAILURES)
            cells = [*([member] for member in kept), [member for member in members if member not in kept]]
        longest = max(map(self.schedule.seconds, members))
        y, bottom = scene.height, self._summary(placed, members, scene.height)
        for first in range(0, len(cells), columns):
            row = [(cell, self._lines(cell)) for cell in cells[first : first + columns]]
            height = 42 + _LINE * max(len(lines) for _, lines in row)
            if len(cells) <= columns:
                height = max(height, bottom - y)
            for column, (cell, lines) in enumerate(row):
                self._cell(cell, lines, _SUMMARY + column * (self.cell_width + _GAP), y, height, longest)
            y += height + _GAP
        scene.height = max(bottom, y - _GAP)

    def _summary(self, placed: Placed, members: list[Call], y: float) -> float:
        scene, quorum, room = self.scene, placed.call, _SUMMARY - 12
        tally, (status, word) = quorum.tally, verdict(quorum)
        assert tally is not None
        scene.texts.append(Text(0, y + 7, fit(quorum.name, room, 10, bold=True), 10, bold=True))
        places = [placed.path.partition("/")[2], "" if placed.item is None else f"item {placed.item}"]
        if place := " · ".join(filter(None, places)):
            y += _LINE + 1
            scene.texts.append(Text(0, y + 7, fit(place, room, SMALL), opacity=MUTED))
        headline = f"{tally.achieved:,} of {len(members):,} · {word}"
        if status == "planned":
            headline = count(len(members), "member")
        scene.badge(7, y + 25, status)
        size = min(11.0, (room - 19) / width(headline, 1, bold=True))
        scene.texts.append(Text(19, y + 25, headline, size, bold=True))
        self._meter(members, tally.needed, y + 40, room)
        short = tally.needed - tally.achieved
        need = f"{'needs' if status in ('planned', 'running') else 'needed'} {tally.needed:,}"
        if status in ("ok", "failed"):
            need += (
                f", {short:,} short"
                if short > 0
                else f", {-short:,} to spare"
                if short
                else ", none to spare"
            )
        timeout = "no timeout" if tally.timeout is None else f"timeout {tally.timeout:g} s"
        scene.texts.append(Text(0, y + 59, fit(need, room, SMALL)))
        scene.texts.append(Text(0, y + 70, fit(f"{timeout} · wait {tally.wait}", room, SMALL), opacity=MUTED))
        return y + 76

    def _meter(self, members: list[Call], needed: int, y: float, room: float) -> None:
        """The members as a bar that the successes fill from the left, and a post that they must reach."""
        order = list(STYLES)
        statuses = sorted((member.status for member in members), key=order.index)
        step = room / len(members)
        runs = [(each, 1) for each in statuses]
        if len(members) > 24:
            runs = [(each, statuses.count(each)) for each in dict.fromkeys(statuses)]
        x, gap = 0.0, 2.0 if len(members) <= 24 else 0.0
        for status, length in runs:
            pip = rounded(x, y, length * step - gap, 7, 2)
            self.scene.shapes.append(
                Shape(pip, "detail", fill=STYLES[status].colour, tint=1 if status in SUCCESSES else 0.3)
            )
            x += length * step
        post = needed * step - gap / 2
        self.scene.shapes.append(Shape([((post, y - 4),), ((post, y + 11),)], "detail", INK, weight=1.6))

    def _lines(self, cell: list[Call]) -> list[tuple[str, float]]:
        room, member = self.cell_width - 20, cell[0]
        inner = [call for each in cell for call in each.walk()]
        state = counted(cell)
        if len(cell) == 1:
            state = STYLES[member.status].label
            if member.status != "planned":
                state += f" · {duration(self.schedule.seconds(member))}"
            if member.queued >= 0.01:
                state += f" ({duration(member.queued)} queued)"
        why = cause(cell) if len(cell) > 1 else _why(member)
        parts = ((state, 2, 1.0), (why, 4, 1.0), (" · ".join(provenance(inner)), 3, MUTED))
        return [
            (line, opacity) for text, most, opacity in parts if text for line in wrap(text, room, SMALL, most)
        ]

    def _cell(
        self,
        cell: list[Call],
        lines: list[tuple[str, float]],
        x: float,
        y: float,
        height: float,
        longest: float,
    ) -> None:
        scene, member = self.scene, cell[0]
        status = status_of(cell, planned=True)
        colour = STYLES[status].colour
        name = self.names.of(member) if member.has_row else member.name
        name = name if len(cell) == 1 else f"{len(cell):,} more"
        scene.shapes.append(
            Shape(rounded(x, y, self.cell_width, height, 7), "node", colour, colour, 0.11, 1.2)
        )
        scene.badge(x + 16, y + 15, status)
        size = 10.0 if width(name[:99], 10, bold=True) <= self.cell_width - 36 else SMALL
        titles = wrap_name(name, self.cell_width - 36, size, 2, bold=True)
        for number, title in enumerate(titles):
            scene.texts.append(
                Text(x + 28, y + 15 + 5 * (2 * number + 1 - len(titles)), title, size, bold=True)
            )
        for number, (line, opacity) in enumerate(lines):
            scene.texts.append(Text(x + 10, y + 32 + number * _LINE, line, opacity=opacity))
        if longest and len(cell) == 1:  # its time, against the slowest member's
            for share, tint in ((1.0, 0.18), (min(1.0, self.schedule.seconds(member) / longest), 1.0)):
                bar = rounded(x + 10, y + height - 11, max(3.0, (self.cell_width - 20) * share), 3, 1.5)
                scene.shapes.append(Shape(bar, "detail", fill=colour, tint=tint))
