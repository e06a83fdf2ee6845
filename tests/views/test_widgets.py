"""The kernel's side of the widgets, which gets the messages that a browser would send."""

import json
import sys
import threading
from types import ModuleType

import pytest
from cards import HOSTILE, act, assert_inert, html_of, plain, words
from helpers import boom, hang, parrot, says, until

import agentlab
from agentlab import (
    Agent,
    Chain,
    Human,
    MapReduce,
    MoA,
    Router,
    RoutingLab,
    Scripted,
    Session,
    ToolCall,
    at_least,
    parallel,
)
from agentlab.views import handle_widget


def shown(widget):
    return words(html_of(widget))


def click(explorer, name):
    labels = [spot["label"].split(",")[0] for spot in explorer.graph["spots"]]
    assert not act(explorer, "pick_box", graph=explorer.graph["id"], number=labels.index(name))


def change(explorer, action, **fields):
    if action in ("edit", "fail", "draw"):
        fields["call"] = explorer.selected["id"]
    error = act(explorer, action, stamp=explorer.stamp, **fields)
    until(lambda: not explorer.running)
    with explorer.changing():  # until the end has been painted
        return error or shown(explorer)


def edit(explorer, text, is_json=False):
    return change(explorer, "edit", text=text, is_json=is_json)


def listed(explorer):
    return [words(row["html"]) for row in explorer.calls["rows"]]


def test_the_explorer_steps_through_calls_and_failures():
    explorer = at_least(1, says("ada"), says("bo"), boom).run("Why?").explore()
    act(explorer, "step", by=-1)
    assert "You are ada." in shown(explorer)
    act(explorer, "step", by=1)
    assert "You are bo." in shown(explorer)
    assert explorer.graph["spots"][explorer.selected["box"]]["label"].startswith("bo, ok")
    act(explorer, "next_failure")
    assert "error RuntimeError: boom" in shown(explorer)
    assert (explorer.history, explorer.selected["output"]) == (None, None)
    assert "No calls" in shown(Session([says("a")]).explore())


def test_changes_build_on_each_other_and_undo_steps_back():
    sent = []

    def mail(text: str) -> str:
        sent.append(text)
        return "sent"

    def clerk(messages):
        last = messages[-1]
        return "Done." if last["role"] == "tool" else ToolCall("mail", {"text": last["content"]})

    desk = Chain([says("writer", "one", "two", "three"), says("clerk", clerk, tools=[mail]), parrot("last")])
    result = desk.run("x")
    explorer = result.explore(desk)
    assert explorer.result is None
    change(explorer, "draw")
    drawn = explorer.result
    click(explorer, "last")
    edit(explorer, "Mine.")
    assert "ok → failed" in change(explorer, "fail")
    assert (sent, explorer.result.call("writer").output) == (["one", "two"], "two")
    change(explorer, "undo")
    assert explorer.result.output == explorer.selected["output"]["text"] == "Mine."
    change(explorer, "undo")
    assert explorer.result is drawn
    assert "→" not in change(explorer, "undo")
    assert explorer.result is None
    change(explorer, "redo")
    assert (explorer.result, sent) == (drawn, ["one", "two"])
    edit(explorer, "Another.")
    assert not explorer.history["redo"]


@pytest.mark.parametrize("text", ["Fine.", "'a' \"b\" \\ \n橋", ""])
def test_the_python_lines_do_what_the_clicks_did(text):
    pattern = MoA(
        proposers=[says("ada\nraise"), says("bo"), says("cy")], aggregator=parrot("editor"), min_success=1
    )
    result = pattern.run("Why?")
    explorer = result.explore(pattern)
    edit(explorer, text)
    for name, action in (("bo", "fail"), ("cy", "draw")):
        click(explorer, name)
        change(explorer, action)
    assert_python_does_the_same(explorer, pattern=pattern, result=result)
    assert agentlab.diff(result, explorer.result).first is not None


