"""Bisection where a trial can mislead: it may fail by bad luck, or come right by a lucky guess.

A trial from position k makes all calls from k on anew. It comes right often if k is at or before the culprit,
and hardly ever if k is after it. Bayes' rule gives each position its chance of being that turning point.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

# How often a trial comes right before and after the turning point, each with its weight.
_BEFORE = ((0.3, 0.1), (0.55, 0.25), (0.8, 0.35), (0.97, 0.3))
_AFTER = ((1e-4, 0.85), (0.08, 0.1), (0.22, 0.05))
_CLEARED = 1e-3  # what is left of a position's weight once it is cleared
_NONE = 0.25  # the weight of there being no turning point, where all positions together have 1


class Odds:
    def __init__(self, weights: Sequence[float]) -> None:
        """`weights` says how likely each position is beforehand."""
        total = sum(weights)
        self._prior = [_NONE, *(weight / total for weight in weights)]
        self.cleared: set[int] = set()
        self.right, self.wrong = [0] * len(weights), [0] * len(weights)

    def clear(self, position: int) -> None:
        """It gave what it had given in the wrong run, and yet a trial came right."""
        if position not in self.cleared:
            self.cleared.add(position)
            self._prior[position + 1] *= _CLEARED

    def chances(self) -> tuple[float, list[float]]:
        """Of there being no turning point, and of each position."""
        right, wrong = [0, *accumulate(self.right)], [0, *accumulate(self.wrong)]
        counts = [(r, w, right[-1] - r, wrong[-1] - w) for r, w in zip(right, wrong, strict=True)]
        known = {each: _log_likelihood(*each) for each in set(counts)}
        best = max(known.values())
        odds = [prior * math.exp(known[each] - best) for prior, each in zip(self._prior, counts, strict=True)]
        total = sum(odds)
        return odds[0] / total, [each / total for each in odds[1:]]

    def doubts(self) -> list[float]:
        """For each position, the chance of being wrong about whether the turning point is before it."""
        none, chances = self.chances()
        return [min(before, 1 - before) for before in accumulate(chances[:-1], initial=none)]


def _log_likelihood(right: int, wrong: int, later_right: int, later_wrong: int) -> float:
    return _mixture(_BEFORE, right, wrong) + _mixture(_AFTER, later_right, later_wrong)


def _mixture(rates: Sequence[tuple[float, float]], right: int, wrong: int) -> float:
    logs = [math.log(weight) + right * math.log(rate) + wrong * math.log(1 - rate) for rate, weight in rates]
    return max(logs) + math.log(sum(math.exp(each - max(logs)) for each in logs))
