"""A photo that stands as base64 in chat messages is saved without the place where it was taken."""

import base64
import io
import re

import pytest
from helpers import says
from PIL import Image

from agentlab import Session, evaluate, load, step


def photo(format, *, place=True):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x010F] = "A camera"
    if place:
        exif[0x8825] = {18: "SECRET"}
    Image.new("RGB", (16, 16), "teal").save(buffer, format, exif=exif)
    return buffer.getvalue()


def openai(data):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"},
    }


def responses(data):
    return {"type": "input_image", "image_url": openai(data)["image_url"]["url"]}


def anthropic(data):
    return {"type": "image", "source": {"type": "base64", "data": base64.encodebytes(data).decode()}}


def chat(part):
    return [{"role": "user", "content": [{"type": "text", "text": "Where is it?"}, part]}]


def tells_the_place(path):
    pieces = re.findall(r"[A-Za-z0-9+/]{40,}", re.sub(r"\\+n", "", path.read_text()))
    assert pieces
    return any(b"SECRET" in base64.b64decode(each[: len(each) // 4 * 4]) for each in pieces)


@pytest.mark.parametrize("part", [openai, responses, anthropic])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("holder", [list, tuple])
def test_the_saved_run_lacks_it_and_is_rerun_for_free(tmp_path, part, format, holder):
    pattern, path = step(lambda messages: messages) >> says("guide"), tmp_path / "run.json"
    messages = holder(chat(part(photo(format))))
    result = pattern.run(messages)
    result.save(path)
    assert not tells_the_place(path)
    assert list(messages) == chat(part(photo(format)))
    assert [pattern.rerun(each).usage.calls for each in (result, load(path))] == [0, 0]


def test_sessions_evaluations_and_pages_lack_it(tmp_path):
    messages = chat(openai(photo("JPEG")))
    talk = Session([says("guide")])
    talk.broadcast(messages).to_html(tmp_path / "page.html")
    talk.save(tmp_path / "talk.json")
    evaluate({"a": says("guide")}, [{"input": messages, "expected": "Oslo"}]).save(tmp_path / "found.json")
    assert not any(map(tells_the_place, tmp_path.iterdir()))


def test_other_data_is_saved_as_it_is(tmp_path):
    given = [*chat(openai(photo("JPEG", place=False))), {"data": "/9j/" + "no image" * 30}]
    step(len).run(given).save(tmp_path / "run.json")
    assert load(tmp_path / "run.json").input == given
    step(len).run([base64.b64encode(photo("JPEG")).decode()]).save(tmp_path / "run.json")
    assert tells_the_place(tmp_path / "run.json")
