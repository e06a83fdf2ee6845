"""Ollama gives no error for images that a model cannot see: it answers from the text alone."""

import contextlib
import json
import re
from typing import Any
from urllib.parse import urlsplit

from agentlab.models.failures import blind
from agentlab.models.providers import connection

FINGERPRINT = "fp_ollama"  # the `system_fingerprint` of the replies of its OpenAI-compatible interface


async def refuse_if_blind(model: str, address: str, options: dict[str, Any]) -> None:
    """Asks the server about the model. Behind a gateway that hides Ollama's own API there is no telling."""
    await connection.open_session()
    import aiohttp

    url = urlsplit(address)
    root = re.sub(r"(/v1(/chat/completions)?|/api(/chat)?)?/?$", "", url.path, count=1)
    show, question = url._replace(path=f"{root}/api/show").geturl(), json.dumps({"model": model}).encode()
    with contextlib.suppress(aiohttp.ClientError, OSError, ValueError, LookupError, TypeError):
        headers, timeout = connection.headers_of(options), aiohttp.ClientTimeout(30)
        async with await connection.post(show, question, headers, timeout) as response:
            if "vision" not in (await response.json())["capabilities"]:
                raise blind(model)
