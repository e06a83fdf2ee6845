"""Exact match: whether an output is the value that a table's cell holds, however it is written."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any

from agentlab.patterns._ballots import ballot
from agentlab.reading.numbers import read_number
from agentlab.record.text import clip, to_data, to_text

_LEADING_ZERO = re.compile(r"0\d")
# 01/02/2024 is left out, since it is another day in another country.
_DATE_FORMS = ("%Y/%m/%d", "%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y")
_AMBIGUOUS_DATE = re.compile(r"\d\d?([/.-])\d\d?\1\d{4}")


def is_match(output: Any, expected: Any) -> bool:
    """Raises TypeError where the two cannot be compared, since that is no fault of the output."""
    got, wanted = _text(output), _text(expected)
    if got == wanted:
        return True
    if isinstance(parts := _parts(expected), dict | list) and (given := _parts(output)) is not None:
        return bool(given == parts)
    if isinstance(fields := to_data(output), dict | list):
        if len(fields) != 1:
            raise TypeError(
                f"Exact match cannot tell which part of {clip(got, 80)} to compare with {clip(wanted, 40)!r}. "
                "Give score= a function of (output, expected) that picks it."
            )
        return is_match(next(iter(fields.values() if isinstance(fields, dict) else fields)), expected)
    return _is_written_as(got.removesuffix("."), expected, wanted)


def _text(value: Any) -> str:
    return unicodedata.normalize("NFC", to_text(value)).strip()


def _parts(value: Any) -> dict[str, Any] | list[Any] | None:
    """A dict or a list, also from the JSON of a model or the Python that pandas writes into a CSV file."""
    data = to_data(value)
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                data = to_data(parse(data.strip()))
                break
    return data if isinstance(data, dict | list) else None


def _is_written_as(got: str, expected: Any, wanted: str) -> bool:
    if isinstance(expected, date):
        moment = expected if isinstance(expected, datetime) else datetime.combine(expected, time())
        return _moment(got) == moment
    if wanted.lower() in ("true", "false") and got.lower() in ("true", "false"):
        return got.lower() == wanted.lower()
    number = read_number(got)
    if number is None:
        return _is_same_date(got, wanted)
    if isinstance(expected, float):  # pandas' reader of CSV files may miss the last digit
        return number == expected if expected.is_integer() else math.isclose(number, expected, rel_tol=1e-14)
    if isinstance(expected, Real | Decimal):
        return bool(number == expected)
    # One word in a column makes all its cells text. Their zeros count: "007" is a code, "1.10" a version.
    cell = None if _LEADING_ZERO.match(got) or _LEADING_ZERO.match(wanted) else read_number(wanted)
    return cell is not None and cell.as_tuple() == number.as_tuple()


def _is_same_date(got: str, wanted: str) -> bool:
    """pandas leaves the dates of a CSV file as text, unless it is told otherwise."""
    if read_number(wanted) is not None or (moment := _moment(got)) is None:
        return False
    if _AMBIGUOUS_DATE.fullmatch(wanted):
        raise TypeError(
            f"Exact match cannot tell whether the day or the month comes first in {wanted!r}. "
            "Convert the column with pandas.to_datetime(column, dayfirst=True), or False."
        )
    return moment == _moment(wanted)


def is_near_miss(output: Any, expected: Any) -> bool:
    """Whether only case, quotes, emphasis or a closing stop keep a text from matching."""
    return isinstance(output, str) and ballot(output, keyed=False) == ballot(expected, keyed=False)


def _moment(text: str) -> datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    for form in _DATE_FORMS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, form)
    return None
