"""Blame for each wrong row of an evaluation."""

import asyncio
import itertools
import signal
import threading

import pandas
import pytest
from cards import HOSTILE, assert_inert, at_a_glance, soup, words
from helpers import parrot, says
from plots import label_boxes
from plots import words as plot_words

import agentlab
from agentlab import Budget, Router, Scripted, Tool, ToolCall, evaluate

STALE, MISROUTED = range(10), range(10, 15)
TICKETS = pandas.DataFrame(
    {"text": [str(n) for n in range(30)], "price": [100 + n for n in range(30)]},
    index=pandas.Index([f"t{n}" for n in range(30)], name="ticket"),
).assign(answer=lambda table: table.price.astype(str))
SPOILED = {f"t{n}": "lookup" for n in STALE} | {f"t{n}": "router" for n in MISROUTED}


def desk(*, refreshes=False):
    """A tool that is stale for ten articles, and a router that sends five tickets the wrong way."""
    looked_up = []

    def lookup(article: int) -> int:
        """The price."""
        stale = article in STALE and not (refreshes and article in looked_up)
        looked_up.append(article)
        return 1 if stale else 100 + article

    def clerk(messages):
        last = messages[-1]
        return (
            last["content"]
            if last["role"] == "tool"
            else ToolCall("lookup", {"article": int(last["content"])})
        )

    routes = [says("clerk", clerk, tools=[Tool(lookup, read_only=True)]), says("greeter", "Hello!")]
    model = Scripted(lambda messages: "greeter" if int(messages[-1]["content"]) in MISROUTED else "clerk")
    return Router(routes, model=model, name="router")


def evaluated(pattern, data=TICKETS, **options):
    return evaluate({"v1": pattern}, data, input="text", expected="answer", **options)


@pytest.mark.parametrize("truth", [None, {"lookup": "price"}, {"lookup": lambda row: row["price"]}])
def test_a_stale_tool_spoils_ten_rows_and_the_router_five(truth):
    evaluation = evaluated(desk(refreshes=truth is None))
    found = evaluation.blame("v1", truth=truth)
    assert found.summary["rows"].to_dict() == {"lookup": 10, "router": 5}
    assert found.rows.agent.to_dict() == SPOILED
    pandas.testing.assert_index_equal(found.rows.index, TICKETS.index[:15])
    for label, row in found.rows.iterrows():
        assert evaluation.result("v1", label).call(row.call).name == row.agent
        assert found.proof(label).output == TICKETS.answer[label]
        assert found.proof(label).call(row.call).name == row.agent
    assert found.usage.calls == sum(found.row(label).usage.calls for label in SPOILED) > 0


def test_rows_without_a_culprit_are_listed_with_what_would_help():
    found = evaluated(desk()).blame(
        "v1", truth={"lookup": lambda row: None if row["text"] < "4" else row["price"]}
    )
    assert found.summary["rows"].to_dict() == {"lookup": 6, "router": 5}
    assert found.rows.agent["t0"] is found.proof("t0") is None
    assert "truth=" in found.rows.reason["t0"]
    assert "4 rows have no culprit" in at_a_glance(found)
    with pytest.raises(KeyError, match="not among the wrong rows"):
        found.proof("t20")


def test_a_loaded_evaluation_needs_its_pattern_and_its_proofs_can_be_saved(tmp_path):
    pattern = desk()
    evaluated(pattern).save(tmp_path / "evaluation.json")
    loaded = agentlab.load(tmp_path / "evaluation.json")
    with pytest.raises(ValueError, match="Give pattern="):
        loaded.blame("v1")
    found = asyncio.run(loaded.ablame("v1", pattern=pattern, truth={"lookup": "price"}))
    assert found.rows.agent.to_dict() == SPOILED
    found.proof("t3").save(tmp_path / "proof.json")
    again = pattern.rerun(agentlab.load(tmp_path / "proof.json"))
    assert (again.output, again.usage.calls) == ("103", 0)


