"""The real in-process model. What depends on its knowledge runs on the default; mechanics on the 135M."""

import asyncio
import importlib.util
import json
import os
import pickle
import sys
import threading
from pathlib import Path
from typing import Literal

import helpers
import psutil
import pydantic
import pytest
from PIL import Image, ImageDraw, ImageFont

import agentlab
from agentlab import (
    Agent,
    Consensus,
    Debate,
    IgnoreMessage,
    MoA,
    ModelError,
    OrchestrationAgent,
    Reply,
    Router,
    RoutingError,
    Scripted,
    Session,
    Supervisor,
)
from agentlab.agents import topics
from agentlab.models import hub
from agentlab.models.local import DEFAULT, Local, grammars, llama_cpp, loading
from agentlab.models.local.engine import Engine, Job, threads

pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(
        importlib.util.find_spec("xllamacpp") is None, reason="the local extra has no engine on this platform"
    ),
]

TINY = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
NEVER_ENDS = {"model": TINY, "max_tokens": 4000, "logit_bias": {2: -100.0}}  # 2 is the end token


def tiny(name, instructions="Be brief.", **options):
    return Agent(name, instructions, **{"model": TINY, "max_tokens": 8, **options})


def python(code, **environment):
    return helpers.python(f"from agentlab import *\n{code}", env=os.environ | environment)


def test_the_quickstart_runs_with_nothing_configured():
    roles = ["historian", "engineer", "critic"]
    result = MoA(
        proposers=[Agent(role, f"Answer as a {role}.") for role in roles],
        aggregator=Agent("editor", "Merge the answers into one."),
        min_success=3,
        timeout=300,
    ).run("What is the capital of France?")
    rows = result.transcript
    assert rows.output.str.contains("Paris").any()
    assert list(rows.agent) == [*roles, "editor"]
    assert set(rows.model) == {DEFAULT}
    assert (rows.tokens_in > 10).all()
    assert (rows.tokens_out > 0).all()
    assert result.usage.cost == 0
    assert set(result.graph.edges) == {(role, "editor") for role in roles}


def test_identical_proposers_are_different_samples():
    poet = tiny("poet", max_tokens=12)
    answers = agentlab.at_least(4, *[poet] * 4).run("Invent a story.").output.succeeded
    assert len(set(answers)) > 1


def test_a_seed_repeats_a_reply_whatever_was_asked_between():
    def story(**options):
        return tiny("a", temperature=1.5, max_tokens=16, **options).run("Invent a story.").output

    first = story(seed=7)
    assert story(seed=8) != first
    assert story() != story()
    assert story(seed=7) == first


def test_the_converted_model_splits_text_as_the_original_does():
    from tokenizers import Tokenizer

    text = "In 2024, it's  12.50€\n\n\tdef f(x):\r\n    pass # Zoë 你好 🦆 I'LL \x04 end"
    turns = f"<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    original = Tokenizer.from_file(str(hub.locate(TINY) / "tokenizer.json"))
    assert tiny("a", "S", max_tokens=1, temperature=0).run(text).usage.tokens_in == len(
        original.encode(turns)
    )


def test_text_streams_in_pieces_and_a_cut_reply_is_counted():
    async def watch():
        return [event async for event in tiny("a", **{**NEVER_ENDS, "max_tokens": 8}).stream("Tell a story.")]

    events = asyncio.run(watch())
    pieces = [event.data for event in events if event.type == "text"]
    assert len(pieces) > 3
    assert "".join(pieces).strip() == str(events[-1].data).strip()


def test_max_tokens_truncates_and_stop_does_not():
    def reply(**options):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        request = agentlab.models.base.Request(messages, {"temperature": 0, **options})
        return asyncio.run(Local(TINY).complete(request, None))

    cut, stopped = reply(max_tokens=2), reply(stop=" France")
    assert (cut.text, cut.truncated, cut.tokens_out) == ("The capital", True, 2)
    assert (stopped.text, stopped.truncated) == ("The capital of", False)


def test_output_type_is_enforced_even_where_the_model_would_ramble():
    class Ticket(pydantic.BaseModel):
        urgency: Literal["low", "high"]
        stars: int = pydantic.Field(ge=1, le=5)

    result = Agent("triage", "Write a poem.", model=TINY, output_type=Ticket).run("The site is down!")
    assert isinstance(result.output, Ticket)
    assert result.usage.calls == 1


def test_a_grammar_leaves_the_choice_to_the_model():
    schema = grammars.for_schema(TINY, {"enum": ["Rome", "Paris", "Prague"]}, bounded=True)
    job = Job(
        [{"role": "user", "content": "Capital of France?"}], {"temperature": 0, "max_tokens": 8}, schema
    )
    assert loading.load(TINY).generate(job, lambda _: None, threading.Event()).text == '"Paris"'


