"""One set of assertions for every way to a server."""

import asyncio
import json
import random
import socket
from itertools import pairwise

import pytest
from helpers import says, statuses
from loopback import BACKENDS, KEY, Answer

import agentlab
from agentlab import Agent, Budget, BudgetError, Chain, Endpoint, MapReduce, MoA, ModelError, at_least

NOW = {"Retry-After": "0"}


@pytest.fixture(params=BACKENDS)
def agent(request, server):
    return Agent("a", "Be brief.", temperature=0.5, **server.model(request.param))


def streamed(agent):
    async def collect():
        return [event.data async for event in agent.stream("q", raises=False) if event.type == "text"]

    return asyncio.run(collect()), agentlab.last_result()


@pytest.fixture(params=["whole", "streamed"])
def ask(request, agent):
    return lambda: agent.run("q", raises=False) if request.param == "whole" else streamed(agent)[1]


def test_a_reply_with_usage_and_cost(server, agent, ask):
    result = ask()
    (seen,) = server.requests
    assert (result.output, seen.system, seen.body["temperature"]) == ("echo q", "Be brief.", 0.5)
    assert KEY in str(seen.headers)
    assert (result.usage.tokens_in, result.usage.tokens_out, result.usage.calls) == (11, 7, 1)
    if isinstance(agent.model, Endpoint):
        assert result.usage.cost is None
        assert result.transcript.cost.isna().all()
    else:
        assert 0 < result.usage.cost == result.transcript.cost[0] < 0.001


def test_tokens_stream_without_the_thinking(server, agent):
    server.play("<think> let me see </think> one two three")
    pieces, result = streamed(agent)
    assert (pieces, result.output) == (["one", " two", " three"], "one two three")


def test_passing_faults_are_retried_in_one_layer(server, ask):
    server.play(Answer("busy", status=429, headers=NOW), Answer("oops", status=500, headers=NOW), "fine")
    result = ask()
    assert (result.output, len(server.requests), list(result.transcript.attempts)) == ("fine", 3, [3])
    assert list(result.attempts.http_status) == [429, 500, 200]


@pytest.mark.parametrize("fault", [Answer(fault="drop"), Answer(fault="garbage"), Answer(None), Answer(" ")])
def test_no_reply_is_retried_and_then_a_failure(server, ask, fault):
    server.play(fault)
    with agentlab.configure(retries=1):
        result = ask()
    assert isinstance(result.error, ModelError)
    assert len(result.attempts) == 2 <= len(server.requests)


def test_a_stream_that_breaks_midway_is_no_answer(server, agent):
    server.play(Answer("half of an", fault="broken stream"), "the whole")
    _, result = streamed(agent)
    assert (result.output, len(result.attempts)) == ("the whole", 2)


def test_retry_after_is_honoured(server, agent):
    server.play(Answer("busy", status=429, headers={"Retry-After": "0.6"}), "fine")
    agent.run("q")
    assert server.requests[1].at - server.requests[0].at >= 0.6


@pytest.mark.parametrize(("status", "fix"), [(401, "API_KEY"), (404, "model name")])
def test_a_wrong_key_or_model_is_not_retried(server, ask, status, fix):
    server.play(Answer("no", status=status))
    error = ask().error
    assert (fix in str(error), error.http_status, len(server.requests)) == (True, status, 1)


def test_a_cut_reply_is_flagged_and_keeps_its_usage(server, ask):
    server.play(Answer("and so", cut=True))
    result = ask()
    assert (result.output, result.truncated, result.usage.tokens_out) == ("and so", ["1"], 7)


def test_a_key_echoed_by_the_server_is_nowhere(server, agent, tmp_path):
    server.play(Answer(f"Bad key {KEY}", status=401), f"Your key is {KEY}")
    with agentlab.configure(cache=tmp_path / "cache.jsonl", runs=tmp_path):
        results = [MoA(proposers=[agent]).run("q", raises=False), agent.run("q")]
    shown = [
        repr(agent),
        repr(agent.model),
        agent._repr_html_(),
        *(path.read_text() for path in tmp_path.iterdir()),
    ]
    for result in results:
        shown += [repr(result), repr(result.error), result._repr_html_(), result.transcript.to_csv()]
        shown += [result.attempts.to_csv()]
    assert "Bad key " in "".join(shown)
    assert KEY not in "".join(shown)


def test_a_key_in_the_instructions_of_a_route_not_taken_is_not_saved(server, tmp_path):
    careless = Agent("careless", f"Sign in with {KEY}.", **server.model())
    router = agentlab.Router({"a": str, "b": careless}, lambda text: "a")
    router.run("q").save(tmp_path / "run.json")
    shown = (tmp_path / "run.json").read_text() + router._repr_html_()
    assert "Sign in with" in shown
    assert KEY not in shown


@pytest.mark.parametrize("backend", ["openai", "anthropic"])
def test_a_missing_key_names_the_variable(server, backend):
    with pytest.raises(ModelError, match=f"{backend.upper()}_API_KEY") as refused:
        Agent("a", **{**server.model(backend), "api_key": None}).run("q")
    assert len(refused.value.result.attempts) == 1


