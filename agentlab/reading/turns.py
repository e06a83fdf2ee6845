"""A speaker's turn in a conversation: its own name in front, and whether it stays silent."""

import re
from typing import Any

from agentlab.reading.replies import answer_of

_ABSTENTION = (
    r"""(ignore\\?_message|(?-i:IGNORE MESSAGE))(?![^\W_])(?![*_`'"”]* (is|means|tells|signals|marks)\b)"""
)


def _as_written(name: str) -> str:
    """A pattern for a speaker's name, as in "@Ann" or "Ann (assistant)"."""
    return "@?" + r"\s+".join(map(re.escape, name.split())) + r"(?: \([\w ]{1,30}\))?"


def without_label(reply: str, name: str) -> str:
    """A reply less its speaker's own name in front, which models copy from the labels of a conversation."""
    own = _as_written(name)
    label = (
        rf"\s*(?:#+ )?(?:(\*\*|__|\*|)(?:{own}|\[{own}\])(?:\1 ?[:：]|[:：]\1)(?![:/])|\[{own}\](?=\s))\s*"
    )
    found = re.match(f"(?:{label})+", reply, re.IGNORECASE)
    return reply[found.end() :] if found else reply


def is_abstention(reply: Any, name: str = "assistant") -> bool:
    """`name` is the speaker's, which may stand in front, as may a label such as "Reply:"."""
    label = rf"(?:{_as_written(name)}(?: says)?|[^\W_]+(?=[*_\]]*[:：]))"
    opening = rf"[\W_]{{0,40}}(?:{label}[\W_]{{1,10}}){{0,3}}{_ABSTENTION}"
    return isinstance(reply, str) and bool(re.match(opening, answer_of(reply), re.IGNORECASE))
