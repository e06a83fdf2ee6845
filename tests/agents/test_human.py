"""A person who is asked: at a prompt, and through a handle."""

import io
import time

import pandas as pd
import pytest
from helpers import says, statuses, until

from agentlab import Human, MoA, Router, Tool, ToolCall, load


def clerk(paid, **options):
    def refund(order: int) -> str:
        paid.append(order)
        return "paid"

    tools = [Tool(refund, approve=Human("you"))]
    return says(
        "clerk", ToolCall("refund", {"order": 7}), lambda said: said[-1]["content"], tools=tools, **options
    )


@pytest.fixture
def typing(monkeypatch):
    """Types the given answers at the prompts, and gives the list of prompts."""

    def type_in(*answers):
        asked = []
        monkeypatch.setattr("builtins.input", lambda prompt: asked.append(prompt) or answers[len(asked) - 1])
        return asked

    return type_in


@pytest.mark.parametrize(("answer", "orders"), [("y", [7]), (" Yes ", [7]), ("", []), ("No, order 8.", [])])
def test_a_person_approves_or_refuses(typing, answer, orders):
    asked, paid = typing(answer), []
    result = clerk(paid).run("q")
    assert paid == orders
    assert all(part in asked[0] for part in ("refund", '"order": 7', "you> "))
    assert statuses(result) == [("clerk", "ok"), ("refund", "ok" if paid else "failed"), ("you", "ok")]
    assert paid or ("you refused" in result.output and result.output.endswith(answer))


def test_a_rerun_does_not_ask_again(typing):
    asked, paid = typing("no"), []
    first = clerk(paid).run("q")
    again = clerk(paid).rerun(first)
    assert (again.output, len(asked), paid) == (first.output, 1, [])


def test_a_rerun_can_overrule_a_refusal(typing, tmp_path):
    typing("no")
    paid = []
    clerk(paid).run("q").save(tmp_path / "run.json")
    first = load(tmp_path / "run.json")
    assert "you refused" in clerk(paid).rerun(first).call("refund").record.error
    assert (clerk(paid).rerun(first, outputs={"you": "yes"}).output, paid) == ("paid", [7])


def test_a_background_run_waits_past_every_timeout():
    paid = []
    team = MoA(proposers=[clerk(paid, timeout=2)], aggregator=lambda quorum: quorum.succeeded[0], timeout=2)
    handle = team.start("q")
    until(lambda: handle.questions)
    time.sleep(2.2)
    (question,) = handle.questions
    assert (question.asker, question.choices, paid) == ("you", ("yes", "no"), [])
    question.answer("yes")
    assert (handle.result(60).output, handle.questions) == ("paid", [])


def test_stopping_withdraws_the_question():
    paid = []
    handle = clerk(paid).start("q")
    until(lambda: handle.questions)
    (question,) = handle.questions
    handle.cancel()
    handle.wait(60)
    question.answer("yes")
    assert (handle.questions, handle.record.status, paid) == ([], "cancelled", [])


def test_a_cell_that_waits_for_a_handle_asks_at_the_prompt(typing):
    typing("fine")
    assert Human().start("x").result().output == "fine"


def test_a_person_is_shown_what_a_model_could_not_read(typing):
    asked = typing("fine")
    assert (Human().run(b"\x89PNG").output, asked) == ("fine", ["b'\\x89PNG'\nhuman> "])


@pytest.mark.parametrize("at_end_of_input", [False, True])
def test_where_nobody_can_type(monkeypatch, at_end_of_input):
    if at_end_of_input:
        monkeypatch.setattr("sys.stdin", io.StringIO())
    paid = []
    assert "Nobody can type an answer for you" in clerk(paid).run("q").output
    assert paid == []


@pytest.mark.parametrize(
    "input", ["Sort this", {"text": "Sort this"}, ["Sort this", 2], pd.Series({"a": "Sort this"})]
)
def test_a_person_who_routes_sees_the_labels_and_gets_a_hint(typing, input):
    asked = typing("cod", "code")
    assert Router({"math": says("m"), "code": says("c")}, Human("you")).run(input).route == "code"
    assert all(part in prompt for prompt in asked for part in ("Sort this", "- math", "- code"))
    assert ["'cod'" in prompt for prompt in asked] == [False, True]


def test_a_person_who_routes_in_a_widget_gets_the_labels_as_choices():
    handle = Router({"math": says("m"), "code": says("c")}, Human("you")).start({"text": "Sort this"})
    until(lambda: handle.questions)
    assert list(handle.questions[0].choices) == ["math", "code", "none"]
    handle.questions[0].answer("code")
    assert handle.result(60).route == "code"
