"""Two shapes whose links would cross if each were drawn, and what is drawn in their place."""

from collections import defaultdict
from itertools import combinations, permutations

from agentlab.views.graph.boxes import Box, Link

Links = dict[tuple[Box, Box], Link]

_FEWEST_SPEAKERS = 3


def frame_discussions(top: Box, links: Links) -> None:
    """Where boxes speak in turn and each hears all before it, a frame says so in place of their links."""
    for holder in list(top.walk()):
        start = 0
        while start < len(holder.children):
            speakers = _speakers(holder.children[start:], links)
            if len(speakers) >= _FEWEST_SPEAKERS:
                mutual = all(pair in links for pair in permutations(speakers, 2))
                note = "each hears all the others" if mutual else "each hears those before it"
                frame = Box("in turn", "group", "ok", [(note, None)], children=speakers)
                holder.children[start : start + len(speakers)] = [frame]
                for pair in permutations(speakers, 2):
                    links.pop(pair, None)
            start += 1


def _speakers(boxes: list[Box], links: Links) -> list[Box]:
    def heard(pair: tuple[Box, Box]) -> bool:
        return pair in links and links[pair].taken and not links[pair].routes

    size = 1
    while size < len(boxes) and boxes[size].is_step and all(map(heard, combinations(boxes[: size + 1], 2))):
        size += 1
    # The last is a listener, such as a judge, unless it is heard too.
    listens = not any((boxes[size - 1], box) in links for box in boxes[: size - 1])
    return boxes[: size - listens] if boxes[0].is_step else []


def bundle(top: Box, links: Links) -> None:
    """Where many boxes each feed the same many boxes, lead them all through one point."""
    feeders: dict[Box, list[Box]] = defaultdict(list)
    for link in links.values():
        if link.taken and not link.routes:
            feeders[link.target].append(link.source)
    fed: dict[tuple[Box, ...], list[Box]] = defaultdict(list)
    for target, boxes in feeders.items():
        fed[tuple(boxes)].append(target)
    for sources, targets in fed.items():
        direct, joined = len(sources) * len(targets), len(sources) + len(targets)
        ends = {*sources, *targets}
        if direct < 2 * joined - 3 or min(len(sources), len(targets)) < 2 or len(ends) < joined:
            continue
        junction = Box("", "junction", "ok")
        holder = [box for box in top.walk() if ends <= set(box.walk())][-1]
        before = next(at for at, child in enumerate(holder.children) if targets[0] in child.walk())
        holder.children.insert(before, junction)
        for source in sources:
            links[source, junction] = Link(source, junction, taken=True)
            for target in targets:
                del links[source, target]
        for target in targets:
            links[junction, target] = Link(junction, target, taken=True)
