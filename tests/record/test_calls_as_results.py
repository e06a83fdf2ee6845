"""Any call is a result, and each fact of the record has one value in every view."""

import pandas as pd
import pytest
from helpers import parrot, says
from loopback import Answer

import agentlab
from agentlab import Agent, Chain, MapReduce, MoA, QuorumResult, Step, derive, load


@pytest.fixture
def result():
    panel = MoA(proposers=[says("a"), says("b")], aggregator=parrot("editor"), name="panel")
    return Chain([str.upper, panel, says("a", "last")]).run("why?")


def test_a_call_has_its_own_output_tables_and_views(result, tmp_path):
    panel = result.call("panel")
    assert (panel.input, panel.output) == ("WHY?", result.call("editor").output)
    assert panel.transcript.agent.tolist() == list(panel.graph) == ["a", "b", "editor"]
    assert "editor" in panel._repr_html_()
    assert all(plot().figure for plot in (panel.plot, panel.plot_timeline, panel.plot_quorum))
    panel.save(tmp_path / "panel.json")
    pd.testing.assert_frame_equal(load(tmp_path / "panel.json").transcript, panel.transcript)


def test_messages_are_those_that_the_server_got(server):
    result = (str.upper >> Agent("a", "Be brief.", **server.model())).run("why?")
    assert result.call("a").messages == result.messages == server.requests[0].body["messages"]
    assert (result.input, result.call("upper").messages) == ("why?", [])


def test_a_name_that_several_have_lists_their_ids(result):
    ids = result.transcript.query("agent in ('a', 'a#2')").call.tolist()
    with pytest.raises(ValueError, match=", ".join(ids)):
        result.call("a")
    assert result.call(ids[1]).output == "last"
    with pytest.raises(ValueError, match=r"The names are.*editor"):
        result.call("nobody")


def test_steps_and_quorum_results_can_be_subscripted():
    class Count(Step[QuorumResult[str], int]):
        async def execute(self, input):
            return len(input.succeeded)

    assert MoA(proposers=[says("a")], aggregator=Count).run("q").output == 1


def test_a_replayed_fallback_takes_as_long_on_the_timeline_as_in_an_evaluation(server, tmp_path):
    server.reply = lambda seen: (
        Answer("no", delay=0.06, status=400) if seen.system == "a" else Answer("yes", delay=0.06)
    )
    first, second = (Agent(name, name, **server.model()) for name in "ab")
    rows = pd.DataFrame({"input": ["q"], "expected": ["yes"]})
    for mode in ("auto", "replay"):
        with agentlab.configure(cache=tmp_path / "cache.jsonl", cache_mode=mode):
            evaluation = agentlab.evaluate({"f": first.fallback(second)}, rows, expected="expected")
    replay = evaluation.result("f", 0)
    assert replay.transcript.cached.all()
    bars = [bar.get_x() + bar.get_width() for bar in replay.plot_timeline().patches]
    assert evaluation.rows.seconds[0] == pytest.approx(max(bars), rel=0.02)
    assert evaluation.rows.seconds[0] >= 0.12


def sources(result, name):
    return [[each.input for each in call.sources] for call in result.record.walk() if call.name == name]


@pytest.mark.parametrize("kind", [list, pd.Series])
def test_each_item_of_a_second_map_comes_from_its_own_item_of_the_first(kind):
    def first(text):
        return {"a": "x", "c": "z"}[text]

    maps = MapReduce(first, min_success=1) >> MapReduce(parrot("second"), missing="skip")
    result = maps.run(kind(["a", "b", "c"]))
    assert sources(result, "second") == [["a"], ["c"]]
    assert result.graph.edges["first", "second"]["count"] == 2


class Backwards(Step):
    kind = "pattern"

    async def execute(self, input):
        return await MapReduce(parrot("second")).arun(input[::-1])


def test_items_in_another_order_name_all_sources_and_are_saved_once(tmp_path):
    sizes = []
    for count in (30, 300):
        result = (MapReduce(parrot("first")) >> Backwards()).run([f"{n:03}" for n in range(count)])
        result.save(tmp_path / "run.json")
        sizes.append((tmp_path / "run.json").stat().st_size)
        assert sources(load(tmp_path / "run.json"), "second")[0] == result.input
    assert sizes[1] < 11 * sizes[0]


def test_derive_wants_a_result_for_each_item():
    with pytest.raises(ValueError, match="1 results for 2 items"):
        derive(["x", "y"], [says("a").run("q")])