def test_an_unknown_provider_and_a_dead_server_name_the_fix():
    with pytest.raises(ModelError, match="provider first"):
        Agent("a", model="no-such-model").run("q")
    with socket.socket() as unused, agentlab.configure(retries=0):
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="server is running"):
            Agent("a", model=Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}/v1", "m")).run("q")


def test_the_environment_points_a_class_at_one_server(server, monkeypatch):
    for name, value in {"BASE_URL": f"{server.url}/v1/", "MODEL": "shared", "API_KEY": KEY}.items():
        monkeypatch.setenv(f"AGENTLAB_{name}", value)
    assert Agent("a").run("q").transcript.model[0] == server.requests[0].body["model"] == "shared"
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


def test_a_thousand_items_against_a_failing_server(server):
    rng = random.Random(0)
    faults = [
        Answer("", status=429, headers=NOW),
        Answer("", status=500),
        Answer(fault="drop"),
        Answer(fault="garbage"),
    ]
    server.reply = lambda seen: rng.choice(faults) if rng.random() < 0.3 and tries(seen) < 4 else seen.last
    counts = {}

    def tries(seen):
        counts[seen.last] = counts.get(seen.last, 0) + 1
        return counts[seen.last]

    items = [f"item {number}" for number in range(1000)]
    with agentlab.configure(retries=8, max_concurrency=8):
        result = MapReduce(Agent("a", **server.model())).run(items)
    assert result.output == items == list(result.transcript.output)
    assert (server.peak <= 8, len(result.attempts) > 1300) == (True, True)


def test_limits_hold_across_nesting_and_queues_do_not_run_down_timeouts(server):
    server.play(Answer("fine", delay=0.05))
    panel = at_least(3, *[Chain([Agent("a", **server.model())])] * 3, timeout=1.0)
    with agentlab.configure(max_concurrency=2):
        result = MapReduce(panel).run(["q"] * 16)
    assert (server.peak, set(result.transcript.status)) == (2, {"ok"})
    assert result.attempts.queued.max() > 1.0


def test_requests_per_minute(server):
    with agentlab.configure(requests_per_minute=1200):
        starts = sorted(MapReduce(Agent("a", **server.model())).run(["q"] * 5).attempts.start)
    assert min(later - earlier for earlier, later in pairwise(starts)) >= 0.045


def test_an_agents_own_timeout(server):
    server.play(Answer("late", delay=60))
    result = Agent("a", timeout=0.2, **server.model()).run("q", raises=False)
    assert (type(result.error), statuses(result)) == (TimeoutError, [("a", "timeout")])


def test_a_budget_adds_up_over_runs_and_nothing_swallows_it(server):
    agent, budget = Agent("a", **server.model()), Budget(tokens=30)
    agent.run("q", budget=budget)
    with pytest.raises(BudgetError, match="tokens=30") as stopped:
        at_least(1, says("b"), (agent >> agent).recover(str)).run("q", budget=budget)
    assert statuses(stopped.value.result) == [("b", "ok"), ("a", "ok"), ("a", "failed")]
    assert (budget.spent.tokens, len(server.requests)) == (36, 2)


def test_replies_under_way_arrive_before_a_budget_ends_the_run(server):
    server.play(Answer("paid for", delay=0.1))
    with agentlab.configure(budget=Budget(calls=2)):
        result = at_least(2, *[Agent("a", **server.model())] * 3, wait="quorum").run("q", raises=False)
    assert (type(result.error), list(result.transcript.status).count("ok")) == (BudgetError, 2)


def test_a_cost_cap_needs_a_price(server):
    with pytest.raises(BudgetError, match="input_cost_per_token"):
        Agent("a", **server.model()).run("q", budget=Budget(cost=1))
    assert not server.requests
    priced = Agent("a", input_cost_per_token=0.01, output_cost_per_token=0.1, **server.model())
    result = Chain([priced] * 5).run("q", budget=Budget(cost=1), raises=False)
    assert (type(result.error), result.usage.cost) == (BudgetError, pytest.approx(1.62))
    assert "cost_per_token" not in json.dumps(server.requests[0].body)


def test_a_budget_of_seconds_ends_a_run_that_hangs(server):
    server.play(Answer("late", delay=60))
    with pytest.raises(BudgetError, match="seconds"):
        Agent("a", **server.model()).recover(str).run("q", budget=Budget(seconds=0.2))


def test_a_placeholder_key_changes_no_prompt_and_no_answer(server):
    agent = Agent("a", model=Endpoint(f"{server.url}/v1", "m", api_key="anything"))
    assert agent.run({"anything": 1}).output == 'echo {"anything": 1}'


def test_a_member_that_queues_behind_itself_is_not_charged_but_can_still_time_out(server):
    agent = Agent("a", **server.model())
    pattern = at_least(1, agentlab.parallel(*[agent] * 12), timeout=1)
    with agentlab.configure(max_concurrency=1):
        server.play(Answer("fine", delay=0.1))
        assert pattern.run("q").ok
        server.play(Answer("late", delay=600))
        assert set(pattern.run("q", raises=False).transcript.status) == {"timeout"}
