"""The messages of a prompt, held so that prompts which begin alike share that beginning.

Each turn of a conversation sends all earlier turns again. As lists they would fill memory with the
square of its length.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

Message = dict[str, Any]

_PARAGRAPH = "\n\n"
_RECENT = 8  # messages that a new one is compared with, to see whether it continues one of them


class Prompt(Sequence[Message]):
    """Never changed. Equal prompts are one object, so comparing and hashing them is free."""

    __slots__ = ("__weakref__", "_length", "_recent", "before", "continues", "last")

    def __init__(self, before: "Prompt | None", last: Message, continues: "Prompt | None" = None) -> None:
        self.before = before
        self.last = last
        # An agent that stays silent hears one message that grows each turn. `last` then has only the
        # new text, which follows that of the last message of `continues`.
        self.continues = continues
        self._length: int = 0 if before is None else len(before) + 1
        self._recent: tuple[tuple[int, int], ...] = ()  # length and hash of texts that followed it

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        messages, prompt = [], self
        while prompt.before is not None:
            messages.append(prompt.last_message())
            prompt = prompt.before
        return reversed(messages)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        return self.last_message() if index == -1 and self else list(self)[index]

    def __reversed__(self) -> Iterator[Message]:
        return reversed(list(self))

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return prompt_of, (list(self),)

    def last_message(self) -> Message:
        if self.continues is None:
            return self.last
        pieces, prompt = [self.last["content"]], self
        while prompt.continues is not None:
            prompt = prompt.continues
            pieces.append(prompt.last["content"])
        return {**self.last, "content": "".join(reversed(pieces))}

    def then(self, message: Message) -> "Prompt":
        """This prompt with one more message, which must not be changed afterwards."""
        text = message.get("content")
        if not (type(text) is str and len(message) == 2):
            key: tuple[Any, ...] = (id(self), _hashable(message))
            return _known.get(key) or _known.setdefault(key, Prompt(self, message))
        # By its hash, since a key that held the whole text would undo the sharing.
        role, size = message.get("role"), len(text)
        key = (id(self), role, size, hash(text))
        if (found := _known.get(key)) is not None:
            return found
        made = Prompt(self, message)
        for length, code in self._recent:
            begins_alike = text.startswith(_PARAGRAPH, length) and hash(text[:length]) == code
            if begins_alike and (earlier := _known.get((id(self), role, length, code))):
                made.last, made.continues = {**message, "content": text[length:]}, earlier
                break
        self._recent = ((size, key[-1]), *self._recent[: _RECENT - 1])
        return _known.setdefault(key, made)


EMPTY = Prompt(None, {})
_known: "weakref.WeakValueDictionary[tuple[Any, ...], Prompt]" = weakref.WeakValueDictionary()


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((name, _hashable(part)) for name, part in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def prompt_of(messages: Iterable[Message]) -> Prompt:
    prompt = EMPTY
    for message in messages:
        prompt = prompt.then(message)
    return prompt
