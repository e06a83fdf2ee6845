"""What a description or a message is about, once the words that say nothing are gone. English only."""

import re
from collections.abc import Sequence

from agentlab.record.files import files_of

_MAX_PHRASES = 24
_OPENING = 2000  # characters of a message's documents, about as many as an embedder reads

# Grammar, and what nearly every prompt says. Left in, "you answer questions about" would make
# every agent look like an expert on any question.
_FILLER = frozenset(
    """a about all also always am an and answer answering answers any anything are as ask asked asks assist
    assistant at be best brief briefly but by can clearly concise concisely could describe discuss do does
    else everything expert explain explains for friendly from give gives handle handles have help helpful
    helps how i if in is it its just keep know knows like may me message messages must my need of on one only
    or please precise provide provides query queries question questions related reply request requests
    respond responds sentence sentences short should speak speaks specialist suggest suggests talk talks tell
    that the their them then there these they things this those to topic topics us user users we what when
    where which who why will with would you your""".split()  # noqa: SIM905
)
_GENERAL = frozenset(
    "general generalist generic other others misc miscellaneous default fallback catch knowledge".split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W_]+(?:['’][^\W_]+)?[+#]*")
_BREAK = re.compile(r"[,;:/()!?\n]|\.(?!\w)|\s(?:and|or|who|only|about|on|in|with)\s", re.IGNORECASE)
_DENIAL = re.compile(r"\b(?:not|never|no|except|ignore|refuse|\w+n['’]t)\b[^.;!\n]*", re.IGNORECASE)
_THE_REST = re.compile(r"\b(?:(?:any|every)thing(?: else|\W*$)|(?:all|any) other\b)", re.IGNORECASE)

_PREMISE = re.compile(
    r"\s*(?:given|considering|based on|since|because|now that|if|with|in that|for that)\b"
    r".{0,4000}[,.:]\s+(?=(?:what|which|how|where|who|should|can|could|do|would|will|please)\b)",
    re.IGNORECASE | re.DOTALL,
)
_POINTS_BACK = re.compile(r"\b(?:given|considering|in|for|with) (?:that|such|those) \w+", re.IGNORECASE)
_FOLLOWS_UP = re.compile(r"\s*(?:and|what about|how about|tell me more)\b", re.IGNORECASE)
_LONGEST_FOLLOW_UP = 10  # words
_REFERS_BACK = re.compile(
    r"^\W*(?:and|but|also|then|so|or|what about|how about|yes|no|ok|okay|sure|thanks|thank you)\b"
    r"|\b(?:it|that|them|those|one|ones|there|instead|again|too)\b",
    re.IGNORECASE,
)
_NEW_REQUEST = re.compile(
    r"[?？]\s*$|^\W*(?:who|what|where|when|why|how|\w+ (?:an?|me|some))\b", re.IGNORECASE
)


def _content(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if word.lower() not in _FILLER]


def phrases(description: str) -> list[str]:
    """The subjects that a description names, without those that it rules out."""
    parts = _BREAK.split(_DENIAL.sub("", description))
    found = ([word for word in _content(part) if word.lower() not in _GENERAL] for part in parts)
    return list(dict.fromkeys(" ".join(words) for words in found if words))[:_MAX_PHRASES]


def takes_the_rest(label: str, description: str) -> bool:
    """Whether a choice is the catch-all: "other", "General questions", "... and anything else"."""
    if _THE_REST.search(_DENIAL.sub("", description)) and not re.search("IGNORE", description):
        return True
    return any(
        _GENERAL.intersection(_WORD.findall(text.lower())) and not phrases(text)
        for text in (label, description)
    )


def readings(prompt: str) -> list[str]:
    """What an embedder can read of a prompt: its own words, and then the start of its documents.

    The words come first, since "Translate this" with a recipe is not about cooking. An image gives nothing.
    """
    if not (files := files_of(prompt)):
        return [prompt]
    for file in files:
        prompt = prompt.replace(file.label, "")
    documents = [text for file in files if (text := file.text.strip())]
    openings = "\n".join(text[: _OPENING // len(documents)] for text in documents)
    return [text.strip() for text in (prompt, openings) if _WORD.search(text)]


def asks_back(reply: str) -> bool:
    """Whether a reply ends on a question to the user."""
    return any(mark in reply[-120:] for mark in "?？؟")


def is_follow_up(text: str, reply: str) -> bool:
    """Whether a short message leans on the reply before it, as "yes" and "the second one" do."""
    words = len(_WORD.findall(text))
    if words > _LONGEST_FOLLOW_UP or len(text) > 10 * _LONGEST_FOLLOW_UP or files_of(text):
        return False
    if words <= 2 or _REFERS_BACK.search(text) or not _content(text):
        return True
    return asks_back(reply) and not _NEW_REQUEST.search(text)


def asked(text: str, earlier: Sequence[str] = ()) -> str:
    """What a message asks for.

    A premise is dropped: "Given that weather, what should I wear?" is not about the weather.
    A follow-up such as "And in Paris?" or "Why?" gets the turn that it follows.
    """
    if earlier and (not _content(text) or (_FOLLOWS_UP.match(text) and len(_WORD.findall(text)) <= 4)):
        return f"{asked(earlier[-1], earlier[-4:-1])} {text}"
    premise = _PREMISE.match(text)
    rest = _POINTS_BACK.sub("", text[premise.end() if premise else 0 :])
    return rest if _content(rest) else text
