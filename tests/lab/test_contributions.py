"""Leaving members out, and keeping an evaluation in a file."""

import json
import random
from datetime import date
from decimal import Decimal

import pandas
import pytest
from helpers import after, hang, says
from pydantic import BaseModel

from agentlab import (
    Agent,
    Budget,
    BudgetError,
    Consensus,
    File,
    FormatError,
    Layer,
    MoA,
    branch,
    evaluate,
    race,
)
from agentlab.lab.loading import load

DATA = pandas.DataFrame({"input": [str(n) for n in range(24)], "expected": "yes"})
ONE = DATA[:1]


def pupil(name, *wrong):
    def reply(messages):
        return random.Random(name + messages[-1]["content"]).choice(["yes", "yes", *wrong])

    return says(name, reply)


def last_answer(quorum):
    assert all(isinstance(error, ConnectionError) for error in quorum.failed)
    return quorum.succeeded[-1]


@pytest.mark.parametrize(
    "build",
    [
        Consensus,
        lambda members: Consensus(members, min_success=min(3, len(members))),
        lambda members: Consensus(members, min_success=len(members)),
        lambda members: MoA(proposers=members, aggregator=last_answer),
        lambda members: branch(lambda n: int(n) % 2, Consensus(members), lambda n: "yes"),
    ],
    ids=["vote", "three needed", "all needed", "aggregator", "some rows"],
)
def test_without_is_the_score_of_the_team_built_without_the_member(build):
    members = [pupil(name, "no", "maybe", ConnectionError("down")) for name in "abcd"]
    found = evaluate({"team": build(members)}, DATA)
    table = found.contributions("team")
    smaller = {left.name: build([each for each in members if each is not left]) for left in members}
    real = evaluate(smaller, DATA).summary.score
    assert table.without.to_dict() == pytest.approx(real.to_dict())
    assert table.gain.tolist() == pytest.approx((found.summary.score["team"] - real).tolist())
    assert ((table.gain_low < table.gain) & (table.gain < table.gain_high)).all()


def test_alone_and_the_oracle_come_from_the_members_own_answers():
    members = [pupil(name, "no", "maybe", ConnectionError("down")) for name in "abc"]
    table = evaluate({"team": Consensus(members)}, DATA, repeats=2).contributions("team")
    own = evaluate({each.name: each for each in members}, DATA)
    assert table.alone.to_dict() == pytest.approx(own.summary.score.to_dict())
    assert table.attrs["oracle"] == pytest.approx(own.rows.groupby("row").score.max().mean())
    assert table.answers.tolist() == table.calls.tolist() == [48] * 3


def test_only_the_aggregator_is_paid_for_again_even_if_it_is_a_member_too(server):
    server.reply = lambda seen: "yes" if seen.system == "b" or "[b]" in seen.last else "no"
    priced = {"input_cost_per_token": 0.001, "output_cost_per_token": 0.002}
    a, b = (Agent(name, name, **server.model(), **priced) for name in "ab")
    found = evaluate({"team": MoA(proposers=[a, b], aggregator=a)}, DATA[:3])
    server.requests.clear()
    table = found.contributions("team")
    assert [seen.system for seen in server.requests] == ["a"] * 6
    assert table[["alone", "without", "gain"]].to_numpy().tolist() == [[0, 1, 0], [1, 0, 1]]
    assert table.cost.tolist() == pytest.approx([0.075, 0.075])
    with pytest.raises(BudgetError):
        found.contributions("team", Budget(calls=2))


def test_namesakes_keep_their_own_replies():
    table = evaluate({"team": Consensus([says("a", "no", "yes", "yes")] * 3)}, ONE).contributions("team")
    assert table.alone.to_dict() == {"a": 0, "a#2": 1, "a#3": 1}
    assert table.without.tolist() == [1, 0, 0]  # a tie goes to the earliest


def test_a_member_of_two_layers_is_scored_on_its_first_answer():
    a, b = says("a", "no", "yes"), says("b", "yes")
    table = evaluate({"team": MoA([Layer([a, b]), Layer([a, b], last_answer)])}, ONE).contributions("team")
    assert table.loc["a", ["alone", "answers", "calls"]].tolist() == [0, 1, 2]


def test_the_loser_of_a_race_has_no_score_of_its_own_and_runs_when_it_is_needed():
    team = race(after(0, "no", "quick"), after(0.05, "yes", "slow"), hang, timeout=30)
    table = evaluate({"team": team}, ONE).contributions("team")
    assert table.answers.tolist() == [1, 0, 0]
    assert table.without.tolist() == [1, 0, 0]
    table.plot().figure.canvas.draw()


def test_a_scorer_gets_a_members_typed_output():
    class Reply(BaseModel):
        word: str

    team = Consensus([says(name, {"word": name}, output_type=Reply) for name in ("no", "yes")])
    found = evaluate({"team": team}, ONE, score=lambda output, expected: output.word == expected)
    assert found.contributions("team").alone.tolist() == [0, 1]


