"""PDFs and images made on the spot."""

import io

import pypdf
from PIL import Image
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def picture(color="red", format="PNG", mode="RGB", size=(40, 20), **options):
    buffer = io.BytesIO()
    Image.new(mode, size, color).save(buffer, format, **options)
    return buffer.getvalue()


def _names(**entries):
    return DictionaryObject({NameObject(f"/{name}"): entry for name, entry in entries.items()})


def pdf(*pages, password=None):
    """A page is its text, its drawing commands as bytes, or None for a scan."""
    writer = pypdf.PdfWriter()
    font = _names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        if text is None:
            writer.append(io.BytesIO(picture(format="PDF")))
            continue
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = _names(Font=_names(F1=font))
        content = StreamObject()
        content.set_data(
            text if isinstance(text, bytes) else f"BT /F1 12 Tf 50 750 Td ({text}) Tj ET".encode()
        )
        page.replace_contents(content)
        page.compress_content_streams()
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    buffer = io.BytesIO()
    writer.write(buffer)
    return buffer.getvalue()
