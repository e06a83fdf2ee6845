import asyncio
import functools
import itertools
import json
import pickle
import sqlite3
import threading
from typing import Annotated, Literal

import pandas as pd
import pydantic
import pytest
from helpers import parrot, says, statuses, taken
from loopback import BACKENDS, Answer
from PIL import Image

import agentlab
from agentlab import Agent, File, Human, LimitError, Model, ModelError, Reply, Tool, ToolCall


def add(a: int, b: Annotated[int, pydantic.Field(description="the other")] = 1) -> int:
    """Add two numbers."""
    return a + b


def results_sent(messages):
    return json.dumps([message["content"] for message in messages if message["role"] == "tool"])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("streamed", [False, True])
def test_every_tool_call_gets_one_result(server, backend, streamed):
    async def explode() -> str:
        raise OSError("disk full")

    calls = [
        ("add", {"a": "2", "b": 3}),
        ("add", {"a": "two"}),
        ("no such", {}),
        ("explode", {}),
        ("Zoe", {"input": "hi"}),
    ]
    server.play(Answer(None, tools=calls), "done")
    agent = Agent("a", tools=[add, explode, parrot("Zoë")], **server.model(backend))
    result = agent.start("q").result() if streamed else agent.run("q")
    assert result.output == "done"
    assert statuses(result) == [
        ("a", "ok"), ("add", "ok"), ("add", "failed"), ("no such", "failed"), ("explode", "failed"), ("Zoë", "ok"),
    ]  # fmt: skip
    assert (result.transcript.attempts[0], result.transcript.tokens_out[0]) == (2, 14)
    assert set(result.transcript.parent[1:]) == {result.transcript.call[0]}
    sent = json.dumps(server.requests[1].messages)
    assert all(part in sent for part in ('"5"', "valid integer", "There is no tool", "disk full"))
    assert all(
        part in json.dumps(server.requests[0].body["tools"]) for part in ("Add two numbers.", "the other")
    )


def test_calls_in_one_reply_run_at_once():
    barrier = threading.Barrier(2, timeout=30)

    def meet(json: Literal["x"], *, bound: object) -> str:
        barrier.wait()
        return f"{json}{bound}"

    agent = says(
        "a", [ToolCall("meet", {"json": "x"})] * 2, results_sent, tools=[functools.partial(meet, bound=1)]
    )
    assert agent.run("q").output == '["x1", "x1"]'


def test_broken_arguments_go_back_and_the_loop_has_a_cap():
    assert "valid JSON" in says("a", ToolCall("add", '{"a": '), results_sent, tools=[add]).run("q").output
    with pytest.raises(LimitError, match="max_turns") as capped:
        says("a", ToolCall("add", {"a": 1}), tools=[add], max_turns=3).run("q")
    assert capped.value.result.usage.calls == 3


def test_a_handoff_passes_the_conversation(server):
    server.play(Answer(None, tools=[("add", {"a": 1})]), Answer(None, tools=[("transfer_to_A_B_2", {})]))
    result = Agent("desk", tools=[add], handoffs=[parrot("A B"), parrot("A_B")], **server.model()).run(
        "help me"
    )
    assert (result.responder, "help me" in result.output, "add: 2" in result.output) == ("A_B", True, True)
    assert taken(result) == {("desk", "add"), ("add", "desk"), ("desk", "A_B")}
    assert result.graph.edges["desk", "A B"]["taken"] is False


def test_ping_pong_ends_at_the_cap():
    ping = says("ping", ToolCall("transfer_to_pong"), max_turns=4)
    ping.handoffs = [says("pong", ToolCall("transfer_to_ping"), handoffs=[ping])]
    with pytest.raises(LimitError, match="ping -> pong -> ping"):
        ping.run("q")
    assert taken(agentlab.last_result()) == set(ping.graph.edges) == {("ping", "pong"), ("pong", "ping")}


