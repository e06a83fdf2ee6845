import random
from collections import Counter

import pandas
import pytest
from helpers import says

from agentlab import Agent, evaluate, find_team
from agentlab.lab.teams.candidates import count_teams


def table(rows):
    return pandas.DataFrame({"input": [str(n) for n in range(rows)], "expected": "yes"})


def pupil(name, skill, asked=None, wrong=("no", "maybe"), seed=0):
    """Right with this chance, and the same whenever it is asked again."""

    def reply(messages):
        draw = random.Random(f"{seed} {name} {messages[-1]['content']}")
        if asked is not None:
            asked[name] += 1
        return "yes" if draw.random() < skill else draw.choice(wrong)

    return says(name, reply)


def word(answer):
    if answer == "boom":
        raise ValueError("no word")
    return None if answer == "pass" else answer.lower().rstrip(".")


@pytest.mark.filterwarnings("ignore:key raised an error")
@pytest.mark.parametrize("key", [None, word])
def test_every_team_scores_and_costs_what_the_table_says_when_it_is_run(key):
    untidy = ("no", "No.", "Yes", "$7", "7.0", "€7", "pass", "boom", ConnectionError("down"))
    prices = {"a": 1, "b": 2, "c": 4, "d": 8}
    agents, data = [pupil(name, 0.4, wrong=untidy) for name in prices], table(40)
    found = find_team(agents, data, key=key, cost=prices)
    assert len(found.teams) == count_teams(4) == 31
    patterns = {name: team.as_pattern(found._agents, key) for name, team in found._teams.items()}
    real = evaluate(patterns, data)
    for name, promised in found.teams.iterrows():
        calls = [call.name for row in data.index for call in real.result(name, row).record.walk()]
        assert real.summary.score[name] == pytest.approx(promised.score), name
        assert sum(prices.get(call, 0) for call in calls) / 40 == pytest.approx(promised.cost), name
        assert calls.count(promised.fallback) == promised.escalated


def test_a_vote_that_helps_wins_and_each_agent_is_asked_once_a_row():
    asked = Counter()
    found = find_team([pupil(name, 0.7, asked) for name in "abcde"], table(300))
    assert asked == dict.fromkeys("abcde", 300)
    best = found.best()
    assert found.winner == best.name == found.teams.index[0]
    assert f"{best.name} beats the best single agent." in repr(found)
    assert evaluate({"best": best}, table(300)).summary.score["best"] == found.teams.score[best.name] > 0.85


@pytest.mark.parametrize("seed", range(8))
def test_among_guessers_there_is_no_winner(seed):
    found = find_team([pupil(name, 0.5, wrong=["no"], seed=seed) for name in "abcdef"], table(100), seed=seed)
    assert found.winner is None
    assert "does not beat the best single agent" in repr(found) or "No team beats" in repr(found)


@pytest.mark.parametrize("seed", range(4))
def test_copies_of_rows_crown_no_guesser(seed):
    guessers = [pupil(name, 0.5, wrong=["no"], seed=seed) for name in "abcde"]
    plain = find_team(guessers, table(12), seed=seed)
    copied = find_team(guessers, pandas.concat([table(12)] * 10, ignore_index=True), seed=seed)
    assert copied.winner is None
    assert copied.teams.held_out.equals(plain.teams.held_out)
    assert "takes away 108 rows" in repr(copied)


@pytest.mark.parametrize("answer", ["10", "11"])
def test_an_agent_that_always_fails_is_not_the_best(answer):
    agents = [says("broken", ValueError("down")), says("down", ValueError("down")), says("near", answer)]
    data = table(10).assign(expected=10)
    found = find_team(agents, data, score=lambda output, expected: -abs(float(output) - expected))
    assert found.best().name == "near"
    assert found.teams.score["vote(broken, down)"] == found.teams.score["broken"] <= found.teams.score["near"]


def test_the_held_out_rows_have_no_say_in_the_pick():
    agents = [pupil(name, 0.5) for name in "abcd"]
    found = find_team(agents, table(60))
    changed = table(60).assign(expected=["no" if held else "yes" for held in found._held_out])
    other = find_team(agents, changed)
    assert list(other.teams.index) == list(found.teams.index)
    assert other.teams.held_out.iloc[0] != found.teams.held_out.iloc[0]
    assert list(find_team(agents, table(60), seed=1).teams.index) != list(found.teams.index)


