"""Keeps the place where a photo was taken out of the record, where chat messages hold the photo as base64."""

import base64
import functools
import io
import json
import re

from agentlab.record.images import as_sent, tells_a_place

_STARTS = ("/9j/", "iVBORw", "UklGR", "SUkq", "TU0A", "R0lGOD")  # JPEG, PNG, WebP, two kinds of TIFF, GIF
_PHOTO = re.compile(
    r'(?P<key>"(?:url|image_url|file_data|data|base64)": )'
    rf'"(?P<type>[^"\\]{{0,100}};base64,)?(?P<data>(?:{"|".join(_STARTS)})[^"]*+)"'
)
_SHORTEST = 150  # characters of an image that has room for a place


def without_places(data: str) -> str:
    """The JSON, with each such photo as a model is sent it. So a rerun from the record sends the same."""
    if len(data) < _SHORTEST or not any(start in data for start in _STARTS):
        return data
    return _PHOTO.sub(_replacement, data)


def _replacement(found: re.Match[str]) -> str:
    if (sent := _as_sent(found["data"])) is None:
        return found[0]
    media_type, data = sent
    prefix = f"data:{media_type};base64," if found["type"] else ""
    return f'{found["key"]}"{prefix}{data}"'


@functools.lru_cache(maxsize=8)  # each step that passes the messages on records them
def _as_sent(escaped: str) -> tuple[str, str] | None:
    """None unless it is an image that tells a place."""
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(base64.b64decode(json.loads(f'"{escaped}"'))))
        if image.format != "JPEG":  # the others may have their notes after the pixels
            image.load()
        if not tells_a_place(image):
            return None
        media_type, data = as_sent(image)
    except Exception:  # it only looked like an image, and recording must never fail a step
        return None
    return media_type, base64.b64encode(data).decode()
