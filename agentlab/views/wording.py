"""How cards, live views and widgets put a call's figures into words."""

import re

from agentlab.core.record import Call
from agentlab.core.text import clip
from agentlab.views.status_style import STYLES

# Every clock figure in a card has this one form, so that nbval can blank them with one expression.
CLOCK = r"\d+\.\d\d s\b"

# Terminal escapes, overrides of the writing direction, and halves of a character that UTF-8 refuses.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def line(text: object, length: int = 60) -> str:
    return printable(clip(str(text), length))


def shorten(text: str, length: int) -> str:
    """The text with its middle left out, since a prompt's question tends to come last."""
    if len(text) <= length:
        return text
    tail = length // 4
    return f"{text[: length - tail]}\n… {len(text) - length:,} characters left out …\n{text[-tail:]}"


def status_word(status: str) -> str:
    return "not run yet" if status == "planned" else STYLES[status].label


def clock(seconds: float) -> str:
    return f"{max(seconds, 0.0):.2f} s"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 1e-6:
        return "under $0.000001"
    return f"${dollars:,.{0 if dollars == 0 else 2 if dollars >= 1 else 4 if dollars >= 0.001 else 6}f}"


def retries(call: Call) -> int:
    """Requests that failed and were sent again."""
    return max(0, len(call.attempts) - sum(not each.cached for each in call.exchanges))


def tags(call: Call) -> list[str]:
    """What a reader must know before taking the call's reply for a live model's whole answer."""
    found = [word for word in ("simulated", "scripted") if call.marked(word)]
    if fault := call.marked("injected"):
        found.append(f"injected {line(fault, 20)}")
    if call.cached:
        found.append("cached")
    if any(each.truncated for each in call.exchanges):
        found.append("cut at the token limit")
    if again := retries(call):
        found.append(count(again, "retry", "retries"))
    return found


def price_unknown(call: Call) -> bool:
    if any(each.cost is None and each.error is None for each in call.attempts):
        return True
    return call.cost is None and any(each.reply is not None for each in call.exchanges)


def decider(call: Call) -> str | None:
    """What made a decision: a function, a model, or the step that served as its classifier."""
    by: str | None = call.marked("by") or ("a scripted model" if call.marked("scripted") else call.model)
    return by or (call.children[0].name if call.children else None)
