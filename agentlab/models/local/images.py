"""Images in a form that llama.cpp reads rightly."""

import base64
import io

from agentlab.core.errors import ModelError
from agentlab.models.base import Message
from agentlab.record.images import as_seen

_LONGEST_SIDE = 2048


def readable(messages: list[Message]) -> list[Message]:
    """The messages with each image as a PNG of a size that llama.cpp can hold."""
    return [
        {
            **message,
            "content": [_redrawn(part) if "image_url" in part else part for part in message["content"]],
        }
        if isinstance(message["content"], list)
        else message
        for message in messages
    ]


def _redrawn(part: Message) -> Message:
    from PIL import Image

    head, _, data = part["image_url"]["url"].partition(",")
    if not head.startswith("data:"):
        raise ModelError(
            "A local model fetches no image from an address. Download it, and pass it as a File."
        )
    try:
        with Image.open(io.BytesIO(base64.b64decode(data))) as original:
            image = as_seen(original).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise ModelError(f"An image in the prompt cannot be read ({error}). Save it anew as a PNG.") from None
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
