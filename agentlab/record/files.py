"""Files as the record keeps them. In a value's text, a file stands as its label."""

import base64
import hashlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.record.images import JPEG, as_sent

PDF = "application/pdf"
TEXT = "text/plain"


@dataclass(frozen=True, slots=True)
class StoredFile:
    """`content` is the very string that a message holds, so that storing by digest keeps it once."""

    name: str
    media_type: str
    digest: str  # SHA-256 of `content`
    content: str  # the text of a text file or of a PDF's page; a data URL for an image or a whole PDF
    pdf_text: str = ""  # what a model is sent for a whole PDF

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def text(self) -> str:
        """Empty for an image."""
        return self.content if self.media_type == TEXT else self.pdf_text

    @property
    def data(self) -> bytes:
        if self.media_type == TEXT:
            return self.content.encode()
        return base64.b64decode(self.content.partition(",")[2])

    @property
    def label(self) -> str:
        # Without quotes and backslashes, so that it reads the same inside JSON.
        name = "".join(each for each in self.name if each.isprintable() and each not in '"\\')
        return f"[{'image' if self.is_image else 'file'} {name} #{self.digest[:8]}]"

    def __repr__(self) -> str:
        return self.label


class TextWithFiles(str):
    """Text that carries the files whose labels stand in it. Formatting it gives a plain string."""

    files: Sequence[StoredFile] = ()


def files_of(*sources: str | StoredFile) -> list[StoredFile]:
    """The files that are given, or that the given texts carry, each once."""
    found: Iterable[StoredFile] = (
        file
        for each in sources
        for file in ([each] if isinstance(each, StoredFile) else getattr(each, "files", ()))
    )
    return list({file.label: file for file in found}.values())


def with_files(text: str, *sources: str | StoredFile) -> str:
    """The text, carrying the files of `sources`. Where they have none it is the text itself."""
    if not (files := files_of(*sources)):
        return text
    carrier = TextWithFiles(text)
    carrier.files = files
    return carrier


def store(name: str, media_type: str, content: str | bytes, pdf_text: str = "") -> StoredFile:
    if isinstance(content, bytes):
        content = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    digest = hashlib.sha256(content.encode(errors="surrogatepass")).hexdigest()
    return StoredFile(name, media_type, digest, content, pdf_text)


def as_stored(value: Any) -> StoredFile | None:
    """The file that a `File`, a PIL image or a matplotlib figure is. They are known by their shape."""
    kind = type(value)
    if hasattr(kind, "_stored_"):
        stored: StoredFile = value._stored_()
        return stored
    if hasattr(kind, "getbands"):
        media_type, data = as_sent(value)
        return store("image.jpg" if media_type == JPEG else "image.png", media_type, data)
    if hasattr(kind, "savefig"):
        from PIL import Image

        buffer = io.BytesIO()
        # Without matplotlib's version in the file, so that an upgrade alone misses no cache.
        value.savefig(buffer, format="png", bbox_inches="tight", metadata={"Software": None})
        return store("figure.png", *as_sent(Image.open(buffer), buffer.getvalue()))
    return None
