import itertools
import math
import random

import pandas
import pytest
from helpers import after, boom, hang, says
from loopback import Answer

import agentlab
from agentlab import Agent, Chain, Layer, MapReduce, MoA, QuorumError, at_least, faulty, simulate, what_if


def record(step, input="x"):
    """A record with exact times, which a real run would have to wait for."""
    return simulate(step, input, trials=1).trial(0)


def verdict(result, **settings):
    (row,) = what_if(result, **settings).itertuples()
    return row.held, row.achieved, None if math.isnan(row.seconds) else row.seconds


MEMBERS = [after(1, "a"), faulty(boom, latency=2), after(4, "b"), after(25, "c", "late")]


def test_without_a_change_it_gives_the_record():
    for wait, needed in itertools.product(("all", "quorum"), (1, 2, 3)):
        result = at_least(needed, after(0, "a"), boom, hang, timeout=0.02, wait=wait).run("x", raises=False)
        pandas.testing.assert_frame_equal(what_if(result)[result.quorums.columns], result.quorums)


def test_whatever_it_claims_is_what_a_new_run_gives():
    rules = list(itertools.product((1, 2, 3, 4), (0.5, 3, 4, 10, None), ("all", "quorum")))
    runs = {rule: record(at_least(rule[0], *MEMBERS, timeout=rule[1], wait=rule[2])) for rule in rules}
    for old in [(1, None, "all"), (3, 10, "all"), (1, 10, "quorum"), (4, 3, "quorum")]:
        for (needed, timeout, wait), run in runs.items():
            held, achieved, seconds = verdict(runs[old], min_success=needed, timeout=timeout, wait=wait)
            tally = run.record.tally
            assert held in (tally.held, "unknown")
            assert seconds is None or (seconds, achieved) == (run.seconds, tally.achieved)
            assert seconds is not None or old != (1, None, "all")  # that record heard everybody


def nested_quorums(seed, **rule):
    """Quorums inside quorums, chains and fallbacks. Each has a name of its own, and `rule` overrides its settings."""
    rng, names = random.Random(seed), (f"q{number}" for number in itertools.count())

    def member(depth):
        roll, seconds = rng.random(), rng.uniform(0.1, 5)
        if depth and roll < 0.4:
            return quorum(depth - 1)
        if depth and roll < 0.6:
            first, second = member(depth - 1), member(depth - 1)
            return Chain([first, second]) if roll < 0.5 else Chain([first]).fallback(second)
        return faulty(says(next(names), rng.choice(["fine", "fine", RuntimeError("down")])), latency=seconds)

    def quorum(depth):
        own = {"min_success": rng.randint(1, 3), "timeout": rng.choice([3, 8, None])}
        own = own | {"wait": rng.choice(["all", "quorum"])} | rule
        return at_least(own.pop("min_success"), *(member(depth) for _ in range(3)), name=next(names), **own)

    return Chain([quorum(2), quorum(1)])


@pytest.mark.parametrize("seed", range(60))
def test_for_nested_quorums_it_says_what_a_new_run_gives(seed, tmp_path):
    rng = random.Random(seed)
    choices = {"min_success": [1, 2, 3], "timeout": [2, 6, None], "wait": ["all", "quorum"]}
    rule = {name: rng.choice(choices[name]) for name in rng.sample(sorted(choices), rng.randint(1, 3))}
    result = record(nested_quorums(seed))
    result.save(tmp_path / "run.json")
    loaded = agentlab.load(tmp_path / "run.json")
    truth = record(nested_quorums(seed, **rule)).quorums.set_index("path").held.to_dict()

    def claims(run, **more):
        table = what_if(run, **rule, **more).query("note != 'it never ran'")
        return table.set_index("path").held.to_dict()

    assert claims(result) == claims(loaded, pattern=nested_quorums(seed)) == truth
    certain = {path: held for path, held in claims(loaded).items() if held != "unknown"}
    assert certain.items() <= truth.items()


def test_a_quorum_that_parallel_would_cancel_does_not_hold(kept):
    quick, slow = at_least(1, after(1, "a"), boom, name="quick"), at_least(1, after(5, "b"), after(6, "c"))
    table = what_if(kept(record(agentlab.parallel(quick, slow))), min_success=2)
    assert table.held.tolist() == [False, False]
    assert table.note[1] == "it would be cut off before it ends"


def test_it_calls_no_function_and_no_tool():
    log = []

    def send(text: str) -> str:
        log.append(text)
        return "sent"

    mailer = says("mailer", agentlab.ToolCall("send", {"text": "hi"}), "done", tools=[send])
    result = Chain([at_least(1, mailer, after(0.01, "b")), log.append, at_least(1, log.append)]).run("x")
    log.clear()
    assert what_if(result, wait="quorum").held[0]
    assert log == []


def test_a_quorum_that_the_run_never_reached_has_a_row():
    chain = Chain([at_least(2, str, boom, name="first"), at_least(1, str, name="second")])
    table = what_if(chain.run("x", raises=False), min_success=1)
    assert (table.held.tolist(), table.note[1]) == ([True, "unknown"], "it never ran")


