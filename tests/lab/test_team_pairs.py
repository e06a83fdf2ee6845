"""find_team with a cheap and a strong agent."""

import pickle
import random
from collections import Counter

import pandas
import pytest
from helpers import says

import agentlab
from agentlab import Agent, Budget, BudgetError, Router, ToolCall, evaluate, find_team

COST = {"small": 1, "large": 20}
TWICE = "agree(small, small) else large"


def questions(rows, start=0):
    """A third is about law, which the small model does not know."""
    topics = ["a tort claim", "the weather", "a recipe"]
    texts = [f"Question {n} is about {topics[n % 3]}" for n in range(start, start + rows)]
    return pandas.DataFrame({"input": texts, "expected": "yes"}, index=[f"q{n}" for n in range(rows)])


def models(server):
    """The small one guesses anew each time that it does not know."""
    luck = random.Random(0)

    def reply(seen):
        return f"guess {luck.random()}" if seen.system == "small" and "tort" in seen.last else "yes"

    server.reply = reply
    return [Agent(name, name, **server.model()) for name in COST]


def asked(server):
    return Counter(seen.system for seen in server.requests)


def test_a_router_is_learned_from_the_rows_and_works_on_new_ones(server):
    found = find_team(models(server), questions(60), cost=COST)
    assert asked(server) == {"small": 120, "large": 60}
    best = found.best()
    assert isinstance(best, Router)
    assert found.cheapest().name == best.name
    promised = found.teams.loc[best.name]
    assert (promised.kind, promised.held_out, promised.escalated) == ("router", 1, 20)
    assert promised.cost == pytest.approx((40 + 20 * 20) / 60)
    assert f"{best.name}, with 37% of its cost" in repr(found)
    server.requests.clear()
    assert (
        evaluate({"it": pickle.loads(pickle.dumps(best))}, questions(30, start=60)).summary.score["it"] == 1
    )
    assert asked(server) == {"small": 20, "large": 10}
    assert "routers" in [text.get_text() for text in found.plot().get_legend().get_texts()]


def test_two_samples_that_disagree_go_to_the_strong_agent(server):
    found = find_team(models(server)[::-1], questions(12), cost=COST)
    promised = found.teams.loc[TWICE]
    assert (promised.score, promised.escalated, promised.cost) == (1, 4, pytest.approx(2 + 20 / 3))
    assert "A router needs 10 picking rows" in repr(found)
    server.requests.clear()
    assert found.best().name == TWICE
    assert evaluate({"it": found.best()}, questions(12)).summary.score["it"] == 1
    assert asked(server) == {"small": 24, "large": 4}


@pytest.mark.parametrize("evaluated_before", [False, True])
def test_a_cache_gives_two_samples_and_not_one_twice(server, tmp_path, evaluated_before):
    agents = models(server)
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        if evaluated_before:
            evaluate({"small": agents[0]}, questions(6))
        first = find_team(agents, questions(6), cost=COST)
    with agentlab.configure(cache=tmp_path / "cache.jsonl", cache_mode="replay"):
        assert find_team(agents, questions(6), cost=COST).teams.equals(first.teams)
    assert first.teams.escalated[TWICE] == 2
    assert asked(server) == {"small": 12, "large": 6}


@pytest.mark.parametrize("calls", [5, 15])
def test_a_search_goes_on_after_a_spent_budget(server, tmp_path, calls):
    agents = models(server)
    with pytest.raises(BudgetError, match="give find_team that evaluation"):
        find_team(agents, questions(6), cost=COST, budget=Budget(calls=calls))
    agentlab.last_evaluation().save(tmp_path / "search.json")
    found = find_team(agents, agentlab.load(tmp_path / "search.json"), cost=COST)
    assert found.teams.escalated[TWICE] == 2
    assert asked(server) == {"small": 12, "large": 6}
    with pytest.raises(ValueError, match="draw their own"):
        find_team(agents, evaluate({"small": agents[0]}, questions(2)))


def guesser(name, skill):
    return says(
        name,
        lambda messages: "yes" if random.Random(name + messages[-1]["content"]).random() < skill else "no",
    )


def test_every_router_does_what_the_table_says_and_none_knows_its_rows():
    agents, data = [guesser("small", 0.5), guesser("large", 0.5)], questions(120)
    found = find_team(agents, data, cost=COST)
    routers = found.teams[found.teams.kind == "router"]
    real = evaluate(
        {name: found._teams[name].as_pattern(found._agents, None) for name in routers.index}, data
    )
    assert real.summary.score.tolist() == pytest.approx(routers.score.tolist())
    assert len(routers) >= 9
    assert routers.picking.max() < 0.66  # one that remembered its rows would reach 0.75
    assert found.winner is None
    assert "never disagreed" in repr(found)


def test_the_held_out_rows_teach_the_router_nothing():
    agents, data = [guesser("small", 0.5), guesser("large", 0.8)], questions(60)
    found = find_team(agents, data)
    other = find_team(agents, data.assign(expected=found.held_out.map({True: "no", False: "yes"})))
    assert other.teams[["picking", "escalated"]].equals(found.teams[["picking", "escalated"]])
    assert not other.teams.held_out.equals(found.teams.held_out)


def test_among_more_agents_the_pair_is_named():
    agents = [guesser(name, 0.6) for name in ("large", "medium", "small")]
    assert "router" not in set(find_team(agents, questions(30)).teams.kind)
    teams = find_team(agents, questions(30), pair=(agents[2], "large")).teams
    assert {TWICE, "route(small, or large for 40%)"} <= set(teams.index)


def test_an_agent_that_acts_is_not_sampled_twice():
    done = []

    def send() -> str:
        """Send it."""
        done.append(1)
        return "sent"

    small = says("small", lambda messages: ToolCall("send") if len(messages) == 2 else "yes", tools=[send])
    found = find_team([small, says("large", "yes")], questions(4), cost=COST)
    assert len(done) == 4
    assert TWICE not in found.teams.index
    assert "does an action" in repr(found)
