"""Grammars that hold a reply to a form, in the Lark dialect of llguidance, which both engines have built in."""

import json
import re
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import Message
from agentlab.models.local.prompt import Tool, text_of

# Models do best on JSON that looks like what they have read, and left free they lose themselves in
# whitespace. `lenient` skips keywords that the engine cannot enforce; the caller validates anyway.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
_LABEL = re.compile(r"(?:^|\n\n)(\w[\w ]{0,30}): ")
_BOUNDS = {"string": ("minLength", "maxLength", 400), "array": ("minItems", "maxItems", 8)}
_DATA = ("const", "enum", "default", "examples")  # keywords whose values are no schemas
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")  # and those whose keys are no keywords


def for_schema(model: str, schema: dict[str, Any], *, bounded: bool) -> str:
    """JSON that follows the schema."""
    return f"start: {_json_rule(schema, bounded, f'{model} cannot follow this schema')}"


def was_closed_early(reply: str, asked: Any) -> bool:
    """Whether a list or a text in the JSON is as long as a `bounded` grammar allows, though `asked` allows more."""
    own = json.dumps(asked, default=str)
    limits = {
        kind: bound
        for kind, (_, most, bound) in _BOUNDS.items()
        if not re.search(rf'"{most}": {bound}\b', own)
    }

    def is_full(value: Any) -> bool:
        if isinstance(value, dict):
            return any(map(is_full, value.values()))
        if isinstance(value, list):
            return len(value) == limits.get("array") or any(map(is_full, value))
        return isinstance(value, str) and len(value) == limits.get("string")

    try:
        return is_full(json.loads(reply))
    except ValueError:
        return False


def after_thinking(grammar: str | None, *, opening: str) -> str:
    """Thoughts, and then what the grammar allows. With an `opening` tag they cannot be left empty."""
    first = rf"{opening}\s*[^\s<]" if opening else ""
    answer = (grammar or "start: /(?s:.*)/").replace("start:", "answer:", 1)
    return f"start: thought /\\n{{0,2}}/ answer\nthought[lazy]: /{first}(?s:.*)<\\/think>/\n{answer}"


def for_call(model: str, tools: list[Tool], *, bounded: bool) -> str:
    """A call to any one of the tools. Each has a rule of its own, so that its references keep their root."""
    calls, rules = [], []
    for number, tool in enumerate(tools):
        schema = {"type": "object", "properties": {}, **tool.get("parameters", {})}
        complaint = f"{model} cannot follow the schema of the tool {tool['name']!r}"
        opening = f'{{"function": {json.dumps(tool["name"])}, "arguments": '
        calls.append(f'{json.dumps(opening)} arguments_{number} "}}"')
        rules.append(f"arguments_{number}: {_json_rule(schema, bounded, complaint)}")
    return "\n".join([f"start: {' | '.join(calls)}", *rules])


def for_prose(messages: list[Message]) -> str:
    """Keeps a small model from stopping at "Here it is:", or opening with another's label."""
    banned = [r"(?s:.*):[*\s]*"]
    heard = (text_of(message) for message in messages if message["role"] == "user")
    labels = sorted({label for text in heard for label in _LABEL.findall(text)})
    if "User" in labels:  # outside a conversation of several, a label may be the format asked for
        banned.append(f" *({'|'.join(labels)}):(?s:.*)")
    return "start: TEXT\nTEXT: /(?s:.*)/" + "".join(f" & ~/{pattern}/" for pattern in banned)


def _json_rule(schema: dict[str, Any], bounded: bool, complaint: str) -> str:
    enforced = _enforceable(schema, bounded)
    if fault := _fault(enforced):
        raise ModelError(f"{complaint} ({fault}). Use simpler types.")
    return _rule(enforced)


def _rule(schema: dict[str, Any]) -> str:
    return f"%json {json.dumps({**schema, 'x-guidance': _STYLE})}"


def _fault(schema: dict[str, Any]) -> str:
    """Why no grammar can be made of it. llama.cpp would drop such a grammar and say nothing."""
    from llguidance import LLMatcher

    message = LLMatcher.validate_grammar(f"start: {_rule(schema)}")
    return message.partition("\n")[0].rpartition("JSON schema: ")[2]


def _is_regular(pattern: Any) -> bool:
    """A grammar can neither look ahead nor refer back, as the usual patterns for e-mail addresses do."""
    return not _fault({"type": "string", "pattern": pattern})


def _enforceable(node: Any, bounded: bool) -> Any:
    """The schema less the patterns that no grammar can hold, which are left to the caller's validation.

    It forbids invented fields and, if `bounded`, endless strings, lists and integers, so that the JSON ends.
    """
    if isinstance(node, list):
        return [_enforceable(item, bounded) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _part(key, value, bounded) for key, value in node.items()}
    if "pattern" in node and not _is_regular(node["pattern"]):
        del node["pattern"]
    if not all(map(_is_regular, node.get("patternProperties", ()))):
        del node["patternProperties"]
        node["additionalProperties"] = True
    kind = node.get("type")
    if kind == "object" and "properties" in node:
        node.setdefault("additionalProperties", False)
    elif bounded and kind in ("string", "array") and not node.keys() & {"const", "enum", "format", "pattern"}:
        least, most, bound = _BOUNDS[kind]
        node.setdefault(most, max(bound, node.get(least, 0)))
    elif bounded and kind == "integer" and not node.keys() & {"const", "enum"}:
        node.setdefault("maximum", max(node.get("minimum", 0), 0) + 10**15)
        node.setdefault("minimum", min(node["maximum"], 0) - 10**15)
    return node


def _part(keyword: str, value: Any, bounded: bool) -> Any:
    if keyword in _BY_NAME and isinstance(value, dict):
        return {name: _enforceable(each, bounded) for name, each in value.items()}
    return value if keyword in _DATA else _enforceable(value, bounded)
