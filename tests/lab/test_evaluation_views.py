"""An evaluation's tables, its card and its page, and what its scorers are given."""

import copy
import datetime
import functools
from pathlib import Path

import numpy
import pandas
import pytest
from helpers import parrot, says

import agentlab
from agentlab import Agent, Budget, BudgetError, Router, Scripted, evaluate, last_evaluation, note, step

DATA = pandas.DataFrame(
    {"input": ["bill 1", "crash 2", "bill 3", "bill 0"], "expected": [1, 2, 4, 0], "plan": list("abab")},
    index=pandas.Index([7, 5, 2**60, 1], name="ticket"),
)
INDEXES = {
    "text": pandas.Index(list("wxyz"), name="id"),
    "repeated": pandas.Index([1, 1, 2, 1]),
    "times": pandas.date_range("2026-03-28", periods=4, tz="Europe/Oslo", name="day").take([0, 1, 3, 2]),
    "levels": pandas.MultiIndex.from_product([["a", "b"], [1, 2]], names=["shop", "n"]),
    "categories": pandas.CategoricalIndex(list("abcd")),
}


@step
def number(text):
    found = int(text.split()[-1])
    note(odd=bool(found % 2), status="read")
    return found * found // found


def desk():
    routes = {"billing": parrot("billing"), "technical": parrot("technical")}
    choose = Scripted(lambda messages: "technical" if "crash 2" in messages[-1]["content"] else "billing")
    return Router(routes, model=choose, name="router") >> number


@pytest.fixture(params=["live", "loaded"])
def kept(request, tmp_path):
    def keep(found):
        found.save(tmp_path / "found.json")
        return found if request.param == "live" else agentlab.load(tmp_path / "found.json")

    return keep


def test_steps_are_on_the_index_in_their_order_with_their_types(kept):
    steps = kept(evaluate({"v1": desk()}, DATA)).steps("v1")
    pandas.testing.assert_index_equal(steps.index, DATA.index)
    assert list(steps.columns) == ["router", "billing", "technical", "number"]
    assert steps.router.tolist() == ["billing", "technical", "billing", "billing"]
    assert steps.technical.isna().tolist() == [True, False, True, True]
    assert steps.number.tolist() == [1, 2, 3, pandas.NA]
    assert steps.number.dtype == "Int64"


@pytest.mark.parametrize("kind", INDEXES)
def test_any_index_is_kept(kept, kind):
    data = DATA.set_axis(INDEXES[kind])
    found = kept(evaluate({"v1": desk()}, data)).rerun({"v2": desk()})
    pandas.testing.assert_index_equal(found.steps("v2").index, data.index)
    assert found.rows.row.tolist() == data.index.tolist() * 2
    assert found.rows.row.dtype == found.transcript.row.dtype == data.index.to_flat_index().dtype


def test_steps_with_skipped_rows_repeats_and_a_step_that_runs_twice():
    data = DATA.assign(input=["a", None, "b", "c"])
    twice = parrot("twice")
    found = evaluate({"v1": twice >> twice}, data, score=lambda *_: 1, missing="skip", repeats=2)
    steps = found.steps("v1")
    assert steps.index.tolist() == [7, 7, 2**60, 2**60, 1, 1]
    assert steps.iloc[1].tolist() == [1, ["a", "a"]]
    with pytest.raises(ValueError, match="no pattern 'v2'"):
        found.steps("v2")
    with pytest.raises(KeyError, match="no such label"):
        found.result("v1", 8)
    with pytest.raises(KeyError, match="nearest are: 'v1'"):
        found.result("v11", 7)


def test_rows_have_the_route_and_the_facts(kept):
    rows = kept(evaluate({"v1": desk(), "plain": says("plain", "1")}, DATA)).rows
    assert rows.route[:4].tolist() == ["billing", "technical", "billing", "billing"]
    assert rows.odd.tolist() == [True, False, True, False, *[pandas.NA] * 4]
    assert (rows.status[0], rows.fact_status[0]) == ("ok", "read")
    assert (rows.odd.dtype, rows.expected.dtype) == ("boolean", "int64")


