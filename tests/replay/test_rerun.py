"""Running a record again: what is reused, what is edited, and what is paid for."""

import dataclasses
import datetime
import itertools
from pathlib import Path

import pandas as pd
import pytest
from helpers import boom, hang, parrot, says
from loopback import Answer
from pydantic import BaseModel

import agentlab
from agentlab import (
    Agent,
    Budget,
    BudgetError,
    Chain,
    File,
    Human,
    MapReduce,
    MoA,
    QuorumError,
    Router,
    ToolCall,
    at_least,
    diff,
    faulty,
    load,
)


@pytest.fixture
def panel(server):
    numbers = itertools.count()
    server.reply = lambda seen: Answer("no", status=400) if seen.system == "down" else f"#{next(numbers)}"

    def panel(critic="critic", needed=3, **critics_options):
        proposers = [Agent(name, name, **server.model()) for name in ("historian", "engineer")]
        proposers.append(Agent("critic", critic, **server.model(), **critics_options))
        return MoA(
            proposers=proposers, aggregator=Agent("editor", "editor", **server.model()), min_success=needed
        )

    return panel


@pytest.fixture
def asked(server):
    """Whose requests reached the server since the last look."""

    def asked():
        systems = sorted(seen.system for seen in server.requests)
        server.requests.clear()
        return systems

    return asked


def origins(result):
    rows = result.transcript
    return {
        row.agent: "edited" if row.edited else "reused" if row.reused else "live" for row in rows.itertuples()
    }


def changes(a, b):
    rows = diff(a, b).rows
    return dict(zip(rows.agent, rows.change, strict=True))


def test_an_answer_for_the_failed_member_mends_the_quorum(panel, asked, kept):
    lost = kept(panel("down").run("Why?", raises=False))
    asked()
    mended = panel("down").rerun(lost, outputs={"critic": "The deck was too light."})
    assert asked() == ["editor"]
    assert origins(mended) == {
        "historian": "reused",
        "engineer": "reused",
        "critic": "edited",
        "editor": "live",
    }
    assert "The deck was too light." in mended.call("editor").messages[-1]["content"]
    assert (mended.usage.calls, mended.usage.tokens_in) == (1, 11)
    assert changes(lost, mended) == {
        "historian": "same",
        "engineer": "same",
        "critic": "changed",
        "editor": "added",
    }
    assert diff(lost, mended).first == mended.call("critic").record.id
    assert origins(kept(mended)) == origins(mended)


def test_a_failure_is_reused_until_it_is_named_fresh(server, panel, asked, kept):
    lost = kept(panel("down").run("Why?", raises=False))
    asked()
    server.play("fine")
    with pytest.raises(QuorumError):
        panel("down").rerun(lost)
    assert asked() == []
    assert panel("down").rerun(lost, fresh=["critic"]).ok
    assert asked() == ["down", "editor"]


def test_fresh_goes_past_the_cache(panel, asked, tmp_path):
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        result = panel().run("Why?")
        asked()
        panel().rerun(result, fresh=["critic"])
    assert asked() == ["critic", "editor"]


@pytest.mark.parametrize("change", [{"critic": "harsh"}, {"temperature": 0.1}, {"tools": [boom]}])
def test_only_the_changed_member_and_what_follows_it_run(panel, asked, kept, change):
    result = kept(panel().run("Why?"))
    asked()
    panel(**change).rerun(result)
    assert asked() == sorted([change.get("critic", "critic"), "editor"])


def test_a_lower_quorum_pays_for_the_aggregator_only(panel, asked):
    lost = panel("down").run("Why?", raises=False)
    asked()
    assert panel("down", needed=2).rerun(lost).ok
    assert asked() == ["editor"]


def test_a_dropped_member_shifts_no_other(kept):
    a, b, c = map(says, "abc")
    result = kept(at_least(1, a, b, c).run("q"))
    again = at_least(1, b, c).rerun(result)
    assert origins(again) == {"b": "reused", "c": "reused"}
    assert changes(result, again) == {"a": "removed", "b": "same", "c": "same"}


