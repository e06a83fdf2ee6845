"""What the protocol allows a server to do, and what gateways do to it."""

import contextlib
import time

import pytest
from json_server import serve

from agentlab import Agent, MapReduce, MCPServer, Scripted, ToolCall, faulty

pytestmark = pytest.mark.server


def tool(name, **more):
    return {"name": name, "description": name, "inputSchema": {"type": "object"}} | more


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def error(code, message="No."):
    return lambda id: (200, {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})


@contextlib.contextmanager
def mcp(listing, call=None, about=None, **options):
    """A server with sessions. `listing` and `call` give a result, or a function from the id to an answer."""
    sessions = []

    def answer(request):
        if request.body is None or "id" not in request.body:
            return (405 if request.body is None else 202,)
        method, params, id = request.body["method"], request.body.get("params") or {}, request.body["id"]
        if method == "initialize":
            sessions.append(f"s{len(sessions) + 1}")
            result = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "s", "version": "1"},
            } | (about or {})
        elif method == "tools/list":
            result = listing(params) if callable(listing) else {"tools": listing}
        elif method == "tools/call":
            result = call(params["name"], request.headers["mcp-session-id"])
        else:
            return error(-32601)(id)
        if callable(result):
            return result(id)
        return 200, {"jsonrpc": "2.0", "id": id, "result": result}, {"mcp-session-id": sessions[-1]}

    with serve(answer) as (url, _), MCPServer(url, name="shop", **options) as server:
        yield server


def told(server, *names):
    """What the model reads after calling these tools in turn."""
    script = Scripted(*map(ToolCall, names), "Done.")
    messages = Agent("a", tools=[server], model=script).run("Go.").messages
    return [message["content"] for message in messages if message["role"] == "tool"]


UNKNOWN = {
    "timeout": lambda _: time.sleep(1),
    "dropped": lambda _: None,
    "html": lambda _: (200, b"<html>", {"content-type": "text/html"}),
    "half a body": lambda _: (200, b'{"jsonrpc": '),
    "accepted": lambda _: (202,),
    "a proxy's timeout": error(-32001),
    "internal error": error(-32603),
    "refused after it ran": error(-32602, "MCP error -32602: Invalid structured content for tool pay"),
    "unknown content": {"content": [{"type": "hologram"}]},
    "dropped by the server": text("Output validation error: 'id' is required", isError=True),
    **{str(status): lambda _, status=status: (status,) for status in (408, 500, 502, 503, 504)},
}


@pytest.mark.parametrize("outcome", UNKNOWN.values(), ids=UNKNOWN)
def test_a_call_without_an_answer_may_have_taken_effect_and_is_sent_once(outcome):
    calls = []
    with mcp([tool("pay")], lambda name, _: calls.append(name) or outcome, timeout=0.7) as server:
        (said,) = told(server, "pay")
    assert said.startswith("Error: UnknownOutcomeError: ")
    assert ("may have taken effect" in said, calls) == (True, ["pay"])


@pytest.mark.parametrize(
    "outcome", [lambda _: (401,), lambda _: (429,), error(-32602), text("No funds.", isError=True)]
)
def test_a_refused_call_is_a_plain_failure(outcome):
    with mcp([tool("pay")], lambda *_: outcome) as server:
        (said,) = told(server, "pay")
    assert said.startswith("Error: ")
    assert "taken effect" not in said


def test_a_call_that_is_lost_after_a_redirect_may_have_taken_effect():
    outcomes = [lambda _: None, lambda _: (307, b"", {"location": "/moved"})]
    with mcp([tool("pay")], lambda *_: outcomes.pop()) as server:
        assert "may have taken effect" in told(server, "pay")[0]
    assert not outcomes


def test_calls_at_once_are_each_judged_by_their_own_status():
    def call(name, _):
        time.sleep(0.05)
        return lambda _: (int(name[1:]),)

    names = ["t429", "t504"] * 3
    with mcp([tool("t429"), tool("t504")], call) as server:
        result = Agent("a", tools=[server], model=Scripted([*map(ToolCall, names)], "Done.")).run("Go.")
    assert ["taken effect" in each for each in result.transcript.error[1:]] == [False, True] * 3


@pytest.mark.parametrize("more", [{}, {"structuredContent": {"id": "seven"}}])
def test_a_result_that_misses_its_schema_is_kept(more):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    with mcp([tool("pay", outputSchema=schema)], lambda *_: text("Paid.", **more)) as server:
        assert told(server, "pay")[0].startswith("Paid.")


def test_damaged_data_does_not_take_the_rest_of_a_result_with_it():
    result = text("Paid.")
    result["content"].append({"type": "image", "data": "A", "mimeType": "image/png"})
    with mcp([tool("pay")], lambda *_: result) as server:
        assert told(server, "pay") == ["Paid.\n[The tool gave image/png that is damaged.]"]


@pytest.mark.parametrize(
    ("fault", "second"),
    [
        *((lambda _, status=status: (status,), "s1") for status in (429, 500, 503)),
        (lambda _: None, "s1"),
        (error(-32603), "s1"),
        (lambda _: (404,), "s2"),
        (lambda _: (400,), "s2"),
    ],
)
def test_a_session_ends_only_when_the_server_has_lost_it(fault, second):
    calls, faults = [], [fault]

    def listing(_):
        return faults.pop() if calls and faults else {"tools": [tool("x")]}

    with mcp(listing, lambda _, session: calls.append(session) or text(session)) as server:
        assert told(server, "x", "x") == ["s1", second]


