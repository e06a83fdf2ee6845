"""Images and text files. The content decides a file's kind; its name only makes an error more exact."""

import codecs
import io
import re
from typing import Any

from agentlab.record.files import png_of

# What every provider takes. A phone's JPEG with a second picture inside is an MPO to Pillow.
_SENT_AS_IS = {
    "PNG": "image/png",
    "JPEG": "image/jpeg",
    "MPO": "image/jpeg",
    "GIF": "image/gif",
    "WEBP": "image/webp",
}
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic")
_ORIENTATION = 0x0112
# UTF-32 comes first, as its mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_BINARY = re.compile("[\0-\x06]")


def read_image(data: bytes, name: str) -> tuple[str, bytes] | None:
    """The media type and bytes to send, or None if it is no image."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
        image.load()
    except Image.DecompressionBombError as error:
        raise ValueError(f"{name} is too large. {error} Shrink it.") from None
    except (OSError, SyntaxError, ValueError) as error:
        if not name.lower().endswith(_IMAGE_SUFFIXES):
            return None
        cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
        raise ValueError(
            f"{name} is damaged{cause}, or is no PNG, JPEG, GIF, WebP, BMP or TIFF image. Save it as one of these."
        ) from None
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        raise ValueError(f"{name} has several frames, and a model would see only one. Pass each as an image.")
    return _as_sent(image, data)


def _as_sent(image: Any, data: bytes) -> tuple[str, bytes]:
    from PIL import ImageOps

    media_type = _SENT_AS_IS.get(image.format)
    # Models ignore the tag that says how a camera was held.
    upright = image.getexif().get(_ORIENTATION, 1) == 1
    if media_type and upright and not image.mode.startswith(("I", "CMYK")):
        return media_type, data
    image = ImageOps.exif_transpose(image)
    if media_type != "image/jpeg":
        return "image/png", png_of(image)
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=92)
    return media_type, buffer.getvalue()


def read_text(data: bytes, name: str, encoding: str | None) -> str:
    marked = (each for each, marks in _BYTE_ORDER_MARKS.items() if data.startswith(marks))
    encoding = encoding or next(marked, "utf-8")
    if _BINARY.search(data[:8192].decode(encoding, errors="ignore")):
        raise ValueError(
            f"{name} is no image, PDF or text file: it holds binary data. Unpack it, or export it as PDF or text. "
            'If it is text in UTF-16, give encoding="utf-16-le".'
        )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not {encoding} text, as byte {error.start} shows. Give its encoding, such as "
            'File(..., encoding="cp1252") for a Western file from Windows.'
        ) from None
    # One form of line ending, so that a cache made on one system hits on another.
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise ValueError(f"{name} is empty. Check the step that wrote it.")
    return text