def test_an_exception_makes_the_call_fail(panel, asked):
    result = panel(needed=2).run("Why?")
    again = panel(needed=2).rerun(result, {"critic": TimeoutError("too slow")})
    assert (again.ok, again.call("critic").error) == (True, "TimeoutError: too slow")


def test_an_edit_stays_in_the_rerun_of_a_rerun(panel, asked, kept):
    mended = kept(panel("down").rerun(panel("down").run("Why?", raises=False), {"critic": "Rust."}))
    asked()
    assert origins(panel("down").rerun(mended))["critic"] == "edited"
    assert asked() == []


def test_a_name_stands_for_all_its_calls_and_an_id_for_one():
    mapped = MapReduce(says("a"))
    result = mapped.run(["x", "y", "z"])
    second = result.transcript.call[1]
    assert mapped.rerun(result, {"a": "all"}).output == ["all"] * 3
    assert mapped.rerun(result, {second: "one"}).output == ["a says", "one", "a says"]
    assert mapped.rerun(result, {"a": "all", second: "one"}).output == ["all", "one", "all"]


def test_an_edited_pattern_has_a_row_and_is_not_credited_to_the_agent_before_it(kept):
    chain = Chain([says("before"), Chain([says("a")], name="inner"), parrot("after")])
    again = kept(chain.rerun(chain.run("q"), {"inner": "Mine"}))
    assert origins(again) == {"before": "reused", "inner": "edited", "after": "live"}
    assert list(again.graph.edges) == [("before", "inner"), ("inner", "after")]
    assert origins(chain.rerun(again)) == {"before": "reused", "inner": "edited", "after": "reused"}
    assert chain.rerun(again, fresh=["inner"]).output == "a says"


def test_an_edited_decision_takes_the_other_route():
    router = Router({"bill": says("billing"), "bug": says("support")}, model=agentlab.Scripted("bill"))
    again = router.rerun(router.run("q"), {"Router": "bug"})
    assert (again.route, again.output) == ("bug", "support says")


class Grade(BaseModel):
    stars: int


def test_an_edit_of_typed_output_is_validated():
    chain = says("rater", '{"stars": 2}', output_type=Grade) >> (lambda grade: grade.stars)
    result = chain.run("q")
    assert [chain.rerun(result, {"rater": edit}).output for edit in (Grade(stars=5), {"stars": 4})] == [5, 4]
    with pytest.raises(agentlab.AgentLabError, match="cannot be the output of 'rater'"):
        chain.rerun(result, {"rater": {"moons": 1}})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"outputs": {"critick": "x"}}, "no call has that id or name.*critic"),
        ({"fresh": ["9.9"]}, "no call has that id or name"),
        ({"outputs": {"critic": "x"}, "fresh": ["critic"]}, "both"),
        ({"outputs": ["critic"]}, "must be a dict"),
    ],
)
def test_a_bad_selection_fails_before_anything_is_spent(panel, asked, arguments, words):
    result = panel().run("Why?")
    asked()
    with pytest.raises((ValueError, TypeError), match=words):
        panel("harsh").rerun(result, **arguments)
    assert asked() == []


def test_an_edit_that_is_never_reached_is_not_silent():
    router = Router({"x": says("x"), "y": says("y")}, lambda _: "x")
    with pytest.warns(UserWarning, match="never came to 'y'"):
        router.rerun(router.run("q"), {"y": "edited"})


def test_tools_and_people_are_not_asked_again_but_functions_run(monkeypatch, kept):
    log = []

    def send(text: str) -> str:
        """Send a mail."""
        log.append("tool")
        return "sent"

    def tidy(text):
        log.append("function")
        return text

    monkeypatch.setattr("builtins.input", lambda *_: log.append("person") or "go on")
    chain = Chain([says("mailer", ToolCall("send", {"text": "hi"}), "done", tools=[send]), tidy, Human()])
    result = kept(chain.run("q"))
    log.clear()
    assert chain.rerun(result).output == "go on"
    assert log == ["function"]
    chain.rerun(result, fresh=["send"])
    assert log == ["function", "tool", "function"]