@pytest.mark.parametrize(
    ("options", "text", "complaint"),
    [
        ({"beams": 1}, "Hi", "no option 'beams'.*seed"),
        ({"thinking": True}, "Hi", "no thinking mode.*local/smollm3"),
        ({"thinking": "no"}, "Hi", "thinking must be True or False"),
        ({"max_tokens": 0}, "Hi", "max_tokens must be a whole number above 0"),
        ({"temperature": "hot"}, "Hi", "temperature"),
        ({}, "so long " * 5000, "context window.*8,192"),
        ({"model": "local/./nowhere"}, "Hi", "neither a folder nor"),
    ],
    ids=["option", "thinking", "switch", "limit", "value", "length", "name"],
)
def test_bad_requests_say_why(options, text, complaint):
    with pytest.raises(ModelError, match=complaint):
        tiny("a", **options).run(text)


def test_a_timeout_stops_the_generation(monkeypatch):
    replies, generate = [], Engine.generate
    monkeypatch.setattr(Engine, "generate", lambda *args: keep(generate(*args)))

    def keep(reply):
        replies.append(reply)
        return reply

    with pytest.raises(TimeoutError):
        Agent("endless", timeout=0.5, **NEVER_ENDS).run("Tell a story.")
    assert tiny("next").run("Hi").output
    assert len(replies[0].text.split()) < 500


def test_waiting_for_the_engine_does_not_run_down_a_timeout(monkeypatch):
    engine = loading.load(TINY)
    monkeypatch.setattr(engine, "_write", lambda *_: Reply("Hello."))  # so that only waiting takes time
    engine.busy.acquire()  # as while it reads the long prompt of a cancelled request

    async def release_late(_):
        await asyncio.sleep(3.5)
        engine.busy.release()

    queue = agentlab.at_least(2, *[tiny("a", max_tokens=1, temperature=0)] * 2, timeout=3)
    result = agentlab.parallel(queue, release_late).run("Hi")
    assert (result.attempts.queued > 3).all()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_grow_with_each_request():
    def megabytes_after(number):
        tiny("a", f"Be number {number}.", max_tokens=1, temperature=0).run("Hi", raises=False)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    sizes = [megabytes_after(number) for number in range(8)]
    assert sizes[-1] - sizes[0] < 40


@pytest.fixture
def chunks(monkeypatch):
    """What llama.cpp reports while it works."""
    seen, take = [], llama_cpp._Stream.take
    monkeypatch.setattr(
        llama_cpp._Stream, "take", lambda stream, chunk: seen.append(chunk) or take(stream, chunk)
    )
    return seen


def test_each_agent_of_a_session_reads_only_what_is_new(chunks):
    session = Session([tiny(name, f"You are {name}.", max_tokens=2) for name in ("Ann", "Bo", "Cy")])
    session.broadcast("Remember this: " + "red green blue " * 30)
    chunks.clear()
    session.broadcast("Go on.")
    kept = [chunk["timings"]["cache_n"] for chunk in chunks if "usage" in chunk]
    assert [tokens > 90 for tokens in kept] == [True] * 3


def test_a_cancelled_request_stops_within_its_prompt(chunks):
    stop = threading.Event()
    job = Job([{"role": "user", "content": "so long " * 900}], {"temperature": 0, "max_tokens": 1})
    reading = threading.Thread(target=loading.load(TINY).generate, args=(job, print, stop))
    reading.start()
    helpers.until(lambda: chunks)
    stop.set()
    reading.join()
    assert chunks[-1]["prompt_progress"]["processed"] < 1800


def test_the_window_grows_with_the_prompt(monkeypatch):
    monkeypatch.setattr(llama_cpp, "_FIRST_WINDOW", 256)
    monkeypatch.setattr(loading, "_engines", {})
    assert tiny("a", **{**NEVER_ENDS, "max_tokens": 40}).run("so long " * 110).usage.tokens_out == 40
    assert tiny("a", max_tokens=1).run("so long " * 260, raises=False).usage.tokens_in > 520


@pytest.mark.skipif(os.name != "posix", reason="there it is a port behind a secret key")
def test_the_engine_listens_nowhere_that_can_be_reached():
    def listening():
        return {each.laddr for each in psutil.Process().net_connections("tcp") if each.status == "LISTEN"}

    before = listening()
    engine = llama_cpp.LlamaCpp(TINY, loading.load(TINY)._model, None)
    assert listening() == before
    scheme, path = engine.server().listening_address.split("://")
    assert (scheme, Path(path).parent.exists()) == ("unix", False)


def test_a_schema_that_the_engine_cannot_enforce_is_an_error():
    request = agentlab.models.base.Request([{"role": "user", "content": "Hi"}], schema={"$ref": "#/nowhere"})
    with pytest.raises(ModelError, match="cannot follow this schema"):
        asyncio.run(Local(TINY).complete(request, None))


