"""The vertical half of the layout: pieces that already have their columns get an order and a height."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

_GAP = 11.0
_ROUNDS = 40


@dataclass(eq=False)
class Piece:
    height: float = 0.0
    first: int = 0  # column
    last: int = 0
    y: float = 0.0  # of its top
    port: float = 0.0  # this and the next two are measured from its top
    entry: float = 0.0
    exit: float = 0.0


Pair = tuple[Piece, Piece]


def stack(pieces: Sequence[Piece], pairs: Sequence[Pair], below: Sequence[Piece]) -> float:
    """Set each `y` so that none overlap and joined pairs are level. Gives the height of the whole."""
    after: dict[Piece, list[Piece]] = defaultdict(list)
    before: dict[Piece, list[Piece]] = defaultdict(list)
    for a, b in pairs:
        after[a].append(b)
        before[b].append(a)
    # Pieces joined one to one move as a strand, so that a chain is dead straight.
    strand: dict[Piece, int] = {}
    offset: dict[Piece, float] = {}
    count = 0
    order = _depth_first(pieces, after, before)
    for piece in order:
        if len(before[piece]) == 1 and len(after[lead := before[piece][0]]) == 1:
            strand[piece], offset[piece] = strand[lead], offset[lead] + lead.exit - piece.entry
        else:
            strand[piece], offset[piece] = count, -piece.entry
            count += 1
    gaps: dict[tuple[int, int], float] = {}
    for at, lower in enumerate(order):
        for upper in order[:at]:
            if _share_a_column(upper, lower):
                key, gap = (strand[upper], strand[lower]), offset[upper] + upper.height + _GAP - offset[lower]
                gaps[key] = max(gaps.get(key, gap), gap)
    pulls = [
        (strand[a], strand[b], offset[a] + a.exit - offset[b] - b.entry)
        for a, b in pairs
        if strand[a] != strand[b]
    ]
    levels = _settle(count, gaps, pulls)
    top = min(levels[strand[piece]] + offset[piece] for piece in order)
    for piece in order:
        piece.y = levels[strand[piece]] + offset[piece] - top
    for piece in sorted(below, key=lambda piece: piece.last - piece.first):
        piece.y = max(each.y + each.height for each in order if _share_a_column(each, piece)) + _GAP
        order.append(piece)
    return max(piece.y + piece.height for piece in order)


def _share_a_column(a: Piece, b: Piece) -> bool:
    return a.first <= b.last and b.first <= a.last


def _depth_first(
    pieces: Sequence[Piece], after: dict[Piece, list[Piece]], before: dict[Piece, list[Piece]]
) -> list[Piece]:
    """Top to bottom. Branches that part and meet again, as patterns' do, never cross in this order."""
    order: dict[Piece, None] = {}
    todo = [piece for piece in reversed(pieces) if not before[piece]]
    while todo:
        piece = todo.pop()
        if piece not in order:
            order[piece] = None
            todo += reversed(after[piece])
    return list(order)


def _settle(
    count: int, gaps: dict[tuple[int, int], float], pulls: list[tuple[int, int, float]]
) -> list[float]:
    """Levels that keep the gaps, with each strand midway between those that it is joined to."""
    ins: list[list[tuple[int, float]]] = [[] for _ in range(count)]
    outs: list[list[tuple[int, float]]] = [[] for _ in range(count)]
    for a, b, rise in pulls:
        ins[b].append((a, rise))
        outs[a].append((b, -rise))
    ordered = sorted(gaps.items())
    levels = [0.0] * count

    def middle(ends: list[tuple[int, float]]) -> float:
        wishes = [levels[other] + rise for other, rise in ends]
        return (min(wishes) + max(wishes)) / 2

    for _ in range(_ROUNDS):
        for at in range(count):
            if sides := [middle(ends) for ends in (ins[at], outs[at]) if ends]:
                levels[at] = fmean(sides)
        # Pushing all down and pushing all up both keep the gaps, and so does their mean.
        down, up = levels[:], levels[:]
        for (upper, lower), gap in ordered:
            down[lower] = max(down[lower], down[upper] + gap)
        for (upper, lower), gap in reversed(ordered):
            up[upper] = min(up[upper], up[lower] - gap)
        levels = [(a + b) / 2 for a, b in zip(down, up, strict=True)]
    # A wire that is nearly level looks like a mistake, so make it level where there is room.
    for at in range(count):
        low = max((levels[a] + gap for (a, b), gap in ordered if b == at), default=-float("inf"))
        high = min((levels[b] - gap for (a, b), gap in ordered if a == at), default=float("inf"))
        wishes = [levels[other] + rise for other, rise in (*ins[at], *outs[at]) if other < at]
        near = [wish for wish in wishes if abs(wish - levels[at]) < 10 and low <= wish <= high]
        levels[at] = near[0] if near else levels[at]
    return levels
