"""A PDF's text, page by page, or the reason why it cannot be had whole."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from agentlab.record.text import clip

_NO_TEXT = "(This page has no text.)"
_STAMP = 40  # characters: a scanner's watermark or a page number, and no content
_DRAWING = 2000  # bytes of drawing commands: more than a blank page's background


def is_pdf(data: bytes, name: str) -> bool:
    return data[:1024].lstrip().startswith(b"%PDF-") or name.lower().endswith(".pdf")


def read_pdf(data: bytes, name: str, *, skip_scans: bool) -> list[str]:
    """The text of each page."""
    try:
        import pypdf
    except ImportError:
        raise ImportError('Reading a PDF needs pypdf. In agentlab\'s folder: pip install ".[pdf]"') from None
    try:
        with _complaints() as complaints, pypdf.PdfReader(io.BytesIO(data)) as reader:
            pages = list(_pages(reader, complaints))
    except pypdf.errors.FileNotDecryptedError:
        raise ValueError(f"{name} is encrypted. Save a copy without the password.") from None
    except pypdf.errors.DependencyError as error:
        raise ImportError(
            f'{name} needs more: {error}. In agentlab\'s folder: pip install ".[pdf]"'
        ) from None
    except Exception as error:  # pypdf meets damage with errors of many kinds
        raise ValueError(f"{name} is damaged, or is no PDF ({error}). Get a new copy.") from None
    if not any(text and not is_scan for text, is_scan in pages):
        raise ValueError(
            f"{name} has no text, so it is probably scanned. Run OCR on it, or pass its pages as images."
        )
    scanned = [str(number) for number, (_, is_scan) in enumerate(pages, 1) if is_scan]
    if scanned and not skip_scans:
        raise ValueError(
            f"{name} has pages that are scanned or only a picture, which a model would not see: "
            f"{clip(', '.join(scanned), 200)}. Run OCR on it, or go on without them: File(..., skip_scans=True)."
        )
    return [text or _NO_TEXT for text, _ in pages]


def _pages(reader: Any, complaints: list[logging.LogRecord]) -> Iterator[tuple[str, bool]]:
    """Each page's text, and whether the page is only a picture."""
    listed = reader.root_object["/Pages"].get("/Count", 0)
    if len(reader.pages) < listed:
        raise ValueError(f"only {len(reader.pages)} of its {listed} pages are there")
    cache = reader.resolved_objects
    for number, page in enumerate(reader.pages, 1):
        known = len(cache)
        text = page.extract_text().strip()
        is_scan = len(text) < _STAMP and (len(page.images) > 0 or (not text and _is_drawn(page)))
        if harm := next((each for each in complaints if _loses_text(each, blank=not text)), None):
            raise ValueError(f"page {number}: {harm.getMessage()[:200]}")
        # pypdf reads a page's entry up to the damage, without a word.
        if not text and ("/Parent" not in page or ("/Contents" in page and "/Resources" not in page)):
            raise ValueError(f"page {number} is incomplete")
        yield text, is_scan
        # Otherwise every page's unpacked content stays in memory.
        for key in list(islice(reversed(cache), len(cache) - known)):
            if hasattr(cache[key], "get_data"):
                del cache[key]


def _is_drawn(page: Any) -> bool:
    """As a chart is, or text that was turned into outlines."""
    content = page.get_contents()
    return content is not None and len(content.get_data()) > _DRAWING


def _loses_text(complaint: logging.LogRecord, *, blank: bool) -> bool:
    """Sound files draw complaints too, mostly of their index. But they unpack, and their pages have text."""
    of_index = complaint.name == "pypdf._reader" and "not defined" not in complaint.getMessage()
    return complaint.name == "pypdf.filters" or (blank and not of_index)


@contextmanager
def _complaints() -> Iterator[list[logging.LogRecord]]:
    """pypdf skips what is damaged, and says so only in its log."""
    records: list[logging.LogRecord] = []
    thread, logger = threading.get_ident(), logging.getLogger("pypdf")

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                records.append(record)

    logger.addHandler(listener := Listener(logging.WARNING))
    try:
        yield records
    finally:
        logger.removeHandler(listener)
