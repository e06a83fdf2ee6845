"""When one candidate counts as better, cheaper or as good as another. All figures are of the same inputs."""

import math
from collections.abc import Sequence

from agentlab.lab.stats import paired_interval

FEWEST_ROWS = 8  # held-out inputs. On fewer, almost nothing can be shown to be worse
_TINY = 1e-12
_LUCK = 0.025  # the one side of 95%
# In standard errors. Luck makes an equal lose more than 1.65 once in twenty.
_TOLERATED_LOSS, _TOLERATED_ON_FEW = 1.65, 1.4
TELLING_ROWS = 20  # on fewer, only a very large difference shows


def _gains(own: Sequence[float], other: Sequence[float]) -> list[float]:
    return [gain for a, b in zip(own, other, strict=True) if abs(gain := a - b) > _TINY]


def is_ahead(own: Sequence[float], other: Sequence[float]) -> bool:
    return sum(_gains(own, other)) > _TINY


def is_clearly_higher(own: Sequence[float], other: Sequence[float]) -> bool:
    """By the 95% interval, and by a sign test too, since the interval trusts a handful of rows too much."""
    gains = _gains(own, other)
    wins = sum(gain > 0 for gain in gains)
    by_luck = sum(math.comb(len(gains), more) for more in range(wins, len(gains) + 1)) / 2 ** len(gains)
    return bool(by_luck <= _LUCK and paired_interval(own, other)[0] > 0)


def is_shown_lower(own: Sequence[float], other: Sequence[float]) -> bool:
    return paired_interval(own, other)[1] < 0


def does_as_well(own: Sequence[float], other: Sequence[float]) -> bool:
    """For picking, where a wrong yes costs more than a wrong no. So it is stricter than `is_shown_lower`."""
    gains = _gains(own, other)
    tolerated = _TOLERATED_LOSS if len(own) >= TELLING_ROWS else _TOLERATED_ON_FEW
    return sum(gains) >= -tolerated * math.sqrt(sum(gain * gain for gain in gains))
