import asyncio
from typing import TypedDict

import pytest
from helpers import boom, parrot, says, statuses, taken
from loopback import BACKENDS

import agentlab
from agentlab import (
    Agent,
    DecisionError,
    IgnoreMessage,
    OrchestrationAgent,
    QuorumError,
    Router,
    Scripted,
    Session,
)
from agentlab import testing as check

QUESTIONS = {
    "What is London's weather in July?": "Alice",
    "Given that weather, what should I wear?": "Bob",
    "What is the capital of France?": None,
}


@pytest.mark.parametrize("orchestrated", [False, True])
def test_alice_and_bob_on_two_providers(server, orchestrated):
    def reply(seen):
        owner = next(name for question, name in QUESTIONS.items() if seen.last.endswith(question))
        if "Alice" in seen.system and "Bob" in seen.system:
            return owner or "none"
        if ("pirate" in seen.system) == (owner == "Bob") and owner:
            return "Arr, a light coat." if owner == "Bob" else "Mild, some rain."
        assert "Else stay out." in seen.system
        return "IGNORE_MESSAGE"

    server.reply = reply
    alice = Agent("Alice", "Weather only.", ignore_trigger_prompt="Else stay out.", **server.model("openai"))
    bob = Agent(
        "Bob", "A pirate. Clothes only.", ignore_trigger_prompt="Else stay out.", **server.model("anthropic")
    )
    session = Session([alice, bob], OrchestrationAgent(**server.model()) if orchestrated else IgnoreMessage())
    results = [session.broadcast(question) for question in QUESTIONS]
    assert [result.responder for result in results] == list(QUESTIONS.values())
    assert (results[1].replies, results[2].output) == ({"Bob": "Arr, a light coat."}, None)
    assert any(seen.anthropic and "Alice: Mild, some rain." in seen.last for seen in server.requests)
    assert not any("IGNORE_MESSAGE" in str(seen.messages) for seen in server.requests)
    assert list(session.transcript.query("kind == 'agent' and status == 'ok'").agent) == ["Alice", "Bob"]
    assert session.transcript.call.is_unique


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_long_session_passes_a_strict_server(server, backend):
    server.reply = lambda seen: (
        "IGNORE_MESSAGE" if len(server.requests) % 3 == 0 and "out" in seen.system else "So."
    )
    names = ["Tech Lead", "Zoë", "A B", "A_B"]
    agents = [
        Agent(name, "Talk.", ignore_trigger_prompt="Or stay out.", **server.model(backend)) for name in names
    ]
    session = Session(agents, IgnoreMessage())
    for _ in range(2):
        session.broadcast("All of you?")
        assert session.ask("Zoë", "And you?").responder == "Zoë"
        assert list(session.converse("A B", agents[3], "You two?", 3).transcript.agent) == [
            "A B",
            "A_B",
            "A B",
        ]
    assert set(session.transcript.status) == {"ok", "ignored"}
    assert (list(session.graph), taken(session)) == (names, {("A B", "A_B"), ("A_B", "A B")})


def test_each_sees_its_own_turns_as_assistant():
    seen = []

    def spy(messages):
        seen[:] = messages
        return "noted"

    session = Session([says("a"), spy])
    assert asyncio.run(session.abroadcast("one")).replies == {"a": "a says", "spy": "noted"}
    session.broadcast("two")
    assert seen == [
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": "noted"},
        {"role": "user", "content": "a: a says\n\nUser: two"},
    ]


def test_a_failure_is_never_an_abstention():
    session = Session([says("a", "IGNORE_MESSAGE", "hello"), boom], IgnoreMessage())
    with pytest.raises(QuorumError, match="boom"):
        session.broadcast("one")
    assert session.broadcast("two").responder == "a"
    assert statuses(session) == [("a", "ignored"), ("boom", "failed"), ("a", "ok"), ("boom", "failed")]
    assert session.history == [(None, "two"), ("a", "hello")]
    with pytest.raises(ValueError, match="a, boom"):
        session.ask("b", "three")


def test_a_langgraph_graph_takes_part():
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        messages: list
        reply: str

    builder = StateGraph(State).add_node(
        "shout", lambda state: {"reply": state["messages"][-1]["content"].upper()}
    )
    graph = builder.add_edge(START, "shout").compile()
    guest = agentlab.step(lambda messages: graph.invoke({"messages": messages})["reply"], name="guest")
    assert Session([says("a"), guest]).broadcast("hello").replies == {"a": "a says", "guest": "HELLO"}


