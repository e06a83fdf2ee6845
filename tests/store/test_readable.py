"""What is written can be read, and saving again harms nothing."""

import datetime
import json
import math
import os
import random
import stat
import threading
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import says
from loopback import Answer

import agentlab
from agentlab import (
    Agent,
    FormatError,
    MapReduce,
    Model,
    Reply,
    Tool,
    ToolCall,
    at_least,
    configure,
    evaluate,
    load,
    note,
    step,
)
from agentlab.record.secrets import remember_secret
from agentlab.record.writer import write
from agentlab.store import cache_file


def nested(depth, wrap=lambda inner: [inner]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def cycle():
    value = []
    value.append(value)
    return value


class Unprintable:
    def __str__(self):
        raise RuntimeError


TEXTS = [
    "a",
    "é",
    "\ud83d",
    "\\\udc00",
    "\0",
    "\u2028\x85\r\n",
    "\ufeff",
    '"}\n<<<<<<<',
    "$text",
    "long " * 30,
]
ODD = [
    *TEXTS, "", None, True, -0.0, math.nan, -math.inf, 2**64, 10**400, 10**5000, b"\xff", 1j, Decimal("NaN"),
    Fraction(1, 3), np.float32(0.5), np.int64(3), np.bool_(True), pd.NA, datetime.date(1, 1, 1), cycle(),
    Unprintable(), {"$text": "x"}, {"$type": "set"}, {"$continues": ""}, {(1, 2): 3}, {None: 1}, {1, 2},
    *(nested(depth) for depth in (49, 51, 89, 99, 101, 120, 600, 3000)),
    nested(120, lambda inner: {"k": inner}), nested(120, lambda inner: (inner,)),
]  # fmt: skip


def odd(rng, depth=0):
    kind = rng.choice([list, tuple, dict, None, None, None]) if depth < 2 else None
    if kind is None:
        return rng.choice(ODD)
    parts = [odd(rng, depth + 1) for _ in range(rng.randrange(3))]
    return {rng.choice(TEXTS): part for part in parts} if kind is dict else kind(parts)


class Replying(Model):
    name = "replying"

    def __init__(self, first):
        self.first = first

    def identity(self):
        return {"model": self.name}

    async def complete(self, request, on_text):
        return Reply("Done.") if request.messages[-1]["role"] == "tool" else self.first


def look(value=None):
    """Look."""
    return "Seen."


def fresh_read(path):
    file = cache_file.CacheFile(path)
    file.refresh()
    return file.entries


@pytest.mark.parametrize("seed", range(100))
def test_any_run_that_is_saved_opens_and_saves_the_same(tmp_path, seed):
    rng = random.Random(seed)
    given, fact, output = odd(rng), odd(rng), odd(rng)

    def work(_):
        note(fact=fact)
        if seed % 5 == 0:
            raise ValueError(output)
        return output

    result = step(work, name=rng.choice(TEXTS) + "!").run(given, raises=False)
    result.save(tmp_path / "run.json")
    loaded = load(tmp_path / "run.json")
    assert (loaded.ok, loaded.name, str(loaded)) == (seed % 5 != 0, result.name, str(result))
    assert json.dumps(loaded.facts) == json.dumps(result.facts)
    assert loaded.transcript.equals(result.transcript)
    assert loaded._repr_html_()
    loaded.save(tmp_path / "again.json")
    assert agentlab.runs(tmp_path).id.tolist() == [result.id] * 2


@pytest.mark.parametrize("seed", range(100))
def test_any_reply_that_is_cached_is_replayed(tmp_path, seed):
    rng = random.Random(seed)
    call = ToolCall(
        "look",
        {"value": odd(rng)},
        rng.choice([5, 1.5, None, ["a"], *TEXTS]),
        provider_fields={"x": odd(rng)},
    )
    reply = Reply(
        rng.choice(TEXTS), tool_calls=[call] * rng.randrange(2), thinking=rng.choice([None, ["a"], *TEXTS]),
        truncated=rng.choice([None, 0, np.bool_(False)]), tokens_in=rng.choice([True, 2.0, np.int8(3), 10**30]),
        cost=rng.choice([None, 1, np.float32(0.5)]), provider_fields=rng.choice([None, {"y": odd(rng)}]),
    )  # fmt: skip
    agent, path = Agent("agent", tools=[look], model=Replying(reply)), tmp_path / "cache.jsonl"
    with configure(cache=path, retries=0):
        first = agent.run("q", raises=False)
    assert fresh_read(path)
    first.save(tmp_path / "run.json")
    if first.ok:
        with configure(cache=path, cache_mode="replay"):
            assert agent.run("q").output == first.output
        assert agent.rerun(load(tmp_path / "run.json")).usage.calls == 0


@pytest.mark.parametrize("seed", range(15))
def test_no_value_makes_an_evaluation_unreadable(tmp_path, seed):
    rng = random.Random(seed)
    outputs = [odd(rng) for _ in range(4)]
    table = [{"input": n, "expected": {"value": odd(rng)}} for n in range(4)]
    found = evaluate({"a": step(lambda n: outputs[n])}, table, score=lambda output, expected: 1)
    found.save(tmp_path / "found.json")
    assert load(tmp_path / "found.json").summary.equals(found.summary)


@pytest.mark.parametrize("value", [nested(120), 10**5000], ids=["deep", "huge"])
def test_a_rerun_gets_back_a_value_that_a_loaded_run_shows_as_text(tmp_path, value):
    same = step(lambda given: given == value)
    same.run(value).save(tmp_path / "run.json")
    assert same.rerun(load(tmp_path / "run.json")).output is True


def test_deep_arguments_are_replayed_whole(tmp_path):
    seen = []
    tool = Tool(lambda value: seen.append(value), name="look")
    agent = Agent(
        "agent", tools=[tool], model=Replying(Reply(tool_calls=[ToolCall("look", {"value": nested(120)})]))
    )
    with configure(cache=tmp_path / "cache.jsonl"):
        assert [agent.run("q").usage.calls for _ in range(2)] == [2, 0]
    assert seen == [nested(120)] * 2


def test_settings_given_as_numpy_numbers_are_saved_as_numbers(tmp_path):
    result = at_least(np.int64(1), says("a"), says("b"), timeout=np.float32(30)).run("q")
    result.save(tmp_path / "run.json")
    assert load(tmp_path / "run.json").quorums.equals(result.quorums)


def test_an_index_of_odd_labels_is_saved(tmp_path):
    labels = pd.Index(
        [math.nan, "\ud83d", 2**70, nested(120, lambda inner: (inner,))], tupleize_cols=False, dtype=object
    )
    MapReduce(str.upper).run(pd.Series([*"abcd"], labels)).save(tmp_path / "run.json")
    assert load(tmp_path / "run.json").items.output.tolist() == [*"ABCD"]


def test_a_servers_numeric_tool_call_id_does_not_ruin_the_cache(server, tmp_path):
    server.play(Answer(tools=[("look", {})], call_fields={"id": 5}), "Fine.")
    agent = Agent("agent", tools=[look], **server.model())
    with configure(cache=tmp_path / "replies.jsonl"):
        assert [agent.run("Look.").output for _ in range(2)] == ["Fine.", "Fine."]
    assert len(server.requests) == 2


@pytest.mark.parametrize("count", [-1, True, 10**400], ids=["negative", "true", "huge"])
def test_a_servers_odd_token_count_is_unknown(server, tmp_path, count):
    server.play(Answer("Fine.", usage={"prompt_tokens": count, "completion_tokens": count}))
    agent = Agent("agent", **server.model())
    with configure(cache=tmp_path / "replies.jsonl"):
        results = [agent.run("q"), agent.run("q")]
    results.append(agent.rerun(results[0]))
    assert [(each.output, each.record.tokens_in) for each in results] == [("Fine.", None)] * 3
    assert len(server.requests) == 1


def test_a_cache_that_holds_an_odd_amount_is_replayed(tmp_path):
    agent, path = (
        Agent("agent", model=Replying(Reply("Fine.", tokens_in=7, cost=0.5))),
        tmp_path / "cache.jsonl",
    )
    with configure(cache=path):
        agent.run("q")
    path.write_text(path.read_text().replace('in": 7', 'in": -1').replace('"cost": 0.5', '"cost": NaN'))
    with configure(cache=path, cache_mode="replay"):
        assert agent.run("q").record.cost is None


def test_a_password_of_digits_is_not_sought_in_the_caches_numbers(tmp_path):
    remember_secret("73920481")
    agent = Agent("agent", model=Replying(Reply("It is 73920481.", cost=0.73920481)))
    with configure(cache=tmp_path / "cache.jsonl"):
        agent.run("q")
    ((entry,),) = (each.values() for each in fresh_read(tmp_path / "cache.jsonl").values())
    assert (entry.reply.text, entry.reply.cost) == ("It is [redacted].", 0.73920481)


def test_a_reply_that_no_file_can_hold_costs_only_its_own_entry(tmp_path):
    reply = Reply("Fine.")
    reply.tokens_in = 10**5000
    with configure(cache=tmp_path / "cache.jsonl"):
        with pytest.warns(UserWarning, match="not in the cache"):
            assert Agent("odd", model=Replying(reply)).run("long " * 30).output == "Fine."
        plain = Agent("plain", model=Replying(Reply("Plain.")))
        assert [plain.run("long " * 30).usage.calls for _ in range(2)] == [1, 0]
    ((entry,),) = (each.values() for each in fresh_read(tmp_path / "cache.jsonl").values())
    assert entry.request["messages"][-1]["content"] == "long " * 30


def test_a_cache_never_grows_past_what_can_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_file, "MAX_FILE_BYTES", 2000)
    with configure(cache=tmp_path / "cache.jsonl"):
        Agent("short", model=Replying(Reply("a"))).run("a")
        with pytest.raises(FormatError, match="is full"):
            (Agent("long", model=Replying(Reply("b" * 3000))) >> says("next")).run("b")
    assert (tmp_path / "cache.jsonl").stat().st_size < 2000


