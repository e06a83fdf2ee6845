"""Assigning a setting of a built-in step works, or is refused. It is never ignored."""

import inspect

import pytest
from helpers import says

import agentlab
from agentlab import Agent, Consensus, Debate, Endpoint, MoA, Router, Scripted, Supervisor, faulty
from agentlab.core.adjusting import arguments_of


def test_an_option_reaches_the_server(server):
    agent = Agent("a", model=Endpoint(server.url, "m"), seed=1)
    agent.temperature, agent.seed = 0.25, 2
    agent.run("x")
    assert (server.requests[0].body["temperature"], server.requests[0].body["seed"]) == (0.25, 2)
    assert agent.temperature == 0.25


def test_an_output_type_takes_effect():
    agent = says("a", "[1, 2]")
    agent.output_type = list[int]
    assert agent.run("x").output == [1, 2]
    agent.output_type = None
    assert agent.run("x").output == "[1, 2]"


def test_the_settings_of_patterns_take_effect():
    a, b, broken = says("a", "A"), says("b", "B"), says("broken", ValueError())
    router = Router([a, b], model=Scripted("a"))
    router.model = Scripted("b")
    assert router.run("x").output == "B"
    boss = Supervisor(workers=[a], model=Scripted('{"answer": "old"}'))
    boss.model = Scripted('{"answer": "new"}')
    assert boss.run("x").output == "new"
    for panel in (Consensus([a, broken]), MoA(proposers=[a, broken]), agentlab.at_least(1, a, broken)):
        setattr(panel, "needed" if panel.name == "at_least" else "min_success", 2)
        assert not panel.run("x", raises=False).ok
    vote = Consensus([a])
    vote.experts = [b]
    assert vote.run("x").output == "B"
    debate = faulty(Debate([a], b, rounds=3))
    debate.rounds = 1
    assert len(debate.run("x").transcript) == 2


def test_a_bad_value_or_name_is_refused_and_changes_nothing():
    agent = says("a", "A")
    with pytest.raises(ValueError, match="max_turns"):
        agent.max_turns = 0
    with pytest.raises(AttributeError, match="Did you mean 'instructions'"):
        agent.instruction = "Be brief."
    with pytest.raises(AttributeError, match="To change a member"):
        (agent >> agent).temperature = 0
    assert (agent.max_turns, agent.run("x").output) == (10, "A")


def test_a_subclass_keeps_attributes_of_its_own():
    class Counting(Agent):
        def __init__(self):
            super().__init__("a", model=Scripted("1"))
            self.count = 0
            self.output_type = int

    agent = Counting().replace("a", instructions="Count.")
    assert (type(agent), agent.count, agent.run("x").output) == (Counting, 0, 1)


def test_every_built_in_step_can_be_built_again_from_what_it_keeps():
    a = says("a", "A")
    steps = [
        a, a >> a, a.fallback(a), agentlab.Human(), agentlab.Tool(lambda: 1), Router([a]), Supervisor(workers=[a]),
        Consensus([a]), Debate([a], a), agentlab.Cascade([a], bool), agentlab.Refine(a, a), agentlab.MapReduce(a),
        agentlab.race(a), agentlab.parallel(a), agentlab.branch(bool, a, a), agentlab.loop(a, bool),
    ]  # fmt: skip
    for step in steps:
        wanted = set(inspect.signature(type(step)).parameters) - {"model_options", "system_message"}
        assert set(arguments_of(step)) == wanted, step
