"""Images and text files. The content decides a file's kind; its name only makes an error more exact."""

import codecs
import io
import re

from agentlab.record.images import as_sent

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic")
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
    return as_sent(image, data)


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
