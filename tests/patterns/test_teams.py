import json

import pytest
from helpers import after, boom, hang, parrot, says, statuses, taken
from loopback import BACKENDS

import agentlab
from agentlab import (
    Agent,
    Consensus,
    Debate,
    DecisionError,
    Human,
    QuorumError,
    Router,
    Scripted,
    Supervisor,
    branch,
    loop,
    parallel,
    race,
    step,
)  # fmt: skip


def orders(answer="", **tasks):
    return json.dumps(
        {"delegate": [{"worker": name, "task": task} for name, task in tasks.items()], "answer": answer}
    )


def boss(*replies, **options):
    workers = {"writer": says("W", "draft " * 400), "loud": str.upper, "broken": boom}
    return Supervisor("boss", "Lead.", workers, model=Scripted(*replies), **options)


def test_the_manager_sees_descriptions_whole_replies_and_failures():
    seen = []
    result = boss(
        orders(writer="write", loud="shout", broken="try"), lambda m: seen.extend(m) or orders("done")
    ).run("job")
    assert (result.output, result.stop_reason) == ("done", "finished")
    assert "- writer: You are W." in seen[0]["content"]
    assert all(part in seen[1]["content"] for part in ("draft " * 400, "SHOUT", "RuntimeError: boom"))
    assert taken(result) == {
        ("boss", "W"),
        ("boss", "upper"),
        ("boss", "boom"),
        ("W", "boss"),
        ("upper", "boss"),
        ("boom", "boss"),
    }


def test_an_unknown_worker_is_corrected():
    seen = []
    result = boss(orders(poet="rhyme"), lambda m: seen.extend(m) or "Loud: hi", "FINISH").run("job")
    assert "no worker 'poet'" in seen[-1]["content"]
    assert (result.output, result.stop_reason) == ("HI", "finished")


@pytest.mark.parametrize(
    ("replies", "reason", "output"),
    [
        ([orders(loud="a"), orders(loud="b"), orders(loud="c")], "max_iterations", "[loud] A\n\n[loud] B"),
        ([orders(loud="a")], "repeated", "[loud] A"),
        ([orders(loud="a"), "Well, who knows?"], "unreadable", "[loud] A"),
    ],
)
def test_a_manager_that_does_not_finish_gives_the_work_so_far(replies, reason, output):
    result = boss(*replies, max_iterations=2).run("job")
    assert (result.stop_reason, result.output) == (reason, output)


def test_no_work_is_never_an_answer():
    with pytest.raises(DecisionError, match="could not be read"):
        boss("Well, who knows?").run("job")
    with pytest.raises(QuorumError, match="boom"):
        boss(orders(broken="try")).run("job")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_debate_passes_a_strict_server(server, backend):
    server.reply = lambda seen: f"point {len(server.requests)}."
    agents = [Agent(name, "Argue.", **server.model(backend)) for name in ("Tech Lead", "Zoë", "A B", "A_B")]
    assert Debate(agents[:3], agents[3], rounds=2).run("Tabs?").output == "point 7."
    for number, seen in enumerate(server.requests, 1):
        assert all(f"point {earlier}." in str(seen.messages) for earlier in range(1, number))
    assert server.requests[3].last == "Zoë: point 2.\n\nA B: point 3."


def test_voting():
    def vote(*answers, **options):
        return Consensus([says(f"e{n}", answer) for n, answer in enumerate(answers)], **options).run("q")

    clear = vote("Rome", "Paris.", "paris", RuntimeError("down"))
    assert (clear.output, clear.votes, clear.tie) == ("Paris.", {"Paris.": 2, "Rome": 1}, False)
    tied = vote("no idea", "so 2", "so 1", key=lambda text: int(text[-1]) if text[-1].isdigit() else None)
    assert (tied.output, tied.votes, tied.tie) == ("so 2", {2: 1, 1: 1}, True)
    with pytest.raises(QuorumError, match="abstained"):
        vote("a", key=lambda _: None)
    assert "Question: q\n\nAnswers:\n1. [e0] a\n2. [e1] b" in vote("a", "b", synthesizer=parrot("s")).output