def test_a_late_click_does_not_act_on_another_run():
    chain = Chain([says("ada", "one", "two", "three")])
    explorer = chain.run("x").explore(chain)
    late = {"stamp": explorer.stamp, "call": explorer.selected["id"]}
    change(explorer, "draw")
    assert "Another change came first" in act(explorer, "draw", **late)
    assert explorer.result.output == "two"


def test_a_decision_is_edited_and_the_graph_takes_the_other_route():
    router = Router([says("ada"), says("bob")], classifier=lambda _: "ada")
    explorer = router.run("x").explore(router)
    assert "EditError" in edit(explorer, "nobody of that name")
    change(explorer, "undo")
    edit(explorer, "bob")
    assert explorer.result.output == "bob says"
    assert explorer.graph["spots"][-1]["label"].startswith("bob")
    assert explorer.graph["spots"][-1]["label"].endswith("added")


def test_json_is_edited_as_json_and_a_slip_is_explained():
    chain = Chain([len, lambda number: number * 2])
    explorer = chain.run("abc").explore(chain)
    assert explorer.selected["output"] == {"text": "3", "isJson": True}
    assert "This is not JSON" in edit(explorer, "twenty-one", is_json=True)
    edit(explorer, "21", is_json=True)
    assert explorer.result.output == 42


def shop(paid, *, fee=0, orders=(7,), wait=None):
    def refund(order: int) -> str:
        paid.append(order)
        if wait:
            wait.wait(60)
        return f"Paid, less {fee}."

    calls = [ToolCall("refund", {"order": order}) for order in orders]
    return Chain([says("clerk", calls, "Done.", tools=[refund]), says("editor")])


def assert_python_does_the_same(explorer, **variables):
    exec(explorer.history["code"], variables)
    assert agentlab.diff(explorer.result, variables["changed"]).first is None


@pytest.mark.parametrize(("way", "payments"), [("keep", [7]), ("fresh", [7, 7])])
def test_a_changed_action_holds_a_change_up_until_the_user_has_chosen(way, payments):
    paid = []
    result, pattern = shop(paid).run("x"), shop(paid, fee=1)
    explorer = result.explore(pattern)
    click(explorer, "editor")
    edit(explorer, "Mine.")
    assert "'refund' has changed" in explorer.doubt["text"]
    assert (explorer.doubt["ways"], explorer.result) == (["fresh", "keep"], None)
    change(explorer, "settle", way=way)
    assert (explorer.result.output, explorer.doubt, paid) == ("Mine.", None, payments)
    assert_python_does_the_same(explorer, result=result, pattern=pattern)


def test_each_action_that_was_stopped_is_settled_by_itself():
    paid, wait = [], threading.Event()
    pattern = Chain([parallel(shop(paid, wait=wait), shop(paid, orders=[8], wait=wait)), says("last")])
    handle = pattern.start("x")
    until(lambda: len(paid) == 2)
    handle.cancel()
    result = handle.result(raises=False)
    wait.set()
    explorer = result.explore(pattern)
    assert "may have taken effect" in listed(explorer)[1]
    edit(explorer, "Mine.")
    late = explorer.stamp
    assert '{"order": 8}' in explorer.doubt["text"]
    change(explorer, "drop")
    assert explorer.doubt is None
    act(explorer, "step", by=1)
    edit(explorer, "It was paid.")
    assert "Another change came first" in act(explorer, "settle", stamp=late, way="fresh")
    change(explorer, "settle", way="outputs", text="So was this.")
    assert (explorer.result.ok, sorted(paid)) == (True, [7, 8])
    assert_python_does_the_same(explorer, result=result, pattern=pattern)


