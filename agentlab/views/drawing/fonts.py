"""A user's text in matplotlib: never a formula, and in a font that has its letters."""

import unicodedata
from functools import cache
from typing import Any

from matplotlib import font_manager

_BASE = "DejaVu Sans"  # ships with matplotlib, and is what `lettering` measures
_LIKELY = ("Noto Sans CJK", "PingFang", "Hiragino", "Microsoft YaHei", "Yu Gothic", "Malgun", "Noto Sans")


@cache
def _installed() -> list[tuple[str, str]]:
    """Each upright family with a file of it, the likeliest first."""
    files: dict[str, str] = {}
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.weight != 400, font.fname)):
        if font.style == "normal" and not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            files.setdefault(font.name, font.fname)
    return sorted(
        files.items(), key=lambda each: (each[0] != _BASE, not each[0].startswith(_LIKELY), each[0])
    )


@cache
def _letters(file: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(file).get_charmap())
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or a bitmap font
        return frozenset()


@cache
def _family(letter: str) -> str | None:
    return next((name for name, file in _installed() if ord(letter) in _letters(file)), None)


@cache
def _has_bold(family: str) -> bool:
    return any(
        font.name == family and font.weight in (700, "bold") for font in font_manager.fontManager.ttflist
    )


def literal(text: str, bold: bool = False) -> tuple[str, dict[str, Any]]:
    """The text and the properties to draw it with. A letter that no installed font has becomes a box."""
    found = {letter: _family(letter) for letter in text}
    shown = "".join(
        letter if found[letter] else "" if unicodedata.category(letter) in ("Cf", "Mn") else "□"
        for letter in text
    )
    families = list(dict.fromkeys([_BASE, *filter(None, found.values())]))
    weight = "bold" if bold and all(map(_has_bold, families)) else "normal"
    return shown, {"fontfamily": families, "fontweight": weight, "parse_math": False, "usetex": False}
