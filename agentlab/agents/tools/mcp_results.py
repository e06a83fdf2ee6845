"""An MCP tool's result as the text or JSON that the record keeps and the model reads."""

import base64
import contextlib
import json
import mimetypes
from typing import Any

from mcp import types

from agentlab.agents.files.file import File
from agentlab.agents.tools.arguments import literal
from agentlab.record.files import with_files
from agentlab.record.text import text_for_model


def output_of(result: types.CallToolResult) -> Any:
    """Text and structured content both, unless one only repeats the other."""
    texts = [_text(block) for block in result.content]
    text, data = "\n".join(texts), result.structured_content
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


def _text(block: Any) -> str:
    content = getattr(block, "resource", block)
    if hasattr(content, "text"):
        return str(content.text)
    if block.type == "resource_link":
        return f"[A link to {block.name}: {block.uri}]"
    data, kind = base64.b64decode(content.blob if block.type == "resource" else block.data), content.mime_type
    with contextlib.suppress(ValueError, ImportError):
        return text_for_model(File(data, name=f"result{mimetypes.guess_extension(kind or '') or ''}"))
    return f"[The tool gave {len(data):,} bytes of {kind or 'data'}, which cannot be shown to you.]"
