"""A PDF's text, page by page, or the reason why it cannot be had whole."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from agentlab.agents.files.pdf_entries import entries
from agentlab.agents.files.pdf_page import Printed, lookup
from agentlab.record.text import clip

_NO_TEXT = "(This page has no text.)"
_FIGURE = "[This page also has a picture, which is not shown here.]"
_UNREADABLE = "(The text of this page cannot be read.)"


class _Page(NamedTuple):
    text: str
    is_scan: bool
    is_garbled: bool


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
            wrapper = _wrapper(reader.root_object)
    except pypdf.errors.FileNotDecryptedError:
        raise ValueError(f"{name} is encrypted. Save a copy without the password.") from None
    except pypdf.errors.DependencyError as error:
        raise ImportError(
            f'{name} needs more: {error}. In agentlab\'s folder: pip install ".[pdf]"'
        ) from None
    except Exception as error:  # pypdf meets damage with errors of many kinds
        raise ValueError(f"{name} is damaged, or is no PDF ({error}). Get a new copy.") from None
    if wrapper:
        raise ValueError(f"{name} is {wrapper}")
    if not any(page.text and not page.is_scan for page in pages):
        raise ValueError(
            f"{name} has no text of its own, so it is probably scanned. Run OCR on it, or pass its pages as images."
        )
    garbled, scanned = [page.is_garbled for page in pages], [page.is_scan for page in pages]
    if any(garbled) and (all(garbled) or not skip_scans):
        raise ValueError(
            f"{name} has pages in a font that does not say which letters it draws, so a model would get "
            f"gibberish: {_numbers(garbled)}. Run OCR on it, or pass those pages as images."
        )
    if any(scanned) and not skip_scans:
        raise ValueError(
            f"{name} has pages that are scanned or only a picture, which a model would not see: "
            f"{_numbers(scanned)}. Run OCR on it, or go on without them: File(..., skip_scans=True)."
        )
    return [_UNREADABLE if page.is_garbled else page.text or _NO_TEXT for page in pages]


def _numbers(chosen: list[bool]) -> str:
    return clip(", ".join(str(number) for number, each in enumerate(chosen, 1) if each), 200)


def _wrapper(catalog: Any) -> str | None:
    """What it is, if its pages only ask for another viewer."""
    if "/Collection" in catalog:
        return "a portfolio of other files. Take them out, and pass each."
    form = lookup(catalog, "/AcroForm")
    if lookup(form, "/XFA") and (lookup(catalog, "/NeedsRendering") or not lookup(form, "/Fields")):
        return "an XFA form, whose fields are not on its pages. Print it to a new PDF from Adobe Reader."
    return None


def _pages(reader: Any, complaints: list[logging.LogRecord]) -> Iterator[_Page]:
    listed = reader.root_object["/Pages"].get("/Count", 0)
    if len(reader.pages) < listed:
        raise ValueError(f"only {len(reader.pages)} of its {listed} pages are there")
    cache = reader.resolved_objects
    for number, page in enumerate(reader.pages, 1):
        known = len(cache)
        printed = Printed(page)
        text, is_scan = printed.text, printed.is_picture
        if harm := next((each for each in complaints if _loses_text(each, blank=not text)), None):
            raise ValueError(f"page {number}: {harm.getMessage()[:200]}")
        # pypdf reads a page's entry up to the damage, without a word.
        if not text and ("/Parent" not in page or ("/Contents" in page and "/Resources" not in page)):
            raise ValueError(f"page {number} is incomplete")
        figure = _FIGURE if printed.has_figure and not is_scan else ""
        whole = "\n\n".join(filter(None, [text, figure, "\n".join(entries(page, printed))]))
        yield _Page(whole, is_scan, printed.is_garbled)
        # Otherwise every page's unpacked content stays in memory.
        for key in list(islice(reversed(cache), len(cache) - known)):
            if hasattr(cache[key], "get_data"):
                del cache[key]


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