class Ticket(pydantic.BaseModel):
    urgency: int = pydantic.Field(le=5)


def test_output_type_is_validated_with_one_re_ask():
    agent = says("a", '{"urgency": 9}', 'Sure:\n```json\n{"urgency": 5}\n```', output_type=Ticket)
    result = asyncio.run(agent.arun("q"))
    assert (result.output, str(result), result.usage.calls) == (Ticket(urgency=5), '{"urgency": 5}', 2)
    with pytest.raises(ModelError, match="less than or equal to 5") as invalid:
        says("a", '{"urgency": 9}', output_type=Ticket).run("q")
    assert invalid.value.result.usage.calls == 2


def test_how_an_agent_reads_its_input():
    assert parrot("a").run(["x", {"k": "é"}]).output == '1. x\n2. {"k": "é"}'
    with pytest.raises(ValueError, match="empty input"):
        parrot("a").run(None)


def test_a_table_keeps_the_labels_of_its_rows():
    sales = pd.DataFrame({"city": ["Oslo", "Lima"], "sales": [1, 9]}).groupby("city").sum()
    assert json.loads(parrot("a").run(sales).output)[0] == {"city": "Lima", "sales": 9}
    assert parrot("a").run(sales.sales).output == '{"Lima": 9, "Oslo": 1}'


def test_a_fragment_of_broken_json_is_no_answer():
    agent = says("a", '{"urgency": 1, "before": {"urgency": 2},}', '{"urgency": 3}', output_type=Ticket)
    assert agent.run("q").output.urgency == 3


def test_a_field_as_a_tools_default():
    def search(limit: int = pydantic.Field(5, description="How many")) -> int:
        return limit

    assert says("a", ToolCall("search"), results_sent, tools=[search]).run("q").output == '["5"]'


def last(messages):
    return messages[-1]["content"]


def told(tool, name, arguments):
    """What the model is told about one call."""
    return says("a", ToolCall(name, arguments), last, tools=[tool]).run("q").output


class Leg(pydantic.BaseModel):
    stops: list[str]
    nights: int = 1


def book(
    seats: list[int],
    code: str = "x",
    scale: int = 1,
    leg: Leg | None = None,
    unit: Literal["km", "mi"] = "km",
):
    return f"{seats} {code!r} {scale} {leg} {unit}"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"seats": "[1, 2]"}, "[1, 2] 'x' 1 None km"),
        ({"seats": "(1, 2)", "scale": None, "code": None}, "[1, 2] 'x' 1 None km"),
        ({"seats": [], "scale": "", "leg": "null", "code": ""}, "[] '' 1 None km"),
        ({"seats": [], "code": 1042, "unit": "MI"}, "[] '1042' 1 None mi"),
        ({"seats": "[]", "code": "[1]"}, "[] '[1]' 1 None km"),
        ({"seats": "[]", "code": "null"}, "[] 'null' 1 None km"),
        (
            {"seats": [], "leg": '{"stops": "[\'Oslo\']", "nights": null}'},
            "[] 'x' 1 stops=['Oslo'] nights=1 km",
        ),
        ({"arguments": {"seats": [3]}}, "[3] 'x' 1 None km"),
        ("{'seats': [3], 'leg': None,}", "[3] 'x' 1 None km"),
        ('```json\n{"seats": [3]}\n```', "[3] 'x' 1 None km"),
        (json.dumps('{"seats": [3]}'), "[3] 'x' 1 None km"),
    ],
)
def test_loose_arguments(arguments, expected):
    assert told(book, "book", arguments) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        {"seats": None},
        {"seats": "1 or 2"},
        {"seats": "1,000"},
        {"seats": [], "code": 1.10},
        {"seats": [], "row": 1},
    ],
)
def test_what_could_mean_two_things_goes_back(arguments):
    assert told(book, "book", arguments).startswith("Error: ValueError: Invalid arguments.")


