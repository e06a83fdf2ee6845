"""An MCP tool's result as the text or JSON that the record keeps and the model reads."""

import base64
import contextlib
import json
import mimetypes
import re
from collections.abc import Callable
from typing import Any

from mcp import types

from agentlab.agents.files.file import File
from agentlab.agents.tools.arguments import literal
from agentlab.agents.tools.mcp_secrets import Secrets
from agentlab.record.files import with_files
from agentlab.record.text import text_for_model


def result_was_dropped(error: str) -> bool:
    """Whether a server of the official SDKs says that its tool ran, and gave what its schema does not allow."""
    return bool(re.match(r"(MCP error -?\d+: )?(Output validation error|Invalid structured content)", error))


def output_of(result: types.CallToolResult, secrets: Secrets) -> Any:
    """Text and structured content both, unless one only repeats the other."""
    hide = secrets.hide_in_error if result.is_error else secrets.hide
    texts = [_text(block, hide) for block in result.content]
    text, data = "\n".join(texts), secrets.hide(result.structured_content)
    if data is None:
        return with_files(text, *texts)
    values = [literal(each) for each in texts]
    if not text or values == [data]:
        return data
    # Servers wrap a plain value as {"result": ...} and repeat it as text, a list with one block for each item.
    if isinstance(data, dict) and len(data) == 1:
        (inner,) = data.values()
        if inner in (texts, values) or [inner] in (texts, values):
            return inner
    return with_files(f"{text}\n{json.dumps(data, ensure_ascii=False)}", *texts)


def _text(block: Any, hide: Callable[[str], str]) -> str:
    if block.type == "resource_link":
        return hide(f"[A link to {block.name}: {block.uri}]")
    if block.type != "resource":
        return _content(block, hide)
    content = _content(block.resource, hide)
    return with_files(f"[The content of {hide(str(block.resource.uri))}]\n{content}", content)


def _content(content: Any, hide: Callable[[str], str]) -> str:
    if hasattr(content, "text"):
        return hide(content.text)
    kind = content.mime_type
    try:
        data = base64.b64decode(content.blob if hasattr(content, "blob") else content.data)
    except ValueError:  # the tool has run all the same
        return f"[The tool gave {kind or 'data'} that is damaged.]"
    with contextlib.suppress(UnicodeDecodeError):
        data = hide(data.decode()).encode()
    with contextlib.suppress(ValueError, ImportError):
        return text_for_model(File(data, name=f"result{mimetypes.guess_extension(kind or '') or ''}"))
    return f"[The tool gave {len(data):,} bytes of {kind or 'data'}, which cannot be shown to you.]"