@pytest.fixture
def talk():
    session = Session([says("a"), says("b"), says("quiet", "IGNORE_MESSAGE"), boom], IgnoreMessage())
    session.broadcast("hello")
    return session


@pytest.mark.parametrize(
    ("assertion", "true", "false"),
    [
        (check.assert_agent_participated, "b", "quiet"),
        (check.assert_agent_participated, "a", "boom"),
        (check.assert_agent_silent, "quiet", "a"),
        (check.assert_agent_silent, "quiet", "boom"),
        (check.assert_agent_silent, "quiet", "qiuet"),
        (check.assert_routed_to, "a", "b"),
        (check.assert_order, ["a", "b"], ["b", "a"]),
        (check.assert_max_calls, 3, 2),
    ],
)
def test_assertions_pass_and_fail_with_the_transcript(talk, assertion, true, false):
    assertion(talk, true)
    with pytest.raises(AssertionError, match=r"(?s)Transcript:.*b \[agent, ok\] 'hello' -> 'b says'"):
        assertion(talk, false)


def test_assertions_on_a_routers_result():
    result = Router({"x": says("a"), "y": says("b")}, lambda _: "y").run("q")
    check.assert_routed_to(result, "y")
    check.assert_agent_silent(result, "a")
    with pytest.raises(AssertionError, match="'y', not to 'x'"):
        check.assert_routed_to(result, "x")


def test_judged_requirements(talk):
    wanted = ["a answers", "b is polite"]
    check.assert_requirements(
        talk, wanted, Scripted(lambda m: "b replied: b says" in m[-1]["content"] and {1: "pass", 2: True})
    )
    with pytest.raises(AssertionError, match=r"b is polite \(failed\)"):
        check.assert_requirements(talk, wanted, Scripted('{"1": "pass", "2": "fail"}'))
    with pytest.raises(AssertionError, match="no verdict"):
        check.assert_requirements(talk, wanted, Scripted('{"1": "pass"}'))
    with pytest.raises(DecisionError):
        check.assert_requirements(talk, "b is rude", Scripted("Hard to say."))
    with pytest.raises(DecisionError):
        check.assert_requirements(talk, wanted, Scripted("Looks good to me!"))


def test_assertions_know_a_team_by_its_name():
    session = Session([agentlab.Chain([says("a")], name="team")])
    session.broadcast("hello")
    check.assert_agent_participated(session, "team")
    with pytest.raises(AssertionError, match="not silent"):
        check.assert_agent_silent(session, "team")


@pytest.mark.parametrize(
    "label",
    ["Dr. Ann: ", "dr. ann:\n", "**Dr. Ann:** ", "**Dr. Ann**: ", "[Dr. Ann] ", "Dr. Ann：", "Dr. Ann: " * 2],
)
def test_a_speaker_s_own_label_is_heard_once(label):
    ann = says("Dr. Ann", f"{label}High tide.", f"{label}IGNORE_MESSAGE", ignore_trigger_prompt="Only tides.")
    session = Session([ann, parrot("echo")], IgnoreMessage())
    session.ask("Dr. Ann", "Tides?")
    assert session.history[-1] == ("Dr. Ann", "High tide.")
    knots = session.broadcast("Knots?")
    assert knots.replies == {"echo": "User: Tides?\n\nDr. Ann: High tide.\n\nUser: Knots?"}


@pytest.mark.parametrize(
    "reply", ["std::move", "std is a namespace", "[std](https://x.org)", "Ben: no", "stdin: x"]
)
def test_what_only_resembles_a_label_stays(reply):
    session = Session([says("std", reply)])
    session.broadcast("q")
    assert session.history[-1] == ("std", reply)


@pytest.mark.parametrize(
    ("name", "typed"), [("Writer\n", "Writer"), ("Fact\xa0Checker ", "Fact Checker"), ("Zoe\u0308", "Zoë")]
)
def test_a_name_read_from_a_file(name, typed):
    session = Session([says(name, "Written."), parrot("echo")])
    assert session.ask(typed, "Go").output == "Written."
    assert f"\n\n{' '.join(name.split())}: Written." in session.ask("echo", "Well?").output
