"""The routing graph as a Mermaid flowchart."""

from collections.abc import Iterator

from agentlab.record.calls import Call
from agentlab.views.drawing.scene import GREY
from agentlab.views.graph.boxes import Box, Link
from agentlab.views.graph.diagram import diagram_of
from agentlab.views.graph.flow import NOT_TAKEN
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import line

_BRACKETS = {
    "end": ("([", "])"),
    "decision": ("{{", "}}"),
    "function": ("[", "]"),
    "tool": ("[", "]"),
    "junction": ("((", "))"),
}


def mermaid(root: Call) -> str:
    diagram = diagram_of(root)
    boxes = list(diagram.top.walk())[1:]
    ids = {box: f"n{number}" for number, box in enumerate(boxes)}
    lines = [each for box in diagram.top.children for each in _declare(box, ids)]
    lines += [_link(link, ids) for link in diagram.links]
    for status, style in STYLES.items():
        if members := [ids[box] for box in boxes if box.status == status and box.is_step]:
            name = status.replace(" ", "_")
            look = "fill:none,stroke-dasharray:4 3" if status == NOT_TAKEN else f"fill:{style.colour}22"
            lines += [f"classDef {name} {look},stroke:{style.colour}", f"class {','.join(members)} {name}"]
    lines += [f"style {ids[box]} fill:{GREY}14,stroke:{GREY}" for box in boxes if box.children]
    return "\n    ".join(["flowchart LR", *lines]) + "\n"


def _escape(text: str) -> str:
    """Entity codes for whatever Mermaid might read as syntax, HTML, Markdown, an icon or a formula."""
    text = line(text, 80)
    escaped = "".join(
        letter
        if not letter.isascii()
        or letter.isalnum()
        or letter in " ,.-'?"
        or (letter == "_" and text[at - 1 : at].isalnum() and text[at + 1 : at + 2].isalnum())
        else f"#{ord(letter)};"
        for at, letter in enumerate(text)
    )
    return escaped.replace("direction ", "direction#32;")  # a keyword even between quotes


def _declare(box: Box, ids: dict[Box, str]) -> Iterator[str]:
    name = f"{STYLES[box.status].mark} {box.name}" if box.is_step else box.name
    notes = [f"{STYLES[status].mark} {note}" if status else note for note, status in box.notes]
    parts = [_escape(part) for part in (name, *notes, box.cause) if part] or [" "]
    if box.children:
        yield f'subgraph {ids[box]}["{" · ".join(parts)}"]'
        yield from (f"    {each}" for child in box.children for each in _declare(child, ids))
        yield "end"
    else:
        opening, closing = _BRACKETS.get(box.kind, ("(", ")"))
        yield f'{ids[box]}{opening}"{"<br/>".join(parts)}"{closing}'


def _link(link: Link, ids: dict[Box, str]) -> str:
    arrow = "<" * link.both_ways + ("-->" if link.taken else "-.->")
    label = f'|"{_escape(link.label)}"|' if link.label.strip() else ""
    return f"{ids[link.source]} {arrow}{label} {ids[link.target]}"
