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
        frame.run.state(_Rows)[frame.call] = self


class _Rows(dict[Call, RowDraws]):
    """The rows of the run's evaluation."""


class _Drawn(dict[Any, Any]):
    """What a run has drawn, outside any such row."""


def fresh_seed() -> str:
    return os.urandom(8).hex()


def _row_of(frame: Frame) -> RowDraws | None:
    rows = frame.run.state(_Rows)
    return next((rows[call] for call in frame.call.lineage() if call in rows), None) if rows else None


def drawn_so_far(frame: Frame) -> dict[Any, Any]:
    """The place for what is drawn once a run."""
    return row.drawn if (row := _row_of(frame)) else frame.run.state(_Drawn)


class RandomSource:
    """A sequence that advances with each call. A trial and an evaluation's row each have their own."""

    def __init__(self, seed: str | None) -> None:
        self._seeded, self._seed = seed is not None, seed or fresh_seed()
        self._rngs: dict[str, random.Random] = {}

    def rng(self, frame: Frame) -> random.Random:
        if frame.run.clock.virtual:
            return frame.run.clock.random
        drawn = drawn_so_far(frame)
        if self not in drawn:
            # Namesakes with one seed would draw alike, so each after the first in a run gets a sequence of its own.
            rank = drawn[self._seed] = drawn.get(self._seed, 0) + 1
            seed = self._seed if rank == 1 else f"{self._seed}#{rank}"
            if row := _row_of(frame):
                drawn[self] = random.Random(f"{seed}/{row.position}/{self._seeded or row.unseeded_salt}")
            else:
                drawn[self] = self._rngs.get(seed) or self._rngs.setdefault(seed, random.Random(seed))
        own: random.Random = drawn[self]
        return own