def test_a_timeout_is_reused_without_the_wait():
    async def never(messages):
        await hang(messages)

    quorum = at_least(1, says("quick"), says("stuck", never), timeout=86_400)
    again = quorum.rerun(agentlab.simulate(quorum, "q", trials=1).trial(0))
    assert again.transcript.status.tolist() == ["ok", "timeout"]


def test_the_draws_of_faulty_are_reused(kept):
    mapped = MapReduce(faulty(parrot("a"), error_rate=0.4, wrong_rate=0.3, wrong="?"), min_success=0)
    result = kept(mapped.run(list("abcdefghijklmnopqrst")))
    assert mapped.rerun(result).output == result.output


def test_a_run_that_its_budget_ended_goes_on_from_there(server, asked):
    chain = Chain([Agent(name, name, **server.model()) for name in "abcd"])
    stopped = chain.run("q", budget=Budget(calls=2), raises=False)
    assert isinstance(stopped.error, BudgetError)
    asked()
    assert chain.rerun(stopped, budget=Budget(calls=2)).ok
    assert asked() == ["c", "d"]


def test_a_loaded_run_gets_its_table_back(tmp_path):
    table = pd.DataFrame(
        {"text": ["é", None], "day": pd.to_datetime(["2026-01-02", None]), "n": [1, 2]},
        index=pd.Index(["r1", "r2"], name="id"),
    )
    seen = []
    look = agentlab.step(seen.append)
    look.run(table).save(tmp_path / "run.json")
    look.rerun(load(tmp_path / "run.json"))
    pd.testing.assert_frame_equal(seen[1], table)


@pytest.mark.parametrize("value", [(1, "a"), {1: {2}}, datetime.date(2026, 1, 2), Path("a"), "007", 7, None])
def test_a_loaded_run_gets_its_input_back_with_its_type(kept, value):
    show = agentlab.step(repr)
    assert show.rerun(kept(show.run(value))).output == repr(value)


def test_a_loaded_run_gets_its_file_back(kept):
    reader = parrot("reader")
    result = kept(reader.run(["Sum up:", File(b"Rain all week.", name="notes.txt")]))
    assert origins(reader.rerun(result)) == {"reader": "reused"}
    assert "Rain all week." in reader.rerun(result, fresh=["reader"]).output


def test_an_input_that_was_changed_since_is_taken_as_it_was():
    items, count = ["a"], agentlab.step(len)
    result = count.run(items)
    items.append("b")
    assert count.rerun(result).output == 1


@dataclasses.dataclass
class Order:
    number: int


def test_an_input_that_a_file_cannot_hold_is_asked_for(tmp_path):
    number = agentlab.step(lambda order: order.number)
    number.run(Order(7)).save(tmp_path / "run.json")
    loaded = load(tmp_path / "run.json")
    with pytest.raises(TypeError, match=r"holds a Order.*Set result\.input"):
        number.rerun(loaded)
    loaded.input = Order(7)
    assert number.rerun(loaded).output == 7


def test_one_call_can_be_run_again_by_itself():
    inner = says("a") >> parrot("b")
    result = Chain([str.upper, Chain([inner], name="inner")]).run("q")
    assert Chain([inner], name="inner").rerun(result.call("inner"), {"a": "edited"}).output == "edited"


def test_equal_runs_have_no_first_difference():
    a = says("a")
    assert diff(a.run("q"), a.run("q")).first is None
    with pytest.raises(TypeError, match="compares two results"):
        diff(a.run("q"), "run.json")


def searcher(name, found, arguments='{"query": "x", "limit": 1}', approve=None):
    def search(query: str, limit: int):
        found.append(name)
        return f"{name}'s result"

    script = agentlab.Scripted(ToolCall("search", arguments), lambda messages: messages[-1]["content"])
    return Agent(name, "Search.", tools=[agentlab.Tool(search, approve=approve)], model=script)


