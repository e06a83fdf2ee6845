"""How an agent reads its input.

A prompt is text. A file stands in it as its label, and the text then carries the file.
Formatting gives a plain string, so a pattern that builds on prompts ends with `with_files(text, *prompts)`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from agentlab.agents.chat_messages import (
    Said,
    as_message,
    is_content,
    is_message,
    read_content,
    read_messages,
)
from agentlab.core.quorum import Directed, QuorumResult, format_references
from agentlab.models.base import Message
from agentlab.record.files import TextWithFiles, as_stored, files_of, with_files
from agentlab.record.text import text_for_model

IGNORE_MESSAGE = "IGNORE_MESSAGE"
_LABEL = re.compile(r"(\[(?:image|file) (?:(?!\[(?:image|file) )[^\n]){0,300}? #[0-9a-f]{8}\])")


class Briefing(TextWithFiles):
    """Plain text to a function, which an agent or a person reads with some background."""

    rules = ""  # joins the system message
    background = ""  # goes before the text
    choices: Sequence[str] = ()  # the answers that a person is offered as buttons
    reader: Callable[[Any], object] | None = None  # a cached answer that it cannot read is asked anew
    schema: dict[str, Any] | None = None  # binds an agent's reply, which it then gives without its tools

    def _for_model_(self) -> str:
        return with_files(f"{self.background}\n\nYour task: {self}" if self.background else str(self), self)


def briefing(text: str, *, rules: str = "", background: str = "", choices: Sequence[str] = ()) -> Briefing:
    briefed = Briefing(text)
    briefed.rules, briefed.background, briefed.choices = rules, background, choices
    briefed.files = files_of(background, text)
    return briefed


class _Parts(list[dict[str, Any]]):
    """A message's content, which remembers the prompt that it was made from."""

    prompt: str


def as_content(prompt: str) -> Any:
    """A message's content: the text, or OpenAI parts with each file where its label first stands."""
    waiting = {file.label: file for file in files_of(prompt)}
    if not waiting:
        return prompt
    parts, said = _Parts(), ""
    parts.prompt = prompt
    pieces = _LABEL.split(prompt)
    named = set(pieces)
    for piece in (*(label for label in waiting if label not in named), *pieces):
        file = waiting.pop(piece, None)
        if file is None:
            said += piece
        elif file.is_image:  # without its name, which may give the answer away
            parts += [*_text_part(said), {"type": "image_url", "image_url": {"url": file.content}}]
            said = ""
        elif prompt == file.label:
            parts.append({"type": "text", "text": file.text})
        else:
            parts += [*_text_part(f"{said}<file name={file.name!r}>"), {"type": "text", "text": file.text}]
            said = "</file>"
    parts += _text_part(said)
    return parts


def lost_file(prompt: str) -> str | None:
    """A label in the text whose file it no longer carries."""
    carried = {file.label for file in files_of(prompt)}
    return next((label for label in _LABEL.findall(prompt) if label not in carried), None)


def _text_part(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text.strip()}] if text.strip() else []


def from_content(content: Any) -> str:
    """The reverse of `as_content`."""
    return content.prompt if isinstance(content, _Parts) else read_content(content, "A message")


class Conversation(list[Message]):
    """Message dicts, which an agent takes as they are and not as a list of items."""

    may_abstain = False
    rules: Sequence[str] = ()  # system messages, which join the agent's own
    user_turns: Sequence[str] = ()  # without labels; the last is the one to answer
    news: str | None = None  # what this speaker has not heard before

    def _snapshot_(self) -> str:
        # The earlier messages are in earlier calls. Repeating them would grow with the square of a session.
        return self.news or from_content(self[-1]["content"])

    def _for_model_(self) -> str:
        turns = [(each["role"], from_content(each["content"])) for each in self]
        return joined("\n\n", [f"You: {text}" if role == "assistant" else text for role, text in turns])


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
        if not own:  # providers take no files in an assistant's turn
            content = with_files(content, *(text for text, _ in said))
        messages.append({"role": "assistant" if own else "user", "content": as_content(content)})
    if messages[-1]["role"] == "assistant":
        messages.append({"role": "user", "content": "Go on."})
    return messages


def chat_in(value: Any) -> list[Said]:
    """What is said in a user's list of chat messages, and in any words after them. Empty for other values."""
    if type(value) is dict and isinstance(value.get("content"), list) and value.keys() == {"role", "content"}:
        value = [value]
    elif type(value).__name__ == "ndarray" and value.dtype == object and value.ndim == 1:
        value = list(value)
    if not isinstance(value, list | tuple) or isinstance(value, Conversation):
        return []
    if is_content(value):
        value = [{"role": "user", "content": list(value)}]
    messages = list(takewhile(is_message, value))
    rest = value[len(messages) :]
    has_speaker = any("role" in (as_message(each) or ()) for each in messages)
    if not has_speaker or not all(isinstance(each, str) or as_stored(each) for each in rest):
        return []
    added = [{"role": "user", "content": list(rest)}] if rest else []
    chat = list(read_messages([*messages, *added], "input"))
    return [said for said in chat if said.text.strip()] or chat[-1:]


