"""The card in HTML and plain text, and the exported page."""

import base64
import io
import random
import re

import pandas
import picture_runs
import pytest
from cards import HOSTILE, assert_inert, at_a_glance, html_of, plain, soup, words
from helpers import after, boom, hang, says, until
from loopback import KEY, Answer
from PIL import Image

import agentlab
from agentlab import (
    Agent,
    Chain,
    Consensus,
    IgnoreMessage,
    MapReduce,
    MoA,
    Router,
    Scripted,
    Session,
    ToolCall,
    at_least,
    faulty,
)
from agentlab.core.frame import current_frame
from agentlab.views.cards.html_files import thumbnail
from agentlab.views.live.progress import Progress
from agentlab.views.words.wording import CLOCK


@pytest.mark.parametrize("name", picture_runs.NAMES)
def test_every_shape_has_a_card_that_survives_saving(name, tmp_path):
    run = picture_runs.run(name)
    run.save(tmp_path / "run.json")
    loaded = agentlab.load(tmp_path / "run.json")
    assert_inert(run._repr_html_())
    assert re.sub(CLOCK, "", words(loaded)) == re.sub(CLOCK, "", words(run))
    counts = re.findall(r"· ([\d,]+) (?:call|decision|function|tool use)", plain(run).partition("\n")[0])
    assert sum(int(each.replace(",", "")) for each in counts) == len(run.transcript)


def test_the_answer_is_markdown_and_its_headings_stay_out_of_the_contents():
    reply = "# Title\n**bold** [link](https://example.com)\n\n|a|b|\n|-|-|\n|1|2|\n\n[1]: https://example.com/source"
    answer = soup(says("a", reply).run("x")).select_one(".al-answer")
    assert [tag.text for tag in answer("strong")] == ["Title", "bold"]
    assert answer.a["href"] == "https://example.com"
    assert [cell.text for cell in answer("td")] == ["1", "2"]
    assert not answer("h1")
    assert "[1]: https://example.com/source" in answer.text


@pytest.mark.parametrize("reply", ["42.", "So:\n\n" + "> " * 30 + "42."])
def test_a_reply_that_markdown_would_swallow_is_still_shown(reply):
    assert "42." in soup(says("a", reply).run("x")).select_one(".al-answer").text


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text_everywhere(text, tmp_path):
    speaker, failing = says(text, text), says(f"{text} 2", ValueError(text))
    panel = MoA(proposers=[speaker, failing], aggregator=speaker, name=text)
    router = Router({text: panel}, classifier=lambda _: text, name=text)
    result, session = router.run(text), Session([speaker, failing], name=text)
    session.broadcast(text)
    result.to_html(tmp_path / "page.html")
    progress = Progress(result.record)
    progress.look()
    views = [result._repr_html_(), router._repr_html_(), session._repr_html_(), progress.html(1.0)]
    views += [(tmp_path / "page.html").read_text("utf-8"), html_of(result.explore()), html_of(session.chat())]
    for html in views:
        assert_inert(html)
        assert text in words(html)
    assert text in soup(result).select_one(".al-answer").text


def test_terminal_escapes_and_half_characters_are_replaced(tmp_path):
    result = Chain([says("a\x1b[2J", "x\x1b]0;title\x07\ud800\u202e\u2067"), str]).run("\ud800")
    for shown in (plain(result), result._repr_html_()):
        assert not re.search("[\x1b\x07\ud800\u202e\u2067]", shown)


def test_a_lost_quorum_is_understood_at_a_glance():
    proposers = [says("ada"), says("boom", RuntimeError("boom")), hang]
    result = MoA(proposers=proposers, min_success=2, timeout=0.3).run("x", raises=False)
    for shown in (at_a_glance(result), plain(result)):
        assert "quorum lost: 1 of 3 succeeded, 2 needed" in shown
        assert re.search(r"boom.{5,35}RuntimeError: boom", shown)
        assert re.search(r"hang.{5,25}TimeoutError", shown)
        assert shown.count("RuntimeError: boom") == 1


