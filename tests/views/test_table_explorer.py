"""The kernel's side of `evaluation.explore()`, which gets the messages that a browser would send."""

import json
import pickle
import random

import pandas
import pytest
from cards import HOSTILE, act, assert_inert, soup, words
from helpers import hang, parrot, says, until

import agentlab
from agentlab import Budget, BudgetError, Chain, evaluate

SUMS = pandas.DataFrame({"input": ["1+1", "2+2", "3+3", "4+4"], "expected": [*"2468"]}, index=[*"wxyz"])


def adder(**slips):
    """`slips` has what it says for a sum, such as `of_2="5"`, in place of the right answer."""

    def add(messages):
        first = messages[-1]["content"][0]
        reply = slips.get(f"of_{first}", str(2 * int(first)))
        if isinstance(reply, Exception):
            raise reply
        return reply

    return Chain([says("adder", add), parrot("writer")])


def listed(explorer, filter="", search=""):
    assert filter in ("", *explorer.table["filters"])
    assert not act(explorer, "table_find", filter=filter, search=search)
    return [words(row["html"]).split("row ")[1].split()[0] for row in explorer.table["rows"]]


def edit(explorer, text):
    fields = {"stamp": explorer.stamp, "call": explorer.selected["id"], "text": text, "is_json": False}
    assert not act(explorer, "edit", **fields)
    wait_for(explorer)


def wait_for(explorer):
    until(lambda: not explorer.running)
    with explorer.changing():  # until the end has been painted
        pass


@pytest.fixture
def found():
    return evaluate({"v1": adder(of_2="5", of_3=OSError("down")), "v2": adder(of_3="7", of_4="9")}, SUMS)


def test_rows_are_filtered_and_searched(found):
    explorer = found.explore()
    assert words(explorer.sides["shown"][0]["html"]) == "score 0.500 2 right · 1 wrong · 1 failed"
    assert {name: "".join(listed(explorer, name)) for name in explorer.table["filters"]} == {
        "wrong in v1": "xy", "failed in v1": "y", "wrong in v2": "yz", "failed in v2": "",
        "flipped": "xz", "better in v1": "z", "better in v2": "x",
    }  # fmt: skip
    for search, rows in {"4+": "z", "DOWN": "y", "9": "z", "row w": "w", ".*": ""}.items():
        assert "".join(listed(explorer, search=search)) == rows
    assert (words(explorer.row["html"]), explorer.row["runs"]) == ("No row fits.", [False, False])


def test_two_versions_of_a_row_stand_side_by_side(found):
    explorer = found.explore()
    listed(explorer, "flipped")
    html = explorer.row["html"]
    assert "row x input 2+2 expected 4 ✕ v1 wrong score 0" in words(html)
    assert [each.text for each in soup(html)("mark")] == ["5", "4"] * 3  # the output and both calls
    act(explorer, "choose", side=0, pattern=1)
    assert [side["pattern"] for side in explorer.sides["shown"]] == [1, 0]
    act(explorer, "table_step", by=1)
    assert "row z input 4+4 expected 8 ✕ v2 wrong" in words(explorer.row["html"])


def test_flipped_rows_are_those_of_flips_also_with_repeats():
    rng = random.Random(0)
    guessers = {name: says(name, lambda _: rng.choice("24")) for name in "ab"}
    found = evaluate(guessers, SUMS, repeats=3)
    flipped = {label.strip(",") for label in listed(found.explore(), "flipped")}
    assert flipped == set(found.flips("a", "b").index) != set()


def test_a_rows_run_opens_follows_the_list_and_keeps_its_changes():
    pattern = adder(of_2="5")
    found = evaluate({"v1": pattern}, SUMS.set_axis([*"wxxz"]))
    explorer = found.explore()
    assert (explorer.result, listed(explorer, "wrong")) == (None, ["x"])
    act(explorer, "open", number=1, side=0)
    draft = explorer.selected["draft"]
    edit(explorer, "4")
    assert explorer.selected["draft"] == draft
    listed(explorer)
    act(explorer, "table_step", by=1)
    assert (explorer.result, explorer.selected["output"]["text"]) == (None, "6")
    assert explorer.selected["draft"] != draft
    act(explorer, "table_step", by=-1)
    variables = {"evaluation": found, "pattern": pattern}
    exec(explorer.history["code"], variables)
    assert explorer.result.output == variables["changed"].output == "4"
    assert found.rows.output.tolist() == [*"2568"]


def test_a_change_under_way_stays_with_its_row(found):
    explorer = found.explore({"v1": Chain([says("adder"), hang])})
    act(explorer, "open", number=0, side=0)
    act(explorer, "draw", stamp=explorer.stamp, call=explorer.selected["id"])
    act(explorer, "table_step", by=1)
    assert "under way" in act(explorer, "open", number=1, side=1)
    act(explorer, "stop", run=explorer.running)
    wait_for(explorer)
    assert (explorer.result.input, "v1, row w" in explorer.heading["html"]) == ("1+1", True)


def test_a_loaded_evaluation_can_be_read_and_with_its_patterns_changed(found, tmp_path):
    found.save(tmp_path / "found.json")
    loaded = agentlab.load(tmp_path / "found.json")
    explorer = loaded.explore({"v2": adder()})
    assert listed(explorer, "flipped") == ["x", "z"]
    act(explorer, "open", number=1, side=0)
    assert explorer.history is None
    act(explorer, "open", number=1, side=1)
    edit(explorer, "Four.")
    assert explorer.result.output == "Four."
    with pytest.raises(ValueError, match="no pattern 'v3'"):
        loaded.explore({"v3": adder()})


