"""A real Ollama server, started here, through litellm and through `Endpoint`."""

import asyncio
import shutil
from typing import Literal

import pandas as pd
import pydantic
import pytest
from loopback import run
from ollama_server import NAME
from PIL import Image

from agentlab import Agent, Endpoint, MoA, ModelError, Session, evaluate, what_if
from agentlab.models.failures import is_overflow

pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(shutil.which("ollama") is None, reason="there is no `ollama` program on PATH"),
]


@pytest.fixture(params=["litellm", "endpoint"])
def model(request, base_url):
    if request.param == "litellm":
        return {"model": f"ollama/{NAME}", "api_base": base_url, "temperature": 0}
    return {"model": Endpoint(f"{base_url}/v1", NAME), "temperature": 0}


def test_the_quickstart(model):
    roles = ["historian", "engineer", "critic"]
    result = MoA(
        proposers=[Agent(role, f"Answer as a {role}.", max_tokens=16, **model) for role in roles],
        aggregator=Agent("editor", "Merge the answers into one.", max_tokens=32, **model),
        min_success=3,
        timeout=120,
    ).run("What is the capital of France?")
    assert "Paris" in result.output
    assert list(result.transcript.agent) == [*roles, "editor"]
    assert (result.transcript.tokens_out > 0).all()
    assert set(result.graph.edges) == {(role, "editor") for role in roles}


def test_streaming(model):
    async def watch():
        agent = Agent("a", "Be helpful.", max_tokens=12, **model)
        return [event async for event in agent.stream("What is the capital of France?")]

    events = asyncio.run(watch())
    pieces = [event.data for event in events if event.type == "text"]
    assert len(pieces) > 3
    assert "".join(pieces).strip() == str(events[-1].data).strip()


def test_a_schema_is_enforced(model):
    class Ticket(pydantic.BaseModel):
        urgency: Literal["low", "high"]

    result = Agent("triage", "Write a poem.", output_type=Ticket, max_tokens=64, **model).run("It is down!")
    assert isinstance(result.output, Ticket)
    assert result.usage.calls == 1


def test_an_unknown_model_is_named(base_url):
    with pytest.raises(ModelError, match="absent") as caught:
        Agent("a", model=Endpoint(f"{base_url}/v1", "absent")).run("Hi")
    assert caught.value.http_status == 404


@pytest.mark.parametrize("watched", [False, True])
def test_a_prompt_that_is_too_long_fails_and_is_not_cut(base_url, watched):
    agent = Agent("a", model=f"ollama/{NAME}", api_base=base_url, max_tokens=4)
    result = run(agent, "One more word. " * 600, watched=watched)
    assert (is_overflow(result.error), len(result.attempts)) == (True, 1)


@pytest.mark.parametrize("prefix", [None, "openai/"])
def test_a_prompt_that_its_v1_has_cut_is_no_answer(base_url, prefix):
    v1 = f"{base_url}/v1"
    model = (
        {"model": prefix + NAME, "api_base": v1, "api_key": "none"}
        if prefix
        else {"model": Endpoint(v1, NAME)}
    )
    result = run(Agent("a", max_tokens=1, **model), "One more word. " * 270, watched=bool(prefix))
    assert (is_overflow(result.error), len(result.attempts)) == (True, 1)


@pytest.mark.parametrize(("repeats", "cut"), [(100, False), (270, True)])
def test_earlier_turns_that_its_v1_has_dropped_are_missed(base_url, repeats, cut):
    session = Session(
        [Agent("a", model=Endpoint(f"{base_url}/v1", NAME), max_tokens=1)],
        history=[
            {"role": "user", "content": "One more word. " * repeats},
            {"role": "assistant", "content": "Noted."},
        ],
    )
    assert ("overflow the context window" in str(session.ask("a", "Go on.", raises=False).error)) == cut


def test_a_reply_that_outgrows_the_window_does_not_push_the_prompt_out(base_url, model):
    class Numbers(pydantic.BaseModel):
        numbers: list[int] = pydantic.Field(min_length=100)

    agent = Agent("a", output_type=Numbers, max_tokens=100, **model)
    first = agent.run("One more word. " * 220, raises=False).record.exchanges[0]
    if isinstance(model["model"], Endpoint):
        assert (first.tokens_out, "dropped a part of the prompt" in first.error) == (100, True)
    else:
        assert (first.tokens_out < 100, first.truncated) == (True, True)


@pytest.mark.parametrize("watched", [False, True])
def test_a_model_that_cannot_see_does_not_guess(base_url, watched):
    question = ["What colour is this?", Image.new("RGB", (32, 32), "red")]
    for model in (
        {"model": f"ollama/{NAME}", "api_base": base_url},
        {"model": f"openai/{NAME}", "api_base": f"{base_url}/v1", "api_key": "none"},
        {"model": Endpoint(f"{base_url}/v1", NAME)},
    ):
        assert "cannot see images" in str(
            run(Agent("a", max_tokens=4, **model), question, watched=watched).error
        )


class Verdict(pydantic.BaseModel):
    score: Literal[0, 1]


def test_evaluate_a_judge_and_what_if_through_litellm(base_url):
    options = {"model": f"ollama/{NAME}", "api_base": base_url, "temperature": 0, "max_tokens": 48}
    proposers = [Agent(name, "Answer in one short sentence.", **options) for name in ("a", "b")]
    team = MoA(proposers=proposers, aggregator=lambda quorum: quorum.succeeded[0], timeout=120)
    table = pd.DataFrame({"q": ["What is the capital of France?"], "a": ["Paris"]})
    judge = Agent("judge", "Is the answer correct?", output_type=Verdict, **options)
    found = evaluate({"team": team}, table, input="q", expected="a", score=judge)
    result = team.run(table.q[0])
    assert (found.summary.unscored["team"], "Paris" in str(result.output)) == (0, True)
    assert list(what_if(result, min_success=2).held) == [True]
