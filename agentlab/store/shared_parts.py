"""How saved runs and caches store each message and each long text once."""

import hashlib
import json
from typing import Any

from agentlab.record.calls import MAX_DEPTH
from agentlab.record.prompt import EMPTY, Prompt

_LONG = 100  # characters; a reference to a shorter text would save little and read badly
_TEXT, _CONTINUES = "$text", "$continues"


def _name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class SharedParts:
    """The texts and prompts of one file. Each is named by its digest, so files can be joined.

    A stored prompt is `{"after": reference, "add": [messages]}`, and the reference "name:2" is that prompt
    up to its second added message. `{"$text": name}` stands for a text.
    """

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._text_names: dict[str, str] = {}
        self._prompts: dict[str, Prompt] = {"": EMPTY}
        self._references: dict[Prompt, str] = {EMPTY: ""}
        self._new: dict[str, dict[str, Any]] = {"texts": {}, "prompts": {}}

    def take_new(self) -> dict[str, dict[str, Any]]:
        """What `pack` and `reference` have named since the last call. It must go into the file."""
        new, self._new = self._new, {"texts": {}, "prompts": {}}
        return {kind: parts for kind, parts in new.items() if parts}

    def pack(self, value: Any, depth: int = 0) -> Any:
        """JSON data with references in place of its long texts."""
        if isinstance(value, str):
            if len(value) < _LONG:
                return value
            if value not in self._text_names:
                name = self._text_names[value] = _name(value)
                self._texts[name] = self._new["texts"][name] = value
            return {_TEXT: self._text_names[value]}
        if not isinstance(value, dict | list | tuple) or depth > MAX_DEPTH:
            return value
        if isinstance(value, dict):
            return {key: self.pack(part, depth + 1) for key, part in value.items()}
        return [self.pack(part, depth + 1) for part in value]

    def unpack(self, value: Any, depth: int = 0) -> Any:
        if type(value) is dict:
            if len(value) == 1 and type(name := value.get(_TEXT)) is str and name in self._texts:
                return self._texts[name]
            if depth <= MAX_DEPTH:
                return {key: self.unpack(part, depth + 1) for key, part in value.items()}
        elif type(value) is list and depth <= MAX_DEPTH:
            return [self.unpack(part, depth + 1) for part in value]
        return value

    def reference(self, prompt: Prompt) -> str:
        added: list[Prompt] = []
        known = prompt
        while known not in self._references:
            assert known.before is not None
            added.append(known)
            known = known.before
        if added:
            added.reverse()
            stored: dict[str, Any] = {"after": self._references[known]} if known else {}
            stored["add"] = [self._stored_message(each) for each in added]
            name = _name(json.dumps(stored))
            self._new["prompts"][name] = stored
            for number, each in enumerate(added, 1):
                self._learn(f"{name}:{number}", each)
        return self._references[prompt]

    def _stored_message(self, prompt: Prompt) -> Any:
        if prompt.continues in self._references and prompt.continues is not None:
            return {**self.pack(prompt.last), _CONTINUES: self._references[prompt.continues]}
        return self.pack(prompt.last_message())

    def _learn(self, reference: str, prompt: Prompt) -> None:
        self._prompts[reference] = prompt
        self._references.setdefault(prompt, reference)

    def read(self, texts: dict[str, str], prompts: dict[str, Any]) -> None:
        """Take in what `take_new` gave. Raises KeyError for a prompt that builds on one that is missing."""
        for name, text in texts.items():
            self._texts[name], self._text_names[text] = text, name
        for name, stored in prompts.items():
            prompt = self._prompts[stored.get("after", "")]
            for number, message in enumerate(self.unpack(stored["add"]), 1):
                if isinstance(content := message.get("content"), dict):
                    raise KeyError(content.get(_TEXT))
                if _CONTINUES in message:
                    earlier = self._prompts[message.pop(_CONTINUES)]
                    message["content"] = earlier.last_message()["content"] + content
                prompt = prompt.then(message)
                self._learn(f"{name}:{number}", prompt)

    def prompt(self, reference: str) -> Prompt:
        return self._prompts[reference]
