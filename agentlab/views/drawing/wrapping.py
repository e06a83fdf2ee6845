"""Breaking a layout that is too wide into rows, as text is broken into lines."""

from bisect import bisect
from dataclasses import dataclass, field

from agentlab.views.drawing.layout import PADDING, Block, Wire
from agentlab.views.drawing.scene import Point, Rectangle, Segment

_BETWEEN = 30.0  # two rows
_SIDE = 20.0  # room beside a row for a wire that leads to the next
_APART = 5.0  # two such wires
_MOST_WIRES = 6
_RADIUS = 7.0
_NEAR = 0.01


@dataclass
class _Row:
    right: float  # where it is cut off, before it is moved
    levels: list[float] = field(default_factory=list)  # of the wires that leave it there, from the top
    frames: int = 0  # that go on in the next row
    dx: float = 0.0
    dy: float = 0.0
    bottom: float = 0.0

    @property
    def spread(self) -> float:
        return _APART * max(len(self.levels) - 1, 0)

    def moved(self, point: Point) -> Point:
        return point[0] + self.dx, point[1] + self.dy


def wrap_layout(top: Block, wires: list[Wire], gaps: list[float], room: float) -> None:
    """It breaks at some of the `gaps`, but never within a loop. So a row may still be wider than `room`."""
    blocks = list(top.walk())[1:]
    rows = _rows([row for x in gaps if (row := _ending_at(x, blocks, wires))], top.width, room)
    if len(rows) < 2:
        return
    parts: dict[Block, dict[int, Rectangle]] = {}
    for block in reversed(blocks):
        parts[block] = _parts(block, rows, parts)
    y, above = 0.0, _Row(0.0)
    for at, row in enumerate(rows):
        edges = _edges([parts[block] for block in top.children], at) + above.levels + row.levels
        row.dx, row.dy = _SIDE + above.spread - above.right if at else 0.0, y - min(edges)
        row.bottom = max(edges) + row.dy
        y, above = row.bottom + _BETWEEN + row.spread, row
    for wire in wires:
        first, last = sorted(_row_at(rows, end.x) for end in (wire.source, wire.target))
        wire.path = _rerouted(wire.path, rows[first : last + 1])
        wire.label_at = rows[_row_at(rows, wire.label_at[0])].moved(wire.label_at)
    for block in blocks:
        (block.x, block.y, block.width, block.height), *block.continued = [
            (*rows[at].moved((x, y)), width, height) for at, (x, y, width, height) in parts[block].items()
        ]
    top.width = max(row.right + row.dx + row.spread + _SIDE * bool(row.levels) for row in rows)
    top.height = rows[-1].bottom


def _row_at(rows: list[_Row], x: float) -> int:
    return bisect([row.right for row in rows[:-1]], x + _NEAR)


def _edges(parts: list[dict[int, Rectangle]], row: int) -> list[float]:
    """The tops and bottoms of those that are in this row."""
    return [
        edge for _, y, _, height in (each[row] for each in parts if row in each) for edge in (y, y + height)
    ]


def _parts(block: Block, rows: list[_Row], inner: dict[Block, dict[int, Rectangle]]) -> dict[int, Rectangle]:
    """Its rectangle in each row that it reaches. A frame that is cut fits what it holds there."""
    first, last = _row_at(rows, block.x), _row_at(rows, block.x + block.width - 1)
    if first >= last:
        return {first: (block.x, block.y, block.width, block.height)}
    overhang = _SIDE / len(block.lineage())  # less for an inner frame, which so stays inside
    heading = min(child.y for child in block.children) - block.y
    parts = {}
    for at in range(first, last + 1):
        cuts = rows[max(at - 1, first) : min(at + 1, last)]
        edges = _edges([inner[child] for child in block.children], at)
        edges += [y for cut in cuts for y in cut.levels if block.y < y < block.y + block.height]
        left = rows[at - 1].right - overhang if at > first else block.x
        right = rows[at].right + overhang if at < last else block.x + block.width
        y = min(edges) - heading
        parts[at] = (left, y, right - left, max(edges) + PADDING - y)
    return parts


def _ending_at(x: float, blocks: list[Block], wires: list[Wire]) -> _Row | None:
    """None if a row cannot end there."""
    frames = [block for block in blocks if block.children and block.x + _NEAR < x < block.x + block.width - 1]
    crossing = [wire for wire in wires if _crosses(wire.path, x)]
    if any(wire.loop for wire in crossing) or any(x < each.x + each.heading + PADDING for each in frames):
        return None
    levels = sorted({round(_before(wire.path, x)[-1][-1][1], 1) for wire in crossing})
    return _Row(x, levels, len(frames)) if len(levels) <= _MOST_WIRES else None


def _crosses(path: list[Segment], x: float) -> bool:
    xs = [segment[-1][0] for segment in path]
    return min(xs) <= x + _NEAR < max(xs)


def _before(path: list[Segment], x: float) -> list[Segment]:
    return [segment for segment in path if segment[-1][0] <= x + _NEAR]


def _rows(choices: list[_Row], width: float, room: float) -> list[_Row]:
    """Each is at least half full if it can be, and ends where the fewest frames and wires go on."""
    rows, left, end = [], 0.0, room
    while width > end and choices:
        fitting = [row for row in choices if row.right + _SIDE + row.spread <= end] or choices[:1]
        full = [row for row in fitting if row.right - left >= room / 2] or fitting[-1:]
        rows.append(min(reversed(full), key=lambda row: (row.frames, len(row.levels))))
        left = rows[-1].right
        end = left + room - _SIDE - rows[-1].spread
        choices = [row for row in choices if row.right > left + room / 6]
    return [*rows, _Row(width)]


def _rerouted(path: list[Segment], rows: list[_Row]) -> list[Segment]:
    """The path through these rows, going back from the end of each to the start of the next."""
    if len(rows) == 1:
        return [tuple(map(rows[0].moved, segment)) for segment in path]
    upper, lower = rows[:2]
    before = _before(path, upper.right)
    y = before[-1][-1][1]
    # The topmost wire turns outermost on the right and innermost on the left, so that none cross.
    offset = upper.spread - _APART * upper.levels.index(round(y, 1))
    start = (upper.right + upper.dx + _SIDE + offset, y + upper.dy)
    way_back = _way_back(start, upper.bottom + _BETWEEN / 2 + offset, (offset, y + lower.dy))
    after = [((upper.right, y),), *path[len(before) :]]
    return _rerouted(before, [upper]) + way_back + _rerouted(after, rows[1:])


def _way_back(start: Point, middle: float, end: Point) -> list[Segment]:
    (right, upper), (left, lower), r = start, end, _RADIUS
    corners = [
        ((right - r, upper), (right, upper), (right, upper + r)),
        ((right, middle - r), (right, middle), (right - r, middle)),
        ((left + r, middle), (left, middle), (left, middle + r)),
        ((left, lower - r), (left, lower), (left + r, lower)),
    ]
    return [segment for before, corner, after in corners for segment in ((before,), (corner, corner, after))]