def test_an_agent_never_gets_the_result_of_anothers_tool(kept):
    found = []
    result = kept(agentlab.parallel(searcher("a", found)).run("q"))
    again = agentlab.parallel(searcher("a", found), searcher("b", found, '{"query":"x","limit":1}')).rerun(
        result
    )
    assert (again.output, found) == (["a's result", "b's result"], ["a", "b"])


def test_a_tool_does_not_run_again_for_a_renamed_agent_or_reordered_arguments(kept):
    found = []
    result = kept(searcher("a", found).run("q"))
    renamed = searcher("a", found)
    renamed.name = "renamed"
    assert renamed.rerun(result).output == "a's result"
    assert searcher("a", found, '{"limit": 1, "query": "x"}').rerun(result).output == "a's result"
    assert found == ["a"]


@pytest.mark.parametrize("change", [{"outputs": {"boss": "ok"}}, {"fresh": ["boss"]}])
def test_a_second_approval_does_not_run_the_tool_twice(kept, change):
    found = []
    clerk = searcher("a", found, approve=says("boss", "yes"))
    again = clerk.rerun(kept(clerk.run("q")), **change)
    assert (again.output, found, again.call("search").record.origin) == ("a's result", ["a"], "reused")


def test_an_approval_in_place_of_a_refusal_runs_the_tool(kept):
    found = []
    clerk = searcher("a", found, approve=says("boss", "no"))
    assert (clerk.rerun(kept(clerk.run("q")), {"boss": "yes"}).output, found) == ("a's result", ["a"])


def test_unnamed_patterns_are_told_apart_when_one_is_dropped_or_added(kept):
    x, y = says("x", "X") >> str.strip, says("y", "Y") >> str.strip
    both, one = agentlab.parallel(x, y), agentlab.parallel(y)
    of_both, of_one = kept(both.run("q")), kept(one.run("q"))
    assert diff(of_both, of_one).rows.change.tolist() == ["removed", "removed", "same", "same"]
    assert diff(of_one, of_both).rows.change.tolist() == ["added", "added", "same", "same"]
    assert one.rerun(of_both, {"1.2.2": "edited"}).output == ["edited"]
    assert both.rerun(of_one, {"1.1.2": "edited"}).output == ["X", "edited"]


@pytest.mark.parametrize(
    "edit", [File(b"new", name="a.txt"), (1, datetime.date(2020, 1, 2)), {1: "a"}, pd.DataFrame({"t": ["b"]})]
)
def test_an_edit_keeps_its_type(kept, edit):
    chain = Chain([str.upper, lambda value: (type(value).__name__, repr(value))])
    edited = chain.rerun(chain.run("q"), {"upper": edit})
    assert chain.rerun(kept(edited)).output == edited.output


def test_an_edit_that_a_file_cannot_hold_is_asked_for(tmp_path):
    chain = Chain([str.upper, lambda order: order.number])
    chain.rerun(chain.run("q", raises=False), {"upper": Order(7)}).save(tmp_path / "run.json")
    with pytest.raises(agentlab.AgentLabError, match=r"holds a Order.*again in outputs="):
        chain.rerun(load(tmp_path / "run.json"))


def test_a_changed_scripted_function_is_another_model(kept):
    def saying(word):
        return says("a", lambda _: word)

    assert saying("new").rerun(kept(saying("old").run("q"))).output == "new"
    assert saying("old").rerun(kept(saying("old").run("q"))).usage.calls == 0
    result = kept(says("a", lambda messages: str(len(messages) > 5)).run("q"))
    assert says("a", lambda messages: str(len(messages) < 5)).rerun(result).output == "True"


@pytest.mark.parametrize("table", ["frame", "series", "repeated", "dates"])
def test_a_table_that_the_first_release_saved_is_rerun_as_a_table(table):
    result = load(Path(__file__).parents[1] / "formats" / "tables-v1" / f"{table}.json")
    again = MapReduce(parrot("m")).rerun(result)
    assert (again.usage.calls, diff(result, again).first) == (0, None)
    assert again.items.index.equals(result.items.index)
