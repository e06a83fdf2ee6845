"""An agent's examples. The texts are model-written."""

import enum
from typing import Literal

import cloudpickle
import pandas
import pydantic
import pytest

import agentlab
from agentlab import Agent, ModelError, Router, Scripted, Session, simulate

PAIRS = [("I was charged twice", "billing"), ("The app crashes", "bugs"), ("Where is my parcel?", "shipping")]


class Ticket(pydantic.BaseModel):
    urgency: int = pydantic.Field(alias="howUrgent")
    city: str = "Köln"


class Mood(enum.Enum):
    GLAD = "glad"


def sent(input, reply="ok", **options):
    messages = Agent("a", "Sort it.", model=Scripted(reply), **options).run(input).messages
    return [(message["role"], message["content"]) for message in messages]


@pytest.mark.parametrize(
    "examples",
    [
        PAIRS[:2],
        iter(PAIRS[:2]),
        [{"input": text, "output": label} for text, label in PAIRS[:2]],
        pandas.DataFrame(PAIRS[:2], columns=["Input ", "output"], index=[7, 7]).assign(note="x"),
    ],
)
def test_examples_are_earlier_turns(examples):
    assert sent("Refund me", examples=examples) == [
        ("system", "Sort it."),
        ("user", "I was charged twice"),
        ("assistant", "billing"),
        ("user", "The app crashes"),
        ("assistant", "bugs"),
        ("user", "Refund me"),
    ]


@pytest.mark.parametrize(
    ("output_type", "output", "written"),
    [
        (Ticket, Ticket(howUrgent=3), '{"howUrgent": 3, "city": "Köln"}'),
        (Ticket, {"howUrgent": "3"}, '{"howUrgent": 3, "city": "Köln"}'),
        (Ticket, '{"howUrgent":3}', '{"howUrgent": 3, "city": "Köln"}'),
        (Literal["spam", "ham"], "spam", '"spam"'),
        (Mood, Mood.GLAD, '"glad"'),
        (bool, pandas.Series([True])[0], "true"),
        (int | None, None, "null"),
        (str, '{"a": 1} and more', '"{\\"a\\": 1} and more"'),
    ],
)
def test_an_output_has_the_form_that_is_asked_for(output_type, output, written):
    assert sent("x", written, examples=[("y", output)], output_type=output_type)[2] == ("assistant", written)


def test_the_example_of_the_present_input_is_left_out():
    assert ("assistant", "bugs") not in sent("the app  crashes", examples=PAIRS)
    assert len(sent({"id": 1}, examples=[({"id": 1}, "a"), ({"id": 2}, "b")])) == 4


def test_in_a_session_they_stand_before_the_history():
    session = Session([Agent("a", model=Scripted("ok"), examples=PAIRS[:1])])
    session.broadcast("One")
    texts = [message["content"] for message in session.broadcast("Two").messages]
    assert texts == [*PAIRS[0], "One", "ok", "Two"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"examples": [("a", "urgent")], "output_type": Ticket}, "'urgent' of the example 'a' does not fit"),
        ({"examples": ["ab"]}, r"an \(input, output\) pair"),
        ({"examples": "examples.csv"}, "not a str"),
        ({"examples": dict(PAIRS)}, r"\.items\(\)"),
        ({"examples": pandas.DataFrame({"text": ["a"]})}, 'one column "input"'),
        ({"examples": pandas.DataFrame({"input": ["a"], "output": [None]}, [9])}, "row 9 has no output"),
        ({"examples": [(" ", "a")]}, "has no input"),
        ({"examples": [("a", None)]}, "has no output"),
        ({"examples": [("a", object())]}, "cannot be sent"),
        ({"nearest": 5}, "has none"),
        ({"examples": PAIRS, "nearest": 0}, "at least 1"),
        ({"examples": PAIRS, "nearest": 1, "embedder": "openai/text-embedding-3-small"}, "local embedder"),
    ],
)
def test_bad_examples_are_refused_when_the_agent_is_made(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Agent("a", **options)


def test_an_agent_without_examples_asks_what_it_always_did(server):
    for options in ({}, {"examples": []}):
        Agent("a", "Sort it.", model=agentlab.Endpoint(server.url, "m"), **options).run("x")
    assert server.requests[0].body == server.requests[1].body
    assert len(server.requests[0].body["messages"]) == 2


@pytest.mark.model
class TestNearest:
    def test_only_the_nearest_are_sent_and_the_very_nearest_last(self):
        examples = [
            *PAIRS,
            ("My card was billed two times", "billing too"),
            ("Refund the double charge", "?"),
        ]
        turns = sent("Refund the double charge", examples=examples, nearest=2)
        assert [text for role, text in turns if role == "assistant"] == ["billing too", "billing"]

    def test_it_is_one_call_in_a_run_a_rerun_a_worker_and_a_simulation(self):
        agent = Agent(
            "a", model=Scripted(lambda messages: messages[-2]["content"]), examples=PAIRS, nearest=1
        )
        assert simulate(agent, "A bug", trials=2).success_rate == 1
        first = agent.run("My package is lost")
        assert (first.output, first.usage.calls, agent.rerun(first).usage.calls) == ("shipping", 1, 0)
        assert cloudpickle.loads(cloudpickle.dumps(agent)).run("A bug").output == "bugs"

    def test_a_script_that_the_embedder_cannot_read_is_refused(self):
        with pytest.raises(ModelError, match="give embedder="):
            sent("สวัสดี", examples=[("ขอเงินคืน", "a"), ("แอปค้าง", "b")], nearest=1)

    @pytest.mark.parametrize("examples", [PAIRS, pandas.DataFrame(PAIRS, columns=["input", "output"])])
    def test_a_router_takes_the_same_forms(self, examples):
        router = Router({label: str.upper for _, label in PAIRS}, model=Scripted("billing"))
        taught = router.replace("router", examples=examples, model=None)
        assert taught.run("Where is my parcel now?").route == "shipping"


def test_a_row_is_left_out_in_whichever_order_its_columns_stand():
    agent = Agent("a", examples=[({"city": "Lima", "year": 1990}, "yes")], model=Scripted("no"))
    assert len(agent.run({"year": 1990, "city": "Lima"}).messages) == 1
    assert len(agent.run({"year": 1991, "city": "Lima"}).messages) == 3
