"""How the members of a team hear one another: under which name, and with which files."""

import unicodedata
from collections.abc import Sequence

from agentlab.reading.turns import without_label
from agentlab.record.calls import Call, with_its_files


def label(name: str) -> str:
    """On one line: a name read from a file often keeps its line break."""
    return " ".join(name.split())


def as_heard(reply: Call) -> str:
    """What it said, less its own name in front, which its hearers would otherwise get twice."""
    return with_its_files(without_label(reply.output or "", label(reply.name)), reply)


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """The name that reads the same, whatever its spaces and however its accents are encoded."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _as_read(name) == _as_read(wanted)]
    return alike[0] if len(alike) == 1 else None


def _as_read(name: str) -> str:
    return unicodedata.normalize("NFC", label(name.replace("\ufeff", "")))
