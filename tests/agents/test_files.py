"""File: what it reads, what it refuses, and that the record and the cache keep it once."""

import base64
import gc
import io
import json
import pickle
import random
import tracemalloc
import zipfile

import pandas as pd
import pytest
from documents import pdf, picture
from helpers import parrot, says
from matplotlib.figure import Figure
from PIL import Image

import agentlab
from agentlab import Agent, Consensus, File, MapReduce, Scripted, Session

TEXT = "Café: 1,250.50 €\nZoë orders.\n"


def prompt(value):
    return parrot("echo").run(value).output


def image_sent(value):
    (part,) = says("a").run(value).messages[-1]["content"]
    return Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("word/document.xml", "<w/>")
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_text_file_reads_the_same_however_it_was_saved(encoding, newline, tmp_path):
    (path := tmp_path / "notes.txt").write_text(TEXT, encoding, newline=newline)
    assert prompt(File(path)) == TEXT


def test_an_unmarked_encoding_is_not_guessed():
    with pytest.raises(ValueError, match=r"byte 3.*encoding="):
        File(TEXT.encode("cp1252"), name="notes.txt")
    assert File(TEXT.encode("cp1252"), encoding="cp1252").text == TEXT


def test_every_source_gives_the_same_file(tmp_path):
    (path := tmp_path / "notes.txt").write_text(TEXT, "utf-8")
    with path.open("rb") as binary, path.open(encoding="utf-8") as text:
        files = [File(path), File(str(path)), File(binary), File(text), File(TEXT.encode(), name="notes.txt")]
    assert len({*files, pickle.loads(pickle.dumps(files[0]))}) == 1
    assert prompt(path) == str(path)


def test_a_document_stands_where_it_was_put():
    report = File(pdf("Sales fell.", "", "Costs rose.", password=""), name="report.pdf")
    assert prompt(["Sum up", report.pages[2], "briefly"]) == (
        "Sum up\n\n<file name='report.pdf, page 3'>\n\nCosts rose.\n\n</file>\n\nbriefly"
    )
    assert prompt(report) == "Sales fell.\n\n(This page has no text.)\n\nCosts rose."