def test_a_judge_is_not_asked_twice_about_one_answer():
    judge = says("judge", "correct", "incorrect", AssertionError("asked a third time"))
    team = Consensus([says("a", "x"), says("b", "x"), says("c", "y")])
    table = evaluate({"team": team}, ONE, score=judge).contributions("team")
    assert (table.alone.tolist(), table.gain.tolist()) == ([1, 1, 0], [0, 0, 0])


def test_a_pattern_without_a_quorum_is_refused():
    with pytest.raises(ValueError, match="no member to leave out"):
        evaluate({"one": says("a")}, ONE).contributions("one")


@pytest.mark.filterwarnings("error")
def test_the_plot_shows_names_as_text():
    table = evaluate({"$t$": Consensus([says("_$1 or $2\\x", "yes"), says("历史")])}, DATA).contributions(
        "$t$"
    )
    ax = table.sort_values("gain").plot()
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[1].get_text() == "_$1 or $2\\x"
    assert "scripted" in ax.get_title("left")


def test_the_table_shows_names_as_text_and_the_teams_score():
    team = Consensus([says("<b>$a$", "no"), says("b", "yes")])
    shown = evaluate({"team": team}, [{"input": "x", "expected": "yes"}]).contributions("team")._repr_html_()
    assert shown.startswith('<div class="tex2jax_ignore mathjax_ignore">')
    assert "&lt;b&gt;$a$" in shown
    assert "scores 0.000, and would score 1.000" in shown
    assert "Replies are scripted" in shown


def test_a_loaded_evaluation_is_the_saved_one(tmp_path):
    def short(output, expected):
        return len(output) < 3

    team = Consensus([pupil(name, "no", ConnectionError("down")) for name in "abc"])
    days = pandas.to_datetime(["2024-01-05"] * 2 + ["2024-01-06", "2024-01-07"])
    data = pandas.DataFrame({"input": ["1", "2", None, "é\ud800"], "expected": "yes"}, days, dtype=object)
    patterns = {"a": team.experts[0], "team": team}
    found = evaluate(patterns, data, score={"right": "exact", "short": short}, repeats=2, missing="skip")
    found.save(tmp_path / "found.json")
    loaded = load(tmp_path / "found.json")
    pandas.testing.assert_frame_equal(loaded.rows, found.rows)
    assert repr(loaded) == repr(found)
    which = {"pattern": "team", "row": days[0], "occurrence": 1, "repeat": 1}
    pandas.testing.assert_frame_equal(loaded.result(**which).transcript, found.result(**which).transcript)
    with pytest.raises(ValueError, match="Give pattern= and score="):
        loaded.contributions("team", score="short")
    for live, given in ((None, None), ("short", short)):
        again = loaded.contributions("team", pattern=team, score=given)
        pandas.testing.assert_frame_equal(again, found.contributions("team", score=live))
    with pytest.raises(ValueError, match=r"not the pattern that was evaluated.*\['a', 'b'\], not"):
        loaded.contributions("team", pattern=Consensus(team.experts[:2]))
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "found.json").read_bytes()


@pytest.mark.parametrize("source", ["file", "Read {file}"])
def test_a_saved_row_keeps_its_types_and_holds_its_file_once(tmp_path, source):
    text = "The tide is high. " * 100
    data = [
        {"file": File(text.encode(), name="tide.txt"), "expected": each}
        for each in (date(2024, 1, 5), Decimal(1))
    ]
    team = Consensus([says("a", "2024-01-05", "1", AssertionError), says("b", "no", "no", AssertionError)])
    evaluate({"team": team}, data, input=source).save(tmp_path / "found.json")
    assert (tmp_path / "found.json").read_text().count(text.strip()) == 1
    loaded = load(tmp_path / "found.json")
    assert loaded.rows.expected.tolist() == [date(2024, 1, 5), Decimal(1)]
    assert loaded.contributions("team", pattern=team).alone.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "newer agentlab"),
        ({"rows": []}, "damaged"),
        ({"patterns": ["x"]}, "damaged"),
        ({"answers": [{}]}, "damaged"),
    ],
)
def test_a_damaged_file_says_so(tmp_path, change, message):
    path = tmp_path / "found.json"
    evaluate({"a": says("a")}, ONE).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change, indent=2))
    with pytest.raises(FormatError, match=message):
        load(path)


def test_load_still_opens_a_run(tmp_path):
    says("a", "hello").run("hi").save(tmp_path / "run.json")
    assert load(tmp_path / "run.json").output == "hello"


def test_members_whose_answers_a_later_step_reads_get_a_warning():
    vote = Consensus([says("a", "It is 4"), says("b", "It is 4")]) >> (lambda text: text.split()[-1])
    found = evaluate({"vote": vote}, pandas.DataFrame({"input": ["2+2"], "expected": [4]}))
    with pytest.warns(UserWarning, match="No member scores alone.*score="):
        found.contributions("vote")