def test_a_doubt_that_comes_up_on_the_way_can_be_settled_too():
    paid = []

    def refund(order: int) -> str:
        paid.append(order)
        return says("teller", "Paid.").run("Pay.").output

    clerk = says("clerk", ToolCall("refund", {"order": 7}), "Done.", tools=[refund])
    explorer = clerk.run("x").explore(clerk)
    click(explorer, "teller")
    edit(explorer, "Mine.")
    assert (explorer.doubt["ways"], paid) == (["fresh"], [7])
    change(explorer, "settle", way="fresh")
    assert (explorer.result.call("refund").output, paid) == ("Mine.", [7, 7])


def test_who_broke_it_marks_the_culprit_and_shows_the_proof():
    chain = Chain([parrot("reader"), says("adder", "5", "4"), parrot("writer")])
    result = chain.run("2+2")
    explorer = result.explore(chain, tries=3)
    for expected, complaint in (("", "did not fail"), ("5", "already right")):
        change(explorer, "blame", expected=expected)
        assert complaint in explorer.blame["text"]
    assert "It should have said 4" in change(explorer, "blame", expected="4")
    assert explorer.blame["text"].startswith("adder is to blame")
    assert explorer.graph["spots"][explorer.selected["box"]]["label"] == "adder, ok, scripted, to blame"
    change(explorer, "prove")
    assert (explorer.result.output, explorer.blame["proof"]) == ("4", False)
    assert explorer.history["code"] == (
        "blamed = pattern.blame(result, tries=3, expected='4')\nchanged = blamed.proof"
    )
    assert_python_does_the_same(explorer, pattern=chain, result=result)
    change(explorer, "undo")
    assert "to blame" in listed(explorer)[1]
    with pytest.raises(TypeError, match="no argument 'expect'"):
        result.explore(chain, expect="4")


def test_a_search_for_the_culprit_can_be_stopped():
    agent = says("ada", ValueError("down"), hang)
    explorer = agent.run("x", raises=False).explore(agent)
    act(explorer, "blame", stamp=explorer.stamp, expected="")
    act(explorer, "stop", run=explorer.running)
    until(lambda: "did not finish" in explorer.blame["text"])


def test_a_reruns_warning_is_shown():
    explorer = Chain([says("ada"), says("bo")]).run("x").explore(Chain([says("ada"), says("cy")]))
    click(explorer, "bo")
    assert "The rerun never came to '1.2'" in edit(explorer, "Mine.")


def test_a_rerun_in_the_explorer_can_be_stopped():
    explorer = Chain([says("ada")]).run("x").explore(Chain([says("ada"), hang]))
    act(explorer, "draw", stamp=explorer.stamp, call=explorer.selected["id"])
    act(explorer, "stop", run=explorer.running)
    until(lambda: explorer.result is not None)
    assert isinstance(explorer.result.error, agentlab.RunCancelledError)


def test_a_large_run_folds_by_item_and_only_a_page_goes_to_the_browser():
    job = MapReduce(Chain([parrot("reader"), says("rater", "A long review. " * 100)]))
    explorer = job.run([f"ticket {number}." for number in range(400)]).explore(job)
    click(explorer, "reader")
    assert (explorer.calls["title"], explorer.calls["total"], len(listed(explorer))) == ("reader", 400, 50)
    act(explorer, "find", filter="", search="TICKET 321.")
    (row,) = explorer.calls["rows"]
    act(explorer, "pick_row", stamp=explorer.stamp, number=row["number"])
    assert explorer.graph["part"] == "item 321"
    assert len(json.dumps(explorer.get_state())) < 100_000
    edit(explorer, "Mine.")
    assert explorer.graph["part"] == "item 321"
    act(explorer, "find", filter="changed", search="")
    assert listed(explorer) == ["✓ reader item 321 changed edited Mine."]
    act(explorer, "close_part")
    assert any(spot["label"].endswith("1 changed") for spot in explorer.graph["spots"])


