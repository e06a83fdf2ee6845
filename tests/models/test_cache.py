import asyncio
import itertools
import json
import subprocess
import sys

import pandas as pd
import pytest
from helpers import after, python, says, statuses, until
from loopback import Answer

import agentlab
from agentlab import (
    Agent,
    Budget,
    CacheMissError,
    FormatError,
    MapReduce,
    ModelError,
    at_least,
    parallel,
    race,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, server):
    numbers = itertools.count()
    server.reply = lambda seen: f"{seen.last} #{next(numbers)}"
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        yield tmp_path / "cache.jsonl"


@pytest.fixture
def agent(server):
    return Agent("a", "Be brief.", **server.model())


def test_a_hit_keeps_its_figures_and_spends_nothing(server):
    agent = Agent("a", **server.model("openai"))
    first, again = agent.run("q"), agent.run("q", budget=Budget(calls=0))
    assert (again.output, again.usage.calls, len(server.requests)) == (first.output, 0, 1)
    kept = ["tokens_in", "tokens_out", "cost", "model"]
    assert again.transcript[kept].equals(first.transcript[kept])
    assert 0 < again.transcript.seconds[0] == pytest.approx(first.attempts.seconds[0], abs=1e-3)
    assert (first.transcript.cached[0], again.transcript.cached[0]) == (False, True)


def test_what_changes_a_reply_misses_and_a_new_key_does_not(server, agent):
    agent.run("q")
    Agent("renamed", "Be brief.", api_key="sk-another-key-1234", **server.model()).run("q")
    assert len(server.requests) == 1
    for changed in ({"instructions": "Be long."}, {"temperature": 1}, {"tools": [len]}):
        Agent("a", **{"instructions": "Be brief.", **changed}, **server.model()).run("q")
    assert len(server.requests) == 4


def test_each_sample_keeps_its_own_reply_whichever_arrives_first(server, agent):
    delays = [0.08, 0.06, 0.04, 0.02, 0]

    def waiting(position):
        async def wait(text):
            await asyncio.sleep(delays[position])
            return text

        return wait

    panel = at_least(5, *[waiting(position) >> agent for position in range(5)])
    first = panel.run("q").output.succeeded
    delays.reverse()
    assert (panel.run("q").output.succeeded, len(set(first)), len(server.requests)) == (first, 5, 5)


def test_tried_rows_hit_in_the_full_table_and_in_a_longer_pipeline(server, agent):
    table = pd.DataFrame({"text": [f"row {number}" for number in range(30)]})
    rate = MapReduce(at_least(2, agent, agent) >> str, map_fn="{text}")
    tried = rate.run(table.sample(10, random_state=1)).output
    assert (rate >> (lambda outputs: outputs)).run(table).output[tried.index].equals(tried)
    assert len(server.requests) == 60


def test_after_a_failure_only_the_missing_calls_are_made(server, agent):
    server.play("one", Answer("no", status=400), "three", "two")
    panel = at_least(3, agent, agent, agent)
    with agentlab.configure(max_concurrency=1):
        assert not panel.run("q", raises=False).ok
        with agentlab.configure(cache_mode="replay"):
            assert [status for _, status in statuses(panel.run("q", raises=False))] == ["ok", "failed", "ok"]
        assert (panel.run("q").output.succeeded, len(server.requests)) == (["one", "two", "three"], 4)


@pytest.mark.parametrize("mode", ["auto", "replay"])
@pytest.mark.parametrize(
    "build",
    [
        race,
        lambda *steps: at_least(1, *steps, timeout=0.5),
        lambda *steps: at_least(1, *steps, wait="quorum"),
    ],
)
def test_a_replay_repeats_what_timing_chose(server, build, mode):
    server.reply = lambda seen: Answer(seen.system, delay=60 if seen.system == "slow" else 0.1)
    pattern = build(*[Agent(name, name, **server.model()) for name in ("slow", "quick")])
    first = pattern.run("q")
    server.reply = lambda seen: seen.system
    with agentlab.configure(cache_mode=mode):
        again = pattern.run("q")
    assert (str(again), statuses(again), len(server.requests)) == (str(first), statuses(first), 2)


def test_a_member_that_timed_out_is_asked_again_when_it_is_needed(server, agent):
    server.play(Answer("late", delay=60), "in time")
    panel = at_least(1, agent, timeout=0.3)
    assert not panel.run("q", raises=False).ok
    assert panel.run("q").output.succeeded == ["in time"]


def test_a_replay_miss_says_what_differed_and_no_quorum_hides_it(server, agent, monkeypatch):
    agent.run("q")
    monkeypatch.setenv("AGENTLAB_CACHE_MODE", "replay")
    with pytest.raises(CacheMissError, match=r"system.*recorded 'Be brief.', now 'Be bold.'"):
        at_least(1, says("b"), Agent("a", "Be bold.", **server.model())).run("q")


