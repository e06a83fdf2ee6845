"""One item of a MapReduce, and reruns of some items."""

import asyncio
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from helpers import parrot, says, until
from loopback import Answer
from pydantic import BaseModel

import agentlab
from agentlab import Agent, Budget, Chain, MapReduce, QuorumError, Router, Tool, ToolCall, parallel

TICKETS = pd.DataFrame({"text": ["one", "two", "three", "four"]}, index=pd.Index(list("abcd"), name="id"))


def asked(server):
    prompts, server.requests[:] = sorted(seen.last for seen in server.requests), []
    return prompts


def desk(server, **options):
    steps = [Agent(name, f"You are the {name}.", **server.model()) for name in ("reader", "writer")]
    return MapReduce(Chain(steps), map_fn="{text}", **options)


def test_an_item_is_a_result_of_its_own(server, kept):
    job = desk(server)
    item = kept(job.run(TICKETS)).item("b")
    assert (item.input, item.output, item.usage.calls) == ("two", "echo echo two", 2)
    assert list(item.transcript.agent) == ["reader", "writer"]
    assert job.mapper.rerun(item, fresh=["writer"]).usage.calls == 1


@pytest.mark.parametrize(
    ("index", "label"),
    [
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), "2024-01-02"),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), date(2024, 1, 2)),
        (pd.to_datetime(["2024-01-01", "2024-01-02"], utc=True), pd.Timestamp("2024-01-02", tz="UTC")),
        (pd.MultiIndex.from_tuples([("x", 1), ("x", 2)]), ("x", 2)),
        (pd.Index([1, 0]), pd.Index([0]).to_numpy()[0]),
        (pd.Index([1.5, None]), float("nan")),
        (pd.period_range("2024-01", periods=2, freq="M"), pd.Period("2024-02")),
        (pd.CategoricalIndex(["low", "high"], categories=["low", "high"], ordered=True), "high"),
        (pd.interval_range(0, 2), pd.Interval(1, 2)),
        (pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Berlin"), "2024-07-01"),
    ],
)
def test_any_index_is_kept_and_its_labels_are_found(index, label, kept):
    job = MapReduce(parrot("p"))
    result = kept(job.run(pd.Series(["first", "second"], index=index)))
    pd.testing.assert_index_equal(result.items.index, index)
    assert result.item(label).output == "second"
    for choice in (label, [label], index[1:], result.items.output == "second"):
        assert list(job.rerun(result, items=choice).items.reused) == [True, False]


def test_an_item_without_one_record_says_why():
    result = MapReduce(str, missing="skip").run(pd.Series(["x", "y", None], index=["twin", "twin", "gap"]))
    for label, words in [("twin", "2 items.*1.1, 1.2"), ("gap", "skipped"), ("gpa", "labels are|nearest")]:
        with pytest.raises(ValueError, match=words):
            result.item(label)
    with pytest.raises(ValueError, match="no MapReduce"):
        says("a").run("x").item(0)


def test_only_the_failed_items_are_paid_for(server, kept):
    server.reply = lambda seen: Answer(status=400) if seen.last == "echo two" else f"echo {seen.last}"
    first = kept(desk(server).run(TICKETS, raises=False))
    server.reply = lambda seen: f"new {seen.last}"
    asked(server)
    again = desk(server).rerun(first, items="failed")
    assert asked(server) == ["new two", "two"]
    assert again.usage.calls == 2
    assert list(again.output) == ["echo echo one", "new new two", "echo echo three", "echo echo four"]
    again = kept(again)
    assert list(again.items.reused) == [True, False, True, True]
    assert list(again.transcript.agent) == ["reader", "writer"] * 4
    assert list(again.transcript.reused) == [True] * 2 + [False] * 2 + [True] * 4
    assert list(again.graph.edges) == [("reader", "writer")]
    assert again.item("a").messages == first.item("a").messages
    others = ["a", "c", "d"]
    pd.testing.assert_frame_equal(again.items.loc[others, first.items.columns], first.items.loc[others])
    assert desk(server).rerun(again).usage.calls == 0


