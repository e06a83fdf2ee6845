"""How cards, live views and widgets put a call's figures into words."""

import re
from collections import Counter
from collections.abc import Iterable

from agentlab.record.calls import Call, Tally
from agentlab.record.routes import ranked_scores
from agentlab.record.tags import tags_of
from agentlab.record.text import clip
from agentlab.views.words.status_style import NOBODY, STYLES

# Every clock figure in a card has this one form, so that nbval can blank them with one expression.
CLOCK = r"\d+\.\d\d s\b"

# Terminal escapes, and what UTF-8 or XML refuses.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# These are invisible, and would reorder the text around them.
_DIRECTIONS = re.compile("[\u202a-\u202e\u2066-\u2069]")
_NOUNS = ("call", "decision", "function", "tool use", "question", "pattern")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _DIRECTIONS.sub("", text.replace("\r\n", "\n")))


def line(text: object, length: int = 60) -> str:
    return printable(clip(str(text), length))


def distinct_lines(texts: Iterable[object], length: int) -> list[str]:
    """Each text as a `line`. Where the cut would make different ones equal, their common middle goes instead."""
    wholes = [line(text, 10_000) for text in texts]
    alike: dict[str, set[str]] = {}
    for whole in wholes:
        alike.setdefault(line(whole, length), set()).add(whole)
    shown = {}
    for cut, group in alike.items():
        if len(group) == 1:
            shown[group.pop()] = cut
            continue
        names = sorted(group)
        head = length // 3
        common = next(at for at, letter in enumerate(names[-1]) if names[0][at : at + 1] != letter)
        # From a little before the first difference, or from earlier if the longest ends soon after it.
        start = min(common - head // 2, max(map(len, names)) - (length - head - 1))
        tails = distinct_lines([name[start:] for name in names], max(length - head - 1, 12))
        shown |= {name: f"{name[:head]}…{tail}" for name, tail in zip(names, tails, strict=True)}
    return [shown[whole] for whole in wholes]


def shorten(text: str, length: int) -> str:
    """The text with its middle left out, since a prompt's question tends to come last."""
    if len(text) <= length:
        return text
    tail = length // 4
    return f"{text[: length - tail]}\n… {len(text) - length:,} characters left out …\n{text[-tail:]}"


def status_word(status: str) -> str:
    return "not run yet" if status == "planned" else STYLES[status].label


def shown_status(call: Call) -> str:
    """The status whose mark a call gets. A decision that chose nobody has ended well, but earns no tick."""
    return NOBODY if call.kind == "decision" and call.status == "ok" and not call.output else call.status


def clock(seconds: float) -> str:
    return f"{max(seconds, 0.0):.2f} s"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def calls_by_kind(calls: Iterable[Call]) -> list[str]:
    """Such as "2 calls", "1 function". Only what a model answers, or would, is counted as a call."""
    nouns = Counter(_noun(call) for call in calls if call.has_row)
    return [count(nouns[noun], noun) for noun in _NOUNS if nouns[noun]] or ["0 calls"]


def _noun(call: Call) -> str:
    if call.kind == "agent" or call.exchanges or call.attempts:
        return "call"
    return {"tool": "tool use", "human": "question", "group": "pattern"}.get(call.kind, call.kind)


def quorum_outcome(tally: Tally) -> str:
    return {True: "quorum held", False: "quorum lost", None: "quorum undecided"}[tally.held]


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 1e-6:
        return "under $0.000001"
    return f"${dollars:,.{0 if dollars == 0 else 2 if dollars >= 1 else 4 if dollars >= 0.001 else 6}f}"


def fault_word(fault: str) -> str:
    return "wrong answer" if fault == "wrong" else line(fault, 20)


def tags(call: Call) -> list[str]:
    return counted_tags([call], name_faults=True)


def counted_tags(calls: Iterable[Call], *, name_faults: bool = False) -> list[str]:
    """For a card. A tag that holds for only some of the replies says for how many."""
    found = tags_of(calls)
    words = ["simulated"] * found.simulated
    words += [tag if n == found.replies else f"{n:,} {tag}" for tag, n in found.shares.items()]
    if name_faults:
        words += [f"injected {fault_word(fault)}" for fault in found.injected]
    elif found.injected:
        words.append(count(found.injected.total(), "injected fault"))
    return [*words, count(found.retries, "retry", "retries")] if found.retries else words


def decider(call: Call) -> str | None:
    """What made a decision: a function, a model, or the step that served as its classifier."""
    if call.origin == "edited":
        return "an edit"
    by: str | None = call.marks.by or ("a scripted model" if call.marks.scripted else call.model)
    return by or (call.children[0].name if call.children else None)


def shown_output(call: Call) -> str | None:
    """The output's text. A decision's says when nobody was chosen, and gives the scores if there are any."""
    if call.kind != "decision" or call.output is None:
        return call.output
    scores = ranked_scores(call)
    listed = ", ".join(f"{label} {score:.2f}" for label, score in scores)
    return (call.output or "nobody") + (f" (scores: {listed})" if scores else "")


def shown_model(call: Call) -> str | None:
    """The model, or the function that made a decision."""
    return None if call.origin == "edited" else call.model or call.marks.by