CALL = '{"name": "add", "arguments": {"a": 2, "b": 3}}'


@pytest.mark.parametrize(
    "reply",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"Let me add them. <tool_call>{CALL}",
        f"<tool_call>{CALL}</tool_call>\n<tool_response>7</tool_response>\nIt is 7.",
        f"Let me add them.\n<tool_call>\n{CALL}\n</tool_call>\n\nOne moment.",
        f"<tool_call>[{CALL}]</tool_call>",
        f"```xml\n<tool_call>{CALL}</tool_call>\n```",
        f"<think>Add.</think>\n<tool_call>{CALL}</tool_call>",
        f"[TOOL_CALLS] [{CALL}]",
        '[TOOL_CALLS]add[ARGS]{"a": 2, "b": 3}',
        '<|python_tag|>{"type": "function", "name": "add", "parameters": {"a": "2", "b": "3"}}<|eom_id|>',
        '<function=add>{"a": 2, "b": 3}</function>',
        "<tool_call>\n<function=add>\n<parameter=a>\n2\n</parameter>\n<parameter=b>\n3\n</parameter>\n</function>\n</tool_call>",
        "[add(a=2, b=3)]",
        f"functools[{CALL}]",
        'Thought: I must add.\nAction: add\nAction Input: {"a": 2, "b": 3}\n',
        "```tool_code\nadd(a=2, b=3)\n```",
        CALL,
        f"```json\n{CALL}\n```",
        '{"tool_calls": [{"function": {"name": "add", "arguments": "{\\"a\\": 2, \\"b\\": 3}"}}]}',
    ],
)
def test_a_call_written_as_text_is_made(reply):
    assert says("a", reply, last, tools=[add]).run("q").output == "5"


@pytest.mark.parametrize(
    "reply",
    [
        f"Qwen writes `<tool_call>{CALL}</tool_call>`",
        f"Like this:\n```\n<tool_call>{CALL}</tool_call>\n```",
        f"Like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThat is all.",
        f"<tool_call>{CALL}</tool_call> is how Qwen writes it.",
        f"Qwen writes <tool_call>{CALL}</tool_call>\nand then waits.",
        "A <tool_call> tag holds JSON.",
        f"You could send {CALL} to it.",
        "```python\nadd(a=2, b=3)\n```",
        '{"name": "Ada", "arguments": {}}',
        '{"name": "add", "description": "Adds.", "parameters": {}}',
        '{"name": "add"}',
        'ReAct looks like this:\n```\nAction: add\nAction Input: {"a": 2}\n```',
        "Use functools",
        "[1, 2]",
        "[]",
    ],
)
def test_a_call_that_is_only_mentioned_is_the_answer(reply):
    assert statuses(result := says("a", reply, tools=[add]).run("q")) == [("a", "ok")]
    assert result.output == reply


def test_written_calls_that_are_several_broken_or_handoffs():
    assert (
        says("a", f"<tool_call>{CALL}</tool_call>\n" * 2, results_sent, tools=[add]).run("q").output
        == '["5", "5"]'
    )
    assert "valid JSON" in says("a", f"<tool_call>{CALL[:-3]}", last, tools=[add]).run("q").output
    assert "no tool 'sub'" in says("a", "<function=sub>{}</function>", last, tools=[add]).run("q").output
    desk = says("a", '<tool_call>{"name": "transfer_to_b"}</tool_call>', handoffs=[says("b")])
    assert desk.run("q").output == "b says"
    assert says("a", CALL).run("q").output == CALL  # it has no tools


def test_types_known_only_to_the_type_checker():
    def rows(connection: "Connection", limit: "int", *rest: "Cursor") -> "Cursor":  # noqa: F821
        return limit + 1

    assert told(functools.partial(rows, None), "rows", {"limit": "2"}) == "3"
    with pytest.raises(TypeError, match="Connection"):
        Agent("a", tools=[rows])


