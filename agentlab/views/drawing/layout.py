"""Layered layout of nested blocks, left to right, in points with y downwards.

Blocks stand in columns. A wire crosses a column only in a lane of its own and bends only between
columns, so it cannot meet a block or a label.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from agentlab.views.drawing.scene import Point, Rectangle, Segment
from agentlab.views.drawing.stacking import Piece, stack

PADDING = 10.0  # inside a frame
_TURN = 16.0  # room for a loop to turn in
_LABEL = 13.0
_ARROW = 7.0


@dataclass(eq=False)
class Block(Piece):
    """A node, a frame around `children`, or a wire's lane. For a frame, the given size is its heading's."""

    width: float = 0.0
    children: "list[Block]" = field(default_factory=list)
    stretch: bool = False  # to the width of its column
    slant: float = 0.0  # how fast its right side falls back from the middle
    x: float = 0.0
    parent: "Block | None" = None
    is_lane: bool = False
    loop: bool = False
    insets: tuple[float, float] = (0.0, 0.0)  # how far it reaches beyond its columns
    heading: float = 0.0  # the width that it was given
    continued: list[Rectangle] = field(default_factory=list)  # a frame's parts in later rows

    def walk(self) -> "Iterator[Block]":
        yield self
        for child in self.children:
            yield from child.walk()

    def lineage(self) -> "list[Block]":
        return [*self.parent.lineage(), self] if self.parent else [self]

    @property
    def level(self) -> float:
        """Where wires meet it."""
        return self.y + self.port


@dataclass(eq=False)
class Wire:
    source: Block
    target: Block
    label: str = ""
    label_width: float = 0.0
    both_ways: bool = False
    aside: bool = False  # a detour, which goes below the main flow
    loop: bool = False
    stops: list[Block] = field(default_factory=list)
    lane: Block | None = None  # the one that holds its label
    path: list[Segment] = field(default_factory=list)
    label_at: Point = (0.0, 0.0)


def lay_out(top: Block, wires: list[Wire]) -> list[float]:
    """Place all blocks and route all wires. The last child of `top` goes in the last column.

    It gives each x between two inner columns at which all wires run level.
    """
    for block in top.walk():
        block.port, block.heading = block.height / 2, block.width
        for child in block.children:
            child.parent = block
    _rank(top, wires)
    for block in top.walk():
        for child in block.children:
            child.first, child.last = child.first + block.first, child.last + block.first
    lanes: dict[tuple[object, ...], Block] = {}
    for wire in wires:
        _add_lanes(wire, lanes)
    hops = [
        pair
        for wire in sorted(wires, key=lambda wire: wire.aside)
        for pair in pairwise(wire.stops)
        if not (pair[0].loop or pair[1].loop)
    ]
    _stack(top, list(dict.fromkeys(hops)))
    for block in top.walk():
        for child in block.children:
            child.y += block.y
    columns = _Columns(top, hops)
    for wire in wires:
        _route(wire, columns, _spread(wire, wires))
    return [x for bend in columns.bends[1:-2] for x in bend]


def _siblings(a: Block, b: Block) -> tuple[Block, Block]:
    """The blocks that hold `a` and `b` in the innermost frame that holds both."""
    return next(((p, q) for p, q in zip(a.lineage(), b.lineage(), strict=False) if p is not q), (a, b))


def _rank(frame: Block, wires: list[Wire]) -> None:
    """Give the children their columns, counted from the frame's first, and find the wires that loop back."""
    for child in frame.children:
        if child.children:
            _rank(child, wires)
    position = {child: at for at, child in enumerate(frame.children)}
    own = [(wire, *pair) for wire in wires if (pair := _siblings(wire.source, wire.target))[0] in position]
    after: dict[Block, dict[Block, None]] = {child: {} for child in position}
    labelled = set()
    for wire, a, b in sorted(own, key=lambda each: position[each[1]] >= position[each[2]]):
        wire.loop = a in _reach(b, after)
        if not wire.loop:
            after[a][b] = None
            if wire.label_width:
                labelled.add(a)
    # A block reaches more than any that it feeds, which gives a topological order.
    for child in sorted(position, key=lambda child: -len(_reach(child, after))):
        for later in after[child]:
            _shift_to(later, child.last + 1 + (child in labelled))
    if frame.parent is None:
        _shift_to(frame.children[-1], max(child.last for child in frame.children[:-1]) + 1)
    frame.last = max(child.last for child in frame.children)


