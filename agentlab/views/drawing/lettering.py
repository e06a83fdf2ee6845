"""Measuring and fitting text without a font engine, so that the SVG needs no matplotlib."""

import unicodedata
from functools import lru_cache

from agentlab.views.words.wording import line

# Advances of DejaVu Sans in ems, rounded up. It is matplotlib's font, and wider than a browser's.
_ADVANCES = {
    0.28: "'ijl",
    0.34: " ,./:;IJ\\|·",
    0.42: "!()-[]frt",
    0.56: '"*?L_`csz',
    0.64: "$0123456789EFPSTYabdeghknopquvxy{}",
    0.70: "ABCKRVXZ",
    0.79: "&DGHNOQU",
    0.87: "#+<=>M^w~×",
    1.0: "%@Wm…",
}
_EMS = {letter: ems for ems, letters in _ADVANCES.items() for letter in letters}
_BOLD = 1.15
_LONGEST = 400


@lru_cache(maxsize=4096)
def _ems(letter: str) -> float:
    if unicodedata.category(letter) in ("Mn", "Me", "Cf"):
        return 0.0
    base = unicodedata.normalize("NFD", letter)[0]
    if base in _EMS:
        return _EMS[base]
    wide = unicodedata.east_asian_width(letter) in "WF" or letter.isupper() or letter in "жмфшщыюω"
    return 1.05 if wide else 0.72 if letter.isalpha() else 0.9


def width(text: str, size: float, bold: bool = False) -> float:
    return sum(map(_ems, text)) * size * (_BOLD if bold else 1)


def _head(text: str, room: float, size: float, bold: bool) -> str:
    for position, letter in enumerate(text):
        room -= width(letter, size, bold)
        if room < -1e-6:
            return text[:position]
    return text


def wrap(text: str, room: float, size: float, lines: int, bold: bool = False) -> list[str]:
    """At most `lines` lines that fit the room; the last ends in an ellipsis if something was cut."""
    rest = line(text, _LONGEST)
    done: list[str] = []
    while (head := _head(rest, room, size, bold)) != rest:
        if len(done) == lines - 1:
            return [*done, _head(rest, room - width("…", size, bold), size, bold).rstrip() + "…"]
        cut = max(rest.rfind(" ", 0, len(head) + 1), head.rfind("_"), head.rfind("-"), head.rfind("/")) + 1
        cut = cut if cut > len(head) / 3 else len(head)
        done.append(rest[:cut].rstrip())
        rest = rest[cut:].lstrip()
    return [*done, rest]


def fit(text: str, room: float, size: float, bold: bool = False) -> str:
    return wrap(text, room, size, 1, bold)[0]


def wrap_name(name: str, room: float, size: float, lines: int, bold: bool = False) -> list[str]:
    """As `wrap`, but a cut name keeps its end, where a number tells namesakes apart."""
    wrapped = wrap(name, room, size, lines, bold)
    if wrapped[-1].endswith("…") and not name.endswith("…"):
        tail = line(name[-4:])
        wrapped[-1] = fit(wrapped[-1], room - width(tail, size, bold), size, bold) + tail
    return wrapped
