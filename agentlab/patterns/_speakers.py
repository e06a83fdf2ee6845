"""The names that stand before what is said in a session or a debate."""

import unicodedata
from collections.abc import Sequence


def label(name: str) -> str:
    """On one line: a name read from a file often keeps its line break."""
    return " ".join(name.split())


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """The name that reads the same, whatever its spaces and however its accents are encoded."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _as_read(name) == _as_read(wanted)]
    return alike[0] if len(alike) == 1 else None


def _as_read(name: str) -> str:
    return unicodedata.normalize("NFC", label(name.replace("\ufeff", "")))
