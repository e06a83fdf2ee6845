"""Where the draws of `faulty` and `Outage` come from."""

import os
import random
from dataclasses import dataclass, field
from typing import Any

from agentlab.core.frame import Frame
from agentlab.record.calls import Call


@dataclass(frozen=True, slots=True)
class RowDraws:
    """An evaluation is one run, or one for each batch, but each of its rows must draw as a run of its own."""

    position: int
    unseeded_salt: str  # differs between evaluations, for the draws that have no seed
    drawn: dict[Any, Any] = field(default_factory=dict)

    def applies_to(self, frame: Frame) -> None:
        frame.run.shared.setdefault(RowDraws, {})[frame.call] = self


def fresh_seed() -> str:
    return os.urandom(8).hex()


def _row_of(frame: Frame) -> RowDraws | None:
    rows: dict[Call, RowDraws] = frame.run.shared.get(RowDraws, {})
    call: Call | None = frame.call
    while rows and call:
        if call in rows:
            return rows[call]
        call = call.parent
    return None


def drawn_so_far(frame: Frame) -> dict[Any, Any]:
    """The place for what is drawn once a run."""
    return row.drawn if (row := _row_of(frame)) else frame.run.shared


class RandomSource:
    """A sequence that advances with each call. A trial and an evaluation's row each have their own."""

    def __init__(self, seed: str | None) -> None:
        self._seeded, self._seed = seed is not None, seed or fresh_seed()
        self._rng = random.Random(self._seed)

    def rng(self, frame: Frame) -> random.Random:
        if frame.run.trial:
            return frame.run.trial.rng
        if (row := _row_of(frame)) is None:
            return self._rng
        if self not in row.drawn:
            row.drawn[self] = random.Random(
                f"{self._seed}/{row.position}/{self._seeded or row.unseeded_salt}"
            )
        own: random.Random = row.drawn[self]
        return own