def test_what_a_tool_yields_is_collected():
    def hits():
        yield from ("first", "second")

    async def stream():
        for hit in hits():
            yield hit

    def query():
        return sqlite3.connect(":memory:").execute("select 'first' union select 'second'")

    def endless():
        return itertools.count()

    assert told(hits, "hits", {}) == told(stream, "stream", {}) == '["first", "second"]'
    assert told(query, "query", {}) == '[["first"], ["second"]]'
    assert "more than 100,000 values" in told(endless, "endless", {})


def test_a_result_that_is_no_text():
    def giving(value):
        return says("a", ToolCall("get"), "done", tools=[Tool(lambda: value, name="get")]).run("q").messages

    assert giving(agentlab.derive("a draft"))[-1]["content"] == "a draft"
    assert giving("é".encode())[-1]["content"] == "é"
    assert "ran, but its result cannot be shown" in giving(b"\x89PNG\0")[-1]["content"]
    assert "Minutes of May" in str(giving(File(b"Minutes of May", name="minutes.txt"))[-1]["content"])
    assert giving(Image.new("RGB", (2, 2)))[-1]["content"][-1]["type"] == "image_url"


def test_a_rerun_tells_the_model_the_same_without_calling():
    outcomes = [{"n": (1, 2)}, None, Image.new("RGB", (2, 2)), KeyError("gone")]

    def get(at: int):
        outcome, outcomes[at] = outcomes[at], "called again"
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    agent = says("a", [ToolCall("get", {"at": at}) for at in range(4)], "done", tools=[get])
    first = agent.run("q")
    again = agent.rerun(pickle.loads(pickle.dumps(first)))
    assert again.messages == first.messages
    assert again.transcript.reused.all()


def test_a_providers_own_fields_go_back():
    signed = ToolCall("add", {"a": 1}, "c1", provider_fields={"extra_content": {"signature": "c2ln"}})

    class Thinker(Model):
        name = "thinker"

        async def complete(self, request, on_text):
            first = len(request.messages) == 1
            return (
                Reply(tool_calls=[signed], provider_fields={"reasoning_content": "Sum."})
                if first
                else Reply("2")
            )

    turn = Agent("a", tools=[add], model=Thinker()).run("q").messages[-2]
    assert (turn["reasoning_content"], turn["tool_calls"][0]["extra_content"]) == (
        "Sum.",
        {"signature": "c2ln"},
    )


def test_declarations_that_every_provider_takes(server):
    def walk(start: tuple[float, float], stops: list[tuple[str, int]]) -> str:
        return repr((start, stops))

    calls = [("walk", {"start": [1, 2], "stops": [["Oslo", 3]]}), ("_3D_artist", {"input": "a cube"})]
    server.play(Answer(None, tools=calls), "done")
    result = Agent("a", tools=[walk, parrot("3D artist")], **server.model()).run("q")
    assert list(result.transcript.output[1:]) == ["((1.0, 2.0), [('Oslo', 3)])", "a cube"]
    assert server.requests[0].tools == ["walk", "_3D_artist"]
    properties = server.requests[0].body["tools"][0]["function"]["parameters"]["properties"]
    assert properties["start"]["items"] == {"type": "number"}
    assert properties["stops"]["items"]["items"] == {"anyOf": [{"type": "string"}, {"type": "integer"}]}


def test_a_declaration_stays_as_caches_hold_it(server):
    Agent("a", tools=[add], **server.model()).run("q")
    assert server.requests[0].body["tools"][0]["function"] == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "additionalProperties": False,
            "properties": {
                "a": {"title": "A", "type": "integer"},
                "b": {"default": 1, "description": "the other", "title": "B", "type": "integer"},
            },
            "required": ["a"],
            "title": "add",
            "type": "object",
        },
    }


