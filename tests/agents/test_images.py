"""An image reaches any server as a viewer shows it, and says no more than it shows."""

import base64
import io

import numpy
import pytest
from helpers import says
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, PngImagePlugin

from agentlab import File

WAYS = {"File": File, "Pillow": lambda data: Image.open(io.BytesIO(data))}
either_way = pytest.mark.parametrize("given", WAYS.values(), ids=WAYS)


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def sent(value):
    parts = says("a").run(["What is this?", value]).messages[-1]["content"]
    return base64.b64decode(parts[-1]["image_url"]["url"].partition(",")[2])


def seen(value):
    """By a server that drops the alpha channel."""
    return Image.open(io.BytesIO(sent(value))).convert("RGB")


def photo():
    noise = numpy.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype="uint8")
    return Image.fromarray(noise).resize((400, 300), Image.Resampling.BICUBIC)


def exif(**tags):
    found = Image.Exif()
    found.update({{"turn": 0x0112, "gps": 0x8825, "make": 0x010F}[name]: tag for name, tag in tags.items()})
    return found


@either_way
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_is_turned_upright(given, kind):
    image = Image.new("RGB", (40, 20))
    image.paste("white", (0, 0, 20, 20))
    upright = seen(given(saved(image, kind, exif=exif(turn=6)))).convert("L")
    assert upright.size == (20, 40)
    assert upright.getpixel((10, 5)) > 200 > 50 > upright.getpixel((10, 35))


@either_way
@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_a_photo_does_not_swell(given, kind):
    assert len(sent(given(saved(photo(), kind, quality=90)))) < len(saved(photo(), "PNG")) / 2


def test_a_photo_that_was_cropped_or_drawn_on_goes_as_it_is_now():
    opened = Image.open(io.BytesIO(saved(photo(), "JPEG")))
    assert sent(opened.crop((0, 0, 300, 200))).startswith(b"\xff\xd8")
    ImageDraw.Draw(opened).rectangle((0, 0, 50, 50), "white")
    assert min(seen(opened).getpixel((20, 20))) > 245


@either_way
@pytest.mark.parametrize("ink", ["black", "white"])
@pytest.mark.parametrize(
    ("kind", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("GIF", "RGBA"), ("WEBP", "RGBA")]
)
def test_ink_on_transparency_stays_visible(given, ink, kind, mode):
    image = Image.new("RGBA", (32, 32), ink)
    image.putalpha(0)
    image.paste(ink, (8, 8, 24, 24))
    grey = seen(given(saved(image.convert(mode), kind))).convert("L")
    assert abs(grey.getpixel((16, 16)) - grey.getpixel((1, 1))) > 200


def test_a_figure_without_a_background_keeps_its_labels():
    figure = Figure(figsize=(2, 2), facecolor="none")
    figure.add_subplot().plot([1, 2])
    assert Image.open(io.BytesIO(sent(figure))).mode == "RGB"
    assert min(seen(figure).getpixel((0, 0))) > 100


@pytest.mark.parametrize("gap", [numpy.nan, numpy.inf, -numpy.inf])
@pytest.mark.parametrize("at", [0, 5])
def test_a_gap_in_measurements_spoils_only_itself(gap, at):
    levels = numpy.linspace(0, 1, 256, dtype="float32").reshape(16, 16)
    whole = numpy.asarray(seen(Image.fromarray(levels)), dtype=int)
    levels[0, at] = gap
    assert abs(numpy.asarray(seen(Image.fromarray(levels))) - whole)[1:].max() <= 1
    assert whole.max() == 255


def placed():
    gps, xmp = exif(gps={1: "N", 2: (59.0, 54.0, 0.0), 18: "SECRET"}), b"<x exif:GPSLatitude='SECRET'/>"
    text = PngImagePlugin.PngInfo()
    text.add_text("GPS position", "SECRET")
    return {
        "JPEG": saved(photo(), "JPEG", exif=gps),
        "MPO": saved(photo(), "MPO", exif=gps, save_all=True, append_images=[photo()]),
        "PNG": saved(photo(), "PNG", exif=gps),
        "WEBP": saved(photo(), "WEBP", exif=gps),
        "XMP": saved(photo(), "JPEG", xmp=xmp),
        "comment": saved(photo(), "JPEG", comment="Location: SECRET"),
        "text": saved(photo(), "PNG", pnginfo=text),
    }


@either_way
def test_where_a_photo_was_taken_is_neither_sent_nor_kept(given):
    for kind, data in placed().items():
        assert b"SECRET" in data, kind
        (kept,) = says("a").run(given(data)).record.files
        assert b"SECRET" not in sent(given(data)) + kept.data, kind


def test_a_sound_file_goes_byte_for_byte_so_that_caches_hit():
    for data in (saved(photo(), "JPEG", exif=exif(make="Acme")), saved(photo().convert("RGBA"), "PNG")):
        assert sent(File(data)) == data
    assert sent(photo()) == saved(photo(), "PNG", compress_level=3)
