import os
import signal
import threading

import pandas
import pytest
from loopback import KEY, Answer

import agentlab
from agentlab import Agent, Budget, Consensus, Router, configure, evaluate, evaluate_routing
from agentlab.lab.workers import run_jobs

pytestmark = pytest.mark.server

distributed = pytest.importorskip("distributed")

NUMBERS = pandas.DataFrame({"input": [str(n) for n in range(24)], "expected": [n * 2 for n in range(24)]})


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, silence_logs=50) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def double(seen):
    """The agent told "sloppy" is wrong on every third number, and all refuse 7."""
    number = int(seen.last)
    return (
        Answer("no", status=400)
        if number == 7
        else str(number * 2 + (seen.system == "sloppy" and not number % 3))
    )


def patterns():
    sloppy, careful = Agent("sloppy", "sloppy"), Agent("careful", "careful")
    return {"alone": sloppy >> (lambda text: int(text)), "vote": Consensus([sloppy, careful, careful])}


def untimed(evaluation):
    return evaluation.rows.drop(columns="seconds")


def test_workers_get_lambdas_and_settings_and_share_the_cache(client, server, tmp_path):
    server.reply = double
    configure(**server.model(), temperature=0.25, input_cost_per_token=1, output_cost_per_token=1)
    here = evaluate(patterns(), NUMBERS)
    assert here.summary.score.tolist() == [15 / 24, 23 / 24]
    configure(cache=tmp_path / "replies.jsonl")
    there = evaluate(patterns(), NUMBERS, executor=client.get_executor())
    pandas.testing.assert_frame_equal(untimed(here), untimed(there))
    assert {seen.body["temperature"] for seen in server.requests} == {0.25}
    assert there.result("vote", 3).votes == {"6": 2, "7": 1}
    before = len(server.requests)
    pandas.testing.assert_frame_equal(untimed(here), untimed(evaluate(patterns(), NUMBERS)))
    assert {seen.last for seen in server.requests[before:]} == {"7"}  # failures are tried again


def test_jobs_run_elsewhere_in_order_and_are_never_taken_for_repeats(client):
    done = list(run_jobs(lambda n: (n, os.getpid(), os.urandom(8)), [3, 1, 1, 2], client.get_executor()))
    numbers, pids, draws = zip(*done, strict=True)
    assert numbers == (3, 1, 1, 2)
    assert os.getpid() not in pids
    assert len(set(draws)) == 4
    with pytest.raises(ZeroDivisionError):
        list(run_jobs(lambda n: 1 / n, [1, 0], client.get_executor()))
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to another process"):
        list(run_jobs(lambda n: lock, [1], client.get_executor()))


def test_a_budget_holds_across_workers(client, server):
    server.reply, budget = double, Budget(calls=5)
    configure(**server.model(), budget=budget)
    with pytest.raises(agentlab.BudgetError):
        evaluate({"a": Agent("a")}, NUMBERS, executor=client.get_executor())
    assert budget.spent.calls == len(server.requests) == 5
    assert agentlab.last_evaluation().summary.rows["a"] >= 3


def test_a_worker_hides_a_key_that_the_server_echoes(client, server):
    secret = f"{KEY}-of-one-agent"[::-1]
    server.reply = lambda seen: Answer(f"bad key {secret}", status=400)
    agent = Agent("a", model=agentlab.Endpoint(f"{server.url}/v1", "m", secret))
    (error,) = evaluate({"a": agent}, NUMBERS[:1], executor=client.get_executor()).rows.error
    assert "bad key [redacted]" in error


def test_an_output_that_cannot_travel_arrives_as_its_record(client):
    found = evaluate({"a": lambda text: threading.Lock()}, NUMBERS[:1], executor=client.get_executor())
    assert "lock" in found.rows.output[0]


def test_the_routing_report_runs_on_workers(client):
    router = Router({"even": str, "odd": str}, classifier=lambda text: "odd" if int(text) % 2 else "even")
    report = evaluate_routing(router, NUMBERS.assign(expected="odd"), executor=client.get_executor())
    assert report.confusion.loc["odd"].tolist() == [12, 12]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_results_are_the_same_when_a_worker_is_killed_midway(client, server, tmp_path):
    server.reply, marker = double, tmp_path / "killed"
    configure(**server.model())
    here, caller = evaluate(patterns(), NUMBERS), os.getpid()

    def die_once(text):
        if text == "13" and os.getpid() != caller and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return text

    risky = {**patterns(), "alone": die_once >> patterns()["alone"]}
    there = evaluate(risky, NUMBERS, executor=client.get_executor())
    assert marker.exists()
    pandas.testing.assert_frame_equal(untimed(here), untimed(there))


def lose_after_fetching(monkeypatch, times):
    """What the client sees when a worker dies just after it has handed over a result."""
    fetch, lost = distributed.Future._result, []

    async def fetch_and_lose(future, **options):
        value = await fetch(future, **options)
        if len(lost) < times:
            lost.append(future.key)
            future._state.lose()
        return value

    monkeypatch.setattr(distributed.Future, "_result", fetch_and_lose)
    return lost


def test_a_job_runs_again_when_its_worker_is_lost_just_after_it_answered(client, monkeypatch):
    lost = lose_after_fetching(monkeypatch, times=1)
    assert list(run_jobs(lambda n: n * 2, range(6), client.get_executor())) == [0, 2, 4, 6, 8, 10]
    assert len(lost) == 1


def test_a_job_is_sent_twice_at_most(client, monkeypatch):
    lost = lose_after_fetching(monkeypatch, times=10)
    with pytest.raises(ValueError, match="unpack"):
        list(run_jobs(lambda n: n * 2, [1], client.get_executor()))
    assert len(lost) == 2


def test_a_job_that_raises_is_not_sent_again(client, tmp_path):
    def refuse(path):
        with path.open("a") as log:
            log.write("ran")
        raise ValueError("refused")

    with pytest.raises(ValueError, match="refused"):
        list(run_jobs(refuse, [tmp_path / "log"], client.get_executor()))
    assert (tmp_path / "log").read_text() == "ran"