def test_one_row_can_be_blamed_as_a_run_and_so_can_a_pattern_that_shared_its_replies():
    pattern = desk()
    evaluation = evaluate(
        {"v0": pattern, "v1": pattern >> str.strip}, TICKETS, input="text", expected="answer"
    )
    assert pattern.blame(evaluation.result("v0", "t12"), "112").agent == "router"
    assert evaluation.blame("v1", truth={"lookup": "price"}).rows.agent.to_dict() == SPOILED


def test_another_score_decides_anew_which_rows_are_wrong():
    found = evaluated(desk()).blame(
        "v1", score=lambda output, expected, row: output.isdigit() and "price" in row
    )
    assert found.summary["rows"].to_dict() == {"router": 5}


def test_repeats_and_labels_that_repeat():
    data = TICKETS.iloc[[0, 10, 20]].set_axis(["same"] * 3)
    found = evaluated(desk(), data, repeats=2).blame("v1", truth={"lookup": "price"})
    assert found.rows[["occurrence", "repeat", "agent"]].to_numpy().tolist() == [
        [0, 0, "lookup"], [0, 1, "lookup"], [1, 0, "router"], [1, 1, "router"],
    ]  # fmt: skip
    assert found.proof("same", occurrence=1).output == "110"
    with pytest.raises(ValueError, match="occurrence="):
        found.proof("same")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "v9"}, "no pattern 'v9'"),
        ({"truth": {"lokup": "price"}}, "'lokup'.*lookup"),
        ({"truth": {"lookup": "prize"}}, "'prize'.*no column"),
        ({"pattern": desk().replace("greeter", temperature=0.1)}, "Row 't10'.*does not fit"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_spent(arguments, message):
    budget = Budget()
    with pytest.raises(ValueError, match=message):
        evaluated(desk()).blame(**{"name": "v1", "budget": budget} | arguments)
    assert budget.spent.calls == 0


def test_with_no_wrong_row_it_says_so():
    found = evaluated(desk(), TICKETS.tail(5)).blame("v1")
    assert found.rows.empty
    assert found.summary.empty
    assert found.usage.calls == 0
    assert "none wrong of 5 rows" in repr(found)
    assert "none wrong" in words(found)
    found.plot().figure.draw_without_rendering()


def test_a_budget_keeps_the_rows_that_were_done():
    evaluation = evaluated(desk())
    whole = evaluation.blame("v1", truth={"lookup": "price"}).usage.calls
    with pytest.warns(UserWarning, match="stopped early"):
        found = evaluation.blame("v1", truth={"lookup": "price"}, budget=Budget(calls=whole // 2))
    assert 4 <= len(found.rows) < 15
    assert found.rows.agent.to_dict().items() <= SPOILED.items()
    assert found.usage.calls == whole // 2
    assert "stopped early" in at_a_glance(found)


def test_an_interrupt_keeps_the_rows_that_were_done():
    calls = itertools.count()

    async def reply(messages):
        if (at := next(calls)) == 12:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(60)
        return "wrong" if at < 6 else "right"

    evaluation = evaluated(says("a", reply), TICKETS.head(6).assign(answer="right"))
    with pytest.warns(UserWarning, match="interrupted"):
        found = evaluation.blame("v1")
    assert found.rows.agent.tolist() == ["a"] * 3
    assert found.stopped


def test_the_card_has_bars_and_each_row_opens_its_proof():
    found = evaluated(desk()).blame("v1", truth={"lookup": "price"})
    assert "lookup is to blame for 10 of 15 wrong rows" in at_a_glance(found)
    assert "lookup 10 router 5" in at_a_glance(found)
    row = next(each for each in soup(found)("details") if "t12" in each.summary.text)
    assert row.svg
    assert "It chose greeter It should have chosen clerk" in words(str(row))
    ax = found.plot()
    label_boxes(ax)
    assert [bar.get_width() for bar in ax.patches] == [10, 5]
    assert "scripted" in plot_words(ax)


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text(text):
    data = pandas.DataFrame({"input": ["?"], "expected": ["fine"]}, index=[text])
    found = evaluate({text: says(text, text, "fine") >> parrot("last")}, data).blame(text)
    assert_inert(found._repr_html_())
    assert text in at_a_glance(found)
    found.plot().figure.draw_without_rendering()
