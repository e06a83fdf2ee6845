"""Files and images as HTML: a thumbnail or a name, and never their bytes as text."""

import base64
import io
from collections.abc import Sequence

from agentlab.record.files import StoredFile
from agentlab.views.cards.markup import brief, dim, div, fitting

_SIDE = 160  # pixels
_MOST, _ROOM = 12, 60_000  # files, bytes
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_REMEMBERED = 64
_thumbnails: dict[int, str] = {}  # by the hash of the image, so that no image is kept alive


def file_list(files: Sequence[StoredFile]) -> str:
    shown = fitting(map(_file, files[:_MOST]), _ROOM)
    more = dim(f"… and {len(files) - len(shown):,} more") if len(shown) < len(files) else ""
    return div(*shown, more, kind="files")


def _file(file: StoredFile) -> str:
    image = thumbnail(file.content) if file.is_image else ""
    return f'<span class="al-file">{image}{dim(brief(file.name, 40))}</span>'


def thumbnail(url: str) -> str:
    """Of a data URL. It is drawn anew, so that nothing of a loaded file's own bytes reaches the page."""
    key = hash(url)
    if key not in _thumbnails:
        if len(_thumbnails) >= _REMEMBERED:
            _thumbnails.clear()
        _thumbnails[key] = _small_copy(url)
    return _thumbnails[key]


def _small_copy(url: str) -> str:
    from PIL import Image, ImageOps

    small = io.BytesIO()
    try:
        image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])), formats=_FORMATS)
        image.thumbnail((_SIDE, _SIDE))
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return dim("(no preview) ")
    # On white, or a transparent chart would vanish in a dark theme.
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    on_white.convert("RGB").save(small, "JPEG", quality=80)
    return f'<img alt="image" src="data:image/jpeg;base64,{base64.b64encode(small.getvalue()).decode()}">'
