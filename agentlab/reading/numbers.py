"""The number that a text spells."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?", re.IGNORECASE)


def read_number(text: str) -> Decimal | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None
