"""95% intervals for rates, means and paired differences."""

import math
import statistics
from collections.abc import Sequence

_Z = 1.959964
_T_FEW = (12.706, 4.303, 3.182, 2.776)  # by degrees of freedom; the series in `_t` serves from five on


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The Wilson interval of a success rate. Without trials it is all of 0 to 1."""
    if not 0 <= successes <= trials:
        raise ValueError(f"successes must lie between 0 and trials ({trials}), not {successes}.")
    return _wilson(successes, trials) if trials else (0.0, 1.0)


def _wilson(successes: float, trials: float) -> tuple[float, float]:
    middle = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return 0.0 if successes == 0 else middle - half, 1.0 if successes == trials else middle + half


def _t(freedom: int) -> float:
    if freedom <= len(_T_FEW):
        return _T_FEW[freedom - 1]
    return _Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3 + 1.5895 / freedom**4


def _student(values: Sequence[float]) -> tuple[float, float]:
    if len(values) < 2:
        return math.nan, math.nan
    mean, half = statistics.fmean(values), _t(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return mean - half, mean + half


def _right_or_wrong(scores: Sequence[float]) -> bool:
    return bool(scores) and set(scores) <= {0, 1}


def mean_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Wilson's interval for scores that are all 0 or 1, else Student's."""
    return wilson(int(sum(scores)), len(scores)) if _right_or_wrong(scores) else _student(scores)


def row_mean_interval(means: Sequence[float], samples: Sequence[float]) -> tuple[float, float]:
    """The interval of rows that are each the mean of some samples. Samples of a row are not independent."""
    if not _right_or_wrong(samples) or _right_or_wrong(means):
        return mean_interval(means)
    # Wilson's, for the number of independent answers that would vary as much as these rows do.
    rate, rows = statistics.fmean(means), len(means)
    spread = statistics.variance(means) if rows > 1 else math.inf
    worth = min(max(rows * rate * (1 - rate) / spread, rows), len(samples)) if spread else len(samples)
    return _wilson(rate * worth, worth)


def paired_interval(scores: Sequence[float], baseline: Sequence[float]) -> tuple[float, float]:
    """The interval of the mean of `scores - baseline`, where both are of the same rows."""
    differences = [score - base for score, base in zip(scores, baseline, strict=True)]
    if not _right_or_wrong([*scores, *baseline]):
        return _student(differences)
    # Half a row more in each of the four cells, so that agreeing on a few rows does not look like certainty.
    wins, losses, rows = differences.count(1) + 0.5, differences.count(-1) + 0.5, len(differences) + 2
    middle, half = (wins - losses) / rows, _Z * math.sqrt(wins + losses - (wins - losses) ** 2 / rows) / rows
    return max(middle - half, -1.0), min(middle + half, 1.0)


def percentile(ordered: list[float], percent: int) -> float:
    """By nearest rank, which stays true where some trials never end."""
    return ordered[max(math.ceil(len(ordered) * percent / 100) - 1, 0)]
