import asyncio
import functools
import json
import threading
from typing import Annotated, Literal

import pandas as pd
import pydantic
import pytest
from helpers import parrot, says, statuses, taken
from loopback import BACKENDS, Answer

import agentlab
from agentlab import Agent, LimitError, ModelError, ToolCall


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
