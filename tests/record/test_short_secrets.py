"""A short key or password is hidden where it stands as one, and changes no answer elsewhere."""

import pytest
from loopback import Answer

import agentlab
from agentlab import Agent, Endpoint
from agentlab.record import secrets


@pytest.fixture(autouse=True)
def _forget(monkeypatch):
    for name in ("_in_place", "_secrets", "_keys"):
        monkeypatch.setattr(secrets, name, getattr(secrets, name))


def saved(server, key, answer, folder):
    server.play(answer)
    with agentlab.configure(cache=folder / "cache.jsonl", runs=folder):
        result = Agent("a", model=Endpoint(f"{server.url}/v1", "m", key)).run("q", raises=False)
    return result, "".join(file.read_text() for file in folder.iterdir())


@pytest.mark.parametrize("key", ["sk-1234", "hunter2", "marzi", "marzipan"])
@pytest.mark.parametrize(
    "answer",
    [
        lambda key: Answer(status=401, error={"error": {"message": f"Incorrect API key provided: {key}."}}),
        lambda key: Answer(status=400, error={"error": {"message": f"Bad header 'Bearer {key}'"}}),
        lambda key: f"You sent Authorization: Bearer {key}",
        lambda key: f"Connect to postgres://app:{key}@db/shop",
    ],
)
def test_an_echo_is_hidden(server, tmp_path, key, answer):
    _, files = saved(server, key, answer(key), tmp_path)
    assert "[redacted]" in files
    assert key not in files


@pytest.mark.parametrize("key", ["none", "ollama", "1234", "llama3"])
def test_the_same_word_in_an_answer_stays(server, tmp_path, key):
    reply = f"It is {key}, see {key}/docs." + f' {{"key": "{key}"}}' * (key != "llama3")
    assert saved(server, key, reply, tmp_path)[0].output == reply


def test_a_password_with_a_quote_is_hidden_inside_json():
    secrets.remember_secret('pa"ss\\word-91')
    assert agentlab.step(lambda _: {"dsn": 'pa"ss\\word-91'}).run("q").record.value == {"dsn": "[redacted]"}