def test_a_deep_value_can_replace_a_good_save(tmp_path):
    for depth in (1, 120):
        step(nested).run(depth).save(tmp_path / "run.json")
    assert json.loads(load(tmp_path / "run.json").output) == nested(120)


@pytest.mark.parametrize("evaluation", [False, True])
def test_a_save_that_could_not_be_loaded_leaves_the_good_file(tmp_path, evaluation):
    found, path = evaluate({"a": says("a")}, [{"input": "q", "expected": "a"}]), tmp_path / "saved.json"
    result = found.result("a", 0)
    save = found.save if evaluation else result.save
    save(path)
    good = path.read_bytes()
    write(result.record, kind="of my own")
    with pytest.raises(FormatError, match=r"Nothing was written.*kind is of the wrong type"):
        save(path)
    assert path.read_bytes() == good
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444])
@pytest.mark.parametrize("method", ["save", "to_html"])
def test_saving_again_keeps_the_permissions(tmp_path, mode, method):
    path, save = tmp_path / "run", getattr(step(str.upper).run("confidential"), method)
    save(path)
    (tmp_path / "usual").touch()
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(mode)
    os.utime(path, (0, 0))
    save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0


def test_saving_writes_through_a_link(tmp_path):
    link, target = tmp_path / "latest.json", tmp_path / "store" / "run.json"
    link.symlink_to("store/run.json")
    for text in ("first", "second"):
        step(str.upper).run(text).save(link)
        assert link.is_symlink()
        assert load(target).output == text.upper()


def test_saving_to_a_pipe_leaves_it_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    saving = threading.Thread(target=says("a").run("q").save, args=(pipe,))
    saving.start()
    assert json.loads(pipe.read_text())["head"]["name"] == "a"
    saving.join()
    assert pipe.is_fifo()


def test_saving_takes_the_longest_name_and_refuses_a_folder(tmp_path):
    result = says("a").run("q")
    result.save(tmp_path / ("n" * 255))
    assert load(tmp_path / ("n" * 255)).ok
    with pytest.raises(IsADirectoryError):
        result.save(tmp_path)