def test_a_tool_with_a_schema_of_its_own(server):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
    tool = Tool(lambda **given: given, name="count", description="Count.", parameters=schema)
    server.play(Answer(None, tools=[("count", {"n": "2"}), ("count", {"n": 0})]), "done")
    rows = Agent("a", tools=[tool], **server.model()).run("q").transcript
    assert server.requests[0].body["tools"][0]["function"] == {
        "name": "count", "description": "Count.", "parameters": schema,
    }  # fmt: skip
    assert (rows.output[1], rows.error[2]) == (
        '{"n": 2}', "ValueError: Invalid arguments. n: 0 is less than the minimum of 1",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (add, {"parameters": {"a": "integer"}}, "must be a JSON schema"),
        (add, {"parameters": {"type": "string"}}, "must describe an object"),
        (add, {"parameters": {"properties": {"a": {"type": "int"}}}}, r"At \$.properties.a.type"),
        (add, {"approve": Human}, r"approve must be Human\(\)"),
        (add, {"approve": lambda arguments: True}, r"function of \(name, arguments\)"),
        (parrot("p"), {}, "as it is"),
    ],
)
def test_a_badly_made_tool(function, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Tool(function, **options)


@pytest.mark.parametrize(
    ("verdict", "runs"),
    [
        (True, True),
        ("Yes.", True),
        (False, False),
        (None, False),
        ("no", False),
        ("yes, but not 5", False),
        (OSError(), False),
    ],
)
def test_approval(verdict, runs):
    paid, asked = [], []

    def pay(amounts: list[int]):
        paid.append(amounts)

    async def treasurer(name, arguments):
        asked.append((name, str(arguments)))
        arguments["amounts"].clear()
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    calls = [ToolCall("pay", {"amounts": ["5"]}), ToolCall("pay", {"amounts": "all"})]
    result = says("a", calls, results_sent, tools=[Tool(pay, approve=treasurer)]).run("q")
    assert (asked, paid) == ([("pay", "{'amounts': [5]}")], [[5]] * runs)
    assert ("treasurer refused" in result.output) == (not runs and not isinstance(verdict, Exception))


@pytest.mark.parametrize("verdict", [(False, "too much"), {"approved": False}, Ticket(urgency=0)])
def test_a_verdict_that_is_neither_yes_nor_no_approves_nothing(verdict):
    assert "must give True or False" in told(Tool(add, approve=lambda *_: verdict), "add", {"a": 1})


def test_a_verdict_from_a_table():
    limits = pd.Series({"add": 5})
    tool = Tool(add, approve=lambda name, arguments: arguments["a"] <= limits[name])
    assert [told(tool, "add", {"a": a})[:19] for a in (5, 6)] == ["6", "Error: RefusedError"]


@pytest.mark.parametrize("alone", [add, Tool(add), "add"])
def test_a_tool_without_its_list(alone):
    with pytest.raises(TypeError, match="must be a list"):
        Agent("a", tools=alone)


def test_langchain_tools():
    from langchain_core import tools

    @tools.tool
    def repeat(word: str, times: int = 2) -> str:
        """Say it again."""
        return word * times

    @tools.tool
    async def now() -> str:
        """The time."""
        return "noon"

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    described = tools.StructuredTool(name="twice", description="", args_schema=schema, func=lambda n: 2 * n)
    plain = tools.Tool(name="shout", description="Louder.", func=str.upper)
    assert told(repeat, "repeat", {"word": "ab", "times": None}) == "abab"
    assert told(now, "now", {}) == "noon"
    assert told(described, "twice", {"n": "4"}) == "8"
    assert told(plain, "shout", dict.fromkeys(Tool(plain).schema["required"], "hi")) == "HI"
    assert "word" in told(repeat, "repeat", {})
    assert "refused" in told(Tool(repeat, approve=lambda *_: False), "repeat", {"word": "ab"})
    assert (Tool(repeat).description, list(Tool(repeat).schema["properties"])) == (
        "Say it again.",
        ["word", "times"],
    )