def test_a_tool_that_another_tool_enables_can_be_called():
    tools = [tool("enable")]

    def call(name, _):
        tools[:] = [tool("extra")]
        return text(f"Ran {name}.")

    with mcp(tools, call) as server:
        said = told(server, "enable", "extra", "enable")
    assert said[1] == "Ran extra."
    assert "There is no tool 'enable'" in said[2]


def test_only_may_name_a_tool_that_is_enabled_later():
    tools = [tool("enable"), tool("other")]

    def call(name, _):
        tools[2:] = [tool("extra")]
        return text(f"Ran {name}.")

    with mcp(tools, call, only=["enable", "extra"]) as server, pytest.warns(UserWarning, match="adds later"):
        said = told(server, "enable", "extra", "other")
    assert said[1] == "Ran extra."
    assert "There is no tool 'other'" in said[2]


@pytest.mark.parametrize(
    ("only", "about"),
    [(["pay", "serach"], None), (["extra"], None), (["pay", "extra"], {"capabilities": {"tools": {}}})],
    ids=["a slip", "nothing that could enable it", "a fixed list"],
)
def test_a_name_that_cannot_come_later_is_refused(only, about):
    with (
        mcp([tool("pay"), tool("search")], about=about, only=only) as server,
        pytest.raises(ValueError, match="offers: pay"),
    ):
        told(server, "pay")


@pytest.mark.parametrize(
    ("read_only", "ran_again"), [(False, ["pay"]), (["look"], ["pay", "look"]), ("look", ["pay", "look"])]
)
@pytest.mark.filterwarnings("ignore:The recorded result")
def test_a_rerun_reads_again_after_an_action_only_what_is_declared(read_only, ran_again, kept):
    calls = []
    listed = [tool("pay"), tool("look", annotations={"readOnlyHint": True}), tool("mail")]
    with mcp(listed, lambda name, _: calls.append(name) or text(name), read_only=read_only) as server:
        clerk = Agent("a", tools=[server], model=Scripted(*map(ToolCall, ["pay", "look", "mail"]), "Done."))
        first = kept(clerk.run("Go."))
        calls.clear()
        clerk.rerun(first)
        assert calls == []
        clerk.rerun(first, fresh=["pay"])
    assert calls == ran_again


@pytest.mark.parametrize(("read_only", "effects"), [(True, ["read", "read"]), (["look"], ["read", "action"])])
def test_true_declares_all_of_a_servers_tools(read_only, effects, kept):
    calls = []

    def pay():
        """Pay."""

    with mcp(
        [tool("look"), tool("find")], lambda name, _: calls.append(name) or text(name), read_only=read_only
    ) as server:
        script = Scripted(ToolCall("pay"), ToolCall("look"), ToolCall("find"), "Done.")
        clerk = Agent("a", tools=[pay, server], model=script)
        first = kept(clerk.run("Go."))
        assert [first.call(name).record.marks.effect for name in calls] == effects
        calls.clear()
        with (
            pytest.warns(UserWarning, match="read_only=True")
            if read_only is not True
            else contextlib.nullcontext()
        ):
            clerk.rerun(first, fresh=["pay"])
    assert calls == ["look", "find"][: effects.count("read")]


def test_it_can_be_called_while_another_row_keeps_the_server_busy():
    tools = [tool("enable"), tool("slow")]

    def call(name, _):
        time.sleep(1 if name == "slow" else 0.1)
        tools[2:] = [tool("extra")]
        return text(name)

    def reply(messages):
        said = messages[-1]["content"]
        if messages[-1]["role"] == "user":
            return ToolCall(said)
        return ToolCall("extra") if said == "enable" else said

    with mcp(tools, call) as server:
        rows = MapReduce(Agent("a", tools=[server], model=Scripted(reply))).run(["slow", "enable"])
    assert rows.output == ["slow", "extra"]


@pytest.mark.parametrize(
    ("after_empty", "names"),
    [
        ({"tools": [tool("b")]}, ["a", "b"]),
        ({"tools": [tool("a")], "nextCursor": ""}, ["a"]),
        (error(-32602), ["a"]),
    ],
)
def test_an_empty_cursor_is_followed(after_empty, names):
    def listing(params):
        return after_empty if "cursor" in params else {"tools": [tool("a")], "nextCursor": ""}

    with mcp(listing) as server:
        assert list(server.tools.name) == names


@pytest.mark.parametrize("content", [{"text": "Tides."}, {"blob": "VGlkZXMu", "mimeType": "text/plain"}])
def test_an_embedded_resource_keeps_its_address(content):
    block = {"type": "resource", "resource": {"uri": "file:///notes/sea.txt", **content}}
    with mcp([tool("read")], lambda *_: {"content": [block]}) as server:
        (said,) = told(server, "read")
    assert "file:///notes/sea.txt" in str(said)
    assert "Tides." in str(said)


@pytest.mark.parametrize("wrap", [lambda server: server, faulty])
@pytest.mark.parametrize("own", ["", "Be brief."])
def test_the_servers_instructions_follow_the_agents(own, wrap):
    with mcp([tool("x")], about={"instructions": "Amounts are in cents."}) as server:
        messages = Agent("a", own, tools=[wrap(server)], model=Scripted("Hi")).run("Go.").messages
    expected = f"{own}\n\nThe server of the tools x says:\nAmounts are in cents.".strip()
    assert [each["content"] for each in messages[:2]] == [expected, "Go."]