def test_parallel_and_race():
    assert parallel(after(0.02, 1), len).run("ab").output == [1, 2]
    assert statuses(parallel(hang, boom).run("x", raises=False)) == [
        ("hang", "cancelled"),
        ("boom", "failed"),
    ]
    won = race(boom, hang, after(0.1, "won")) >> parrot("next")
    assert taken(won.run("x")) == {("slow", "next")}
    with pytest.raises(QuorumError, match="boom"):
        race(boom, boom).run("x")


def test_branch_and_loop():
    assert branch(str.isdigit, int, len).run("42").output == 42
    assert branch(says("gate", "No, it is fine.", "No"), str.upper, str.lower).run("Ab").output == "ab"
    doubling = loop(lambda number: number * 2, lambda number: number > 10, 3)
    assert [(each.output, each.stop_reason) for each in map(doubling.run, (3, 1))] == [
        (12, "finished"),
        (8, "max_iterations"),
    ]


def test_recover_gets_the_error_and_fallback_the_input():
    assert step(boom).recover(lambda error: f"sorry: {error}").run("x").output == "sorry: boom"
    assert step(boom).fallback(str.upper).run("x").output == "X"
    assert statuses(says("a").fallback(boom).run("x")) == [("a", "ok")]


def test_a_human_plays_the_router(monkeypatch):
    asked = []
    monkeypatch.setattr("builtins.input", lambda prompt: asked.append(prompt) or "Code")
    result = Router({"math": says("m"), "code": says("c")}, Human("you")).run("Sort this")
    assert (result.route, list(result.transcript.kind)) == ("code", ["decision", "human", "agent"])
    assert all(part in asked[0] for part in ("Sort this", "- math", "you>"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("是。", "是"),
        ("「はい」", "はい。"),
        ("हाँ।", "हाँ"),
        ("نعم۔", "نعم"),
        ("４２．", "٤٢"),
        ("**Paris.**", "paris"),
        ("« Oui ! »", "oui"),
        ("Zoe\u0308", "Zoë"),
        (42.0, "42"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    ],
)
def test_the_same_answer_is_one_vote(first, second):
    result = Consensus([says("a", "other"), lambda _: first, lambda _: second]).run("q")
    assert (result.output, list(result.votes.values())) == (first, [2, 1])


@pytest.mark.parametrize(
    ("first", "second"),
    [("5", ".5"), ("5", "-5"), ("5", "5!"), ("102", "10²"), ("(1, 2)", "[1, 2]"), ("C", "C#")],
)
def test_different_answers_stay_apart(first, second):
    assert Consensus([says("a", first), says("b", second)]).run("q").tie


def test_a_key_s_numbers_count_whatever_their_type():
    numpy = pytest.importorskip("numpy")
    keys = {"a": float("nan"), "b": 7, "c": numpy.int64(42), "d": 42.0}
    assert Consensus([says(name, name) for name in keys], key=keys.get).run("q").votes == {42: 2, 7: 1}


def test_a_debate_names_each_speaker_once_and_tells_namesakes_apart():
    sides = [says("Side\n", "**Side:** Yes."), says("Side", "No.")]
    assert "\n\nSide: Yes.\n\nSide#2: No.\n\n" in Debate(sides, parrot("judge"), rounds=1).run("q").output


@pytest.mark.parametrize(
    "build",
    [
        lambda members, share: Consensus(members, min_success=share),
        lambda members, share: agentlab.MoA(proposers=members, min_success=share),
        lambda members, share: agentlab.at_least(share, *members),
    ],
)
def test_a_quorum_may_be_a_share(build):
    members = [says("a"), says("b"), boom]
    assert build(members, 0.6).run("q").quorums.needed.tolist() == [2]
    assert not build(members, 0.7).run("q", raises=False).ok


def test_a_manager_is_not_sent_a_function_s_repr():
    with pytest.raises(TypeError, match="must be text"):
        Supervisor("lead", lambda request: "Be brief.", [says("a")])


def test_one_agent_in_two_seats_hears_the_other_seat_under_its_plain_name():
    solver = says("solver", "4")
    result = Debate([solver, solver], parrot("judge"), rounds=2).run("q")
    assert "#" not in result.output
    assert [message["content"] for message in result.call(result.transcript.call[2]).messages[1:]] == [
        "q",
        "4",
        "solver: 4",
    ]