def test_a_failure_is_not_lost_among_many_members_or_items():
    crowd = at_least(1, *(says(f"v{n}") for n in range(40)), boom).run("x")
    assert "RuntimeError: boom" in at_a_glance(crowd)
    result = MapReduce(lambda n: 1 // (n != 777), min_success=1).run(range(1000))
    for shown in (at_a_glance(result), plain(result)):
        assert "999 of 1,000 ok, 1 failed" in shown
        assert re.search("item 777:? ZeroDivisionError", shown)
    assert any("item 777" in summary.text for summary in soup(result)("summary"))


def test_functions_are_not_counted_as_calls():
    assert "ok · 1 call · 2 functions · " in plain(Chain([str, says("a"), str.upper]).run("x"))


def test_what_a_function_reports_has_its_cost_on_the_card_and_in_the_live_view():
    def foreign(text):
        agentlab.report_usage(10, 5, 0.02)
        return text

    result = MapReduce(foreign).run(["x"])
    progress = Progress(result.record)
    progress.look()
    assert re.search(r"foreign function .* 10 5 \$0.0200", words(result))
    assert "15 tokens | $0.0200" in progress.line(0.0)
    assert list(result.items.cost) == [0.02]


def test_a_tool_that_awaits_approval_does_not_seem_to_run():
    tool = agentlab.Tool(picture_runs.lookup, approve=agentlab.Human())
    handle = Agent("a", tools=[tool], model=Scripted(ToolCall("lookup", {"city": "Oslo"}))).start("x")
    until(lambda: handle.questions)
    progress = Progress(handle.record)
    progress.look()
    shown = words(progress.html(0.0))
    handle.cancel()
    assert re.search("lookup .{0,10} waiting for approval", shown)


def test_skipped_rows_are_named():
    reviews = pandas.Series(["good", None, "bad"], index=["ann", "bob", "cy"])
    result = MapReduce(str.upper, missing="skip").run(reviews)
    for shown in (at_a_glance(result), plain(result)):
        assert "2 of 3 ok, 1 skipped" in shown
        assert "skipped for a missing cell: item bob" in shown
        assert "skipped:" not in shown


def test_noted_facts_are_columns_of_items_and_displace_no_other():
    def rate(row):
        if row["text"] == "long":
            agentlab.note(words=4, text="noted", stars="noted")
        return {"stars": 5}

    table = pandas.DataFrame({"text": ["long", "x"]})
    joined = table.join(MapReduce(rate).run(table).items)
    assert joined.loc[0, ["words", "text", "stars", "fact_text", "fact_stars"]].tolist() == [
        4, "long", 5, "noted", "noted",
    ]  # fmt: skip
    assert pandas.isna(joined.loc[1, "words"])


def test_scripted_and_injected_are_said_to_be_so():
    result = at_least(1, says("ada"), faulty(says("bo"), error_rate=1)).run("x")
    for shown in (at_a_glance(result), plain(result)):
        assert "scripted" in shown
        assert "injected error" in shown
    assert "scripted" not in words(Chain([str, str.upper]).run("x"))


def test_retries_thinking_a_cut_reply_and_an_unknown_cost(server):
    server.play(Answer("busy", status=429), Answer("<think>let me see</think>It fell because", cut=True))
    result = Agent("a", "Be brief.", **server.model()).run("Why?")
    for shown in (at_a_glance(result), plain(result)):
        assert all(
            each in shown for each in ("1 retry", "cut at the token limit", "18 tokens", "cost unknown")
        )
        assert "let me see" not in shown
        assert "$" not in shown
    assert "system Be brief. user Why? thinking let me see reply, cut at the token limit It fell" in words(
        result
    )
    assert "1 429" in words(result)
    assert KEY not in result._repr_html_()


def test_cost_by_agent_and_replays_that_differ_only_in_their_clocks(server, tmp_path):
    prices = {"input_cost_per_token": 0.001, "output_cost_per_token": 0.002}
    ada, bo = (Agent(name, name, **server.model(), **prices) for name in ("ada", "bo"))
    panel = MoA(proposers=[ada, bo, after(0.02, "late")], aggregator=ada)
    with agentlab.configure(cache=tmp_path / "cache"):
        live, first, second = (panel.run("x") for _ in range(3))
    assert "54 tokens · $0.0750" in at_a_glance(live)
    assert re.search(rf"ada test-model ✓ 2 {CLOCK} 22 14 \$0.0500", words(live))
    assert "cached" not in words(live)
    assert "cached" in at_a_glance(first)
    assert "$" not in at_a_glance(first)
    for call in second.record.walk():
        call.start, call.seconds = 3 * call.start + 1, 100 * call.seconds + 1234.5
    for form in (plain, lambda result: result._repr_html_()):
        assert form(first) != form(second)
        assert re.sub(CLOCK, "", form(first)) == re.sub(CLOCK, "", form(second))


def test_facts_and_what_decided():
    def by_scores(text):
        current_frame().call.marks.scores = {"tech": 0.12, "billing": 0.71}
        return "billing"

    routed = Router({"billing": says("b"), "tech": says("t")}, classifier=by_scores).run("x")
    for shown in (at_a_glance(routed), plain(routed)):
        assert all(
            each in shown for each in ("route: billing", "function by_scores", "billing 0.71, tech 0.12")
        )
    voted = Consensus([says("a", "yes"), says("b", "no")]).run("x")
    assert "votes: yes (1), no (1) tie: went to the earliest expert" in at_a_glance(voted)
    assert "stop_reason: max_iterations" in plain(agentlab.loop(str, lambda _: False, 2).run("x"))


def test_each_prompt_of_a_tool_loop_shows_only_its_new_messages():
    def add(a: int, b: int) -> int:
        return a + b

    shown = words(says("a", ToolCall("add", {"a": 20, "b": 22}), "Done.", tools=[add]).run("x"))
    assert shown.count("You are a.") == 1
    assert "tool 42 reply Done." in shown


def test_a_refused_tool_call_says_who_refused():
    def delete(path: str) -> str:
        return "gone"

    def cautious(name, arguments):
        return False

    replies = [ToolCall("delete", {"path": "a"}), "I may not."] * 2
    agent = says("a", *replies, tools=[agentlab.Tool(delete, approve=cautious)])
    for shown in (agent.run("x"), Session([agent]).broadcast("x")):
        assert "cautious refused this call" in at_a_glance(shown)
        assert "cautious refused this call" in plain(shown)


def test_files_show_as_a_thumbnail_or_a_name_and_never_as_their_bytes(tmp_path):
    photo = Image.frombytes("RGB", (800, 400), random.Random(0).randbytes(960_000))
    result = says("a").run(["Compare:", photo, agentlab.File(b"Sales rose.", name="<b>notes.txt")])
    result.to_html(tmp_path / "run.html")
    for html in (result._repr_html_(), html_of(result.explore()), (tmp_path / "run.html").read_text("utf-8")):
        source = base64.b64decode(soup(html).img["src"].partition(",")[2])
        assert Image.open(io.BytesIO(source)).size == (160, 80)
        assert [tag.text for tag in soup(html).select(".al-file")][:2] == ["image.png", "<b>notes.txt"]
        assert "Sales rose." in words(html)
        assert "base64" not in words(html) + plain(result)
        assert len(html) < 60_000


def test_a_damaged_or_remote_image_has_no_preview():
    for url in ("data:image/png;base64,AAAA", "data:image/png;base64,é", "https://example.invalid/a.png"):
        assert "no preview" in thumbnail(url)


def test_a_lambda_is_told_apart_by_its_code():
    chain = Chain([lambda text: text.upper(), lambda text: text[:3]])
    for shown in (chain, chain.run("x")):
        assert {"text.upper()", "text[:3]"} <= {tag.text for tag in soup(shown)("text")}


def test_a_session_reads_as_a_conversation():
    agents = [says("chef", "Butter.", "IGNORE_MESSAGE"), says("coach", "IGNORE_MESSAGE")]
    session = Session(agents, IgnoreMessage())
    assert "not run yet" in words(session)
    first = session.broadcast("Eggs?")
    session.broadcast("Taxes?")
    assert re.search(
        r"Eggs\?.*chef.*Butter\..*ignored by coach.*Taxes\?.*ignored by chef, coach · nobody answered",
        at_a_glance(session),
    )
    assert "ignored by coach" in at_a_glance(first)
    assert re.search(r"> Eggs\?\n  chef.*Butter\.\n  coach \(ignored", plain(session))


def test_a_pattern_that_has_not_run():
    panel = MoA(proposers=[says("ada"), says("bo")], aggregator=says("editor"), min_success=2, timeout=5)
    assert all(
        each in words(panel) for each in ("not run yet", "needs 2 of 2, timeout 5 s", "You are editor.")
    )
    assert "editor" in soup(panel).svg.text


@pytest.mark.parametrize(
    "reply", ['"<' * 20_000, "|a" * 900 + "|\n" + "|-" * 900 + "|\n" + "x\n" * 3000, "𝕏" * 30_000], ids=len
)
def test_the_card_is_bounded_whatever_the_replies(reply):
    agents = [says(f"{n}{reply[:300]}", reply) for n in range(70)]
    session = Session(agents[:8])
    for _ in range(6):
        session.broadcast("x")
    for shown in (Chain(agents).run(reply), session):
        assert len(shown._repr_html_().encode()) < 300_000
        assert len(plain(shown)) < 100_000
        assert "characters left out" in words(shown)


def test_the_page_has_the_calls_that_the_card_leaves_out(tmp_path):
    result = MapReduce(says("a", lambda messages: f"rated {messages[-1]['content']}!")).run(range(300))
    result.to_html(tmp_path / "run.html")
    assert "rated 250!" not in words(result)
    assert "240 more" in words(result)
    assert "rated 250!" in words((tmp_path / "run.html").read_text("utf-8"))


@pytest.mark.parametrize("default", [None, "a"])
def test_a_router_that_chose_nobody_gets_no_tick(default):
    router = Router([says("a"), says("b")], model=Scripted("none"), default=default, name="desk")
    result = router.run("x", raises=False)
    for shown in (words(result), plain(result), result.to_mermaid(), " ".join(soup(result).svg.strings)):
        assert "∅ desk" in shown
        assert not re.search("✓ desk|desk scripted ✓", shown)
    assert result.graph.nodes["desk"]["status"] == result.transcript.status[0] == "ok"


def test_a_replay_shows_its_recorded_time_alone_and_in_a_pattern(server, tmp_path):
    server.play(Answer("Slowly.", delay=0.3))
    agent = Agent("a", **server.model())
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        agent.run("x")
    for step in (agent, Chain([agent])):
        with agentlab.configure(cache=tmp_path / "cache.jsonl"):
            result = step.run("x")
        assert float(re.search(CLOCK, at_a_glance(result))[0].split()[0]) >= 0.3
    assert len(server.requests) == 1


def test_the_stars_of_arithmetic_are_not_emphasis():
    sums = "2*3*4, 2**3 + 3**2, (1+2)*3 and 4*(5+6)"
    answer = soup(says("a", f"{sums} make **24**.").run("x")).select_one(".al-answer")
    assert answer.text.strip() == f"{sums} make 24."
    assert answer.strong.text == "24"
