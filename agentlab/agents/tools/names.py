"""The names by which a model calls its tools."""

import re
import unicodedata
from collections.abc import Iterable

WIRE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # Gemini refuses a digit or a dash at the start


def wire_names(names: Iterable[str]) -> list[str]:
    """Distinct names in the narrow alphabet that providers accept."""
    safe: list[str] = []
    for name in names:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        base = re.sub(r"[^A-Za-z0-9_-]+", "_", letters)[:58] or "tool"
        base = candidate = base if WIRE_NAME.match(base) else f"_{base}"
        number = 1
        while candidate in safe:
            number += 1
            candidate = f"{base}_{number}"
        safe.append(candidate)
    return safe
