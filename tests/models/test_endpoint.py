"""What `Endpoint` does by itself: redirects, proxies, certificates, event streams and servers that hang."""

import json
import shutil
import ssl
import subprocess

import pytest
from helpers import statuses
from loopback import KEY, Answer, Server, run
from PIL import Image

import agentlab
from agentlab import Agent, Endpoint, MoA, ModelError


@pytest.fixture
def other():
    running = Server()
    yield running
    running.stop()


@pytest.fixture(autouse=True)
def _no_proxy_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def with_keys(server):
    return Agent("a", model=Endpoint(f"{server.url}/v1", "m", KEY, extra_headers={"api-key": KEY}))


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_keeps_the_post_and_on_the_same_server_the_keys(server, status, watched):
    server.play(Answer(status=status, headers={"Location": "/v2/chat/completions"}), "moved")
    assert run(with_keys(server), watched=watched).output == "moved"
    first, second = server.requests
    assert (second.path, second.body, second.headers["api-key"]) == ("/v2/chat/completions", first.body, KEY)


def test_no_key_follows_a_redirect_to_another_server(server, other):
    server.play(Answer(status=307, headers={"Location": f"{other.url}/v1/chat/completions"}))
    other.play("moved", Answer("Who are you?", status=401))
    assert with_keys(server).run("q").output == "moved"
    with pytest.raises(ModelError, match=f"redirected to {other.url}"):
        with_keys(server).run("q")
    assert KEY not in "".join(str(seen.headers) for seen in other.requests)


def test_endless_redirects_end(server):
    server.play(Answer(status=308, headers={"Location": "/v1/chat/completions"}))
    with pytest.raises(ModelError, match="keeps redirecting"):
        with_keys(server).run("q")


@pytest.mark.parametrize("variable", ["ALL_PROXY", "http_proxy"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_is_used_from_when_it_is_set(server, other, monkeypatch, variable, scheme):
    agent = Agent("a", **server.model())
    other.play("by proxy")
    assert agent.run("q").output == "echo q"
    monkeypatch.setenv(variable, f"{scheme}127.0.0.1:{other.server_port}")
    assert (agent.run("q").output, other.requests[0].path) == (
        "by proxy",
        f"{server.url}/v1/chat/completions",
    )
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert agent.run("q").output == "echo q"


def test_a_socks_proxy_does_not_stand_between_us_and_this_machine(server, other, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{other.server_port}")
    assert Agent("a", **server.model()).run("q").output == "echo q"


@pytest.mark.skipif(not shutil.which("openssl"), reason="there is no `openssl` program on PATH")
@pytest.mark.server
def test_a_private_certificate(tmp_path, monkeypatch, request):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = Server(tls)
    request.addfinalizer(server.stop)
    agent = Agent("a", **server.model())
    with pytest.raises(ModelError, match=r"not trusted.*REQUESTS_CA_BUNDLE"):
        agent.run("q")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with pytest.raises(ModelError, match=r"absent\.pem cannot be read"):
        agent.run("q")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    assert agent.run("q").output == "echo q"


def chunk(finish=None, indent=None, **delta):
    return json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}, indent=indent)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("gap", [1, 2])
def test_event_streams_of_every_shape(server, newline, gap):
    spread = newline.join(f"data: {line}" for line in chunk(content=" two", indent=1).splitlines())
    events = [f"\ufeffdata:{chunk(content='one')}", ": keep-alive", "event: message", spread, "data: [DONE]"]
    server.play(Answer(events=(newline * gap).join(events)))
    assert run(Agent("a", **server.model()), watched=True).output == "one two"


def test_a_damaged_event_is_not_skipped(server):
    server.play(
        Answer(events=f"data: {chunk(content='not')[:-3]}\n\ndata: {chunk('stop', content='safe')}\n\n")
    )
    with agentlab.configure(retries=0):
        assert isinstance(run(Agent("a", **server.model()), watched=True).error, ModelError)


def piece(arguments, name=None, **keys):
    return {**keys, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"n": 1}', "note"), piece('{"n": 2}', "note")],
        [piece("", "note"), piece('{"n": 1}'), piece("", "note"), piece('{"n"'), piece(": 2}")],
        [
            piece('{"n"', "note", id="a"),
            piece('{"n"', "note", id="b"),
            piece(": 1}", id="a"),
            piece(": 2}", id="b"),
        ],
        [piece('{"n": 1}', "note", index=0), piece('{"n": 2}', "note", index=0)],
        [piece('{"n"', "note", index=0), piece(": 1}", "note", index=0), piece('{"n": 2}', "note", index=1)],
    ],
    ids=["whole", "in pieces", "interleaved", "all at index 0", "the name repeated"],
)
def test_streamed_tool_calls_stay_apart(server, pieces):
    def note(n: int) -> int:
        """Note a number."""
        return n

    chunks = [*(chunk(tool_calls=[each]) for each in pieces), chunk("tool_calls")]
    server.play(Answer(events="".join(f"data: {each}\n\n" for each in chunks)), "done")
    run(Agent("a", tools=[note], **server.model()), watched=True)
    assert [message["content"] for message in server.requests[1].messages[2:]] == ["1", "2"]


@pytest.mark.parametrize(
    ("details", "answered"), [({"capabilities": ["vision"]}, True), ({"capabilities": []}, False), ({}, True)]
)
def test_ollama_is_asked_whether_its_model_can_see(server, details, answered):
    reply = {**json.loads(chunk("stop", content="red")), "system_fingerprint": "fp_ollama"}
    server.ollama_details = details
    server.play(Answer(events=f"data: {json.dumps(reply)}\n\n"))
    question = ["What colour?", Image.new("RGB", (8, 8), "red")]
    assert run(Agent("a", **server.model()), question, watched=True).ok == answered


def test_a_query_tells_servers_apart_and_its_key_is_left_out():
    def identity(query):
        return Endpoint(f"http://127.0.0.1/v1?{query}", "m").identity()

    assert identity("deployment=small") != identity("deployment=large")
    assert identity(f"b=2&api-key={KEY}&a=1") == identity("a=1&b=2")


@pytest.fixture
def class_server(server, monkeypatch):
    monkeypatch.setenv("AGENTLAB_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("AGENTLAB_MODEL", "shared")
    return server


HANGS = pytest.mark.parametrize(
    "hang", [Answer("late", delay=600), Answer("half of", fault="stalled")], ids=["at once", "midway"]
)


@HANGS
@pytest.mark.parametrize("watched", [False, True])
def test_a_class_server_that_hangs_times_out_and_frees_its_slots(class_server, hang, watched):
    panel = MoA(proposers=[Agent("a"), Agent("b")], timeout=0.3)
    with agentlab.configure(max_concurrency=2):
        class_server.play(hang)
        assert statuses(run(panel, watched=watched)) == [("a", "timeout"), ("b", "timeout")]
        class_server.play("back")
        assert run(Agent("a"), watched=watched).output == "back"


@HANGS
def test_a_request_to_a_server_that_hangs_ends_and_names_the_server(class_server, hang, monkeypatch):
    monkeypatch.setattr("agentlab.models.providers.connection._SILENT_SECONDS", 0.2)
    class_server.play(hang)
    with agentlab.configure(retries=0):
        error = run(Agent("a"), watched=True).error
    assert f"{class_server.url}/v1 gave no whole reply: it did not answer in time" in str(error)
