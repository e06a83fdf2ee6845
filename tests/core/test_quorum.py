import pytest
from helpers import after, boom, hang, parrot, says, statuses

import agentlab
from agentlab import Chain, Layer, LayerOutput, MapReduce, MoA, QuorumError, at_least, format_references


def test_quorum_result_is_in_declaration_order():
    quorum = (
        at_least(2, after(0.05, "late"), boom, hang, says("Researcher", "text"), timeout=0.5).run("q").output
    )
    assert quorum.succeeded == ["late", "text"]
    assert [type(error) for error in quorum.failed] == [RuntimeError, TimeoutError]
    assert [each.status for each in quorum.outcomes] == ["ok", "failed", "timeout", "ok"]
    assert (quorum.input, format_references(quorum)) == ("q", "1. [slow] late\n2. [Researcher] text")


def test_a_lost_quorum_names_each_failure():
    with pytest.raises(
        QuorumError, match=r"(?s)1 of 3.*boom: RuntimeError: boom.*hang: TimeoutError"
    ) as lost:
        MoA(proposers=[says("a"), boom, hang], aggregator=says("z"), min_success=2, timeout=0.3).run("q")
    assert isinstance(lost.value, RuntimeError)
    assert lost.value.result.quorums.values.tolist() == [["MoA", 1, None, 2, 1, 0.3, "all", False]]


def test_waiting_for_the_quorum_cancels_the_rest_either_way():
    met = at_least(1, hang, says("a"), wait="quorum").run("q")
    assert (statuses(met), met.output.failed) == ([("hang", "cancelled"), ("a", "ok")], [])
    lost = at_least(2, hang, boom, wait="quorum").run("q", raises=False)
    assert statuses(lost) == [("hang", "cancelled"), ("boom", "failed")]


def test_a_timeout_shows_on_the_row_that_was_running_inside_a_pattern():
    result = at_least(1, says("a") >> hang, says("b"), timeout=0.3).run("q")
    assert statuses(result) == [("a", "ok"), ("hang", "timeout"), ("b", "ok")]


def test_an_agent_aggregator_gets_the_original_question_however_it_is_wrapped():
    layers = [Layer([says("a")], lambda quorum: "draft"), Layer([parrot("b")], Chain([parrot("z")]))]
    assert MoA(layers).run("Why?").output.startswith("Question: Why?\n\nAnswers:\n1. [b] draft\n")


def test_directives():
    steer = Layer([says("a")], lambda quorum: LayerOutput("draft", directive="Be brief"))
    last = Layer(
        [lambda given: given, Chain([parrot("b")])], lambda quorum: LayerOutput(quorum.succeeded, "unused")
    )
    plain, read = MoA([steer, last]).run("Why?").output
    assert plain == {"input": "draft", "directive": "Be brief"}
    assert read == "Question: Why?\n\nWork so far:\ndraft\n\nDirective: Be brief"
    bare = Layer([says("a")], lambda quorum: LayerOutput("draft"))
    assert MoA([bare, last]).run("Why?").output == ["draft", "draft"]


def test_a_layer_without_aggregator_hands_on_all_samples():
    sampler = says("a", "one", "two")
    result = MoA([Layer([sampler, sampler]), Layer([parrot("b")])]).run("Why?")
    assert result.output.succeeded[0].startswith("Question: Why?\n\nAnswers:\n1. [a] one\n2. [a] two\n")
    assert (result.graph.nodes["a"]["calls"], result.graph.edges["a", "b"]["count"]) == (2, 2)


def test_configure_replaces_only_the_default_timeout():
    layers = [Layer([says("a")]), Layer([says("a")], timeout=30.0), Layer([says("a")], timeout=None)]
    with agentlab.configure(timeout=5):
        assert MoA(layers).run("q").quorums.timeout.fillna(0).tolist() == [5, 30, 0]


def test_quorums_inside_a_mapreduce_carry_their_item():
    table = MapReduce(at_least(1, says("a"))).run(["x", "y"]).quorums
    assert table[["path", "item"]].values.tolist() == [["MapReduce/at_least", 0], ["MapReduce/at_least", 1]]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Chain([]), "empty"),
        (lambda: MoA([]), "Layer"),
        (lambda: MoA(proposers=[str], min_success=2), "only 1"),
        (lambda: MoA([Layer([str])], min_success=2), "either"),
        (lambda: Layer([str], timeout=-1), "timeout"),
        (lambda: Layer([str], wait="some"), "wait"),
        (lambda: at_least(0, str), "at least 1"),
        (lambda: MapReduce(str, min_success=-1), "min_success"),
        (lambda: agentlab.Router({"a": str}, default="b"), "default"),
        (lambda: agentlab.Debate([str], str, rounds=0), "rounds"),
        (lambda: agentlab.Supervisor("s", workers=[says("a"), says("a")]), "duplicates: 'a'"),
        (lambda: agentlab.Session([says("a"), says("a")]), "duplicates: 'a'"),
        (lambda: says("a", handoffs=[says("b"), says("b")]), "duplicates: 'b'"),
    ],
)
def test_bad_arguments_fail_when_the_pattern_is_built(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