def test_unfinished_and_unscored_rows_are_not_called_wrong():
    table = pandas.DataFrame({"input": list(map(str, range(600))), "expected": range(600)})
    with agentlab.configure(max_concurrency=1), pytest.raises(BudgetError):
        evaluate({"v1": says("a")}, table, score=lambda _, n: 1 / bool(n), budget=Budget(calls=2))
    explorer = agentlab.last_evaluation().explore()
    assert [listed(explorer, each) for each in ("wrong", "unscored")] == [[], ["0"]]
    assert listed(explorer, "unfinished", "row 599") == ["599"]
    act(explorer, "open", number=599, side=0)
    assert (explorer.opened, explorer.row["runs"]) == (None, [False])


def test_only_a_page_goes_to_the_browser():
    table = pandas.DataFrame({"input": [f"{n} " + "word " * 200 for n in range(400)], "expected": ""})
    explorer = evaluate({"a": str.upper, "b": str.lower}, table).explore()
    act(explorer, "table_turn", by=1)
    assert (explorer.table["first"], len(explorer.table["rows"]), explorer.table["total"]) == (50, 50, 400)
    assert len(json.dumps(explorer.get_state())) < 100_000


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text(text):
    table = pandas.DataFrame({"input": [text], "expected": [text]}, index=[text])
    patterns = {text: says(text, text), "other": says("other", ValueError(text))}
    explorer = evaluate(patterns, table, score={text: "exact"}).explore()
    act(explorer, "open", number=0, side=0)
    act(explorer, "table_find", filter="", search=text)
    card = explorer._repr_mimebundle_()[0]["text/html"]
    assert_inert(card)
    assert f"expected {text}" in words(card)


def flaky_adder(asked):
    """The adder slips once on 2+2 and 3+3, and the writer once on 4+4's answer."""
    slips = {("adder", "2+2"), ("adder", "3+3"), ("writer", "8")}

    def member(name, answer):
        def reply(messages):
            asked.append(text := messages[-1]["content"])
            return "0" if (name, text) in slips and not slips.remove((name, text)) else answer(text)

        return says(name, reply)

    return Chain([member("adder", lambda text: str(2 * int(text[0]))), member("writer", str)])


def test_who_broke_it_marks_the_culprits_and_no_row_is_searched_twice():
    asked = []
    found = evaluate({"v1": flaky_adder(asked)}, SUMS)
    explorer = found.explore()
    act(explorer, "table_pick", number=3)
    act(explorer, "open", number=3, side=0)
    assert not act(explorer, "blame", stamp=explorer.stamp, expected="")
    wait_for(explorer)
    assert (explorer.selected["name"], explorer.blame["possible"]) == ("writer", False)
    assert explorer.graph["spots"][1]["label"].endswith("to blame")
    assert explorer.history["code"].endswith("""blamed = evaluation.blame("v1").row('z')""")
    assert explorer.sides["shown"][0]["unsearched"] == 2
    asked.clear()
    act(explorer, "blame_all", pattern=0)
    wait_for(explorer)
    assert {"2+2", "3+3"} <= set(asked)
    assert not {"4+4", "8"} & set(asked)
    assert "To blame: adder 2 · writer 1" in words(explorer.sides["shown"][0]["html"])
    assert listed(explorer, "culprit adder") == ["x", "y"]
    act(explorer, "prove", stamp=explorer.stamp)
    assert explorer.result.output == "4"


def test_the_culprits_that_blame_has_found_are_there_at_once():
    found = evaluate({"v1": flaky_adder([])}, SUMS)
    found.blame("v1")
    explorer = found.explore()
    assert (listed(explorer, "culprit writer"), explorer.sides["shown"][0]["unsearched"]) == (["z"], 0)


def test_a_rerun_keeps_the_culprits_of_the_answers_that_stand():
    found = evaluate({"v1": flaky_adder([])}, SUMS)
    found.blame("v1")
    assert listed(found.rerun({"v2": adder()}).explore(), "culprit writer in v1") == ["z"]
    assert found.rerun({"v1": adder(of_4="9")}).explore().table["filters"] == ["wrong", "failed"]


def test_a_row_without_a_culprit_is_searched_again_with_more_help():
    found = evaluate({"v1": adder(of_2="5")}, SUMS)
    found.blame("v1")
    assert listed(found.explore(), "culprit (not found)") == ["x"]
    explorer = found.explore(truth={"adder": "expected"})
    act(explorer, "blame_all", pattern=0)
    wait_for(explorer)
    assert (listed(explorer, "culprit adder"), explorer.sides["shown"][0]["unsearched"]) == (["x"], 0)


def test_an_evaluation_can_still_be_pickled_after_blame():
    found = evaluate({"v1": says("adder", "0", "2")}, SUMS[:1])
    found.blame("v1")
    assert pickle.loads(pickle.dumps(found)).rows.equals(found.rows)


def test_a_search_that_is_cut_short_or_refused_says_so():
    found = evaluate({"v1": flaky_adder([])}, SUMS)
    for options, remark in (
        ({"budget": Budget(calls=1)}, "budget"),
        ({"truth": {"nobody": "input"}}, "nobody"),
    ):
        explorer = found.explore(**options)
        act(explorer, "blame_all", pattern=0)
        wait_for(explorer)
        assert remark in words(explorer.sides["shown"][0]["html"]).lower()
        assert explorer.sides["shown"][0]["unsearched"] > 0
