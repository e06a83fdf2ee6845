"""The codec lists every field that a record has, and passes over those that it does not know."""

import dataclasses
import json

import pytest
from helpers import says

import agentlab
from agentlab.record import calls, files, marks
from agentlab.store import codec

NOT_IN_THE_CODEC = {
    *("parent", "sources", "outlets", "children", "offered", "actor", "leftovers"),  # links
    "stamp",  # in the file's head
    *("frame", "index", "outputs", "original", "exception"),  # objects of the running process
}


@pytest.mark.parametrize(
    "kind",
    [calls.Call, calls.Exchange, calls.Attempt, calls.Tally, calls.Items, marks.Marks, files.StoredFile],
)
def test_no_field_is_lost_by_saving(kind):
    (own,) = [each for each in vars(codec).values() if isinstance(each, codec.Codec) and each._kind is kind]
    saved = {attribute for attribute, _ in own._fields.values()}
    assert saved == {each.name for each in dataclasses.fields(kind)} - NOT_IN_THE_CODEC


def test_a_field_of_a_later_release_is_passed_over(tmp_path):
    path = tmp_path / "run.json"
    says("a").run("q").save(path)
    document = json.loads(path.read_text())
    call = document["calls"][0]
    for part in (document, call, call["marks"], call["exchanges"][0]):
        part["added_later"] = {"x": 1}
    path.write_text(json.dumps(document))
    assert agentlab.load(path).output == "a says"