def test_a_turn_of_a_session_opens_and_a_call_inside_a_run_can_be_explored():
    session = Session([says("ada"), says("bo")])
    for text in ("one", "two"):
        session.broadcast(text)
    explorer = session.explore()
    act(explorer, "pick_row", stamp=explorer.stamp, number=3)
    assert explorer.graph["part"] == "turn 2"
    inner = MapReduce(Chain([says("ada"), says("bo")])).run([1, 2]).call("1.2").explore()
    assert not act(inner, "pick_row", stamp=inner.stamp, number=1)
    assert (inner.graph["part"], inner.selected["name"]) == ("", "bo")


def test_stop_cancels_the_run_and_leaves_its_card():
    handle = Chain([says("ada"), hang]).start("x")
    until(lambda: len(handle.record.children) == 2)
    widget = handle_widget(handle)
    assert "running" in shown(widget)
    act(widget, "stop", run=widget.running)
    until(lambda: "Prompts and replies" in html_of(widget))
    assert isinstance(handle.result(raises=False).error, agentlab.RunCancelledError)
    assert "ada says" in shown(widget)


def test_the_chat_goes_on_after_a_failed_turn():
    session = Session([says("ada", ValueError("down"), "Hello.")])
    chat = session.chat()
    for text in ("one", "  ", "two"):
        act(chat, "send", text=text)
    until(lambda: "Hello." in chat.ended)
    assert "ValueError: down" in shown(chat)
    assert session.history == [(None, "two"), ("ada", "Hello.")]
    for each in (words(chat.ended), plain(session)):
        assert each.count("failed, and left out of the history") == 1


def test_stop_ends_one_turn_and_a_waiting_message_can_be_withdrawn():
    session = Session([Agent("ada", model=Scripted(hang))])
    chat = session.chat()
    for text in ("one", "two", "three"):
        act(chat, "send", text=text)
    first = chat.running
    until(lambda: session.turns)
    act(chat, "withdraw", number=chat.waiting[0]["number"])
    act(chat, "stop", run=first)
    until(lambda: len(session.turns) == 2)
    act(chat, "stop", run=first)
    assert [(turn.input, turn.record.status) for turn in session.turns] == [
        ("one", "cancelled"),
        ("three", "running"),
    ]
    act(chat, "stop", run=chat.running)
    until(lambda: not chat.running)


def test_an_answer_belongs_to_one_question():
    handle = Chain([Human("me"), Human("me")]).start("Tea?")
    widget = handle_widget(handle)
    until(lambda: widget.question)
    first = widget.question["id"]
    act(widget, "answer", question=first, text="Gladly.")
    until(lambda: widget.question and widget.question["id"] != first)
    assert "no longer open" in act(widget, "answer", question=first, text="Gladly.")
    act(widget, "answer", question=widget.question["id"], text="Milk?")
    assert handle.result(60).output == "Milk?"


def test_in_colab_the_browser_asks_for_what_threads_have_painted(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", ModuleType("google.colab"))
    monkeypatch.setattr("anywidget.widget.in_colab", lambda: False)  # it would call into Colab itself
    chat, sent = Session([says("ada")]).chat(), []
    act(chat, "send", text="Hello")
    until(lambda: "ada says" in chat.ended and not chat.running)
    monkeypatch.setattr(chat.comm, "send", lambda data, buffers: sent.append(data["state"]))
    act(chat, "look")
    assert chat.polls
    assert any("ada says" in state.get("ended", "") for state in sent)


@pytest.mark.parametrize("text", HOSTILE)
def test_each_widget_has_a_card_without_script_in_which_text_stays_text(text):
    agent = says(text, text)
    session, handle, chain = Session([agent]), agent.start(text), Chain([agent, agent])
    session.broadcast(text)
    handle.result()
    explorer = chain.run(text).explore(chain)
    edit(explorer, text + "!")
    lab = RoutingLab(Router({text: agent}, classifier=lambda _: text), text)
    for widget in (session.chat(), handle, explorer, lab):
        card = widget._repr_mimebundle_()[0]["text/html"]
        assert_inert(card)
        assert text in words(card)
    assert_inert("".join(row["html"] for row in explorer.calls["rows"]))
