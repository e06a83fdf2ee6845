import asyncio
import io
import sqlite3

import pandas as pd
import pydantic
import pytest
from helpers import parrot, says, taken
from loopback import Answer

import agentlab
from agentlab import Agent, Budget, MapReduce, ModelError, QuorumError, Router


@pytest.fixture
def tickets():
    return pd.DataFrame(
        {"text": ["late", None, "{status}"], "status": ["new", "old", None]}, index=["a", "b", "c"]
    )


def halve(number):
    if number % 2:
        raise ValueError("odd")
    return number // 2


def test_order_is_the_inputs():
    async def late_first(number):
        await asyncio.sleep(0.01 * (3 - number))
        return number

    result = MapReduce(late_first, parrot("r"), lambda n: n + 1, lambda outputs: outputs[::-1]).run(
        n for n in range(3)
    )
    assert result.output == "1. 3\n2. 2\n3. 1"
    assert (list(result.transcript.item[:3]), taken(result)) == ([0, 1, 2], {("late_first", "r")})


def test_a_failed_item_stops_no_other():
    with pytest.raises(QuorumError, match="item 1: ValueError: odd") as failed:
        MapReduce(halve).run([2, 3, 4])
    assert list(failed.value.result.items.status) == ["ok", "failed", "ok"]
    assert MapReduce(halve, min_success=0).run([2, 3]).output == [1, None]
    assert MapReduce(halve, reduce_fn=sum, min_success=2).run([2, 3, 4]).output == 3
    series = MapReduce(halve, min_success=1).run(pd.Series([2, 3], index=["x", "x"])).output
    assert (list(series), list(series.index)) == ([1, None], ["x", "x"])


@pytest.mark.parametrize(("items", "error"), [("text", TypeError), ({"a": 1}, TypeError), ([], ValueError)])
def test_what_is_no_list_of_items_is_refused(items, error):
    with pytest.raises(error, match="item"):
        MapReduce(str).run(items)


def test_a_template_fills_known_names_once(tickets):
    rate = MapReduce(parrot("p"), map_fn='Rate {text} as {"score": 1} {other}')
    with pytest.warns(UserWarning, match="other"):
        outputs = [rate.run(rows).output.iloc[0] for rows in (tickets.loc[["c"]], tickets.text[:1])]
    assert outputs[0] == 'Rate {status} as {"score": 1} {other}'
    assert outputs[1].startswith("Rate late")
    with pytest.raises(ValueError, match=r"\{text\}, \{status\}"):
        MapReduce(parrot("p"), map_fn="Rate {txet}").run(tickets[:1])


def test_a_missing_cell_never_reaches_a_model(tickets):
    with pytest.raises(ValueError, match="Row 'b' has no value in column 'text'"):
        MapReduce(parrot("p"), map_fn="Rate {text}").run(tickets)
    assert agentlab.last_result().usage.calls == 0
    for shape in (
        lambda row: f"Rate {row['text']}",
        lambda row: row["text"],
        lambda row: row["text"].upper(),
    ):
        items = MapReduce(parrot("p"), map_fn=shape, min_success=0).run(tickets).items
        assert list(items.status_result) == ["ok", "failed", "ok"]
        assert "Row 'b' has no value in column 'text'" in items.error["b"]
    assert MapReduce(parrot("p"), map_fn="Rate {text}!", missing="blank").run(tickets).output["b"] == "Rate !"
    skipped = MapReduce(parrot("p"), missing="skip").run(tickets[["text"]])
    assert list(skipped.items.status) == ["ok", "skipped", "ok"]


def test_items_join_with_routes_and_structured_fields(tickets):
    class Rating(pydantic.BaseModel):
        score: int
        text: str

    rater = says("rater", '{"score": 4, "text": "fine"}', output_type=Rating)
    result = MapReduce(Router({"rate": rater}, lambda _: "rate"), missing="blank").run(tickets)
    joined = tickets.join(result.items)
    assert joined.loc["a", ["status", "status_result", "route", "score", "output_text"]].tolist() == [
        "new", "ok", "rate", 4, "fine",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "index",
    [
        pd.DatetimeIndex(["2026-01-01", "2026-03-01"], tz="UTC", name="day"),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["k", None]),
        pd.period_range("2026-01", periods=2, freq="M"),
        pd.CategoricalIndex(["x", "y"]),
        pd.Index([1.5, None]),
        pd.Index([1, None], dtype="Int64"),
        pd.Index(pd.date_range("2026-01-01", periods=2).date),
    ],
)
def test_items_keep_their_index_when_saved(index, tmp_path):
    MapReduce(str).run(pd.Series([1, 2], index=index)).save(tmp_path / "run.json")
    pd.testing.assert_index_equal(agentlab.load(tmp_path / "run.json").items.index, index)


