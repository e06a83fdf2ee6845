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


HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"


def stream(data, entries=""):
    return f"<<{entries}/Length {len(data)}>>stream\n{data}\nendstream"


def written_pdf(*pages, font=HELVETICA, notes=(), catalog="", more=()):
    """Pages of drawing commands, with the fonts /H and /F, the image /I, and the group /G that draws that image.

    Each page has the annotations `notes`. The objects in `more` are numbered from 7.
    """
    image = stream("A", "/Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8")
    group = stream(
        "/J Do", "/Subtype/Form/BBox[0 0 1 1]/Matrix[612 0 0 792 0 0]/Resources<</XObject<</J 5 0 R>>>>"
    )
    objects, kids = ["", "", HELVETICA, font, image, group, *more], []
    resources = "<</Font<</H 3 0 R/F 4 0 R>>/XObject<</I 5 0 R/G 6 0 R>>>>"
    annotations = "".join(
        f"<</Rect[420 695 560 712]{note}>>" if "/Rect" not in note else f"<<{note}>>" for note in notes
    )
    for content in pages:
        objects.append(stream(content))
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources{resources}"
            f"/Contents {len(objects)} 0 R/Annots[{annotations}]>>"
        )
        kids.append(f"{len(objects)} 0 R")
    objects[0] = f"<</Type/Catalog/Pages 2 0 R{catalog}>>"
    objects[1] = f"<</Type/Pages/Kids[{' '.join(kids)}]/Count {len(kids)}>>"
    data, index = "%PDF-1.7\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    return f"{data}xref\n0 {size}\n{index}trailer<</Size {size}/Root 1 0 R>>\nstartxref\n{len(data)}\n%%EOF".encode()
