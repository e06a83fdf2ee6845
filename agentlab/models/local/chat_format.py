"""What a model's own chat format means for a request: its control tokens, its thinking and its tool calls."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from agentlab.models.base import Message
from agentlab.models.local import prompt
from agentlab.models.local.prompt import Tool

_BREAK = "\N{ZERO WIDTH SPACE}"
# Tokens that steer a model though its tokenizer does not call them special. Others, such as <code>, are text.
_STEERING = re.compile(r"^<[|｜]|think|tool_")
# Words with which a system message switches SmolLM3's template, even inside an address.
_SWITCHES = ("/think", "/no_think", "/system_override")


@dataclass(frozen=True)
class _Family:
    """Its template lists the tools, but leaves it to the caller to write earlier calls into the conversation."""

    tools_variable: str  # the template's name for the tools
    tag: str  # what opens a call
    listed: Callable[[Tool], Any]
    written: Callable[[list[dict[str, Any]]], str]
    # What the template leaves unsaid, or says only where there are no instructions.
    about_tools: str = ""
    about_thinking: str = ""
    # For a model that answers better without the tools: a list of calls, or the first words of an answer.
    choice_grammar: str | None = None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


_SMOLLM3 = _Family(
    "xml_tools",
    "<tool_call>",
    listed=str,
    written=lambda calls: "\n".join(f"<tool_call>\n{_json(call)}\n</tool_call>" for call in calls),
    about_tools="If no tool fits the question, answer it from your own knowledge.",
)
_GRANITE = _Family(
    "available_tools",
    "<|tool_call|>",
    listed=dict,
    written=lambda calls: f"<|tool_call|>{_json(calls)}",
    about_tools="You have access to the following tools. Only when a tool is required to answer the user's query, "
    "respond with <|tool_call|> followed by a JSON list of the calls. Answer any other query in plain words, "
    "from your own knowledge.",
    # With the tools before it, it goes on to list or call them after a finished answer.
    choice_grammar=r'start: /[^\[][^\n]{0,15}/ | <|tool_call|>? /\[\{"name": (?s:.*)/',
    about_thinking="First write your thoughts between <think></think>, and then your answer.",
)


def unwrapped(answer: str) -> str:
    """After its thoughts, Granite may put tags round the answer."""
    found = re.fullmatch(r"\s*<response>\s*(.*?)\s*(?:</response>\s*)?", answer, re.DOTALL)
    return found[1] if found else answer


def steers(token: str, *, special: bool) -> bool:
    """Whether a token that was added to a vocabulary must not come from a user's text."""
    return len(token.strip()) > 1 and (special or bool(_STEERING.search(token)))


class ChatFormat:
    def __init__(self, template: str, control_tokens: Iterable[str], *, takes_variables: bool = True) -> None:
        fitting = (
            each for each in (_SMOLLM3, _GRANITE) if each.tools_variable in template and each.tag in template
        )
        self._family = next(fitting, None)
        self._control = _before_any(control_tokens)
        self._switches = _before_any(switch for switch in _SWITCHES if switch in template)
        self.has_tools = takes_variables and self._family is not None
        self.choice_grammar = self._family.choice_grammar if self._family else None
        self.think_tag = "<think>" if self._family else ""  # other templates may write it themselves
        self.thinks = "<think>" in template or "enable_thinking" in template

    def inert(self, value: Any) -> Any:
        """The value with each control token in its texts broken by an invisible space, so that it is read as text.

        The engines split the finished prompt into tokens, and cannot tell what in it came from the template.
        """
        if isinstance(value, str):
            return self._control.sub(rf"\g<0>{_BREAK}", value)
        if isinstance(value, dict):
            return {
                self.inert(key): each if key == "image_url" else self.inert(each)
                for key, each in value.items()
            }
        return [self.inert(each) for each in value] if isinstance(value, list) else value

    def conversation(self, messages: list[Message], *, thinking: bool = False) -> list[Message]:
        """Messages that `prompt.plain` has made, ready for the template."""
        return self._instructed(self.inert(messages), tools=False, thinking=thinking)

    def with_tools(
        self, messages: list[Message], tools: list[Tool], *, thinking: bool
    ) -> tuple[list[Message], dict[str, Any]]:
        """The messages and the template's variables, for a model that `has_tools`."""
        assert self._family
        turns = []
        for message in messages:
            text = self.inert(prompt.text_of(message))
            if calls := [self.inert(_call(each["function"])) for each in message.get("tool_calls") or ()]:
                text = f"{text}\n{self._family.written(calls)}".lstrip()
            turns.append({"role": message["role"], "content": text})
        listed = [self._family.listed(self.inert(tool)) for tool in tools]
        return self._instructed(turns, tools=bool(tools), thinking=thinking), {
            self._family.tools_variable: listed
        }

    def _instructed(self, messages: list[Message], *, tools: bool, thinking: bool) -> list[Message]:
        if not self._family:
            return messages
        first = int(messages[0]["role"] == "system")
        parts = [self._switches.sub(rf"\g<0>{_BREAK}", prompt.text_of(each)) for each in messages[:first]]
        parts += [self._family.about_tools * tools, self._family.about_thinking * thinking]
        system = "\n\n".join(filter(None, parts))
        return [{"role": "system", "content": system}, *messages[first:]] if system else messages


def _before_any(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each of the tokens, also where they overlap."""
    rests: dict[str, list[str]] = {}
    for token in tokens:
        rests.setdefault(token[0], []).append(re.escape(token[1:]))
    choices = [f"{re.escape(first)}(?={'|'.join(rest)})" for first, rest in rests.items()]
    return re.compile("|".join(choices) or "(?!)")


def _call(function: dict[str, str]) -> dict[str, Any]:
    arguments = function["arguments"]
    with contextlib.suppress(ValueError):  # a malformed call is shown as it was written
        arguments = json.loads(arguments)
    return {"name": function["name"], "arguments": arguments}