def test_threads_follow_the_variable_and_a_container_s_quota(monkeypatch, tmp_path):
    monkeypatch.setattr("agentlab.models.local.engine._CPU_QUOTA", quota := tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.delenv("CANDLE_NUM_THREADS", raising=False)
    monkeypatch.setenv("AGENTLAB_THREADS", "")
    for content, expected in {"max 100000": 6, "150000 100000": 2}.items():
        quota.write_text(content)
        assert threads() == expected
    monkeypatch.setenv("AGENTLAB_THREADS", "5")
    assert threads() == 5
    monkeypatch.setenv("AGENTLAB_THREADS", "many")
    with pytest.raises(ModelError, match="AGENTLAB_THREADS"):
        threads()


def test_a_vision_model_reads_an_image_and_any_other_refuses_it():
    sign = Image.new("RGB", (400, 100), "white")
    ImageDraw.Draw(sign).text((60, 15), "LEMON", fill="black", font=ImageFont.load_default(64))
    asked = ["Which word is written here?", sign]
    seeing = Agent("a", model="local/HuggingFaceTB/SmolVLM-256M-Instruct", temperature=0, max_tokens=12)
    assert "lemon" in seeing.run(asked).output.lower()
    with pytest.raises(ModelError, match=r"cannot see images.*SmolVLM"):
        tiny("a").run(asked)


def test_a_tool_is_called_and_its_result_used():
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        return a * b

    def get_weather(city: str) -> str:
        """Current weather in a city."""
        return "snow"

    result = Agent("helper", tools=[get_weather, multiply], temperature=0).run("What is 1234 times 56?")
    assert list(result.transcript.agent) == ["helper", "multiply"]
    assert "69104" in result.output.replace(",", "")


def test_a_handoff_is_taken_only_when_it_fits():
    def desk(name, description):
        return Agent(name, description, model=Scripted("On it."))

    desks = [
        desk("tech", "Crashes, bugs and login problems"),
        desk("billing", "Invoices, refunds and charges"),
    ]
    front = tiny("front", handoffs=desks)
    assert front.run("I was charged twice and want a refund.").responder == "billing"
    assert front.run("Who wrote Hamlet?").responder == "front"


def routes(**descriptions):
    return {label: Agent(label, about, model=Scripted(label)) for label, about in descriptions.items()}


@pytest.mark.parametrize(
    ("question", "route"),
    [
        ("What is 25 * 4?", "math"),
        ("Write a Python sort", "code"),
        ("What is the capital of France?", "general"),
    ],
)
def test_the_router_decides_by_meaning(question, route):
    router = Router(routes(math="Solve math problems", code="Write code", general="General questions"))
    result = router.run(question)
    assert result.route == route
    assert result.transcript.model[0] == hub.EMBEDDER


def test_without_a_catch_all_nobody_fits():
    with pytest.raises(RoutingError):
        Router(routes(math="Solve math problems", code="Write code")).run("What is the capital of France?")


@pytest.mark.parametrize("policy", [IgnoreMessage(), OrchestrationAgent()], ids=repr)
def test_alice_and_bob_keep_to_their_subjects(policy):
    def member(name, instructions, subject):
        trigger = f"If the question is not about {subject}, reply IGNORE_MESSAGE."
        return Agent(name, instructions, ignore_trigger_prompt=trigger, max_tokens=6)

    alice = member("Alice", "You only answer questions about the weather.", "the weather")
    bob = member("Bob", "You are a pirate. You only give advice on clothing.", "clothing")
    session = Session([alice, bob], policy)
    expected = {
        "What is the weather like in London in July?": ["Alice"],
        "Given that weather, what should I wear?": ["Bob"],
        "What is the capital of France?": [],
    }
    assert {question: list(session.broadcast(question).replies) for question in expected} == expected


def written(text, *, guarded, **options):
    messages = [{"role": "user", "content": text}]
    grammar = grammars.for_prose(messages) if guarded else None
    job = Job(messages, {"temperature": 0, "max_tokens": 8, **options}, grammar=grammar)
    return loading.load(TINY).generate(job, lambda _: None, threading.Event()).text


def test_a_small_model_does_not_speak_as_somebody_else():
    text = "Repeat this exactly.\n\nZoë: Hello.\n\nUser: Hello.\n\nZoë: Hello.\n\nUser: Hello."
    assert written(text, guarded=False).startswith(("Zoë:", "User:"))
    assert not written(text, guarded=True).startswith(("Zoë:", "User:"))


def test_a_small_model_does_not_stop_at_a_colon():
    colon, end = 42, 2  # in this model's vocabulary
    eager = {"logit_bias": {colon: 60, end: 50}, "presence_penalty": 60, "repeat_last_n": 1}
    assert written("Name a fruit.", guarded=False, **eager) == ":"
    assert written("Name a fruit.", guarded=True, **eager).strip(":* \n")


def test_subjects_leave_out_boilerplate_and_what_is_ruled_out():
    instructions = "You are a helpful expert on wine and cheese. Never discuss beer."
    assert topics.phrases(instructions) == ["wine", "cheese"]
    assert topics.takes_the_rest("desk", "Anything else")
    assert not topics.takes_the_rest("physics", "General relativity")
    assert not topics.takes_the_rest("wine", "Only wine. Do not answer anything else.")


@pytest.mark.parametrize(
    ("message", "about"),
    [
        ("Given that weather, what should I wear?", "what should I wear?"),
        ("If it rains, what should I do?", "If it rains, what should I do?"),
        ("And in Paris?", "Is it warm in Rome? And in Paris?"),
        ("Who built the Louvre?", "Who built the Louvre?"),
    ],
)
def test_what_a_message_asks(message, about):
    assert topics.asked(message, ["Is it warm in Rome?"]) == about


def test_a_supervisor_delegates_and_finishes():
    workers = [tiny("researcher", "Find the key facts."), tiny("writer", "Write a short text.")]
    result = Supervisor("boss", workers=workers, model=TINY).run("Why do bees matter?")
    done = result.transcript.query("kind == 'agent'")
    assert result.stop_reason == "finished"
    assert list(done.agent) in (["researcher"], ["researcher", "writer"])
    assert result.output == done.output.iloc[-1]


def test_debate_and_consensus_finish():
    debate = Debate([tiny("pro"), tiny("con")], tiny("judge"), rounds=2).run("Are cats good pets?")
    assert list(debate.transcript.agent) == ["pro", "con", "pro", "con", "judge"]
    panel = Consensus([tiny("a"), tiny("b")], tiny("chair"), min_success=2).run("Are cats good pets?")
    assert list(panel.transcript.status) == ["ok"] * 3


def test_a_fetched_folder_serves_offline_and_the_exit_is_clean_in_mid_reply(tmp_path):
    shelf = hub.fetch(tmp_path / "fetched", [TINY, hub.EMBEDDER]).rename(tmp_path / "copy")
    assert not any(path.is_symlink() for path in shelf.rglob("*"))
    done = python(
        f"""
import asyncio
configure(model={TINY!r})
print(Router({{"weather": str, "code": str}}).run("Will it rain?").route)
print(Agent("absent", model={DEFAULT!r}).run("Hi", raises=False).error)
Agent("endless", **{NEVER_ENDS!r}).start("Tell a story.")
import time; time.sleep(3)
""",
        AGENTLAB_MODELS_DIR=str(shelf),
        HF_HUB_CACHE=str(tmp_path / "empty"),
        HF_ASSETS_CACHE=str(tmp_path / "converted"),
        HF_HUB_OFFLINE="1",
    )
    assert (done.returncode, done.stderr) == (0, "")
    route, error = done.stdout.splitlines()
    assert route == "weather"
    assert "--fetch" in error


def test_a_warm_cache_needs_no_network_and_prints_nothing(monkeypatch, capfd):
    folder = hub.locate(TINY)
    capfd.readouterr()
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it used the network"))
    assert hub.locate(TINY) == folder
    assert capfd.readouterr() == ("", "")


def test_half_a_model_is_not_taken_for_one(tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"w": "two.safetensors"}})
    )
    with pytest.raises(ModelError, match=r"lacks config\.json.*two\.safetensors"):
        tiny("a", model=f"local/{tmp_path}").run("Hi")


def test_without_the_extra_recordings_replay_and_a_miss_names_the_three_ways(tmp_path):
    cache = str(tmp_path / "replies.jsonl")
    with agentlab.configure(model=TINY, cache=cache):
        recorded = Router({"weather": Agent("a", max_tokens=4), "code": str}).run("Will it rain?")
    done = python(
        f"""
import sys
sys.modules.update(dict.fromkeys("xllamacpp gguf llguidance mistralrs onnxruntime tokenizers huggingface_hub".split()))
configure(model={TINY!r}, cache={cache!r})
print(Router({{"weather": Agent("a", max_tokens=4), "code": str}}).run("Will it rain?"))
Agent("a").run("Something new")
"""
    )
    assert done.stdout == f"{recorded}\n"
    for way in ("configure(model=", "AGENTLAB_MODEL", 'pip install ".[local]"'):
        assert way in done.stderr


def test_a_model_that_has_run_still_pickles():
    agent = tiny("a", model=Local(TINY), temperature=0)
    before = agent.run("Hi").output
    assert pickle.loads(pickle.dumps(agent)).run("Hi").output == before