def test_the_transcript_tells_what_this_evaluation_paid_for(kept):
    first = evaluate({"v1": desk(), "twin": desk()}, DATA, repeats=2, score=says("judge", "correct"))
    calls = kept(first).transcript
    assert list(calls.columns[:4]) == ["pattern", "row", "repeat", "call"]
    assert calls.call.is_unique
    assert calls.groupby("pattern").live.sum().to_dict() == {"v1": 22, "twin": 0}
    assert set(calls[calls.judging].agent) == {"judge"}
    assert calls.query("pattern == 'twin' and row == 5 and repeat == 1").agent.tolist() == [
        "router", "technical", "number", "judge",
    ]  # fmt: skip

    later = kept(first.rerun({"v2": desk().replace("technical", temperature=0.5)}))
    assert (
        later.transcript.query("live")[["pattern", "agent"]].to_numpy().tolist() == [["v2", "technical"]] * 2
    )
    assert later.transcript.attempts.sum() == later.usage.calls == 2
    assert later.transcript.call.is_unique


def test_a_scorer_gets_the_run_and_the_row_by_name(kept):
    def long(output, expected, *, result, row):
        return len(result.transcript) + (row["plan"] == "a")

    scores = {
        "long": long,
        "route": lambda result: result.route == "billing",
        "plan": lambda row, output: (row["plan"] == "b") * output,
        "both": lambda output, expected, row, result: result.input == row["input"] and output == expected,
        "as_before": lambda result, expected: result == expected,
        "bound": functools.partial(lambda weight, output, expected, row=None: weight * len(row), 2),
    }
    rows = kept(evaluate({"v1": desk()}, DATA[:3])).rerun(score=scores).rows
    assert rows[list(scores)].T.to_numpy().tolist() == [
        [4, 3, 4], [1, 0, 1], [0, 2, 0], [1, 1, 0], [1, 1, 0], [6, 6, 6],
    ]  # fmt: skip
    with pytest.raises(TypeError, match="`result`, the run"):
        evaluate({"v1": desk()}, DATA, score=lambda output, expected, other: 1)


def test_scoring_anew_sees_the_outputs_with_their_types(kept):
    found = evaluate({"v1": lambda _: (datetime.date(2026, 1, 5), 1)}, DATA, score=lambda *_: 0)
    assert kept(found).rerun(score=lambda output, expected: output[0].day).summary.score["v1"] == 5


def test_nobody_sees_a_change_in_place():
    data = pandas.DataFrame(
        {"order": [{"items": [1]}, {"items": [2]}], "expected": [[[1]], [[2]]], "tags": [[], []]}
    )
    before, seen = copy.deepcopy(data.to_dict()), []

    def read(row):
        row["tags"].append("read")
        return row["order"]

    def pattern(order):
        seen.append(len(order["items"]))
        order["items"].append(0)
        return order

    def scorer(output, expected, row, result):
        lists = [expected[0], row["order"]["items"], row["expected"][0], result.input["items"]]
        seen.extend([*map(len, lists), len(row["tags"]) + 1, len(output["items"]) - 1])
        for each in (*lists, row["tags"], output["items"]):
            each.append(0)
        return 1

    @step
    def judge(given):
        seen.extend([len(given["input"]["items"]), len(given["expected"][0])])
        given["input"]["items"].append(0)
        given["expected"][0].append(0)
        return 1

    scores = {"a": scorer, "b": judge, "c": scorer}
    found = evaluate({"v1": pattern, "v2": pattern}, data, input=read, score=scores, repeats=2)
    assert data.to_dict() == before
    data.order[0]["items"].append("later")
    assert found.rerun({"v3": pattern}, score=scores).summary.score.tolist() == [1, 1, 1]
    assert set(seen) == {1}


def test_the_card_leads_with_the_score_and_the_first_wrong_rows():
    data = pandas.DataFrame(
        {"input": [f"<b>${n} or $6 " + "long " * 60 + "END" for n in range(9)], "expected": "no"}
    )
    found = evaluate({"a": says("a", "yes"), "b": says("b", "yes"), "c": says("c", "no")}, data)
    card = found._repr_html_().partition("</style>")[2]
    assert (
        card.index("Score")
        < card.index("1.000")
        < card.index("9 rows with a wrong answer")
        < card.index("a, b")
    )
    assert ("&lt;b&gt;$4 or $6" in card, "$5 or" in card, "END" in card) == (True, False, True)
    assert "mathjax_ignore" in card
    assert "→ yes, expected no" in repr(found)