def test_a_stopped_run_leaves_whole_items(server):
    two_calls = Agent("a", **server.model()) >> Agent("b", **server.model())
    with agentlab.configure(max_concurrency=1):
        result = MapReduce(two_calls).run(
            [f"item {n}" for n in range(400)], budget=Budget(calls=8), raises=False
        )
    assert list(result.items.status[:5]) == ["ok"] * 4 + ["cancelled"]
    assert result.items.status.iloc[-1] == "unstarted"


def test_overflow_suggests_batch_and_batch_reduces_in_stages(server):
    too_long = Answer("This model's maximum context length is 8 tokens", status=400)
    server.reply = lambda seen: too_long if seen.last.count("\n") > 2 else "summary"
    reducer = Agent("r", **server.model())
    with pytest.raises(ModelError, match="batch=") as overflow:
        MapReduce(str, reducer).run(range(10))
    assert set(overflow.value.result.items.status) == {"ok"}
    assert MapReduce(str, reducer, batch=3).run(range(10)).graph.nodes["r"]["calls"] == 4 + 2 + 1


def test_a_function_can_test_for_a_missing_cell_but_not_pass_it_on(tickets):
    guarded = MapReduce(lambda row: "none" if pd.isna(row["text"]) else row["text"])
    assert guarded.run(tickets).output["b"] == "none"
    passed_on = MapReduce(
        (lambda row: {"text": row["text"]}) >> parrot("p"), map_fn=lambda row: row, min_success=0
    )
    assert "Row 'b'" in passed_on.run(tickets).items.error["b"]
    with pytest.raises(ValueError, match="Row 1 has no value in column 'text'"):
        MapReduce(parrot("p")).run(tickets[["text"]].itertuples())
    with pytest.raises(ValueError, match="Row 1 has no value in column 'body'"):
        MapReduce(parrot("p"), map_fn="{title}: {body}").run([{"title": "a", "body": "b"}, {"title": "c"}])


def test_a_generator_is_read_on_the_callers_thread():
    database = sqlite3.connect(":memory:")
    assert MapReduce(abs).run(row[0] for row in database.execute("values (-1), (-2)")).output == [1, 2]
    database.close()


@pytest.mark.parametrize("field", ["qestion", "Question", "question.upper", "ticket nmber", "question!r"])
def test_a_mistyped_template_field_is_pointed_out(field):
    table = pd.DataFrame({"topic": ["tides"], "question": ["why"], "ticket number": [1]})
    with pytest.warns(UserWarning, match=field) as caught:
        MapReduce(str, map_fn=f"On {{topic}}: {{{field}}}").run(pd.concat([table] * 3))
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_braces_of_other_languages_are_no_fields():
    rest = r'as {"topic": 1}, {}, x{1,3}, \frac{a}{b}, {{name}} or ${HOME}'
    assert MapReduce(str, map_fn="{topic} " + rest).run([{"topic": "Do"}]).output == ["Do " + rest]


def test_numbers_reach_a_prompt_as_the_file_had_them():
    table = pd.read_csv(io.StringIO("n,share,price\n1,0.1,2.0\n,,3.0\n"), dtype={"share": "float32"})
    result = MapReduce(str, list, map_fn="{n} {share} {price}", missing="skip").run(table)
    assert result.output == ["1 0.1 2.0"]
    assert MapReduce(str, list, missing="skip").run(table.n).output == ["1"]


def test_skipped_rows_are_reported():
    result = MapReduce(str, len, missing="skip").run(pd.Series(["x", None, "y"], index=["a", "b", "c"]))
    assert result.facts["skipped"] == ["b"]
    assert "1 skipped" in result._repr_html_()


def test_min_success_may_be_a_share():
    items = ["1"] * 19 + ["x"]
    assert MapReduce(int, sum, min_success=0.95).run(items).output == 19
    with pytest.raises(QuorumError, match="19 of 20 items succeeded, and 20 needed"):
        MapReduce(int, sum, min_success=0.96).run(items)
    with pytest.raises(ValueError, match="share"):
        MapReduce(int, min_success=1.5)


def test_a_dict_of_parallel_steps_gives_columns(kept):
    both = agentlab.parallel({"kind": parrot("sorter"), "urgency": says("rater", "3", output_type=int)})
    assert both.run("x").output == {"kind": "x", "urgency": 3}
    assert both.replace("sorter", str.upper).run("x").output == {"kind": "X", "urgency": 3}
    items = kept(MapReduce(both, min_success=0).run(pd.Series(["a", ""], index=["p", "q"]))).items
    assert (items.kind["p"], items.urgency["p"], items.urgency.dtype) == ("a", 3, "Int64")
    assert {"kind", "urgency"} <= set(MapReduce(both, min_success=0).run([""]).items)
    with pytest.raises(TypeError, match="one dict"):
        agentlab.parallel({"kind": str}, str)
    with pytest.raises(ValueError, match="empty"):
        agentlab.parallel({})


def test_the_output_column_has_the_dtype_of_its_values(kept):
    for mapper, kind in [(len, "i"), (float, "f"), (str.isdigit, "b")]:
        assert kept(MapReduce(mapper).run(["1", "22"])).items.output.dtype.kind == kind
