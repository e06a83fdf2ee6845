"""Resuming, trimming and branching a conversation."""

import json
import pickle
import random
import shutil
from pathlib import Path

import pytest
from helpers import hang, python, says, until
from loopback import BACKENDS

import agentlab
from agentlab import (
    Agent,
    Budget,
    BudgetError,
    Chain,
    IgnoreMessage,
    ModelError,
    OrchestrationAgent,
    QuorumError,
    Scripted,
    Session,
)

RELEASED = Path(__file__).parents[1] / "formats" / "session-v1.json"


def crew():
    def member(name):
        def reply(messages):
            latest = messages[-1]["content"]
            if latest.endswith("break"):
                raise ConnectionError("down")
            silent = latest.endswith("Ann only") and name != "Ann"
            return "IGNORE_MESSAGE" if silent else f"{name} read {len(messages)} messages"

        return says(name, reply)

    return [member("Ann"), member("Ben")]


def talk(session):
    """RELEASED is this talk, saved by the first release."""
    session.broadcast("Hello")
    session.ask("Ann", "Tides?")
    session.broadcast("break", raises=False)
    session.converse("Ann", "Ben", "Argue", 2)
    session.broadcast("Ann only")
    return session


def next_prompts(session):
    turn = session.broadcast("And now?")
    return {name: turn.call(name).messages for name in session.agents}


def saved(session, folder):
    session.save(folder / "session.json")
    return agentlab.load(folder / "session.json")


FORMS = {
    "session": lambda session, folder: session,
    "history": lambda session, folder: session.history,
    "loaded": saved,
    "released": lambda session, folder: agentlab.load(RELEASED),
    "pickled history": lambda session, folder: pickle.loads(pickle.dumps(session.history)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_resumed_session_goes_on_as_the_original_does(form, tmp_path):
    original = talk(Session(crew(), IgnoreMessage()))
    resumed = Session(crew(), IgnoreMessage(), history=FORMS[form](original, tmp_path))
    for _ in range(2):  # and again once it is saved in its turn
        assert resumed.history == original.history
        resumed = Session(crew(), IgnoreMessage(), history=saved(resumed, tmp_path))
        assert next_prompts(resumed) == next_prompts(original)
    assert list(resumed.graph) == ["Ann", "Ben"]
    assert resumed.transcript.call.is_unique
    assert "Argue" in resumed._repr_html_()


@pytest.mark.parametrize("seed", range(10))
def test_after_any_talk_a_loaded_session_sends_the_same_prompts(seed, tmp_path):
    rng = random.Random(seed)
    session = Session(crew(), IgnoreMessage(), window=rng.choice([None, None, 1, 3]))
    for _ in range(10):
        text, (a, b) = rng.choice(["Hi", "Ann only", "break"]), rng.sample(["Ann", "Ben"], 2)
        if rng.random() < 0.5:
            session.broadcast(text, raises=False)
        else:
            session.converse(a, b, text, rng.randint(1, 3), raises=False)
    loaded = Session(crew(), IgnoreMessage(), history=saved(session, tmp_path), window=session.window)
    assert next_prompts(loaded) == next_prompts(session)


def test_a_message_that_was_no_text_is_resumed_as_it_was_sent(tmp_path):
    session = Session(crew())
    session.broadcast(["tides", "knots"])
    assert Session(crew(), history=saved(session, tmp_path)).history[0] == (None, "1. tides\n2. knots")


def test_a_history_that_went_through_json():
    original = Session(crew())
    original.broadcast("Hello")
    original.converse("Ann", "Ben", "Argue", 3)
    resumed = Session(crew(), history=json.loads(json.dumps(original.history)))
    assert "from history" in resumed._repr_html_()
    assert resumed.usage.calls == 0
    assert next_prompts(resumed) == next_prompts(original)


def test_routes_not_taken_stay_one_node_and_the_loaded_record_is_untouched(tmp_path):
    def orchestrated(**options):
        return Session(crew(), OrchestrationAgent(Scripted("Ann")), **options)

    first = orchestrated()
    first.broadcast("one")
    loaded = saved(first, tmp_path)
    resumed = orchestrated(history=loaded)
    assert "User: one" in resumed.broadcast("two").call("1.1").messages[0]["content"]
    assert list(resumed.graph) == list(loaded.graph) == ["Session", "Ann", "Ben"]
    assert len(loaded.transcript) == 2


def test_a_session_saved_before_its_first_turn(tmp_path):
    assert Session(crew(), history=saved(Session(crew()), tmp_path)).history == []


TOOL_TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": "How can I help?"},
    {"role": "user", "content": [{"type": "text", "text": "Weather in Oslo and Rome?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": city, "type": "function", "function": {"name": "weather", "arguments": f'"{city}"'}}
            for city in ("Oslo", "Rome")
        ],
    },
    {"role": "tool", "tool_call_id": "Rome", "content": "sunny"},
    {"role": "tool", "tool_call_id": "Oslo", "content": "sleet"},
    {"role": "assistant", "content": "Go south."},
    {"role": "user", "content": "Thanks"},
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("window", [1, 2, 3, None])
def test_message_dicts_pass_a_strict_server_and_no_window_parts_a_tool_call(server, backend, window):
    session = Session([Agent("a", "Be brief.", **server.model(backend))], history=TOOL_TALK, window=window)
    session.broadcast("Tomorrow?")
    sent = str(server.requests[-1].messages)
    kept = window in (3, None)
    assert ("weather(" in sent, '"Oslo"), which gave: sleet' in sent, "sunny" in sent) == (kept, kept, kept)
    assert ("How can I help?" in sent) == (window is None)


def test_whose_the_assistant_s_messages_are():
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "name": "Ben", "content": "Ahoy"},
        {"role": "assistant", "content": "Hello"},
    ]
    assert Session(crew(), history=messages).history == [
        (None, "Hi"),
        ("Ben", "Ahoy"),
        ("Assistant", "Hello"),
    ]
    assert Session(crew()[:1], history=messages).history[-1] == ("Ann", "Hello")


