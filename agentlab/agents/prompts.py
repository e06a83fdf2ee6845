"""How an agent reads its input."""

from collections.abc import Iterable, Sequence
from typing import Any

from agentlab.core.quorum import Directed, QuorumResult, format_references
from agentlab.models.base import Message
from agentlab.record.text import to_text

IGNORE_MESSAGE = "IGNORE_MESSAGE"


class Briefing(str):
    """Plain text to a function, which an agent or a person reads with some background."""

    rules = ""  # joins the system message
    background = ""  # goes before the text


def briefing(text: str, *, rules: str = "", background: str = "") -> Briefing:
    briefed = Briefing(text)
    briefed.rules, briefed.background = rules, background
    return briefed


class Conversation(list[Message]):
    """Message dicts, which an agent takes as they are and not as a list of items."""

    may_abstain = False
    user_turns: Sequence[str] = ()  # without labels; the last is the one to answer


def conversation(turns: Iterable[tuple[str, str | None, bool]]) -> Conversation:
    """One speaker's view of (text, speaker or None for the user, is it their own) turns.

    Roles alternate, and the first and last turns are the user's, as the strictest providers demand.
    """
    runs: list[tuple[bool, list[tuple[str, str | None]]]] = []
    for text, speaker, own in turns:
        if not runs or runs[-1][0] != own:
            runs.append((own, []))
        runs[-1][1].append((text, speaker))
    messages = Conversation()
    for own, said in runs:
        bare = own or (len(said) == 1 and said[0][1] is None)
        content = "\n\n".join(text if bare else f"{speaker or 'User'}: {text}" for text, speaker in said)
        messages.append({"role": "assistant" if own else "user", "content": content})
    if messages[-1]["role"] == "assistant":
        messages.append({"role": "user", "content": "Go on."})
    return messages


def as_prompt(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, Briefing):
        return f"{value.background}\n\nYour task: {value}" if value.background else str(value)
    if isinstance(value, Conversation):
        return "\n\n".join(
            f"You: {each['content']}" if each["role"] == "assistant" else each["content"] for each in value
        )
    if isinstance(value, QuorumResult):
        return f"Question: {as_prompt(value.question)}\n\nAnswers:\n{format_references(value)}"
    if isinstance(value, dict) and value.keys() == {"input", "directive"}:
        so_far = value["input"]
        question = value.question if isinstance(value, Directed) else None
        parts = (
            []
            if question is None or isinstance(so_far, QuorumResult)
            else [f"Question: {as_prompt(question)}"]
        )
        parts += [f"Work so far:\n{as_prompt(so_far)}", f"Directive: {as_prompt(value['directive'])}"]
        return "\n\n".join(parts)
    if isinstance(value, list | tuple):
        return "\n".join(f"{number}. {as_prompt(item)}" for number, item in enumerate(value, 1))
    if isinstance(value, dict):
        value = {name: None if _is_nan(cell) else cell for name, cell in value.items()}
    return "" if _is_nan(value) else to_text(value)


def _is_nan(value: Any) -> bool:
    # Formatting a table's missing cell raises the error that names its row and column.
    return isinstance(value, float) and format(value) == "nan"


def as_messages(system: Sequence[str | None], value: Any) -> list[Message]:
    rules = "\n\n".join(filter(None, [*system, value.rules if isinstance(value, Briefing) else None]))
    head = [{"role": "system", "content": rules}] if rules else []
    if isinstance(value, Conversation):
        return [*head, *map(dict, value)]
    # Without a last word, a small model takes the numbered answers for a list to continue.
    cue = "\n\nNow write your own reply to the user." if isinstance(value, QuorumResult) else ""
    return [*head, {"role": "user", "content": as_prompt(value) + cue}]
