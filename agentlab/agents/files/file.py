"""File: an image, a PDF or a text file, read and checked once."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from agentlab.agents.files.formats import read_image, read_text
from agentlab.agents.files.pdf import is_pdf, read_pdf
from agentlab.record.files import PDF, TEXT, StoredFile, as_stored, store

MAX_BYTES = 50 * 2**20


class File:
    """An image, a PDF or a text file, to give to a step alone or within a list, a dict or a table's row.

    A model is sent an image as an image, and a PDF or a text file as its text. The file is read and checked
    at once: one that is encrypted, scanned, damaged, of another kind or over 50 MB is a `ValueError`.

    source: a path, bytes, an open file, a PIL image or a matplotlib figure. A string is always a path.
    name: what the record calls it; by default the last part of the path.
    encoding: that of a text file which is not in UTF-8 and has no byte order mark, such as "cp1252".
    skip_scans: take a PDF in which some pages are only a picture, or in a font that cannot be read.
        A model is not sent what is on them.

    >>> agent.run(["What is wrong with this chart?", File("chart.png")])
    >>> MapReduce(summarizer, editor).run(File("report.pdf").pages)
    """

    def __init__(
        self, source: Any, *, name: str | None = None, encoding: str | None = None, skip_scans: bool = False
    ) -> None:
        self._page_texts: list[str] | None = None
        self._pdf = b""
        self._file: StoredFile | None = as_stored(source)
        if self._file is not None:
            self._name = name or self._file.name
            self._file = replace(self._file, name=self._name)
            return
        data, own_name = _read(source)
        self._name = name = name or own_name
        if is_pdf(data, name):
            self._pdf, self._page_texts = data, read_pdf(data, name, skip_scans=skip_scans)
        elif image := read_image(data, name):
            self._file = store(name, *image)
        else:
            self._file = store(name, TEXT, read_text(data, name, encoding))

    def _stored_(self) -> StoredFile:
        # A PDF's is made late, as one that is used page by page never needs it.
        if self._file is None:
            self._file = store(self._name, PDF, self._pdf, "\n\n".join(self._page_texts or ()))
            self._pdf = b""
        return self._file

    @property
    def name(self) -> str:
        """What the record calls it."""
        return self._name

    @property
    def media_type(self) -> str:
        """Its kind: `application/pdf`, `text/plain`, or an image's, such as `image/png`."""
        return self._file.media_type if self._file else PDF

    @property
    def data(self) -> bytes:
        """The PDF, the image as a model is sent it, or the text in UTF-8."""
        return self._pdf or self._stored_().data

    @property
    def text(self) -> str:
        """The text that a model is sent. An image has none, which is a `TypeError`."""
        if self._stored_().is_image:
            raise TypeError(
                f'{self.name} is an image, and has no text. Pass it in a list: ["Describe it.", file].'
            )
        return self._stored_().text

    @cached_property
    def pages(self) -> "list[File]":
        """A PDF's pages, each a `File` that holds only its own text. Any other file is its one page."""
        if self.media_type != PDF:
            return [self]
        texts = self._page_texts or read_pdf(self.data, self.name, skip_scans=True)
        return [file_of(store(f"{self.name}, page {n}", TEXT, text)) for n, text in enumerate(texts, 1)]

    def __str__(self) -> str:
        return repr(self) if self.media_type.startswith("image/") else self.text

    def __format__(self, spec: str) -> str:
        # An image in an f-string would leave the model to guess from its name.
        return format(self.text, spec)

    def __repr__(self) -> str:
        return f"<File {self.name!r}: {self.media_type}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._stored_().label == other._stored_().label

    def __hash__(self) -> int:
        return hash(self.name)


def _read(source: Any) -> tuple[bytes, str]:
    """The bytes and a name for them."""
    if isinstance(source, str | os.PathLike):
        if not os.path.isfile(path := Path(source).expanduser()):
            raise FileNotFoundError(
                f"There is no file at {str(source)[:200]!r}, seen from {Path.cwd()}. Give the path of one "
                "file on this computer, or its content as bytes: File(data, name=...)."
            )
        _check_size(path.name, path.stat().st_size)
        return path.read_bytes(), path.name
    name = os.path.basename(str(getattr(source, "name", "file")))
    if hasattr(source, "getvalue"):  # a buffer that was just written to stands at its end
        source = source.getvalue()
    elif hasattr(source, "read"):
        source = source.read(MAX_BYTES + 1)
        _check_size(name, len(source))
    if not isinstance(source, str | bytes | bytearray | memoryview):
        raise TypeError(
            "File takes a path, bytes, an open file, a PIL image or a matplotlib figure, "
            f"not {type(source).__name__}."
        )
    _check_size(name, len(source))
    return source.encode() if isinstance(source, str) else bytes(source), name


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{name} is too large: the limit is {MAX_BYTES // 2**20} MB. Split it or shrink it.")


def file_of(stored: StoredFile) -> File:
    file = File.__new__(File)
    file._name, file._file, file._pdf, file._page_texts = stored.name, stored, b"", None
    return file