def test_marks_show_the_lowest_first():
    found = evaluate({"v1": lambda text: text}, DATA, score=lambda output, expected: 5 + expected)
    assert repr(found).partition("3 rows with a lower score:\n")[2].startswith("  1 (v1): bill 0")


def test_a_stopped_evaluation_says_how_to_go_on(tmp_path):
    with pytest.raises(BudgetError):
        evaluate({"v1": desk()}, DATA, budget=Budget(calls=0))
    assert "last_evaluation()" in last_evaluation()._repr_html_()
    assert last_evaluation().steps("v1").shape == (4, 0)
    assert last_evaluation().transcript.attempts.sum() == 0
    last_evaluation().to_html(tmp_path / "page.html")
    assert "stopped early" in (tmp_path / "page.html").read_text("utf-8")


def test_the_page_has_the_plot_the_wrong_rows_and_their_runs(kept, tmp_path):
    script = Agent("script", "Secret recipe.", model=Scripted("<script>alert(1)</script>"))
    kept(evaluate({"v1": desk(), "<i>": script}, DATA)).to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    for part in (
        "data:image/png",
        "4 rows with a wrong answer",
        "ZeroDivisionError",
        "Secret recipe.",
        "&lt;script",
    ):
        assert part in page
    assert ("<script" in page, "<i>" in page, page.count("<style>")) == (False, False, 2)


@pytest.mark.parametrize(
    "value", [numpy.eye(2), pandas.DataFrame({"a": [1, 2]}), pandas.Series([1]), {1}, (1, 2), None]
)
def test_any_output_fits_in_a_cell(kept, value, tmp_path):
    @step
    def make(_):
        note(kept=value)
        return value

    found = kept(evaluate({"v1": make}, DATA, score=lambda *_: 0))
    assert [type(cell) for cell in found.steps("v1").make] == [type(value)] * 4
    assert len(found.rows.kept) == len(found.transcript) == 4
    assert "4 rows with a wrong answer" in found._repr_html_()


def test_an_evaluation_from_an_earlier_release_has_the_same_tables_and_can_be_rerun(tmp_path):
    old = agentlab.load(Path(__file__).parents[1] / "formats" / "evaluation-v2.json")
    name = old.summary.index[0]
    assert old.steps(name).index.tolist() == old.rows.row[old.rows.pattern == name].tolist()
    assert set(old.transcript.pattern) == set(old.summary.index)
    later = old.rerun({"new": says("new", "?")}, score=lambda output, expected: output == "?")
    assert later.summary.score.to_dict() == dict.fromkeys(old.summary.index, 0) | {"new": 1}
    later.save(tmp_path / "later.json")
    assert agentlab.load(tmp_path / "later.json").parent == old.id
    with pytest.raises(ValueError, match="without the table's other columns"):
        old.rerun(score=lambda output, row: 1)


def test_a_file_holds_no_column_of_credentials(tmp_path):
    data = DATA.assign(password="hunter", stripe_key="sk_live_51abcDEF", key="B")
    evaluate({"v1": desk()}, data).save(tmp_path / "found.json")
    columns = set()
    agentlab.load(tmp_path / "found.json").rerun(score=lambda row: columns.update(row) or 1)
    assert columns == {"input", "expected", "plan", "key"}
    assert "hunter" not in (tmp_path / "found.json").read_text("utf-8")


def test_a_column_that_is_too_large_to_save_does_not_cost_the_answers(tmp_path, monkeypatch):
    monkeypatch.setattr("agentlab.store.files.MAX_FILE_BYTES", 100_000)
    found = evaluate({"v1": desk()}, DATA.assign(scan="x" * 200_000))
    with pytest.warns(UserWarning, match="without the table's other columns"):
        found.save(tmp_path / "found.json")
    assert agentlab.load(tmp_path / "found.json").summary.equals(found.summary)