def test_a_system_message_that_would_be_lost_is_pointed_out():
    with pytest.warns(UserWarning, match="Be brief"):
        Session(crew(), history=TOOL_TALK)


@pytest.mark.parametrize(
    ("history", "error", "words"),
    [
        ("session.json", TypeError, "agentlab.load"),
        (["Hi", "Yo"], TypeError, r"history\[0\]"),
        ([(None, "Hi"), {"role": "user", "content": "x"}], TypeError, r"history\[1\]"),
        ([{"role": "model", "content": "x"}], ValueError, "'model'"),
        ([{"role": "user", "text": "x"}], TypeError, "content"),
        (TOOL_TALK[4:], ValueError, "not before it"),
        (TOOL_TALK[2:5], ValueError, "Oslo"),
    ],
)
def test_a_bad_history_is_refused(history, error, words):
    with pytest.raises(error, match=words):
        Session(crew(), history=history)


def test_one_run_is_no_session():
    with pytest.raises(ValueError, match="not of a session"):
        Session(crew(), history=says("a").run("q"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.server
def test_a_session_goes_on_in_another_process(server, backend, tmp_path):
    shutil.copy(RELEASED, tmp_path / "session.json")
    program = f"""
        from agentlab import *
        options = {{"model": Endpoint({server.url!r} + "/v1", "m")}}
        agents = [Agent(name, **options) for name in ("Ann", "Ben")]
        session = Session(agents, history=load("session.json"))
        session.broadcast("From elsewhere")
        session.save("session.json")
    """
    assert (ran := python(program, cwd=tmp_path)).returncode == 0, ran.stderr
    agents = [Agent(name, **server.model(backend)) for name in ("Ann", "Ben", "Newcomer")]
    session = Session(agents, history=agentlab.load(tmp_path / "session.json"))
    assert len(session.broadcast("Back again").replies) == 3
    assert all(text in str(server.requests[-1].messages) for text in ("Hello", "From elsewhere"))


def test_a_window_trims_the_prompt_and_not_the_history():
    session = Session([says("a", "1", "2", "3")], window=2)
    last = [session.broadcast(text) for text in ("one", "two", "three")][-1]
    assert [message["content"] for message in last.messages[1:]] == ["two", "2", "three"]
    assert (len(session.history), len(session.transcript)) == (6, 3)
    with pytest.raises(ValueError, match="window"):
        Session(crew(), window=0)


def test_an_overflow_suggests_a_window():
    def small(messages):
        return ModelError("maximum context length exceeded") if len(messages) > 4 else "fits"

    session = Session([says("a", small)], history=[(None, "x"), ("a", "y")] * 5)
    with pytest.raises(QuorumError, match="window=3"):
        session.broadcast("more")
    with pytest.raises(ModelError, match="window=3"):
        session.ask("a", "more")
    mixed = Session([says("a", small), says("b")], history=session).broadcast("more")
    assert "window=" in mixed.call("a").error
    assert Session([says("a", small)], history=session, window=2).broadcast("more").output == "fits"


def test_a_fork_is_independent_and_resumes_whole(tmp_path):
    session = talk(Session(crew(), IgnoreMessage(), window=9))
    before = session.history
    fork = session.fork(3)  # the failed turn is not counted
    assert [text for speaker, text in fork.history if speaker is None][-1] == "Argue"
    fork.ask("Ben", "Elsewhere")
    assert (session.history, fork.window) == (before, 9)
    assert "Ann only" not in str(fork.history)
    assert Session(crew(), history=saved(fork, tmp_path)).history == fork.history
    assert (session.fork().history, session.fork(0).turns) == (before, [])
    for turn in (5, -1):
        with pytest.raises(ValueError, match="turn"):
            session.fork(turn)


@pytest.mark.parametrize("test", [lambda reply: "DEAL" in reply, says("judge", "no", "no", "yes")])
def test_converse_until(test):
    session = Session([says("buyer", "5?", "DEAL"), says("seller", "7")])
    result = session.converse("buyer", "seller", "Haggle", 10, until=test)
    assert (result.output, result.stop_reason) == ("DEAL", "finished")
    assert session.history[1:] == [("buyer", "5?"), ("seller", "7"), ("buyer", "DEAL")]
    assert (
        session.converse("buyer", "seller", "Again", 2, until=lambda _: False).stop_reason == "max_iterations"
    )


def test_a_budget_ends_a_turn_and_leaves_the_history_whole():
    session, budget = Session(crew()), Budget(calls=3)
    session.broadcast("one", budget=budget)
    for spend in (session.converse, lambda a, b, text, budget: session.ask(a, text, budget=budget)):
        with pytest.raises(BudgetError):
            spend("Ann", "Ben", "two", budget=budget)
    assert (len(session.history), budget.spent.calls) == (3, 3)


def test_listeners_hear_of_every_ending():
    session, ended = Session([says("a"), hang]), []
    stop = session.on_turn(lambda turn: ended.append(turn.record.status))
    session.ask("a", "one")
    handle = session.start("two")
    until(lambda: len(session.turns) == 2)
    assert len(session.fork().turns) == 1
    handle.cancel()
    until(lambda: ended == ["ok", "cancelled"])
    stop()
    session.ask("a", "three")
    assert len(ended) == 2


def test_no_call_keeps_the_whole_conversation_as_its_input():
    members = [Chain([says("a")], name="team"), says("b", timeout=60), lambda messages: None]
    session = Session(members)
    for number in range(30):
        session.broadcast(f"message {number}")
    assert "message 27" not in str(
        [(call.input, call.input_data) for call in session.turns[-1].record.walk()]
    )


def test_a_window_that_is_set_later_is_checked():
    with pytest.raises(ValueError, match="window must be a whole number"):
        Session([says("a")]).window = 0