def test_refresh_replaces_and_only_the_last_file_is_written(cache, agent, tmp_path):
    old = agent.run("q").output
    recorded = cache.read_bytes()
    with agentlab.configure(cache=[cache, tmp_path / "mine.jsonl"]):
        assert agent.run("q").output == old
        with agentlab.configure(cache_mode="refresh"):
            new = agent.run("q").output
        assert agent.run("q").output == new != old
    assert cache.read_bytes() == recorded


@pytest.mark.server
def test_a_replay_loads_no_client(server, cache):
    Agent("a", **server.model("openai")).run("q")
    done = python(f"""
        import sys, agentlab
        agentlab.configure(cache={str(cache)!r}, cache_mode="replay")
        print(agentlab.Agent("a", **{server.model("openai")!r}).run("q"), "litellm" in sys.modules)
    """)
    assert done.stdout == "q #0 False\n"


def worker(server, cache, prefix):
    code = f"""
import agentlab
agentlab.configure(cache={str(cache)!r}, max_concurrency=4)
agent = agentlab.Agent("a", model=agentlab.Endpoint({server.url + "/v1"!r}, "m"))
agentlab.MapReduce(agent).run([f"{prefix} {{n}}" for n in range(100)])
"""
    return subprocess.Popen([sys.executable, "-c", code])


def test_a_kill_repeats_at_most_the_calls_in_flight(server, cache):
    server.reply = lambda seen: Answer("fine", delay=0.01 if len(server.requests) < 50 else 60)
    killed = worker(server, cache, "item")
    until(lambda: len(server.requests) >= 50)
    killed.kill()
    killed.wait()
    server.play("fine")
    assert worker(server, cache, "item").wait() == 0
    assert 100 < len(server.requests) <= 104


def test_two_processes_share_one_file(server, cache):
    for _ in range(2):
        assert [each.wait() for each in [worker(server, cache, prefix) for prefix in "ab"]] == [0, 0]
    assert (
        len(server.requests) == len([json.loads(line) for line in cache.read_text().splitlines()[1:]]) == 200
    )


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data + b"\n\n",
        lambda data: data + data.splitlines()[-1][:60],
    ],
    ids=["windows", "no last newline", "blank lines", "killed in mid-write"],
)
def test_a_file_as_it_really_gets_saved(server, cache, agent, resave):
    first = agent.run("é \u2028 q").output
    cache.write_bytes(resave(cache.read_bytes()))
    second = agent.run("other").output
    with agentlab.configure(cache=cache.rename(cache.with_name("moved.jsonl")), cache_mode="replay"):
        assert [agent.run(text).output for text in ("é \u2028 q", "other")] == [first, second]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer agentlab"),
        (lambda text: text.replace('"sample"', '"sam'), "line 2"),
        (lambda text: text + "<<<<<<< HEAD\n", "merge conflict"),
        (lambda text: "my notes", "no agentlab-cache file"),
    ],
)
def test_a_damaged_file_names_the_cause_and_is_left_alone(cache, agent, damage, cause):
    agent.run("q")
    cache.write_text(damaged := damage(cache.read_text()))
    with pytest.raises(FormatError, match=cause):
        agent.recover(str).run("other")
    assert cache.read_text() == damaged


def test_an_empty_reply_is_not_replayed_as_a_success(server, agent):
    server.play("", "fine")
    with agentlab.configure(retries=0), pytest.raises(ModelError, match="empty"):
        agent.run("q")
    assert agent.run("q").output == "fine"


def test_rows_keep_their_replies_when_they_move(server, agent):
    rows = ["x", "y", "x"]
    pipeline = (lambda path: rows) >> MapReduce(agent)
    first = pipeline.run("data.csv").output
    rows.insert(0, "new")
    assert (pipeline.run("data.csv").output[1:], len(set(first)), len(server.requests)) == (first, 3, 4)


def test_a_borrowed_sample_is_never_counted_twice_and_a_refreshed_one_wins(agent):
    old = agent.run("q").output
    assert (agent >> str).run("q").output == old
    assert len(set(at_least(2, agent, agent).run("q").output.succeeded)) == 2
    with agentlab.configure(cache_mode="refresh"):
        new = agent.run("q").output
    assert (agent >> str.strip).run("q").output == new


def test_a_member_that_sits_out_stops_no_enclosing_timeout(server, agent):
    server.play(Answer("late", delay=60))
    delays = [0.1]

    async def lookup(_):
        await asyncio.sleep(delays[0])
        return "found"

    panel = at_least(1, race(lookup, agent), says("other"), timeout=1)
    panel.run("q")
    delays[0] = 1000
    assert panel.start("q").result(timeout=30).output.succeeded == ["other says"]


def test_failures_replay_as_they_were(server, agent):
    server.reply = lambda seen: Answer("no", status=404, delay=60 if seen.last == "q" else 0)
    pattern = parallel(agent, after(0.1, "other") >> agent).recover(lambda e: e.http_status)
    assert pattern.run("q").output == 404
    with agentlab.configure(cache_mode="replay"):
        assert pattern.run("q").output == 404
