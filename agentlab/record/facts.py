"""Reading what patterns kept with `note`."""

from typing import Any

from agentlab.record.calls import Call
from agentlab.record.text import as_label


def fact(root: Call, name: str) -> Any:
    """The outermost call's fact of that name, or None."""
    holder = root.outermost(lambda call: call.facts and name in call.facts)
    value = holder.facts[name] if holder and holder.facts else None
    # Votes are kept as pairs, because JSON would turn a key of 42 into "42".
    if name == "votes" and isinstance(value, list) and all(isinstance(pair, list) for pair in value):
        return {as_label(answer): count for answer, count in value}
    return value


def facts(root: Call) -> dict[str, Any]:
    names = dict.fromkeys(name for call in root.walk() for name in call.facts or ())
    return {name: fact(root, name) for name in names}