def test_a_call_cut_off_is_unknown_only_where_it_matters():
    result = record(at_least(3, *MEMBERS, timeout=10))
    assert verdict(result) == (False, 2, 10)
    assert verdict(result, timeout=None) == verdict(result, timeout=30) == ("unknown", 2, None)
    assert what_if(result, timeout=30).note[0] == "late was cut off at 10 s"
    assert verdict(result, timeout=30, min_success=2) == (True, 2, None)
    assert verdict(result, timeout=30, min_success=2, wait="quorum") == (True, 2, 4)
    assert verdict(result, timeout=30, min_success=4)[0] is False
    assert verdict(result, timeout=3, min_success=2) == (False, 1, 3)


def test_a_members_own_timeout_is_a_failure_that_more_time_does_not_mend():
    members = faulty(says("a", timeout=2), latency=5), says("b", TimeoutError("upstream"))
    assert verdict(record(at_least(1, *members, timeout=10)), timeout=60) == (False, 0, 2)


def test_layers_that_never_ran_are_unknown():
    result = record(MoA([Layer([str, boom], str, 2), Layer([str], str), Layer([str], timeout=5)]))
    table = what_if(result, min_success=1)
    assert table.held.tolist() == [True, "unknown", "unknown"]
    assert table.timeout.tolist() == [30, 30, 5]
    assert what_if(result, layer=3).note.tolist() == ["this layer never ran"]
    assert "layer 1 would fail before it" in what_if(result).note[1]


def test_each_item_has_its_row():
    def odd(number):
        return 1 / (number % 2)

    table = what_if(record(MapReduce(at_least(1, str, odd)), [1, 2, 3]), min_success=2)
    assert table.set_index("item").held.to_dict() == {0: True, 1: False, 2: True}


def test_requests_queue_as_they_would(server, kept):
    server.play(Answer("fine", delay=0.05))
    with agentlab.configure(max_concurrency=2):
        result = at_least(6, *(Agent(name, **server.model()) for name in "abcdef")).run("x")
    lanes = [0.0, 0.0]
    for call in result.record.children:
        lanes[lanes.index(min(lanes))] += call.exchanges[0].seconds
    assert what_if(kept(result), min_success=5).seconds[0] == pytest.approx(max(lanes), abs=0.02)


def test_requests_keep_their_pace(server):
    with agentlab.configure(requests_per_minute=300):
        result = at_least(3, *(Agent(name, **server.model()) for name in "abcd")).run("x")
    assert what_if(result, wait="quorum").seconds[0] >= 0.4  # the third request leaves then


def test_a_replayed_run_is_judged_by_its_recorded_times(server, tmp_path):
    server.play(Answer("fine", delay=0.05))
    team = at_least(1, Chain([Agent(name, name, **server.model()) for name in "ab"]))
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        team.run("x")
        replay = team.run("x")
    assert replay.transcript.cached.all()
    assert what_if(replay).seconds[0] >= replay.transcript.seconds.sum() >= 0.1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"min_success": 0}, "at least 1"),
        ({"min_success": 3}, "only 2 members"),
        ({"timeout": -1}, "timeout"),
        ({"wait": "first"}, '"all" or "quorum"'),
        ({"layer": 2}, "Its layers are: 1"),
    ],
)
def test_bad_settings_fail_at_once(settings, words):
    with pytest.raises(ValueError, match=words):
        what_if(MoA(proposers=[str, repr]).run("x"), **settings)


def test_it_needs_a_run_with_a_quorum():
    with pytest.raises(ValueError, match="no quorum"):
        what_if(says("a").run("x"))
    with pytest.raises(TypeError, match="takes a Result"):
        what_if(MoA(proposers=[str]))


def test_from_a_saved_run_that_lost_its_quorum_to_better_settings(server, tmp_path):
    def team(needed):
        def agents(*names):
            return [Agent(name, name, **server.model()) for name in names]

        first = Layer(agents("a", "b"), *agents("merger"))
        return MoA([first, Layer(agents("c", "limited", "d"), *agents("editor"), min_success=needed)])

    server.reply = lambda seen: Answer("Slow down", status=429) if seen.system == "limited" else "fine"
    with agentlab.configure(retries=1), pytest.raises(QuorumError) as caught:
        team(3).run("Why?")
    caught.value.result.save(tmp_path / "lost.json")
    requests = len(server.requests)

    run = agentlab.load(tmp_path / "lost.json")
    assert run.quorums.query("not held").layer.tolist() == [2]
    assert run.attempts.dropna(subset="error").http_status.tolist() == [429, 429]
    assert what_if(run, timeout=None, layer=2).held.tolist() == [False]
    assert what_if(run, min_success=2, layer=2).held.tolist() == [True]
    before, mended = (simulate(team(needed), "Why?", trials=10, like=run) for needed in (3, 2))
    assert (before.success_rate, mended.success_rate) == (0, 1)
    assert before.causes[["agent", "cause"]].values.tolist() == [["limited", "ModelError"]]
    assert "before they reached editor" in mended.notes[0]
    assert "simulated" in mended.trial(0).output
    assert len(server.requests) == requests
