"""Chat messages that a user brings, as who said what.

They may be in OpenAI's chat or Responses format, in Anthropic's, or LangChain's message objects.
"""

import base64
import binascii
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from agentlab.agents.files.file import File
from agentlab.record.files import as_stored, files_of, with_files
from agentlab.record.text import clip, text_for_model, to_text

_ROLES = ("user", "assistant", "tool", "system", "developer")
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "system": "system"}
_TEXTS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
}  # and the key of each
_FILES = ("image_url", "input_image", "image", "file", "input_file", "document")
# Only the model that wrote them can use these.
_PRIVATE = ("reasoning", "thinking", "redacted_thinking", "mcp_list_tools")


class Said(NamedTuple):
    role: str  # "user", "assistant" or "system"
    text: str  # which carries its files
    name: str | None = None
    is_tool_use: bool = False


def as_message(entry: Any) -> Mapping[str, Any] | None:
    """A dict as it is, or the fields of an SDK's object."""
    if hasattr(type(entry), "model_dump"):
        entry = entry.model_dump(exclude_none=True)
        if role := _LANGCHAIN_ROLES.get(str(entry.get("type"))):
            entry = {"role": role, **entry}
    return entry if isinstance(entry, Mapping) else None


def is_message(entry: Any) -> bool:
    if not isinstance(entry, Mapping) and not (hasattr(entry, "role") or hasattr(entry, "type")):
        return False
    message = as_message(entry) or {}
    if "role" in message:
        return str(message["role"]) in _ROLES and bool(message.keys() & {"content", "tool_calls", "refusal"})
    kind = str(message.get("type"))
    return kind in (*_PRIVATE, "item_reference", "compaction") or kind.endswith(("_call", "_call_output"))


def is_content(parts: Iterable[Any]) -> bool:
    """Whether it is one message's parts, with an image among them."""
    kinds = [str(part.get("type")) if isinstance(part, Mapping) else "" for part in parts]
    return bool({"image_url", "input_image"} & {*kinds}) and all(kind in (*_TEXTS, *_FILES) for kind in kinds)


def read_messages(entries: Iterable[Any], called: str) -> Iterator[Said]:
    """`called` names the list in errors. A tool call and its result become one line of the assistant's.

    So no window can part them, and they reach an agent whose provider knows nothing of that tool.
    """
    awaited: dict[Any, tuple[str | None, str]] = {}  # by the id of a tool call: who made it, and how it reads
    for position, entry in enumerate(entries):
        where = f"{called}[{position}]"
        for message in _in_chat_format(as_message(entry) or {}, where):
            role, name = message.get("role"), message.get("name") and str(message["name"])
            if role not in _ROLES:
                raise ValueError(
                    f"The role of {where} must be user, assistant, tool or system, not {role!r}."
                )
            text = _text(message, where)
            if role == "tool":
                if message.get("tool_call_id") not in awaited:
                    raise ValueError(
                        f"{where} is the result of a tool call that is not before it. Keep both."
                    )
                name, call = awaited.pop(message["tool_call_id"])
                gave = f", which gave: {text}" if text or "hosted" not in message else ""
                yield Said("assistant", f"(Called {call}{gave})", name, is_tool_use=True)
                # Providers take no files in an assistant's turn.
                for file in files_of(text):
                    yield Said("user", with_files(f"From the tool: {file.label}", file))
            elif role == "assistant":
                for call in message.get("tool_calls") or ():
                    function = call.get("function") or call.get("custom") or call
                    arguments = to_text(_first(function, "arguments", "args", "input"))
                    awaited[call.get("id")] = name, f"{function.get('name')}({arguments})"
                yield Said("assistant", text, name)
            else:
                _check_answered(awaited, called)
                yield Said("user" if role == "user" else "system", text, name)
    _check_answered(awaited, called)


def _check_answered(awaited: Mapping[Any, tuple[str | None, str]], called: str) -> None:
    if awaited:
        calls = clip(", ".join(call for _, call in awaited.values()), 200)
        raise ValueError(f"In {called}, no result follows the tool call {calls}. Add it, or drop the call.")


