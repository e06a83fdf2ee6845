"""What the routing graph is made of, before any geometry: boxes, the frames around them, and links."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from agentlab.record.calls import Call

Note = tuple[str, str | None]  # a line of text, and the status whose mark goes before it


@dataclass(eq=False)
class Box:
    """A node, or with children a frame. `kind` is a call's kind, "end" (Input, Output) or "junction"."""

    name: str
    kind: str
    status: str
    notes: list[Note] = field(default_factory=list)
    cause: str = ""
    stacked: bool = False  # it stands for several calls or steps
    calls: list[Call] = field(default_factory=list)  # for a frame, only the pattern's own
    children: "list[Box]" = field(default_factory=list)
    flag: str = ""  # in a diff, how it changed

    @property
    def is_step(self) -> bool:
        return not self.children and self.kind not in ("end", "junction")

    def walk(self) -> "Iterator[Box]":
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(eq=False)
class Link:
    source: Box
    target: Box
    count: int = 0
    taken: bool = False  # true throughout a structure that has not run
    routes: dict[str, None] = field(default_factory=dict)
    both_ways: bool = False
    label: str = ""


@dataclass
class Diagram:
    top: Box  # never drawn itself; Input is its first child and Output its last
    links: list[Link]

    def flag(self, flags: Mapping[Call, str]) -> None:
        """Put each word on the box of its call, or else on the nearest box around that."""
        boxes = {call: box for box in self.top.walk() for call in box.calls} if flags else {}
        for call, flag in flags.items():
            if shown := next((boxes[each] for each in call.lineage() if each in boxes), None):
                shown.flag = flag
