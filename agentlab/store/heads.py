"""The head of a saved file: its first line, which holds all that a history lists."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentlab.record.calls import STATUSES, Call, stamp_of
from agentlab.record.stamps import Stamp
from agentlab.record.text import clip
from agentlab.record.usage import usage_of
from agentlab.store.codec import MAPPING, NUMBER, TEXT, WHOLE, Codec, Type, one_of

COLUMNS = ("id", "began", "name", "kind", "status", "score", "calls", "cost", "seconds", "parent", "path")
_LONGEST_HEAD = 2**16  # bytes
_LONGEST_NAME = 500
_LAST_TIME = 9e9  # pandas counts nanoseconds up to the year 2262


@dataclass(slots=True)
class Head:
    id: str
    began: float  # Unix time
    name: str
    kind: str
    status: str
    seconds: float
    calls: int  # live requests
    cost: float | None = None  # of those; None if a price is unknown
    score: float | None = None
    parent: str | None = None
    tags: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.name) > _LONGEST_NAME:
            self.name = clip(self.name, _LONGEST_NAME)
        if not 0 <= self.began < _LAST_TIME:
            raise ValueError("began is no time")
        if not 0 <= self.calls < 2**63:
            raise ValueError("calls is no count")

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.id, self.parent, self.tags)


def _real(value: Any) -> float:
    try:
        return float(NUMBER.read(value))
    except OverflowError:
        raise TypeError from None


_REAL = Type(_real)
HEAD = Codec(
    Head, id=TEXT, began=_REAL, name=TEXT, kind=one_of(("run", "session", "evaluation")),
    status=one_of(STATUSES), score=_REAL, calls=WHOLE, cost=_REAL, seconds=_REAL, parent=TEXT, tags=MAPPING,
)  # fmt: skip


def head_of(root: Call, began: float) -> Head:
    """The head of a run or a session."""
    stamp, usage = stamp_of(root), usage_of(root.walk())
    is_session = root.marks.session or root.status == "planned"  # only a session is saved before it has run
    return Head(
        stamp.id, began + root.start, root.name, "session" if is_session else "run", root.status,
        root.seconds, usage.calls, usage.cost, parent=stamp.parent, tags=dict(stamp.tags),
    )  # fmt: skip


def first_line(format: str, version: int, head: Head, rest: str) -> str:
    """`size` counts the bytes of the rest, so that a file that was cut or changed is known without reading it."""
    size = len(rest.encode(errors="backslashreplace"))
    opening = {"format": format, "version": version, "head": HEAD.encode(head), "size": size}
    return json.dumps(opening, ensure_ascii=False)[:-1] + ",\n"


def read_head(path: Path, size: int, formats: tuple[str, ...], version: int) -> Head | None:
    """None unless the file of `size` bytes is as `first_line` left it. Then only reading all of it can tell."""
    with path.open("rb") as file:
        line = file.readline(_LONGEST_HEAD)
    if not line.endswith(b",\n"):
        return None
    try:
        opening = json.loads(line[:-2] + b"}")
        is_whole = opening["size"] == size - len(line)
        is_known = opening["format"] in formats and opening["version"] == version
        return HEAD.decode(opening["head"]) if is_whole and is_known else None
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