def _reach(block: Block, after: dict[Block, dict[Block, None]]) -> set[Block]:
    seen, todo = {block}, [block]
    while todo:
        fresh = after[todo.pop()].keys() - seen
        seen |= fresh
        todo += fresh
    return seen


def _shift_to(block: Block, column: int) -> None:
    shift = max(0, column - block.first)
    block.first, block.last = block.first + shift, block.last + shift


def _add_lanes(wire: Wire, lanes: dict[tuple[object, ...], Block]) -> None:
    def lane(frame: Block | None, first: int, last: int, owner: object) -> list[Block]:
        assert frame is not None
        key = (frame, first, last, owner)
        if first <= last and key not in lanes:
            lanes[key] = Block(first=first, last=last, parent=frame, is_lane=True)
            frame.children.append(lanes[key])
        return [lanes[key]] if first <= last else []

    a, b = _siblings(wire.source, wire.target)
    depth = len(a.lineage()) - 1
    wire.stops = [wire.source]
    for frame, inner in reversed(list(pairwise(wire.source.lineage()[depth:]))):
        wire.stops += lane(frame, inner.last + 1, frame.last, wire.source)
    span = (b.first, a.last) if wire.loop else (a.last + 1, b.first - 1)
    # Wires share a lane where that misleads nobody: from one block into a frame, or from a frame to one block.
    shared = (wire.source if b.children else a, b, wire.label)
    owner = wire if wire.loop else shared
    for middle in lane(a.parent, *span, owner):
        wire.lane, middle.loop, middle.width = middle, wire.loop, wire.label_width
        if wire.label_width:
            middle.height, middle.port = _LABEL, 0 if wire.loop else _LABEL
        wire.stops.append(middle)
    for frame, inner in pairwise(wire.target.lineage()[depth:]):
        wire.stops += lane(frame, frame.first, inner.first - 1, wire.target)
    wire.stops.append(wire.target)


def _stack(frame: Block, hops: list[tuple[Block, Block]]) -> None:
    """Give the children their heights, measured from the frame's top, and the frame its size."""
    for child in frame.children:
        if child.children:
            _stack(child, hops)
    pairs: dict[tuple[Block, Block], None] = {}
    exits: dict[Block, set[Block]] = defaultdict(set)
    entries: dict[Block, set[Block]] = defaultdict(set)
    for source, target in hops:
        a, b = _siblings(source, target)
        if a.parent is frame:
            pairs[a, b] = None
            exits[a].add(source)
            entries[b].add(target)
    for child in frame.children:
        child.entry = _port(child, entries[child], any(b is child and a.is_lane for a, b in pairs))
        child.exit = _port(child, exits[child], any(a is child and b.is_lane for a, b in pairs))
    loops = [child for child in frame.children if child.loop]
    height = stack([child for child in frame.children if not child.loop], list(pairs), loops)
    for child in frame.children:
        child.y += frame.height
    for loop in loops:
        left, right = _insets([child for child in frame.children if not child.loop], loop)
        loop.insets = (left + _TURN, right + _TURN)
    padding = PADDING if frame.parent else 0.0
    left, right = _insets(frame.children, frame)
    frame.insets = (left + padding, right + padding)
    frame.port = frame.height + height / 2
    frame.height += height + padding


