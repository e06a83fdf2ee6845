"""A PIL image in the one form that every server reads rightly: an upright, opaque PNG or JPEG of 8 bits.

Pillow and numpy are imported late, by which time the caller holds an image.
"""

import io
import re
from typing import Any

PNG, JPEG = "image/png", "image/jpeg"

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_ORIENTATION, _GPS = 0x0112, 0x8825
# In XMP, a comment or a PNG's text. A "raw profile" is EXIF as text, and "photoshop" holds IPTC's places.
_PLACE = re.compile("gps|latitude|location|city|raw profile|photoshop", re.IGNORECASE)
_COLOURS_OF_A_DRAWING = 4096


def as_sent(image: Any, saved: bytes | None = None) -> tuple[str, bytes]:
    """The media type and the bytes. `saved` is the image's file, which goes as it is if nothing is amiss."""
    if saved and image.format in ("PNG", "JPEG") and _is_plain(image) and not tells_a_place(image):
        return f"image/{image.format.lower()}", saved
    redrawn, buffer = as_seen(image), io.BytesIO()
    if _is_photo(image):
        redrawn.convert("RGB").save(buffer, "JPEG", quality=92)
        return JPEG, buffer.getvalue()
    redrawn.save(buffer, "PNG", compress_level=3)
    return PNG, buffer.getvalue()


def as_seen(image: Any) -> Any:
    """A copy as a viewer shows it, without what its file says about it."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)  # models ignore the tag that says how a camera was held
    if image.mode.startswith(("I", "F")):
        image = _as_grey(image)
    elif _is_see_through(image):
        image = _on_background(image.convert("RGBA"))
    elif image.mode not in _PNG_MODES:
        image = image.convert("RGB")
    image.info = {name: image.info[name] for name in ("icc_profile", "transparency") if name in image.info}
    return image


def _is_plain(image: Any) -> bool:
    upright = image.getexif().get(_ORIENTATION, 1) == 1
    return upright and image.mode in _PNG_MODES and not _is_see_through(image)


def tells_a_place(image: Any) -> bool:
    notes = (f"{name} {note}" for name, note in image.info.items() if name != "icc_profile")
    return _GPS in image.getexif() or any(map(_PLACE.search, notes))


def _is_photo(image: Any) -> bool:
    """As a PNG it would be many times larger. A cropped or resized photo has no format, but keeps its info."""
    if image.format in ("JPEG", "MPO"):  # an MPO is a phone's JPEG with a second picture inside
        return True
    lossy = image.format == "WEBP" or (image.format is None and image.info.keys() & {"jfif", "exif"})
    return bool(lossy) and image.mode in ("RGB", "RGBA") and not image.getcolors(_COLOURS_OF_A_DRAWING)


def _is_see_through(image: Any) -> bool:
    return bool(image.has_transparency_data and image.convert("RGBA").getextrema()[3][0] < 255)


def _on_background(image: Any) -> Any:
    """Servers drop the alpha channel. The background is one against which the outlines stand out."""
    from PIL import Image, ImageFilter

    outlines = image.getchannel("A").filter(ImageFilter.FIND_EDGES)
    levels = image.convert("L").histogram(outlines)
    few = sum(levels) / 20
    colour = "white" if sum(levels[224:]) <= few else "black" if sum(levels[:64]) <= few else "grey"
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def _as_grey(image: Any) -> Any:
    """Measurements, from the lowest as black to the highest as white. Converting would clip them."""
    import numpy
    from PIL import Image

    levels = numpy.asarray(image.convert("F"))
    known = levels[numpy.isfinite(levels)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    scale = 255 / (high - low or 1)
    finite = Image.fromarray(numpy.nan_to_num(levels, nan=low, neginf=low, posinf=high))
    return finite.point(lambda level: (level - low) * scale).convert("L")
