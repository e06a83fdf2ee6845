"""Cascade, Refine and a resumed session on a real model, in the process and on Ollama."""

import importlib.util
import json
import shutil

import pytest
from ollama_server import NAME

import agentlab
from agentlab import Agent, Cascade, Refine, Session

pytestmark = pytest.mark.model


@pytest.fixture(params=["local", "ollama"])
def agent(request):
    if request.param == "local":
        if importlib.util.find_spec("xllamacpp") is None:
            pytest.skip("the local extra has no engine on this platform")
        model = {"model": "local/HuggingFaceTB/SmolLM2-135M-Instruct"}
    else:
        if shutil.which("ollama") is None:
            pytest.skip("there is no `ollama` program on PATH")
        model = {"model": f"ollama/{NAME}", "api_base": request.getfixturevalue("base_url")}
    return lambda name, max_tokens=16: Agent(name, "Be brief.", max_tokens=max_tokens, temperature=0, **model)


def test_a_cascade_goes_on_only_from_a_poor_answer(agent):
    tiers = [agent("hasty", max_tokens=1), agent("patient"), agent("spare")]
    result = Cascade(tiers, lambda answer: len(answer.split()) > 2).run("Why is the sky blue?")
    assert (result.responder, result.facts["passed_over"]) == ("patient", "hasty (refused)")
    assert result.usage.calls == 2


def test_a_judge_that_rambles_gives_a_verdict_once_it_is_bound(agent):
    judge = agent("judge", max_tokens=24)
    judge.instructions = "Describe the answer in two full sentences."
    result = Cascade([lambda _: "Lima", str], judge).run("What is the capital of Peru?")
    _, bound = result.transcript.query("agent == 'judge'").output
    assert json.loads(bound) == {"verdict": "yes" if result.output == "Lima" else "no"}


def test_refine_revises_with_the_critique_in_view(agent):
    result = Refine(agent("writer"), agent("critic"), lambda _: False, 2).run("Write a slogan for a bakery.")
    first, critique, last, _ = result.transcript.query("kind == 'agent'").itertuples()
    assert all(part in last.input for part in ("bakery", first.output, critique.output))
    assert (result.output, result.stop_reason) == (last.output, "max_iterations")


def test_a_resumed_session_remembers(agent, tmp_path):
    session = Session([agent("bot")])
    session.broadcast("My cat is called Pickles.")
    session.save(tmp_path / "talk.json")
    resumed = Session([agent("bot")], history=agentlab.load(tmp_path / "talk.json"))
    assert "Pickles" in resumed.broadcast("What is my cat called?").output