def _insets(blocks: list[Block], span: Block) -> tuple[float, float]:
    return (
        max((block.insets[0] for block in blocks if block.first == span.first), default=0.0),
        max((block.insets[1] for block in blocks if block.last == span.last), default=0.0),
    )


def _port(block: Block, ends: set[Block], to_lane: bool) -> float:
    """The level of the innermost block that holds all the ends of its wires."""
    if not ends or (block.first == block.last and not to_lane):
        return block.port
    shared: list[Block] = [
        each[0] for each in zip(*(end.lineage() for end in ends), strict=False) if len(set(each)) == 1
    ]
    return shared[-1].port + sum(each.y for each in shared[len(block.lineage()) :])


class _Columns:
    """Gives every block its x and width. Wires bend between `bends[n]`, after column n."""

    def __init__(self, top: Block, hops: list[tuple[Block, Block]]) -> None:
        count, blocks = top.last + 1, list(top.walk())[1:]
        widths, before, after, drop = ([0.0] * count for _ in range(4))
        for block in blocks:
            before[block.first] = max(before[block.first], block.insets[0])
            after[block.last] = max(after[block.last], block.insets[1])
            if not block.children:
                widths[block.first] = max(widths[block.first], block.width)
        for frame in (block for block in blocks if block.children):
            span = range(frame.first, frame.last + 1)
            lack = frame.width - sum(widths[column] for column in span)
            for column in span:
                widths[column] += max(0.0, lack) / len(span)
        for source, target in hops:
            drop[source.last] = max(drop[source.last], abs(source.level - target.level))
        lefts, x = [], 0.0
        self.bends: list[tuple[float, float]] = []
        for column in range(count):
            lefts.append(x + before[column])
            start = lefts[-1] + widths[column] + after[column]
            x = start + min(18 + 0.3 * drop[column], 80)
            self.bends.append((start, x))
            if column + 1 < count:
                before[column + 1] = max(before[column + 1], _ARROW)
        top.width = self.bends[-1][0]
        for block in blocks:
            left = lefts[block.first] - block.insets[0]
            room = lefts[block.last] + widths[block.last] + block.insets[1] - left
            if block.children or block.stretch or block.loop:
                block.x, block.width = left, room
            else:
                block.x = left + (widths[block.first] - block.width) / 2


def _spread(wire: Wire, wires: list[Wire]) -> float:
    """How far off the middle it starts, so that an arrowhead coming back does not seem to be its own."""
    fan = [each for each in wires if each.source is wire.source]
    back = [each.stops[1].level for each in fan if each.both_ways]
    level = wire.stops[1].level
    if wire.both_ways or wire.loop or not back or min(back) <= level <= max(back):
        return 0.0
    return 8.0 if level > max(back) else -8.0


def _route(wire: Wire, columns: _Columns, spread: float) -> None:
    start = wire.source.x + wire.source.width - wire.source.slant * abs(spread)
    path: list[Segment] = [((start, wire.source.level + spread),)]
    for here, there in pairwise(wire.stops):
        y0, y1 = path[-1][-1][1], there.level
        if here.loop or there.loop:
            x, outwards = (here.x, -1) if here.loop else (there.x + there.width, 1)
            radius = min(8.0, abs(y1 - y0) / 2)
            near, step = x - outwards * radius, radius if y1 > y0 else -radius
            path += [((near, y0),), ((x, y0), (x, y0), (x, y0 + step))]
            path += [((x, y1 - step),), ((x, y1), (x, y1), (near, y1))]
        elif abs(y1 - y0) > 0.01:
            x0, x1 = columns.bends[here.last]
            path += [((x0, y0),), (((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1), (x1, y1))]
    wire.path = [*path, ((wire.target.x, wire.target.level),)]
    if wire.lane:
        wire.label_at = (
            wire.lane.x + wire.lane.width / 2,
            wire.lane.y + _LABEL / 2 + (1 if wire.loop else -1),
        )
