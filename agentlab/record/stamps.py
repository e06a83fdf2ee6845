"""What tells a run, a session or an evaluation from all others, also after it was saved and loaded."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_ID_BYTES = 6


def new_id() -> str:
    return os.urandom(_ID_BYTES).hex()


def derived_id(*facts: object) -> str:
    """For what was given no id. It is the same in every process."""
    return hashlib.sha256(ascii(facts).encode()).digest()[:_ID_BYTES].hex()


@dataclass(frozen=True, slots=True)
class Stamp:
    id: str = field(default_factory=new_id)
    parent: str | None = None  # the id of what was rerun, forked or resumed
    tags: Mapping[str, Any] = field(default_factory=dict)
