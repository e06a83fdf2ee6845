"""The routing graph as a scene: how boxes, frames and links look."""

from agentlab.record.calls import FAILURES, Call
from agentlab.views.drawing.layout import PADDING, Block, Wire, lay_out
from agentlab.views.drawing.lettering import fit, width, wrap, wrap_name
from agentlab.views.drawing.scene import (
    GREY,
    MUTED,
    PAGE,
    SMALL,
    Rectangle,
    Scene,
    Segment,
    Shape,
    Text,
    polygon,
    rounded,
)
from agentlab.views.drawing.wrapping import wrap_layout
from agentlab.views.graph.boxes import Box, Diagram, Link
from agentlab.views.graph.diagram import diagram_of, statuses_in
from agentlab.views.graph.flow import NOT_TAKEN
from agentlab.views.words.status_style import STYLES

_NAME = 10.0
_ROOM = 140.0  # for a line of text
_INDENT = 27.0  # from a node's edge to its text, past the badge
_MARK = 16.0
_POINT = 9.0  # of a decision's hexagon

_FLAG = "#0072B2"

Line = tuple[str, float, bool, str | None]  # text, size, bold, status mark


def graph_scene(root: Call) -> Scene:
    return diagram_scene(diagram_of(root))


def diagram_scene(diagram: Diagram, room: float = PAGE) -> Scene:
    return placed_scene(diagram, room)[0]


def placed_scene(diagram: Diagram, room: float = PAGE) -> tuple[Scene, dict[Box, Rectangle]]:
    """The scene, wrapped to the width of `room` where it can be, and where each box is in it.

    For a frame, that is where its title is.
    """
    lines = {box: _lines(box) for box in diagram.top.walk()}
    blocks = {box: _block(box, lines[box]) for box in lines}
    for box, block in blocks.items():
        block.children = [blocks[child] for child in box.children]
    top = blocks.pop(diagram.top)
    top.height = 0.0
    order = {box: at for at, box in enumerate(blocks)}
    wires = {}
    for link in sorted(diagram.links, key=lambda link: order[link.target]):
        label, ends = fit(link.label, _ROOM, SMALL), (blocks[link.source], blocks[link.target])
        wires[link] = Wire(
            *ends, label, width(label, SMALL), link.both_ways, aside=link.target.kind == "tool"
        )
    gaps = lay_out(top, list(wires.values()))
    wrap_layout(top, list(wires.values()), gaps, room)

    scene = Scene(top.width, top.height)
    for box, block in blocks.items():
        if box.children:
            _draw_frame(scene, box, block, lines[box])
    for link, wire in sorted(wires.items(), key=lambda pair: pair[0].taken):
        _draw_link(scene, link, wire)
    for box, block in blocks.items():
        if not box.children:
            part = Scene()
            _draw_node(part, box, block, lines[box])
            opacity = 0.7 if box.status == NOT_TAKEN else 1
            for shape in part.shapes:
                shape.opacity *= opacity
            for text in part.texts:
                text.opacity *= opacity
            scene.shapes += part.shapes
            scene.texts += part.texts
    for box, block in blocks.items():
        if box.flag:
            _draw_flag(scene, box, block)
    scene.add_legend(statuses_in(diagram))
    return scene, {
        box: (block.x, block.y, block.width, _block(box, lines[box]).height if box.children else block.height)
        for box, block in blocks.items()
    }


def _lines(box: Box) -> list[Line]:
    size = 9.0 if box.children or box.kind == "end" else _NAME
    bold = box.kind != "end"
    names = wrap_name(box.name, _ROOM, size, 1 if box.children else 2, bold)
    lines: list[Line] = [(line, size, bold, None) for line in names]
    for note, status in box.notes:
        lines += [(line, SMALL, False, status) for line in wrap(note, _ROOM, SMALL, 1 if status else 2)]
    if box.cause and box.kind != "end":  # the run's own error is in the heading
        lines += [(line, SMALL, False, None) for line in wrap(box.cause, _ROOM, SMALL, 2)]
    return lines


def _leading(line: Line) -> float:
    return line[1] * 1.3 + (3.5 if line[3] else 0)


def _block(box: Box, lines: list[Line]) -> Block:
    wide = max(width(text, size, bold) + (_MARK if status else 0) for text, size, bold, status in lines)
    high = sum(map(_leading, lines))
    wide = max(wide, _flag_width(box) - (0 if box.children else _INDENT))
    if box.kind == "junction":
        return Block(width=6, height=6)
    if box.kind == "end":
        return Block(width=wide + 20, height=22)
    if box.children:
        return Block(width=wide, height=high + 14)
    point, high = _POINT if box.kind == "decision" else 0, max(high + 12, 28)
    return Block(width=wide + _INDENT + 10 + point, height=high, stretch=True, slant=point / (high / 2))