def test_a_cost_cap_gives_a_cheaper_team_from_the_frontier():
    agents = {"large": pupil("x", 1), "small": pupil("y", 0.8), "tiny": pupil("z", 0.7)}
    found = find_team(agents, table(200), cost={"large": 10, "small": 1, "tiny": 0.5})
    picks = [found.best(max_cost=cap).name for cap in (None, 8, 1, 0.5)]
    assert picks == ["large", "agree(small, tiny) else large", "small", "tiny"]
    assert found.teams.frontier[picks].all()
    assert not found.teams.frontier["vote(large, small, tiny)"]
    assert "No team beats the best single agent" in repr(found)
    assert found.winner is None
    with pytest.raises(ValueError, match=r"cheapest is tiny, at 0\.5"):
        found.best(max_cost=0.1)


def test_a_recorded_cost_counts_and_an_unknown_one_is_not_free(server):
    priced = Agent("priced", **server.model(), input_cost_per_token=0.001, output_cost_per_token=0.002)
    agents = [priced, Agent("unpriced", **server.model())]
    found = find_team(agents, table(4))
    with pytest.raises(ValueError, match="none is recorded for unpriced"):
        found.best(max_cost=1)
    assert found.plot().get_xlabel() == "calls a row"
    teams = find_team(agents, table(4), cost={"priced": 9, "unpriced": 1}, pair=False).teams
    assert teams.cost.to_dict() == {"priced": 0.025, "unpriced": 1, "vote(priced, unpriced)": 1.025}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "abcdefghijklm"}, "13 agents form 61,270 teams.*limit is 12"),
        ({"names": "a"}, "at least two"),
        ({"names": "aa"}, "duplicates: 'a'"),
        ({"cost": {"z": 1}}, "'z', which is none of the agents"),
        ({"cost": {"a": -1}}, "zero or more"),
        ({"cost": 1}, "dict of prices"),
        ({"key": says("key")}, "plain function"),
        ({"pair": ("a", "z")}, "'z', which is none of the agents"),
        ({"pair": ("a", "a")}, "twice"),
        ({"pair": "a"}, "a cheap and a strong"),
        ({"seed": "x"}, "seed must be"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_asked(options, message):
    asked, options = Counter(), dict(options)
    agents = [pupil(name, 1, asked) for name in options.pop("names", "ab")]
    with pytest.raises((TypeError, ValueError), match=message):
        find_team(agents, table(4), **options)
    assert not asked


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 2, 20])
def test_names_stay_text_on_the_card_and_the_plot(rows):
    found = find_team([pupil("<b>", 0.9), pupil("_$1 or $2\\x", 0.5), pupil("历史", 0.5)], table(rows))
    assert "&lt;b&gt;" in found._repr_html_()
    ax = found.plot()
    ax.figure.canvas.draw()
    assert "scripted" in ax.get_title("left")
    assert ax.get_legend().get_texts()[-1].get_text().startswith("picked (95% interval): ")


def test_the_plot_keeps_long_names_apart_and_shows_a_free_agent_whole():
    names = [f"provider/a-long-family-of-models-{size}" for size in ("1b", "7b", "70b")]
    agents = [pupil(name, skill) for name, skill in zip(names, (0.6, 0.7, 0.9), strict=True)]
    ax = find_team(agents, table(40), cost=dict(zip(names, (0, 1, 5), strict=True))).plot()
    assert sorted(text.get_text().rpartition("-")[2] for text in ax.texts) == ["1b", "70b", "7b"]
    assert ax.get_xlim()[0] < 0


def test_a_cascade_that_escalates_reports_no_tie():
    agents = {"large": pupil("large", 1), "small": pupil("small", 0.8), "tiny": pupil("tiny", 0.7)}
    cascade = find_team(agents, table(100), cost={"large": 10, "small": 1, "tiny": 0.5}).best(max_cost=8)
    escalated = [run for run in map(cascade.run, table(10).input) if run.responder == "large"]
    assert escalated
    assert not any(run.tie for run in escalated)