def test_the_others_keep_their_outcome_whatever_has_changed(server, kept):
    server.reply = lambda seen: Answer(status=400) if seen.last == "four" else f"echo {seen.last}"
    first = kept(desk(server, min_success=1).run(TICKETS))
    asked(server)
    changed = MapReduce(Agent("solo", **server.model()), len, "Now {text}", min_success=1, name="renamed")
    again = asyncio.run(changed.arerun(first, items=TICKETS.text.str.startswith("t")))
    assert asked(server) == ["Now three", "Now two"]
    assert list(again.items.output) == ["echo echo one", "echo Now two", "echo Now three", None]
    assert (again.output, again.item("a").input) == (3, "one")
    assert again.item("d").error == first.item("d").error


def test_kept_failures_still_count_against_min_success():
    job = MapReduce(int)
    with pytest.raises(QuorumError, match="item 1: ValueError"):
        job.rerun(job.run(["1", "x"], raises=False), items=[0])


def test_a_map_inside_a_chain_and_its_routes(kept):
    def build():
        router = Router({"short": parrot("brief"), "long": parrot("wordy")}, lambda text: "short")
        return Chain([says("lister", "a b c"), str.split, MapReduce(router), " ".join])

    first = kept(build().run("x"))
    again = build().rerun(first, items=[1])
    assert (again.output, again.usage.calls) == ("a b c", 1)
    assert list(again.items.route) == ["short"] * 3
    assert set(again.graph.edges) == set(first.graph.edges)


class Reading(BaseModel):
    due: date


@dataclass
class Size:
    letters: int


def measure(text) -> Size:
    return Size(len(text))


def test_kept_outputs_have_their_types(kept):
    reader = says("reader", '{"due": "2024-05-01"}', output_type=Reading)
    job = MapReduce(parallel({"read": Chain([str, reader]), "size": measure, "pair": lambda text: (1, 2)}))
    first = job.run(["a", "bb"])
    assert job.rerun(kept(first), items=[1]).output == first.output


def test_an_output_that_a_file_cannot_give_back_is_told(tmp_path):
    job = MapReduce(lambda text: Size(len(text)))
    first = job.run(["a", "bb"])
    first.save(tmp_path / "run.json")
    assert job.rerun(first, items=[1]).output == [Size(1), Size(2)]
    with pytest.warns(UserWarning, match="gave a Size"):
        assert job.rerun(agentlab.load(tmp_path / "run.json"), items=[1]).output[0] == {"letters": 1}


def test_an_output_that_was_changed_in_place_is_kept_as_recorded():
    job = MapReduce(lambda n: [n])
    first = job.run([1, 2])
    first.output[0].append("later")
    assert job.rerun(first, items=[1]).output == [[1], [2]]


def test_after_a_spent_budget_nothing_is_paid_twice(server, kept):
    job, texts = desk(server), pd.DataFrame({"text": [f"t{n}" for n in range(270)]})
    stopped = kept(job.run(texts, budget=Budget(calls=9), raises=False))
    assert "unstarted" in set(stopped.items.status)
    one = job.rerun(stopped, items=[269], raises=False)
    assert one.usage.calls == 2
    assert list(one.items.status) == [*stopped.items.status[:-1], "ok"]
    further = kept(job.rerun(kept(one), items="failed", budget=Budget(calls=20), raises=False))
    assert further.item(269).ok  # although the run was stopped long before it
    done = job.rerun(further, items="failed")
    assert list(done.output) == [f"echo echo {text}" for text in texts.text]
    assert len(server.requests) == 540


def test_after_a_stop_the_rest_is_made(kept):
    seen, hangs = [], [True]

    async def work(n):
        seen.append(n)
        if n and hangs:
            await asyncio.Event().wait()
        return n

    job = MapReduce(work)
    handle = job.start([0, 1, 2])
    until(lambda: len(seen) == 3)
    handle.cancel()
    stopped = kept(handle.result(raises=False))
    hangs.clear()
    assert job.rerun(stopped, items="failed").output == [0, 1, 2]
    assert seen[3:] == [1, 2]