def _first(holder: Mapping[str, Any], *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def _in_chat_format(message: Mapping[str, Any], where: str) -> Iterator[Mapping[str, Any]]:
    kind, content = str(message.get("type", "message")), message.get("content")
    if "role" not in message and kind != "message":
        yield from _from_responses(message, kind, where)
    elif isinstance(content, list | tuple):
        # Anthropic has tool calls and their results among a message's parts.
        parts = [(as_message(part) or {}, part) for part in content]
        calls = [fields for fields, _ in parts if fields.get("type") == "tool_use"]
        results = [fields for fields, _ in parts if fields.get("type") == "tool_result"]
        for result in results:
            yield {
                "role": "tool",
                "tool_call_id": result.get("tool_use_id"),
                "content": result.get("content", ""),
            }
        rest = [part for fields, part in parts if fields.get("type") not in ("tool_use", "tool_result")]
        if rest or not results:
            yield {**message, "content": rest, "tool_calls": message.get("tool_calls") or calls}
    else:
        yield message


def _from_responses(item: Mapping[str, Any], kind: str, where: str) -> Iterator[Mapping[str, Any]]:
    id = item.get("call_id") or item.get("id")
    if kind.endswith("_call_output"):
        output = item.get("output") or ""
        yield {
            "role": "tool",
            "tool_call_id": id,
            "content": output if isinstance(output, list) else to_text(output),
        }
    elif kind.endswith("_call") and kind not in ("image_generation_call", "computer_call"):
        arguments = _first(item, "arguments", "input", "action", "queries", "code", "operation")
        call = {"id": id, "name": item.get("name") or kind.removesuffix("_call"), "arguments": arguments}
        yield {"role": "assistant", "tool_calls": [call]}
        if "call_id" not in item:  # OpenAI ran it, and the item holds whatever is known of the result
            result = to_text(_first(item, "output", "outputs", "results", "error"))
            yield {"role": "tool", "tool_call_id": id, "content": result, "hosted": True}
    elif kind not in _PRIVATE:
        raise ValueError(
            f"{where} is an item of the type {kind!r} in OpenAI's Responses format, which cannot be passed on to "
            "another model. Leave it out, or put a message with its text in its place."
        )


def _text(message: Mapping[str, Any], where: str) -> str:
    content = _first(message, "content", "refusal")
    if content is None and message.get("tool_calls"):
        return ""
    if isinstance(content, str | list) or as_stored(content):
        return read_content(content, where)
    raise TypeError(
        f'{where} needs a "content" that is text or a list of parts, not {clip(repr(content), 80)}.'
    )


def read_content(content: Any, where: str) -> str:
    """A message's text, which carries its files."""
    if isinstance(content, str):
        return content
    texts = [_from_part(part, where) for part in (content if isinstance(content, list) else [content])]
    return with_files("\n\n".join(filter(None, texts)), *texts)


def _from_part(given: Any, where: str) -> str:
    part = as_message(given)
    if part is None or "type" not in part:
        return text_for_model(given)
    kind = str(part["type"])
    if kind in _TEXTS:
        return str(part.get(_TEXTS[kind]) or "")
    if kind in _PRIVATE:
        return ""
    if kind not in _FILES:
        raise ValueError(
            f"{where} has a part of the type {kind!r}, but only text, images and documents can be sent."
        )
    fields = {**part, **next((each for each in part.values() if isinstance(each, Mapping)), {})}
    found = (fields.get(key) for key in ("url", "image_url", "file_data", "data", "base64"))
    encoded = next((each for each in found if isinstance(each, str)), "")
    if fields["type"] == "text":  # Anthropic's plain document
        return encoded
    try:
        data = base64.b64decode("".join(encoded.rpartition(";base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        data = b""
    if not data:
        raise ValueError(
            f"{where} has an image or a file that is given by its address or id, or not in base64. Nothing is "
            "fetched, so download it and put File(path) in the place of that part."
        )
    is_image = "image" in kind
    return text_for_model(File(data, name=fields.get("filename") or ("image" if is_image else "file")))
