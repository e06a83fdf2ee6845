"""Exact match: whether an output is the value that a table's cell holds, however it is written."""

import ast
import contextlib
import json
import re
import unicodedata
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any

from agentlab.patterns.voting import ballot
from agentlab.reading.numbers import Amount, read_amount
from agentlab.record.text import clip, to_data, to_text

# Where a cell is a dict, as in SQuAD and TriviaQA, these fields hold the accepted answers.
_ANSWER_FIELDS = ("text", "answer", "answers", "value", "aliases")
# How NumPy prints an array, which is what a list from a Parquet file becomes in a CSV file.
_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=[\w<'\"]+)?\)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WITHOUT_COMMAS = re.compile(rf"\[\s*(?:(?:{_QUOTED}|-?[\d.]+(?![\d.]))\s*)+\]")
# 01/02/2024 is left out, since it is another day in another country.
_DATE_FORMS = ("%Y/%m/%d", "%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y")
_YEAR = re.compile(r"\d{4}")
_AMBIGUOUS_DATE = re.compile(r"\d\d?([/.-])\d\d?\1\d{4}")
_ASKS_FOR_SEVERAL = re.compile(
    r"(^|[.:\n] *|please )(list|sort|rank|enumerate) (?!of |price)"
    r"|\b(name|give|find|select|return|extract|tag) (all|every|both|the (two|three|four|five))\b",
    re.IGNORECASE,
)


def is_match(output: Any, expected: Any, question: Any = "") -> bool:
    """Raises TypeError where the two cannot be compared, since that is no fault of the output."""
    got, wanted = _text(output), _text(expected)
    if got == wanted:
        return True
    parts, given = _parts(expected), _parts(output)
    if isinstance(parts, list) and isinstance(given, list):
        return given == parts
    if isinstance(parts, dict) and isinstance(given, dict) and (len(given) != 1 or not _holds_answers(parts)):
        return given == parts
    if isinstance(fields := to_data(output), dict | list):
        if len(fields) == 1 and (parts is None or isinstance(fields, dict)):
            return is_match(
                next(iter(fields.values() if isinstance(fields, dict) else fields)), expected, question
            )
        if isinstance(fields, list) and parts is not None:
            return False
        raise _which_part(got, wanted)
    if isinstance(parts, list):
        return _matches_list(output, parts, question)
    if parts is not None:
        if _holds_answers(parts):
            return any(is_match(output, parts[name]) for name in _ANSWER_FIELDS if name in parts)
        if len(parts) == 1:
            return is_match(output, *parts.values())
        raise _which_part(wanted, got)
    if got and got in map(str.strip, re.split("[|;]", wanted)):
        raise TypeError(
            f"Exact match cannot tell whether {clip(wanted, 80)!r} is one answer or several accepted ones. "
            'Make lists of such cells, as with column.str.split("|"), or give score= a function.'
        )
    return _is_written_as(got, expected, wanted)


def _matches_list(output: Any, parts: list[Any], question: Any) -> bool:
    """A list's items are the accepted answers, unless something says that all of them are the answer."""
    listed = re.split(r"\s*[,\n]\s*", _text(output).removesuffix("."))
    if len(parts) > 1 and listed == list(map(_text, parts)):
        return True
    if not any(is_match(output, each) for each in parts or [""] if not isinstance(each, list)):
        return False
    # A question may accept either of two numbers, but hardly any of three.
    are_values = all(isinstance(each, int | float) for each in parts) and len(set(parts)) > 2
    differ = any(each != parts[0] for each in parts)
    if differ and (are_values or _ASKS_FOR_SEVERAL.search(to_text(question))):
        raise TypeError(
            f"Exact match cannot tell whether {clip(_text(output), 40)!r} is enough, or all of "
            f"{clip(_text(parts), 80)} is needed. Give score= a function of (output, expected)."
        )
    return True


def _holds_answers(parts: dict[str, Any]) -> bool:
    """A record such as {"value": 5, "unit": "kg"} does not: all of it is the answer."""
    return "answer_start" in parts or any(isinstance(parts.get(name), list) for name in _ANSWER_FIELDS)


def _which_part(whole: str, other: str) -> TypeError:
    return TypeError(
        f"Exact match cannot tell which part of {clip(whole, 80)} to compare with {clip(other, 40)!r}. "
        "Give score= a function of (output, expected) that picks it."
    )


def _text(value: Any) -> str:
    return unicodedata.normalize("NFC", to_text(value)).strip()


def _parts(value: Any) -> dict[str, Any] | list[Any] | None:
    """A dict or a list, also from the JSON of a model or the Python that pandas writes into a CSV file."""
    data = to_data(value)
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        for parse in (json.loads, _python_literal):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                data = to_data(parse(data.strip()))
                break
    return data if isinstance(data, dict | list) else None


def _python_literal(text: str) -> Any:
    if _WITHOUT_COMMAS.fullmatch(text):  # Python would join ['a' 'b'] into one text
        return [ast.literal_eval(each) for each in re.findall(rf"{_QUOTED}|-?[\d.]+", text)]
    return ast.literal_eval(_ARRAY.sub(r"\1", text))


def _is_written_as(got: str, expected: Any, wanted: str) -> bool:
    amount, got = read_amount(got), got.removesuffix(".")
    if isinstance(expected, date):
        moment = expected if isinstance(expected, datetime) else datetime.combine(expected, time())
        return _moment(got) == moment
    if wanted.lower() in ("true", "false") and got.lower() in ("true", "false"):
        return got.lower() == wanted.lower()
    if amount is None:
        return _is_same_date(got, wanted)
    if isinstance(expected, float):  # pandas' reader of CSV files may miss the last digit
        tolerance = 0 if expected.is_integer() else 1e-14
        return any(
            each == expected or abs(float(each) - expected) < tolerance * abs(expected)
            for each in _values(amount)
        )
    if isinstance(expected, Real | Decimal):
        return any(each == expected for each in _values(amount))
    # One word in a column makes all its cells text. Their zeros count: "007" is a code, "1.10" a version.
    cell = read_amount(wanted)
    if cell is None or cell.is_code or amount.is_code:
        return False
    if cell.unit and amount.unit:
        return cell == amount
    if cell.unit or amount.unit:
        return not set(_values(cell)).isdisjoint(_values(amount))
    return cell.number.as_tuple() == amount.number.as_tuple()


def _values(amount: Amount) -> list[Decimal]:
    """A table may hold 35% as 35 or as 0.35."""
    return [amount.number, amount.number / 100] if amount.unit == "%" else [amount.number]


def _is_same_date(got: str, wanted: str) -> bool:
    """pandas leaves the dates of a CSV file as text, unless it is told otherwise."""
    if read_amount(wanted) is not None or (moment := _moment(got)) is None:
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
    for form in _DATE_FORMS if _YEAR.search(text) else ():  # trying them all takes longer than a whole call
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, form)
    return None
