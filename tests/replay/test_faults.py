import multiprocessing
import pickle
import random
from concurrent.futures import ProcessPoolExecutor

import pytest
from helpers import parrot, says, statuses, taken

import agentlab
from agentlab import (
    Agent,
    Chain,
    MoA,
    ModelError,
    Outage,
    Session,
    ToolCall,
    at_least,
    configure,
    faulty,
    simulate,
)


def outcomes(step, calls=40):
    return [step.run("x", raises=False).ok for _ in range(calls)]


def test_an_error_is_the_agents_own_row_and_says_injected(tmp_path):
    asked = []
    result = faulty(says("a", asked.append), error_rate=1).run("x", raises=False)
    (row,) = result.transcript.itertuples()
    assert (row.agent, row.kind, row.status, row.model) == ("a", "agent", "failed", "scripted")
    assert "injected error" in row.error
    assert isinstance(result.error, ModelError)
    assert not asked
    result.save(tmp_path / "run.json")
    assert agentlab.load(tmp_path / "run.json").record.marks.injected == "error"


def test_a_call_without_a_fault_is_not_marked():
    result = faulty(says("a"), error_rate=0).run("x")
    assert result.output == "a says"
    assert result.record.marks.injected is None


def test_it_is_the_same_node_and_shape_as_the_step():
    a, b = says("a", description="About a."), says("b")
    assert list(Chain([a, faulty(a)]).run("x").graph) == ["a"]
    assert faulty(a).description == "About a."
    assert list(faulty(Chain([a, b])).graph.edges) == [("a", "b")]
    assert taken(faulty(Chain([a, faulty(b)])).run("x")) == {("a", "b")}
    assert faulty(a, name="flaky").run("x").transcript.agent.tolist() == ["flaky"]


def test_an_agent_reads_its_input_as_before():
    def prompts(wrap):
        merged = MoA(proposers=[says("a"), says("b")], aggregator=wrap(parrot("editor"))).run("Why?")
        return merged.output, Session([wrap(parrot("p"))]).broadcast("Hello").output

    assert prompts(faulty) == prompts(lambda step: step)


def test_a_seed_repeats_the_sequence_and_each_call_advances_it():
    def flaky(name, seed):
        return faulty(says(name), error_rate=0.5, seed=seed)

    state = random.getstate()
    first = outcomes(flaky("a", 1))
    assert set(first) == {True, False}
    assert outcomes(flaky("a", 1)) == first
    assert outcomes(flaky("a", 2)) != first
    assert outcomes(flaky("b", 1)) != first
    assert random.getstate() == state


def test_a_hang_ends_at_the_quorums_timeout():
    result = at_least(1, faulty(says("a"), hang_rate=1), timeout=0.02).run("x", raises=False)
    assert statuses(result) == [("a", "timeout")]
    assert "injected hang" in result.transcript.error[0]
    assert "injected hang" in str(result.error)


def test_an_agents_own_timeout_ends_a_hang():
    trial = simulate(faulty(says("a", timeout=7), hang_rate=1), "x", trials=1).trial(0)
    assert statuses(trial) == [("a", "timeout")]
    assert trial.seconds == 7


def test_handoffs_lead_to_and_through_a_faulty_agent():
    middle = faulty(says("b", ToolCall("transfer_to_c"), handoffs=[says("c")]), latency=0.001)
    result = says("a", ToolCall("transfer_to_b"), handoffs=[middle]).run("x")
    assert (result.output, result.responder) == ("c says", "c")
    assert taken(result) == {("a", "b"), ("b", "c")}


def test_a_faulty_tool_keeps_its_parameters():
    def add(a: int, b: int) -> int:
        return a + b

    def tool_row(rate):
        agent = says("a", ToolCall("add", {"a": 1, "b": 2}), "done", tools=[faulty(add, error_rate=rate)])
        return agent.run("x").transcript.iloc[1]

    assert (tool_row(0).kind, tool_row(0).output) == ("tool", "3")
    assert "injected" in tool_row(1).error


