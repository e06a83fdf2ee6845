"""Breaking a layout that is too wide into rows, as text is broken into lines."""

from bisect import bisect
from dataclasses import dataclass

from agentlab.views.drawing.layout import Block, Wire
from agentlab.views.drawing.scene import Point, Segment

_BETWEEN = 30.0  # two rows
_SIDE = 20.0  # room beside a row for the wire that leads to the next
_RADIUS = 7.0


@dataclass
class _Row:
    left: float  # before it was moved
    right: float
    dx: float = 0.0
    dy: float = 0.0
    bottom: float = 0.0

    def moved(self, point: Point) -> Point:
        return point[0] + self.dx, point[1] + self.dy


def wrap_layout(top: Block, wires: list[Wire], room: float) -> None:
    """It breaks only between frames, where one wire crosses. So a row may still be wider than `room`."""
    rows = _rows(top, wires, room)
    if top.width <= room or len(rows) < 2:
        return
    lefts, y = [row.left for row in rows], 0.0

    def row_at(x: float) -> int:
        return max(bisect(lefts, x + 0.01) - 1, 0)

    held = [[block for block in top.children if row_at(block.x) == at] for at in range(len(rows))]
    for row, blocks in zip(rows, held, strict=True):
        row.dx, row.dy = _SIDE - row.left if row.left else 0.0, y - min(block.y for block in blocks)
        row.bottom = max(block.y + block.height for block in blocks) + row.dy
        y = row.bottom + _BETWEEN
    for wire in wires:
        first, last = row_at(wire.source.x), row_at(wire.target.x)
        wire.path = _rerouted(wire.path, rows[first : last + 1])
        wire.label_at = rows[row_at(wire.label_at[0])].moved(wire.label_at)
    for row, blocks in zip(rows, held, strict=True):
        for block in (inner for outer in blocks for inner in outer.walk()):
            block.x, block.y = row.moved((block.x, block.y))
    top.width, top.height = max(row.right + row.dx for row in rows) + _SIDE, rows[-1].bottom


def _rows(top: Block, wires: list[Wire], room: float) -> list[_Row]:
    stretches = [_Row(0.0, 0.0)]  # between two places where it can break
    for column in range(top.last + 1):
        here = [block for block in top.children if block.first <= column <= block.last]
        crossing = [wire for wire in wires if wire.source.last < column <= wire.target.first]
        # Input and Output stay with their neighbours, rather than have a row to themselves.
        if 1 < column < top.last and len(crossing) == 1 and {block.first for block in here} == {column}:
            stretches.append(_Row(min(block.x for block in here), 0.0))
        stretches[-1].right = max([stretches[-1].right, *(block.x + block.width for block in here)])
    rows = stretches[:1]
    for stretch in stretches[1:]:
        if stretch.right - rows[-1].left <= room - 2 * _SIDE:
            rows[-1].right = stretch.right
        else:
            rows.append(stretch)
    return rows


def _rerouted(path: list[Segment], rows: list[_Row]) -> list[Segment]:
    """The path through these rows, going back from the end of each to the start of the next."""
    if len(rows) == 1:
        return [tuple(map(rows[0].moved, segment)) for segment in path]
    upper, lower = rows[:2]
    before = [segment for segment in path if segment[-1][0] <= upper.right + 0.01]
    after = [segment for segment in path if segment[-1][0] >= lower.left - 0.01]
    x, y = upper.right + upper.dx + _SIDE, before[-1][-1][1] + upper.dy
    entry = (lower.left - _SIDE + _RADIUS, after[0][-1][1])
    way_back = _way_back((x, y), upper.bottom + _BETWEEN / 2, (0.0, entry[1] + lower.dy))
    return _rerouted(before, [upper]) + way_back + _rerouted([(entry,), *after], rows[1:])


def _way_back(start: Point, middle: float, end: Point) -> list[Segment]:
    (right, upper), (left, lower), r = start, end, _RADIUS
    corners = [
        ((right - r, upper), (right, upper), (right, upper + r)),
        ((right, middle - r), (right, middle), (right - r, middle)),
        ((left + r, middle), (left, middle), (left, middle + r)),
        ((left, lower - r), (left, lower), (left + r, lower)),
    ]
    return [segment for before, corner, after in corners for segment in ((before,), (corner, corner, after))]
