"""The number that a text spells, with its currency or percent sign."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

_DIGITS = r"(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,4})?"
_UNITS = {
    "$": ("usd", "us$", "dollar", "dollars"),
    "€": ("eur", "euro", "euros"),
    "£": ("gbp",),
    "%": ("percent", "per cent"),
}
_SYMBOLS = {word: symbol for symbol, words in _UNITS.items() for word in words}
_AMOUNT = re.compile(
    rf"(?P<outer_sign>[-+](?=[^\d.]))?(?P<before>[^\d.+-]{{1,4}})?(?P<number>[-+]?{_DIGITS})(?P<after>\D{{1,10}})?"
)
_DRESSED = re.compile(r"(\*{1,2}|`|\$)(?P<paired>.+)\1\.?|\\boxed\{(?P<boxed>.+)\}\.?")
_LEADING_ZERO = re.compile(r"[-+]?0\d")
_LONGEST = 400


class Amount(NamedTuple):
    number: Decimal
    unit: str  # a currency's symbol, "%", or nothing
    is_code: bool  # it has a leading zero, as "007" has


def read_amount(text: str) -> Amount | None:
    """None unless the whole text is one number, such as "1,200", "-$18.50", "**35 %**" or "18 dollars."."""
    if len(text) > _LONGEST:
        return None
    text = " ".join(text.split()).replace("\N{MINUS SIGN}", "-").lower()
    while dressed := _DRESSED.fullmatch(text):
        text = (dressed["paired"] or dressed["boxed"]).strip()
    if not (found := _AMOUNT.fullmatch(text.removesuffix("."))):
        return None
    before, after = (_symbol(found[side] or "") for side in ("before", "after"))
    if before is None or after is None or before == "%" or len({before, after} - {""}) > 1:
        return None
    digits = (found["outer_sign"] or "") + re.sub("[, ]", "", found["number"])
    if digits[1:2] in ("-", "+"):
        return None
    return Amount(Decimal(digits), before or after, bool(_LEADING_ZERO.match(digits)))


def _symbol(text: str) -> str | None:
    """None for words that are no unit, since "5 apples" or "5 million" is more than the number."""
    unit = unicodedata.normalize("NFKC", text).strip().removeprefix("\\")
    is_symbol = unit in ("", "%") or (len(unit) == 1 and unicodedata.category(unit) == "Sc")
    return unit if is_symbol else _SYMBOLS.get(unit)