def test_latency_is_seconds_or_drawn_and_adds_up():
    step = faulty(faulty(says("a"), latency=2), latency=lambda rng: rng.choice([1, 5]))
    simulation = simulate(step, "x", trials=30)
    assert set(simulation.trials.seconds) == {3, 7}
    assert simulation.trial(0).record.marks.injected == "latency"


def test_a_replayed_call_keeps_the_injected_latency(server, tmp_path):
    agent = Agent("a", **server.model())
    with configure(cache=tmp_path / "cache.jsonl"):
        agent.run("x")
        plain, slow = agent.run("x"), faulty(agent, latency=0.01).run("x")
    assert slow.transcript.cached.all()
    assert slow.seconds == pytest.approx(plain.seconds + 0.01)


@pytest.mark.parametrize("own_seed", [None, 3])
def test_steps_that_share_an_outage_go_down_together(own_seed):
    def runs():
        down = Outage(0.5, seed=own_seed)
        members = [faulty(says(name), outage=down, seed=None if own_seed else 1) for name in "abc"]
        team = at_least(1, *members, says("elsewhere"))
        return [len(team.run("x").output.succeeded) for _ in range(30)]

    first = runs()
    assert set(first) == {1, 4}
    assert runs() == first
    assert "injected outage" in str(faulty(str, outage=Outage(1)).run("x", raises=False).error)


def test_it_can_be_pickled():
    step = faulty(says("a"), error_rate=0.5, seed=0)
    assert outcomes(pickle.loads(pickle.dumps(step))) == outcomes(step)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"error_rate": 20}, "0.2 for 20%"),
        ({"hang_rate": float("nan")}, "hang_rate"),
        ({"error_rate": 0.7, "hang_rate": 0.7}, "sum"),
        ({"latency": -1}, "latency"),
        ({"latency": (1, 2)}, "rng.uniform"),
        ({"outage": 0.1}, r"Outage\(0.1\)"),
        ({"seed": 0.5}, "seed"),
    ],
)
def test_bad_settings_fail_at_once(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        faulty(str, **options)


@pytest.mark.parametrize("latency", [lambda: 1, lambda rng: None])
def test_a_broken_latency_function_is_no_members_failure(latency):
    with pytest.raises(ValueError, match="latency function of a"):
        simulate(at_least(1, faulty(says("a"), latency=latency), says("b")), "x")


def failed_rows(step, **options):
    rows = [{"input": "x", "expected": "x"}] * 40
    return agentlab.evaluate({"it": step}, rows, **options).rows.status.eq("failed").tolist()


@pytest.mark.parametrize("seed", [None, 1])
def test_each_row_of_an_evaluation_draws_its_own_outage(seed):
    down = Outage(0.5, seed)
    assert 2 < sum(failed_rows(at_least(1, *(faulty(says(name), outage=down) for name in "ab")))) < 38


@pytest.mark.server
def test_an_evaluations_faults_follow_the_seed_on_workers_too():
    flaky = faulty(str.strip, error_rate=0.5, seed=1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert failed_rows(flaky, executor=pool) == failed_rows(flaky)
    unseeded = faulty(str.strip, error_rate=0.5)
    assert failed_rows(unseeded) != failed_rows(unseeded)


def test_a_router_reads_the_description_given_to_faulty():
    seen = []
    route = faulty(Agent("a", "Old."), error_rate=1, description="New.")
    chooser = agentlab.Scripted(lambda messages: seen.append(str(messages)) or "a")
    agentlab.Router([route, says("b")], model=chooser).run("x", raises=False)
    assert "New." in seen[0]


def test_an_agent_struck_in_a_session_records_the_message_as_a_healthy_one_does():
    down = faulty(Agent("down", model=agentlab.Scripted("b")), error_rate=1)
    turn = Session([Agent("up", model=agentlab.Scripted("a")), down]).broadcast("Hello?")
    assert list(turn.transcript.input) == ["Hello?", "Hello?"]