def transcript(chat: Sequence[Said]) -> str:
    lines = [f"{said.name or said.role.title()}: {said.text}" for said in chat]
    return with_files("\n\n".join(lines), *(said.text for said in chat))


def as_conversation(value: Any) -> Any:
    """A user's list of chat messages as a `Conversation`. Any other value stays as it is."""
    if not (chat := chat_in(value)):
        return value
    spoken = [said for said in chat if said.role != "system"]
    if not spoken or (spoken[-1].role == "assistant" and not spoken[-1].is_tool_use):
        raise ValueError(
            f"These chat messages end with the {chat[-1].role}'s, so there is nothing to answer. Add a question, "
            'as in [*messages, "Sum this up."], or go on from them with Session(agents, history=messages). '
            'To show them as data, pass {"chat": messages}.'
        )
    turns = [(said.text, said.name, said.role == "assistant") for said in spoken]
    # Strict providers refuse a conversation that opens with the assistant.
    messages = conversation([("Begin.", None, False), *turns] if turns[0][2] else turns)
    messages.rules = [said.text for said in chat if said.role == "system"]
    return messages


def as_prompt(value: Any) -> str:
    """Like `text_for_model`, but with words for lists and for what patterns pass on."""
    if type(value) is str:
        return value
    if isinstance(value, Briefing | Conversation):
        return value._for_model_()
    if chat := chat_in(value):
        return chat[0].text if [said.role for said in chat] == ["user"] else transcript(chat)
    if isinstance(value, QuorumResult):
        outcomes = [replace(each, value=text_for_model(each.value)) for each in value.outcomes]
        answers = with_files(format_references(QuorumResult(outcomes)), *(each.value for each in outcomes))
        return joined("", ["Question: ", as_prompt(value.question), "\n\nAnswers:\n", answers])
    if isinstance(value, dict) and value.keys() == {"input", "directive"}:
        so_far = value["input"]
        question = value.question if isinstance(value, Directed) else None
        known = question is None or isinstance(so_far, QuorumResult)
        opening = [] if known else ["Question: ", as_prompt(question), "\n\n"]
        directive = as_prompt(value["directive"])
        return joined("", [*opening, "Work so far:\n", as_prompt(so_far), "\n\nDirective: ", directive])
    if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        items = [as_prompt(item) for item in value]
        if any(item == file.label for item in items for file in files_of(item)):
            return joined("\n\n", items)  # words and their files are one message, and no list of items
        return with_files("\n".join(f"{number}. {item}" for number, item in enumerate(items, 1)), *items)
    if isinstance(value, dict | tuple):
        cells = value._asdict() if isinstance(value, tuple) else value  # type: ignore[attr-defined]
        value = {name: None if _is_nan(cell) else cell for name, cell in cells.items()}
    return "" if _is_nan(value) else text_for_model(value)


def joined(separator: str, prompts: Sequence[str]) -> str:
    return with_files(separator.join(prompts), *prompts)


def _is_nan(value: Any) -> bool:
    # Formatting a table's missing cell raises the error that names its row and column.
    return isinstance(value, float) and format(value) == "nan"


def last_prompt(value: Any) -> str:
    """The message that an agent is to answer."""
    if isinstance(value, Conversation):
        return from_content(value[-1]["content"])
    # Without a last word, a small model takes the numbered answers for a list to continue.
    if isinstance(value, QuorumResult):
        return joined("\n\n", [as_prompt(value), "Now write your own reply to the user."])
    return as_prompt(value)


def as_messages(system: Sequence[str | None], value: Any) -> list[Message]:
    if type(value) is str:  # the usual case, in short
        asked: Message = {"role": "user", "content": value}
        rules = "\n\n".join(filter(None, system))
        return [{"role": "system", "content": rules}, asked] if rules else [asked]
    value = as_conversation(value)
    brought = value.rules if isinstance(value, Conversation) else ()
    if brought:  # those of an earlier run's messages hold the agent's own
        system = [
            each for each in system if each and not any(f"\n{each}\n" in f"\n{rule}\n" for rule in brought)
        ]
    rules = "\n\n".join(
        filter(None, [*system, *brought, value.rules if isinstance(value, Briefing) else None])
    )
    head = [{"role": "system", "content": rules}] if rules else []
    if isinstance(value, Conversation):
        return [*head, *map(dict, value)]
    return [*head, {"role": "user", "content": as_content(last_prompt(value))}]
