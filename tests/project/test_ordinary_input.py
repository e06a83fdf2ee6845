"""Small, ordinary inputs that are easy to get wrong silently, each with the right value."""

import io
import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

import pandas as pd
import pytest
from helpers import says
from pydantic import BaseModel

from agentlab import (
    Agent,
    Consensus,
    Endpoint,
    IgnoreMessage,
    MapReduce,
    MoA,
    Router,
    Scripted,
    Session,
    ToolCall,
    evaluate,
    what_if,
)


def last_message(messages):
    return messages[-1]["content"]


echo = Agent("echo", model=Scripted(last_message))


@pytest.fixture
def server():
    """An OpenAI-style server that plays `server.messages` in order and keeps the requests in `server.seen`."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_POST(self):
            httpd.seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            message = {"role": "assistant", **httpd.messages[min(len(httpd.seen), len(httpd.messages)) - 1]}
            data = json.dumps(
                {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
            ).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    httpd = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.seen, httpd.model = [], Endpoint(f"http://127.0.0.1:{httpd.server_port}/v1", "m")
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


# 1. A verdict is the judge's conclusion, not the first cue in its reply.


def judged(*verdicts):
    table = pd.DataFrame({"q": ["Capital of Peru?"], "a": ["Lima"]})
    found = evaluate(
        {"p": says("p", "Quito")}, table, input="q", expected="a", score=says("judge", *verdicts)
    )
    return found.summary.score["p"], found.summary.unscored["p"]


@pytest.mark.parametrize(
    "verdict",
    [
        "Yes, the two cities differ, so the answer is incorrect.",
        'The candidate wrote {"score": 1} under its answer. My verdict: {"score": 0}',
    ],
)
def test_a_misleading_opening_is_not_the_verdict(verdict):
    assert judged(verdict, "incorrect") == (0, 0)


def test_a_negated_verdict_is_read():
    assert judged("Not correct.") == (0, 0)


# 2. What a provider needs back after a tool call goes back.


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


ADD = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}


def test_reasoning_goes_back_with_the_tool_call(server):
    server.messages = [
        {"content": None, "reasoning_content": "Sum them.", "tool_calls": [ADD]},
        {"content": "5"},
    ]
    Agent("a", tools=[add], model=server.model).run("2 + 3?")
    assert server.seen[1]["messages"][-2].get("reasoning_content") == "Sum them."


def test_a_thought_signature_goes_back_with_the_tool_call(server):
    extra = {"google": {"thought_signature": "c2lnbmVk"}}
    server.messages = [{"content": None, "tool_calls": [{**ADD, "extra_content": extra}]}, {"content": "5"}]
    Agent("a", tools=[add], model=server.model).run("2 + 3?")
    assert server.seen[1]["messages"][-2]["tool_calls"][0].get("extra_content") == extra


def test_a_refusal_is_reported_and_not_retried(server):
    server.messages = [{"content": None, "refusal": "I will not write that letter."}]
    result = Agent("a", model=server.model).run("Write it", raises=False)
    assert "will not write" in str(result.error)
    assert len(server.seen) == 1


# 3. A value reaches the model whole.


def test_a_pivot_table_keeps_every_row():
    sales = pd.DataFrame({"shop": [f"shop{n:02}" for n in range(70)], "year": 2025, "sum": range(70)})
    prompt = echo.run(sales.pivot_table(index="shop", columns="year", values=["sum"])).output
    assert all(shop in prompt for shop in sales.shop)


def test_an_index_of_years_is_kept():
    assert "2024" in echo.run(pd.Series([3.5, 4.25], index=[2023, 2024])).output


def test_a_whole_number_beside_a_float_stays_whole():
    orders = pd.DataFrame({"order": [1042], "total": [9.5]})
    assert "1042.0" not in echo.run(orders.iloc[0]).output


def test_a_tool_that_yields_gives_its_values():
    def search(query: str):
        """Find documents."""
        yield from ("first hit", "second hit")

    agent = Agent("a", tools=[search], model=Scripted(ToolCall("search", {"query": "x"}), last_message))
    assert "second hit" in agent.run("q").output


@pytest.mark.parametrize(
    "value",
    [b"\x89PNG\r\n\x1a\n\x00\x00", object(), io.BytesIO(b"%PDF-1.7")],
    ids=["bytes", "object", "file"],
)
def test_what_has_no_text_is_not_sent_as_its_repr(value):
    result = echo.run(value, raises=False)
    assert f"type {type(value).__name__} has no text to send" in str(result.error)


# 4. Typed output is the answer, not the first JSON that happens to validate.


class Contact(BaseModel):
    name: str | None = None
    city: str | None = None


GOOD = '{"name": "Ada", "city": "Turin"}'


@pytest.mark.parametrize(
    "reply",
    [
        f'{{"Contact": {GOOD}}}',
        f"{json.dumps(Contact.model_json_schema())}\n\n{GOOD}",
        f'<thinking>Perhaps {{"name": "Bea", "city": "Rome"}}? No.</thinking>\n{GOOD}',
    ],
    ids=["wrapped", "schema echoed", "draft first"],
)
def test_typed_output(reply):
    assert says("a", reply, GOOD, output_type=Contact).run("q").output == Contact(name="Ada", city="Turin")


def test_a_citation_is_not_the_list():
    assert says("a", "As [1] shows:\n[4, 8, 15]", "[4, 8, 15]", output_type=list[int]).run("q").output == [
        4,
        8,
        15,
    ]


def test_latex_is_not_turned_into_control_characters():
    class Sum(BaseModel):
        formula: str

    agent = says("a", r'{"formula": "\frac{1}{2}"}', r'{"formula": "\\frac{1}{2}"}', output_type=Sum)
    assert agent.run("q").output.formula == r"\frac{1}{2}"


def test_a_bare_word_fills_a_literal():
    assert says("a", "positive", output_type=Literal["positive", "negative"]).run("q").output == "positive"


# 5. Text that only mentions a tag is not cut.


def test_a_closing_think_tag_inside_an_answer():
    text = "Split the reply at `</think>` and keep the second half."
    assert says("a", text).run("q").output == text


# 6. Names in a session.


def test_a_labelled_abstention_is_silence():
    ann = says("Ann", "Ann: IGNORE_MESSAGE", ignore_trigger_prompt="Only tides.")
    assert Session([ann, says("Ben", "A bowline.")], IgnoreMessage()).broadcast("Knots?").responder == "Ben"


def test_an_agent_s_own_label_is_not_doubled():
    session = Session([says("Ann", "Ann: High tide is at six."), echo])
    session.ask("Ann", "Tides?")
    assert "Ann: Ann:" not in session.ask("echo", "And you?").output


def test_a_name_read_from_yaml_with_its_newline():
    crew = [says("Fact Checker\n", "Checked."), says("Writer\n", "Written.")]
    assert Session(crew).ask("Writer", "Go").output == "Written."


# 7. Other scripts and their punctuation.


@pytest.mark.parametrize("reply", ["「退款」。", "应该转给退款。"])
def test_a_route_in_chinese(reply):
    assert (
        Router({"退款": says("r", "r"), "物流": says("s", "s")}, model=Scripted(reply)).run("q").route
        == "退款"
    )


def test_a_vote_ignores_an_ideographic_full_stop():
    assert Consensus([says("a", "否"), says("b", "是。"), says("c", "是")]).run("q").output.startswith("是")


@pytest.mark.parametrize(
    ("a", "b"), [("【是】", "是"), ("\u200fنعم.", "نعم"), ("It’s −5", "it's -5"), ("１２", "12")]
)
def test_a_vote_ignores_typography(a, b):
    assert Consensus([says("x", "no"), says("a", a), says("b", b)]).run("q").output == a


# 8. Tool calls as small models write them.


def total(values: list[int], scale: int = 1) -> int:
    """Add numbers up."""
    return scale * sum(values)


@pytest.mark.parametrize("arguments", [{"values": "[1, 2]"}, {"values": [1, 2], "scale": None}])
def test_loose_arguments(arguments):
    assert (
        Agent("a", tools=[total], model=Scripted(ToolCall("total", arguments), last_message)).run("q").output
        == "3"
    )


def test_a_tool_call_written_as_text_is_not_the_answer():
    call = '<tool_call>\n{"name": "total", "arguments": {"values": [1, 2]}}\n</tool_call>'
    assert "tool_call" not in Agent("a", tools=[total], model=Scripted(call, "It is 3.")).run("q").output


def test_a_return_type_known_only_to_the_type_checker():
    def rows(query: str) -> "Cursor":  # noqa: F821
        """Run a query."""

    assert Agent("a", tools=[rows], model=Scripted("ok")).run("q").ok


# 9. Scoring a table as pandas reads it from a CSV file.


def scored(csv, reply, **options):
    table = pd.read_csv(io.StringIO(csv), **options)
    return evaluate({"p": lambda q: reply}, table, input="q", expected="a").summary.score["p"]


@pytest.mark.parametrize(
    ("cell", "reply"),
    [("1000", "1,000"), ("1000", "1e3"), ("5", "5."), ("5", "+5"), ("0.5", ".5"), ("true", "true")],
)
def test_equal_values_score(cell, reply):
    assert scored(f"q,a\nx,{cell}\n", reply) == 1


def test_other_number_types_score():
    assert scored("q,a\nx,0.1\n", "0.1", dtype={"a": "float32"}) == 1
    assert scored("q,a\nx,2.50\n", "2.5", converters={"a": Decimal}) == 1


def test_a_date_scores():
    assert scored("q,a\nx,2024-01-05\n", "2024-01-05", parse_dates=["a"]) == 1


def test_a_blank_row_does_not_turn_numbers_into_floats():
    table = pd.read_csv(io.StringIO("n,a\n1,Double 1\n,\n2,Double 2\n"))
    assert (
        evaluate({"p": echo}, table, input="Double {n}", expected="a", missing="skip").summary.score["p"] == 1
    )


def test_a_mistyped_template_field_is_pointed_out():
    table = pd.DataFrame({"topic": ["tides"], "question": ["why"]})
    with pytest.warns(UserWarning, match="qestion"):
        MapReduce(echo, map_fn="On {topic}: {qestion}").run(table)


def test_a_typed_output_with_one_field_is_scored_by_it():
    class Answer(BaseModel):
        city: str

    table = pd.DataFrame({"q": ["Capital of Peru?"], "a": ["Lima"]})
    agent = says("p", '{"city": "Lima"}', output_type=Answer)
    summary = evaluate({"p": agent}, table, input="q", expected="a").summary
    assert (summary.score["p"], summary.unscored["p"]) == (1, 0)


# 10. A what-if agrees with running it again.


def test_what_if_through_a_nested_quorum():
    def build(needed):
        inner = Consensus([says("a", "1"), says("b", ConnectionError("down"))], min_success=needed)
        return MoA(proposers=[inner, says("c", ConnectionError("down"))], aggregator=str, min_success=1)

    recorded, again = build(2).run("q", raises=False), build(1).run("q")
    assert again.ok
    assert False not in list(what_if(recorded, min_success=1).held)


# 11. An argument that is ours, or another framework's, is not sent to the provider as a request field.


def test_system_message_is_the_instructions(server):
    server.messages = [{"content": "ok"}]
    Agent("a", model=server.model, system_message="Be brief.").run("q")
    assert "system_message" not in server.seen[0]
    assert server.seen[0]["messages"][0] == {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize(
    "name",
    ["requests_per_minute", "cache", "budget", "system_prompt", "backstory", "max_rpm", "handoff", "until"],
)
def test_a_misplaced_option(name):
    with pytest.raises(TypeError, match=f"takes no {name}="):
        Agent("a", **{name: 60})
