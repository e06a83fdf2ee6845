"""Tool calls that a model wrote into its text, because its server did not recognise them.

A call that is only quoted or explained must never run. So a tagged call counts only outside any code, where it
ends the reply or has lines of its own, and a call without tags only where it is the whole reply.
"""

import ast
import re
from collections.abc import Collection
from typing import Any

from agentlab.agents.tools.arguments import literal, python_expression
from agentlab.models.base import ToolCall
from agentlab.reading.replies import unfenced

_OPENING = re.compile(
    r"<(?:tool_calls?|function_calls?)>|<function=|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call)\|>|```tool_c(?:all|ode)\b"
    r"|\bfunctools(?=\[\s*\{)"
)
_TAG = re.compile(
    r"</?(?:tool_calls?|function_calls?)>|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call|eom_id|eot_id)\|>"
    r"|```tool_c(?:all|ode)\b|```\s*\Z|(?=<function=)|</function>|\Afunctools"
)
_THEN_PROSE = re.compile(rf"</(?:tool_calls?|function(?:_calls?)?)>[ \t\r]*\n\s*+(?!</|{_OPENING.pattern})")
_NAMED = re.compile(r"(?:<function=([^>\s]+)>|([\w.-]+)\s*(?:\[ARGS\]\s*)?(?=\{))(.*)", re.DOTALL)
_ACTION = re.compile(r"^Action: *(\S+)\s+Action Input: *(.*)", re.MULTILINE | re.DOTALL)  # ReAct's form
_PARAMETER = re.compile(r"<parameter=([^<>\s]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_LEFT_OUT = ""  # as arguments. Outside tags, a name alone is ordinary data.


def written_calls(text: str, names: Collection[str]) -> tuple[str, list[ToolCall]]:
    """The text before the calls, and the calls. `names` are those of the tools on offer."""
    inner = unfenced(text)
    if tagged := _tagged(text):
        return tagged
    if (action := _ACTION.search(text)) and action[1] in names:
        before, arguments = text[: action.start()], literal(action[2])
        if isinstance(arguments, dict) and not before.count("`") % 2:
            return before.strip(), [ToolCall(action[1], arguments)]
    if _OPENING.match(inner):
        calls = (_tagged(inner) or ("", []))[1]
    else:  # `total(values=[1, 2])` without Llama's brackets is an answer about code
        calls = _calls(inner) if inner.startswith(("{", "[")) else []
    meant = calls and all(call.name in names and call.arguments != _LEFT_OUT for call in calls)
    return ("", calls) if meant else (text, [])


def _tagged(text: str) -> tuple[str, list[ToolCall]] | None:
    opening = _OPENING.search(text)
    if opening is None:
        return None
    before, rest = text[: opening.start()], text[opening.start() :]
    if before[-1:] in ("", "\n") and (end := _THEN_PROSE.search(rest)):
        rest = rest[: end.end()]  # what follows was written without the result
    pieces = [piece.strip() for piece in _TAG.split(rest) if piece.strip()]
    found = [_calls(unfenced(piece)) or _broken(piece) for piece in pieces]
    if before.count("`") % 2 or not (found and all(found)):
        return None
    return before.strip(), [call for calls in found for call in calls]


def _calls(text: str) -> list[ToolCall]:
    if named := _NAMED.fullmatch(text):
        body = named[3].strip()
        arguments = (
            dict(_PARAMETER.findall(body)) if body.startswith("<parameter=") else literal(body or "{}")
        )
        return [ToolCall(named[1] or named[2], arguments)] if isinstance(arguments, dict) else []
    value = literal(text)
    if isinstance(value, str):
        return _python_calls(text)
    if isinstance(value, dict):
        value = value.get("tool_calls", [value])
    calls = [_json_call(each) for each in value] if isinstance(value, list) else []
    return [call for call in calls if call] if all(calls) else []


def _json_call(value: Any) -> ToolCall | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return None
    rest = [key for key in value if key not in ("name", "type", "id")]
    if not rest:
        return ToolCall(value["name"], _LEFT_OUT)
    if rest[1:] or rest[0] not in _ARGUMENT_KEYS or not isinstance(value[rest[0]], dict | str | None):
        return None
    return ToolCall(value["name"], value[rest[0]] or {})


def _python_calls(text: str) -> list[ToolCall]:
    """Llama's form, `[total(values=[1, 2])]`."""
    try:
        tree = python_expression(text)
        calls = []
        for node in tree.elts if isinstance(tree, ast.List) else [tree]:
            if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)) or node.args:
                return []
            calls.append(
                ToolCall(node.func.id, {str(k.arg): ast.literal_eval(k.value) for k in node.keywords})
            )
        return calls
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []


def _broken(piece: str) -> list[ToolCall]:
    """What was meant as a call but cannot be read. The model is told so, and can try again."""
    if not piece.startswith(("{", "[", "<function=")):
        return []
    name = re.search(r"""(?:["']name["']\s*:\s*["']|<function=)([^"'>]*)""", piece)
    return [ToolCall(name[1] if name else "", f"(unreadable) {piece}")]