def _write(scene: Scene, x: float, y: float, lines: list[Line]) -> None:
    for line in lines:
        text, size, bold, status = line
        middle = y + _leading(line) / 2
        if status:
            scene.badge(x + 6, middle, status, 6)
        opacity = 1.0 if bold or status else MUTED
        scene.texts.append(Text(x + (_MARK if status else 0), middle, text, size, bold, opacity=opacity))
        y += _leading(line)


def _draw_frame(scene: Scene, box: Box, block: Block, lines: list[Line]) -> None:
    failed = box.status in FAILURES
    colour = STYLES[box.status].colour if failed else GREY
    dashed = box.status == NOT_TAKEN
    opacity = 0.8 if failed else 0.65
    for part in [(block.x, block.y, block.width, block.height), *block.continued]:
        outline = rounded(*part, 9)
        scene.shapes.append(Shape(outline, "frame", colour, GREY, 0.06, 0.9, dashed, opacity))
    _write(scene, block.x + PADDING, block.y + 7, lines)
    for x, y, wide, _ in block.continued:
        label = fit(f"{box.name}, continued", wide - 2 * PADDING, SMALL)
        scene.texts.append(Text(x + PADDING, y + 13, label, opacity=MUTED))


def _outline(kind: str, x: float, y: float, wide: float, high: float) -> list[Segment]:
    if kind != "decision":
        return rounded(x, y, wide, high, 1.5 if kind in ("function", "tool") else 7)
    right, middle, bottom = x + wide, y + high / 2, y + high
    near, far = x + _POINT, right - _POINT
    return polygon((x, middle), (near, y), (far, y), (right, middle), (far, bottom), (near, bottom))


def _draw_node(scene: Scene, box: Box, block: Block, lines: list[Line]) -> None:
    x, y, wide, high = block.x, block.y, block.width, block.height
    colour = STYLES[box.status].colour
    if box.kind == "junction":
        scene.shapes.append(Shape(rounded(x, y, wide, high, 3), "node", fill=GREY))
        return
    if box.kind == "end":
        reached = box.status == "ok"
        pill = rounded(x, y, wide, high, high / 2)
        colour = GREY if reached or box.status == "running" else colour
        scene.shapes.append(Shape(pill, "node", colour, colour, 0.16 if reached else 0.0, dashed=not reached))
        scene.texts.append(Text(x + wide / 2, y + high / 2, box.name, lines[0][1], centred=True))
        return
    untaken = box.status == NOT_TAKEN
    tint = 0.0 if untaken else 0.12
    outline = _outline(box.kind, x, y, wide, high)
    scene.shapes.append(Shape(outline, "node", colour, colour, tint, 1.2, untaken))
    if box.stacked:  # the edges of the cards beneath
        for inset, drop in ((10, 2.6), (15, 5.0)):
            edge: list[Segment] = [((x + inset, y + high + drop),), ((x + wide - inset, y + high + drop),)]
            scene.shapes.append(Shape(edge, "detail", colour, opacity=1 - drop / 10))
    x += 5 if box.kind == "decision" else 0
    scene.badge(x + 14, y + high / 2, box.status)
    _write(scene, x + _INDENT, y + (high - sum(map(_leading, lines))) / 2, lines)


def _flag_width(box: Box) -> float:
    return width(box.flag, SMALL, bold=True) + 8 if box.flag else 0.0


def _draw_flag(scene: Scene, box: Box, block: Block) -> None:
    wide = _flag_width(box)
    x, y = block.x + block.width - wide - 5, block.y - 1.5
    scene.shapes.append(Shape(rounded(x, y - 6, wide, 12, 6), "flag", fill=_FLAG))
    scene.texts.append(Text(x + wide / 2, y, box.flag, bold=True, centred=True, colour="#FFFFFF"))


def _draw_link(scene: Scene, link: Link, wire: Wire) -> None:
    opacity = 1.0 if link.taken else 0.55
    path = wire.path[:]
    heads = [(-1, -1.0)] * (link.target.kind != "junction") + [(0, 1.0)] * link.both_ways
    for end, back in heads:
        ((x, y),) = path[end]
        path[end] = ((x + 5 * back, y),)
        head = polygon((x + 0.6 * back, y), (x + 6.5 * back, y - 3), (x + 6.5 * back, y + 3))
        scene.shapes.append(Shape(head, "detail", fill=GREY, opacity=opacity))
    scene.shapes.append(Shape(path, "link", GREY, weight=1.15, dashed=not link.taken, opacity=opacity))
    if wire.loop and wire.lane:
        x, y = wire.label_at[0], wire.lane.level
        head = polygon((x - 3.5, y), (x + 2.5, y - 3), (x + 2.5, y + 3))
        scene.shapes.append(Shape(head, "detail", fill=GREY, opacity=opacity))
    if wire.label and not any((text.x, text.y) == wire.label_at for text in scene.texts):
        scene.texts.append(Text(*wire.label_at, wire.label, centred=True, opacity=opacity * 0.85))
