"""A recorded search for a culprit can be played back, as in CI or a lesson."""

import pandas
import pytest

import agentlab
from agentlab import Agent, Endpoint, Router, evaluate


@pytest.mark.parametrize("mode", ["replay", "reuse"])
def test_a_search_is_played_back_trial_by_trial_and_asks_no_model(server, tmp_path, mode):
    model = Endpoint(f"{server.url}/v1", "m")
    desk = Router([Agent(name, name, model=model) for name in "ab"], classifier=lambda _: "a")
    table = pandas.DataFrame({"input": ["one", "two"], "expected": "right"})

    def search():
        found = evaluate({"desk": desk}, table).blame("desk", tries=3)
        return [found.row(label).rows.to_dict() for label in table.index], list(found.rows.agent)

    server.reply = lambda seen: "right" if seen.system == "b" else "wrong"
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        recorded = search()
        server.requests.clear()
        with agentlab.configure(cache_mode=mode):
            assert search() == recorded

    assert recorded[1] == ["Router", "Router"]
    assert server.requests == []


def test_a_search_that_was_not_recorded_does_not_take_the_run_s_own_reply_for_a_new_one(server, tmp_path):
    agent = Agent("solver", model=Endpoint(f"{server.url}/v1", "m"))
    server.play("wrong")
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        result = agent.run("?")
        with agentlab.configure(cache_mode="replay"), pytest.raises(agentlab.CacheMissError):
            agent.blame(result, "right")
