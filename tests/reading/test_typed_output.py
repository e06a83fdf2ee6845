import dataclasses
import datetime
import enum
import json
from typing import Literal

import pytest
from helpers import says
from pydantic import BaseModel, Field

from agentlab import ModelError


class Contact(BaseModel):
    name: str | None = None
    city: str | None = None


class Team(BaseModel):
    members: list[Contact]


class Aliased(BaseModel):
    first_name: str = Field("", alias="firstName")


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


@dataclasses.dataclass
class Point:
    x: int = 0
    tags: list[str] = dataclasses.field(default_factory=list)


ADA, GOOD = Contact(name="Ada", city="Turin"), '{"name": "Ada", "city": "Turin"}'
DRAFT, SCHEMA = '{"name": "Bea", "city": "Rome"}', json.dumps(Contact.model_json_schema())


@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [
        (Contact, f'{{"Contact": {GOOD}}}', ADA),
        (Contact, f'{{"title": "Contact", "type": "object", "properties": {GOOD}}}', ADA),
        (Contact, f"{SCHEMA}\n\n{GOOD}", ADA),
        (Contact, f"<thinking>Perhaps {DRAFT}? No.</thinking>\n{GOOD}", ADA),
        (Contact, f"See [1] and {{braces}}.\n```json\n{GOOD}\n```\nAgain: {GOOD}", ADA),
        (Contact, f'From {{"row": 3}} I get {GOOD}', ADA),
        (Contact, '{"name": "Ada", "note": "no city"}', Contact(name="Ada")),
        (Contact, "{}", Contact()),
        (Contact, r'{"name": "\\frac \"a\"\n\ttext\nu \u00e9"}', Contact(name='\\frac "a"\n\ttext\nu é')),
        (Contact, '{"name": "</think>"}', Contact(name="</think>")),
        (Contact | None, "null", None),
        (Aliased, '{"firstName": "Ada"}', Aliased(firstName="Ada")),
        (Point, '{"result": {"x": 2}}', Point(2)),
        (list[int], "As [1] shows:\n[4, 8, 15]", [4, 8, 15]),
        (list[int], "[4, 8]\n\n[1] Smith, 2020", [4, 8]),
        (list[int], "The primes are [2, 3], see [7].", [2, 3]),
        (list[str], '- [ ] check\n{"items": ["a"]}', ["a"]),
        (dict[int, str], '{"1": "a"}', {1: "a"}),
        (Literal["positive", "negative"], "positive", "positive"),
        (Literal["positive", "negative"], "**Negative.**", "negative"),
        (Literal["1", "2"], "2", "2"),
        (Mood, "Good", Mood.GOOD),
        (Mood, '{"Mood": "bad"}', Mood.BAD),
        (bool, "Yes", True),
        (bool, "**No.**", False),
        (int, "42.", 42),
        (float, ".5", 0.5),
        (str, "**Bold.**", "**Bold.**"),
        (str, "<thinking> tags hold drafts.", "<thinking> tags hold drafts."),
        (Contact, f"Let me think.\n<thinking>{DRAFT}</thinking>{GOOD}", ADA),
        (int, "```json\n42\n```", 42),
        (str, "See [1].", "See [1]."),
        (str, '"quoted"', "quoted"),
        (datetime.date, "2024-01-05", datetime.date(2024, 1, 5)),
    ],
)
def test_the_answer_is_found_without_asking_again(kind, reply, output):
    result = says("a", reply, output_type=kind).run("q")
    assert (result.output, len(result.record.exchanges)) == (output, 1)


@pytest.mark.parametrize(
    ("kind", "reply", "complaint"),
    [
        (Contact, f"First I thought {DRAFT}, but it is {GOOD}", "several different answers"),
        (Contact, f'Draft: {DRAFT}\nFinal: {{"name": "Ada", "ci', "Invalid JSON"),
        (Contact, f'Draft: {DRAFT}\nFinal: {{"name": 5}}', "valid string"),
        (Contact, SCHEMA, "That is the schema"),
        (Contact, '{"error": "I cannot tell"}', "no field 'error'"),
        (Contact, f'{{"employer": {GOOD}}}', "no field 'employer'"),
        (Contact, '{"Name": "Ada", "city": "Turin"}', "no field 'Name'"),
        (Team, '{"members": [{"person": "Ada"}]}', "no field 'person'"),
        (Point, '{"y": 1}', "no field 'y'"),
        (Contact, r'{"name": "\frac{1}{2}"}', "backslash"),
        (Contact, r'{"name": "2 \times 3"}', "backslash"),
        (Contact, r'{"name": "\alpha + \beta"}', "backslash"),
        (Contact, r'{"name": "C:\temp\new"}', "backslash"),
        (list[int], "As [1] shows, they are 4 and 8.", "Invalid JSON"),
        (Literal["positive", "negative"], "not positive", "Invalid JSON"),
        (str, '"It was cut', "Invalid JSON"),
        (str, "<thinking>It was cut", "no answer"),
        (Contact, f'{{"name": "Contact", "arguments": {GOOD}}}', "no field 'arguments'"),
        (Contact, '{"name": "Ada", "address": {"city": "Turin"}}', "no field 'address'"),
        (Contact, f"Hmm.<thinking>{DRAFT}</thinking> I do not know", "Invalid JSON"),
        (Contact, r'{"name": "a \to b"}', "backslash"),
        (Contact, r'{"name": "\b[A-Z]+\b"}', "backslash"),
        (Contact, r'{"name": "C:\new"}', "backslash"),
        (list[int], "They are 4 and 8. Sources: [1]", "Invalid JSON"),
        (list[str], 'Use row["name"] to get it', "Invalid JSON"),
    ],
)
def test_a_doubtful_reply_is_asked_for_again_and_then_fails(kind, reply, complaint):
    with pytest.raises(ModelError, match=f"even after asking again.*{complaint}") as failed:
        says("a", reply, output_type=kind).run("q")
    assert complaint in failed.value.result.record.exchanges[1].messages[-1]["content"]


def test_latex_comes_through_on_the_second_try():
    agent = says("a", r'{"name": "\frac{1}{2}"}', r'{"name": "\\frac{1}{2}"}', output_type=Contact)
    assert agent.run("q").output.name == r"\frac{1}{2}"


@pytest.mark.parametrize("edit", [GOOD, json.loads(GOOD), ADA])
def test_an_edit_becomes_the_typed_value(edit):
    assert says("a", output_type=Contact).accept_edit(edit) == ADA


@pytest.mark.parametrize("edit", ["Ada of Turin", {"nmae": "Ada"}, 5])
def test_an_edit_that_does_not_fit_is_refused(edit):
    with pytest.raises(ValueError, match="The edit does not fit the output_type of a"):
        says("a", output_type=Contact).accept_edit(edit)


def test_the_complaint_that_caches_hold_stays_as_it_is():
    assert says("a", "It is four", "4", output_type=int).run("q").messages[-1]["content"] == (
        "That reply could not be used. It must be JSON that follows the schema. "
        "value: Invalid JSON: expected ident at line 1 column 2."
    )