def test_a_mended_or_grown_table(server, kept):
    job = desk(server)
    first = kept(job.run(TICKETS))
    asked(server)
    table = pd.DataFrame({"text": ["five", "four", "three", "TWO"], "note": "x"}, index=list("edcb"))
    again = job.replace("writer", instructions="Other.").rerun(first, items=["c", "e"], input=table)
    assert asked(server) == ["TWO", "echo TWO", "echo five", "echo three", "five", "three"]
    assert list(again.items.reused) == [False, True, False, False]


def test_the_items_of_a_list_are_known_by_their_values():
    first = MapReduce(str.upper).run(["a", "b", "c"])
    assert MapReduce(str.title).rerun(first, items=[0], input=["zz", "c", "a"]).output == ["Zz", "C", "A"]
    assert MapReduce(len).rerun(first, items=[0], input=["zz", "c", "a"]).output == [2, "C", 1]


def clerks(done, version=1):
    def refund(order: str) -> str:
        """Pay back."""
        done.append(("refund", order))
        return f"paid {version}"

    def look_up(order: str) -> str:
        """Find it."""
        done.append(("look_up", order))
        return "found"

    def act(messages):
        order = {"order": messages[1]["content"]}
        return [ToolCall("look_up", order), ToolCall("refund", order)] if len(messages) == 2 else "Done."

    return MapReduce(says("clerk", act, tools=[refund, Tool(look_up, read_only=True)]))


def test_an_item_made_anew_reads_again_and_does_not_act_again(kept):
    done = []
    job = clerks(done)
    first = kept(job.run(["x", "y"]))
    done.clear()
    again = job.rerun(first, items=[0])
    assert (done, again.usage.calls) == ([("look_up", "x")], 2)
    done.clear()
    job.rerun(job.rerun(kept(again), items=[1], fresh=["refund"]))
    assert sorted(done) == [("look_up", "y"), ("refund", "y")]


def test_a_changed_action_stops_only_for_the_chosen_items():
    done = []
    first = clerks(done).run(["x", "y"])
    done.clear()
    assert clerks(done, version=2).rerun(first, items=[]).output == first.output
    with pytest.raises(agentlab.UnsafeRerunError, match="refund"):
        clerks(done, version=2).rerun(first, items=[0])
    assert done == []


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"items": ["a", "z"]}, ValueError, "No item has the label 'z'. The labels are: 'a', 'b'"),
        ({"items": "fail"}, ValueError, 'or "failed"'),
        ({"items": [0]}, ValueError, "label 0"),
        ({"items": [True, False]}, ValueError, "2 flags for 4 items"),
        ({"items": pd.Series([False] * 4)}, ValueError, "label 0"),
        ({"items": TICKETS}, TypeError, r"\.index"),
        ({"items": True}, TypeError, "not a bool"),
        ({"items": ["a"], "fresh": ["1.2.1"]}, ValueError, "item 'b', which items= leaves"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_spent(server, options, error, words):
    first = desk(server).run(TICKETS)
    asked(server)
    with pytest.raises(error, match=words):
        desk(server).rerun(first, **options)
    assert asked(server) == []


def test_a_boolean_series_goes_by_its_labels():
    job = MapReduce(str)
    chosen = pd.Series([True, None, False], index=list("dca"), dtype="boolean")
    assert list(job.rerun(job.run(TICKETS), items=chosen).items.reused) == [True, True, True, False]


def test_a_chosen_item_is_not_taken_from_the_cache(server, tmp_path):
    job = desk(server)
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        assert job.rerun(job.run(TICKETS), items="a").usage.calls == 2


@pytest.mark.parametrize("name", ["dates", "frame", "repeated", "series"])
def test_a_run_that_the_first_release_saved(name):
    old = agentlab.load(Path(__file__).parents[1] / "formats" / "tables-v1" / f"{name}.json")
    last = old.items.index[-1]
    again = MapReduce(lambda _: "anew", missing="keep").rerun(old, items=[last])
    expected = ["anew" if label == last else output for label, output in old.items.output.items()]
    assert list(again.items.output) == expected
