"""The names that stand before what is said in a session or a debate."""

import functools
import re


def label(name: str) -> str:
    """On one line: a name read from a file often keeps its line break."""
    return " ".join(name.split())


@functools.lru_cache(maxsize=1024)
def _own_label(name: str) -> re.Pattern[str]:
    words = r"[\s_]+".join(map(re.escape, name.split()))
    plain = rf"{words} ?(:(?![:/])|：)"  # not "std::move" or "http://"
    bold = rf"(?P<stars>\*\*|__|\*){words}([:：](?P=stars)|(?P=stars)[:：])"
    bracketed = rf"[\[【]{words}[\]】](?!\()[:：]?"  # not a Markdown link
    return re.compile(rf"\s*(({plain}|{bold}|{bracketed})\s*)+", re.IGNORECASE)


def without_label(name: str, reply: str) -> str:
    """Models that hear "Ben: ..." begin with their own name, which others would then hear twice."""
    found = _own_label(name).match(reply)
    return reply[found.end() :] if found else reply