REFUSED = {
    "locked.pdf": (lambda: pdf("Secret", password="x"), "is encrypted"),
    "scan.pdf": (lambda: pdf(None, None), "has no text"),
    "partly.pdf": (lambda: pdf("Typed", None, "Typed", None), "would not see: 2, 4"),
    "outlines.pdf": (lambda: pdf("Typed", b"0 0 m 9 9 l S\n" * 200), "would not see: 2"),
    "cut.pdf": (lambda: pdf("One", "Two")[:600], "is damaged"),
    "login.pdf": (lambda: b"<html>Sign in</html>", "is no PDF"),
    "cut.png": (lambda: picture(size=(400, 400))[:200], "is damaged"),
    "film.gif": (
        lambda: picture(format="GIF", save_all=True, append_images=[Image.new("RGB", (40, 20))]),
        "frames",
    ),
    "letter.docx": (zipped, "binary data"),
    "blank.txt": (lambda: b" \n", "is empty"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_model_would_not_get_whole_is_refused(name):
    make, cause = REFUSED[name]
    with pytest.raises(ValueError, match=f"{name} .*{cause}"):
        File(make(), name=name)


def test_scanned_pages_can_be_skipped():
    report = File(pdf(None, "Typed"), skip_scans=True)
    assert [page.text for page in File(report).pages] == ["(This page has no text.)", "Typed"]


def test_damage_loses_no_text_silently():
    sound = pdf("One", "Two", "Three")
    for seed in range(400):
        chance, data = random.Random(seed), bytearray(sound)
        at = chance.randrange(len(data) - 20)
        data[at : at + 20] = bytes(20) if seed % 2 else chance.randbytes(20)
        if data.count(b"/Contents") < 3:  # such a page cannot be told from a blank one
            continue
        try:
            text = File(data, name="a.pdf").text
        except ValueError:
            continue
        assert text == "One\n\nTwo\n\nThree", f"seed {seed}"


def test_a_file_that_is_too_large_or_absent_is_not_read(tmp_path):
    with (path := tmp_path / "huge.pdf").open("wb") as file:
        file.truncate(50 * 2**20 + 1)
    with pytest.raises(ValueError, match="the limit is 50 MB"):
        File(path)
    with pytest.raises(FileNotFoundError, match="There is no file at"):
        File("https://example.org/chart.png")


@pytest.mark.parametrize(
    ("saved", "sent"),
    [("PNG", "PNG"), ("JPEG", "JPEG"), ("WEBP", "PNG"), ("GIF", "PNG"), ("BMP", "PNG"), ("TIFF", "PNG")],
)
def test_an_image_goes_in_a_format_that_providers_take(saved, sent):
    file = File(picture(format=saved), name="wrongly named.gif")
    assert (image_sent(file).format, file.media_type) == (sent, f"image/{sent.lower()}")


def test_a_pil_image_and_a_figure_count_as_files():
    figure = Figure(figsize=(1, 1))
    figure.add_subplot().plot([1, 2])
    assert image_sent(figure).format == "PNG"
    assert image_sent(Image.new("RGB", (3, 3), "blue")).getpixel((0, 0)) == (0, 0, 255)


def test_an_image_is_never_replaced_by_its_name():
    with pytest.raises(TypeError, match="is an image"):
        _ = f"Describe {File(picture())}"


@pytest.fixture(params=["image", "text", "pdf"])
def large(request):
    """A file, and a stretch of what a model is sent for it."""
    noise = random.Random(0).randbytes(30_000)
    if request.param == "image":
        file = File(Image.frombytes("RGB", (100, 100), noise))
        return file, base64.b64encode(file.data).decode()[20_000:20_100]
    data = pdf(noise.hex()) if request.param == "pdf" else noise.hex().encode()
    return File(data), noise.hex()[20_000:20_100]


def test_the_record_and_the_cache_hold_a_file_once(large, server, tmp_path):
    file, stretch = large
    server.play("Seen.")
    agents = [Agent(name, f"You are {name}.", **server.model()) for name in "abc"]
    cache, saved = tmp_path / "cache.jsonl", tmp_path / "run.json"
    with agentlab.configure(cache=cache):
        result = Consensus(agents[:2], agents[2]).run(["Look.", file])
        session = Session(agents)
        session.broadcast([file, "And this?"])
        session.broadcast("Are you sure?")
        assert Consensus(agents[:2], agents[2]).run(["Look.", File(file)]).usage.calls == 0
    assert [str(request.body).count(stretch) for request in server.requests] == [1] * 9
    assert cache.read_text("utf-8").count(stretch) == 1
    for recorded in (session, result):
        recorded.save(saved)
        assert saved.read_text("utf-8").count(stretch) == 1
    assert agentlab.load(saved).call("c").messages == result.call("c").messages


def test_another_file_of_the_same_name_misses_the_cache(server, tmp_path):
    server.play("Red.", "Blue.")
    agent = Agent("a", **server.model())
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        said = [agent.run(File(picture(color), name="a.png")).output for color in ("red", "blue", "red")]
    assert said == ["Red.", "Blue.", "Red."]


INPUTS = {
    "image": lambda: [["Look.", File(picture())]],
    "PIL": lambda: [Image.new("RGB", (3, 3))],
    "figure": lambda: [Figure(figsize=(1, 1))],
    "pdf": lambda: [{"report": File(pdf("One", "Two"))}],
    "pages": lambda: File(pdf("One", "Two", "One")).pages,
    "table": lambda: pd.DataFrame({"chart": [File(picture())], "notes": [File(b"Sales fell.")]}),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_a_loaded_run_is_run_again_with_its_files(kind, tmp_path):
    def pattern(instructions):
        return MapReduce(Agent("a", instructions, model=Scripted(lambda messages: str(messages[1:]))))

    first = pattern("Read.").run(INPUTS[kind]())
    first.save(tmp_path / "run.json")
    loaded = agentlab.load(tmp_path / "run.json")
    same, changed = pattern("Read.").rerun(loaded), pattern("Read closely.").rerun(loaded)
    assert (same.usage.calls, changed.usage.calls) == (0, first.usage.calls)
    assert list(same.output) == list(changed.output) == list(first.output)


def test_a_long_pdf_s_text_is_in_memory_once():
    summary = MapReduce(says("a"), len)

    def held(pages, length):
        data = pdf(*(random.Random(page).randbytes(length // 2).hex() for page in range(pages)))
        gc.collect()
        tracemalloc.start()
        try:
            result = summary.run(File(data).pages)
            gc.collect()
            assert result.output == pages
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    held(1, 10)  # so that no import is measured
    assert held(20, 10_010) - held(20, 10) < 1.5 * 20 * 10_000


def test_a_history_that_lost_its_files_is_refused():
    session = Session([says("a")])
    session.broadcast(["Look.", File(picture(), name="chart.png")])
    with pytest.raises(ValueError, match=r"names \[image chart.png.*session.save"):
        Session([says("a")], history=json.loads(json.dumps(session.history)))
