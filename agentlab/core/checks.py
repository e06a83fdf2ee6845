"""Argument checks shared by settings and patterns."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import cast


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_amount(name: str, value: object, *, zero: bool = False) -> None:
    """A number above zero (or zero, if allowed), or None."""
    if value is None:
        return
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (number > 0 or (zero and number == 0)):
        least = "of zero or more" if zero else "above zero"
        raise ValueError(f"{name} must be a number {least}, or None for no limit, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}.")


def check_option(name: str, value: object, options: Sequence[str]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}, not {value!r}.")


def check_unique(what: str, names: Iterable[str]) -> None:
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"{what} are addressed by name, and these are duplicates: {', '.join(repeated)}. "
            "Give each its own name."
        )


def count_needed(min_success: object, total: int, least: int = 1) -> int:
    """`min_success` as a count of the `total`. A fraction below 1 is a share, rounded up."""
    if isinstance(min_success, Real) and not isinstance(min_success, Integral):
        share = float(min_success)
        if not 0 < share < 1:
            raise ValueError(
                f"min_success must be a count such as 3, or a share between 0 and 1 such as 0.95, not {share!r}."
            )
        return math.ceil(round(share * total, 9))  # 0.07 * 100 is a hair above 7
    check_count("min_success", min_success, least)
    return int(cast(int, min_success))
