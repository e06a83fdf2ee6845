"""The chat, the questions and the explorer under a person's hands, in real JupyterLab.

The witnesses are the model server's requests and the tools' own logs.
"""

import threading

import pytest
from loopback import KEY, Answer

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

SETUP = """
import pathlib, time
from agentlab import *
model, folder = Endpoint({url!r}, "test-model", {key!r}), pathlib.Path({folder!r})

def log(line):
    with (folder / "log").open("a") as file:
        print(line, file=file)
"""
BUSY = """print("busy")
while not (folder / "free").exists():
    time.sleep(0.02)"""


@pytest.fixture
def setup(server, tmp_path):
    (tmp_path / "log").touch()
    return SETUP.format(url=f"{server.url}/v1", key=KEY, folder=str(tmp_path))


def logged(tmp_path):
    return (tmp_path / "log").read_text().splitlines()


def button(widget, name):
    return widget.get_by_role("button", name=name, exact=True)


def saved_html(lab, cell):
    outputs = lab.saved()["cells"][cell]["outputs"]
    return "".join("".join(each.get("data", {}).get("text/html", "")) for each in outputs)


def test_the_chat_loses_no_key(notebook, setup, server, tmp_path):
    may_reply = threading.Event()

    def reply(seen):
        may_reply.wait(120)
        return Answer("It begins so", fault="stalled") if seen.last == "endless" else f"Heard {seen.last}."

    server.reply = reply
    lab = notebook(
        setup + "session = Session([Agent('chef', model=model)])\nsession.chat()",
        BUSY,
        "_ = session.broadcast('from a cell')",
        subshells=False,
    )
    chat = lab.widget(0)
    box = chat.get_by_placeholder("Type a message")
    box.click()
    lab.type("one\ntwo\nthree\nhalf a")
    expect(button(chat, "Withdraw")).to_have_count(2)
    may_reply.set()
    expect(chat).to_contain_text("Heard three.")
    lab.type(" thought\nsecond message\n", pause=0.12)
    expect(chat).to_contain_text("Heard second message.")

    expect(lab.start(1)).to_contain_text("busy")
    box.click()
    lab.type("while busy")
    lab.press(button(chat, "Send"), hold=0.06, again_after=0.1)
    lab.type("endless\nafter it\n")
    expect(chat).to_contain_text("Waiting for the kernel")
    (tmp_path / "free").touch()
    expect(chat.locator(".al-box").last).to_contain_text("It begins")  # as it streams
    lab.press(button(chat, "Stop"), again_after=0.1)
    expect(chat).to_contain_text("Heard after it.")
    lab.run(2)
    expect(chat).to_contain_text("Heard from a cell.")
    assert "Heard from a cell." in saved_html(lab, 0)

    box.click()
    lab.type("over a ")
    lab.reload()
    expect(box).to_have_value("over a ")
    box.press("End")
    lab.type("reload\n")
    expect(chat).to_contain_text("Heard over a reload.")
    assert [seen.last for seen in server.requests] == [
        "one", "two", "three", "half a thought", "second message", "while busy", "endless", "after it",
        "from a cell", "over a reload",
    ]  # fmt: skip
    expect(lab.output(0).locator(".al:visible")).to_have_count(1)

    lab.page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.reload()
    expect(lab.output(0).get_by_text("Heard from a cell.")).to_be_visible()
    expect(chat).to_have_count(0)
    assert not lab.foreign


SHOP = """
def refund(order: int, note: str) -> str:
    log(order)
    return "paid"

def clerk(*orders):
    calls = [ToolCall("refund", {"order": order, "note": "<b>$5 or $6</b>"}) for order in orders]
    return Agent("clerk", tools=[Tool(refund, approve=Human("you"))], model=Scripted(*calls, "All done."))
"""


def test_an_answer_goes_to_the_question_that_was_read(notebook, setup, tmp_path):
    lab = notebook(
        setup + SHOP + "clerk(1, 2, 3, 4, 5, 6).start('Refund them')",
        "handle = clerk(7).start('Refund it'); handle",
        "handle.result().output",
        "Session([clerk(8)]).chat()",
    )
    run = lab.widget(0)
    expect(run.get_by_role("group", name="Question")).to_contain_text('"note": "<b>$5 or $6</b>"')
    question = run.locator(".al-asked")
    for order, (hold, gap) in enumerate([(0.06, 0.1), (0.1, 0.38), (0.06, 0.5)], 1):
        lab.press(button(run, "yes"), hold, again_after=gap)
        expect(question).to_contain_text(f'"order": {order + 1}')
        expect(button(run, "yes")).to_be_enabled()
        assert logged(tmp_path) == list("123"[:order])
    answer = run.get_by_placeholder("Type an answer")
    answer.click()
    for typed, order in (("not this one\n\n", 5), ("yes\n", 6)):
        lab.type(typed)
        expect(question).to_contain_text(f'"order": {order}')
        expect(answer).to_be_focused()
    lab.press(button(run, "Stop"))
    expect(run).to_contain_text("cancelled")
    expect(run.get_by_role("button")).to_have_count(0)
    assert "cancelled" in saved_html(lab, 0)

    chat = lab.widget(3)
    chat.get_by_placeholder("Type a message").click()
    lab.type("Refund it\n")
    chat.get_by_placeholder("Type an answer").click()
    lab.type("yes, if it is unused\n")
    expect(chat).to_contain_text("The answer was: yes, if it is unused")
    expect(chat.get_by_placeholder("Type a message")).to_be_focused()

    waited_for = lab.widget(1)
    expect(button(waited_for, "yes")).to_be_visible()
    prompt = lab.start(2).locator(".jp-Stdin-input")
    expect(waited_for.get_by_text("Answer at the prompt")).to_be_visible()
    expect(button(waited_for, "yes")).to_be_hidden()
    prompt.fill("yes")
    prompt.press("Enter")
    expect(lab.wait(2)).to_contain_text("All done.")
    assert logged(tmp_path) == ["1", "2", "3", "5", "7"]


DESK = """
def mail(text: str) -> str:
    log(text)
    return "sent"

writer, clerk, editor = (Agent(name, name, model=model, tools=[mail] * (name == "clerk"))
                         for name in ("writer", "clerk", "editor"))
desk = Chain([writer, clerk, editor])
first = desk.run("Write to Ada")
explorer = first.explore(desk)
explorer"""
LARGE = """job = MapReduce(Chain([Agent("reader", model=Scripted("Read.")), len]))
job.run(range(300)).explore(job)"""


def test_changes_in_the_explorer_are_paid_for_once(notebook, setup, server, tmp_path):
    def asked(name):
        return sum(seen.system == name for seen in server.requests)

    def reply(seen):
        if seen.system == "clerk" and seen.messages[-1]["role"] != "tool":
            return Answer(tools=[("mail", {"text": seen.last})])
        return f"Draft {asked('writer')}" if seen.system == "writer" else f"The {seen.system} is done."

    server.reply = reply
    lab = notebook(setup + DESK, BUSY, "explorer.result.output", LARGE, subshells=False)
    explorer = lab.widget(0)
    graph, detail = explorer.get_by_role("group", name="Graph"), explorer.get_by_label("Selected call")
    box, code = explorer.get_by_label("Another output"), explorer.get_by_label("The same in Python")
    expect(detail).to_contain_text("Write to Ada")
    for draft, gap in ((2, 0.1), (3, 0.45)):
        lab.press(button(explorer, "Draw anew"), hold=0.06, again_after=gap)
        expect(box).to_have_value(f"Draft {draft}")
        expect(button(explorer, "Draw anew")).to_be_enabled()
        assert asked("writer") == draft

    lab.press(graph.get_by_role("button", name="clerk"), hold=0.2)
    expect(box).to_have_value("The clerk is done.")
    box.select_text()
    lab.type("Half a thought")
    lab.press(graph.get_by_role("button", name="editor"))
    expect(box).to_have_value("The editor is done.")
    expect(explorer).to_contain_text("Typed and not yet used: clerk")

    expect(lab.start(1)).to_contain_text("busy")
    box.select_text()
    lab.type("Mine.", pause=0.12)
    lab.press(button(explorer, "Use this output"))
    lab.press(button(explorer, "Previous"))
    expect(explorer).to_contain_text("Waiting for the kernel")
    (tmp_path / "free").touch()
    expect(code).to_contain_text(
        """desk.rerun(changed, outputs={"1.3": 'Mine.'}, raises=False)  # editor edited"""
    )
    expect(detail).to_contain_text("mail")
    expect(graph.get_by_role("button", name="writer")).to_have_accessible_name("writer, ok, reused")
    expect(graph.get_by_role("button", name="editor")).to_have_accessible_name("editor, ok, edited, changed")
    expect(lab.run(2)).to_contain_text("'Mine.'")
    assert "editor edited" in saved_html(lab, 0)

    lab.reload()
    graph.get_by_role("button", name="writer").press("ArrowRight")
    expect(box).to_have_value("Half a thought")
    box.press("Control+Enter")
    expect(code).to_contain_text("clerk edited")
    expect(explorer).not_to_contain_text("Typed and not yet used")
    expect(button(explorer, "Undo")).to_be_enabled()
    button(explorer, "Undo").press("Enter")
    expect(code).not_to_contain_text("clerk edited")
    expect(code).to_contain_text("editor edited")
    assert logged(tmp_path) == ["Draft 1", "Draft 2", "Draft 3"]
    assert [asked(name) for name in ("writer", "clerk", "editor")] == [3, 6, 2]

    large = lab.widget(3)
    large.get_by_role("button", name="reader").click()
    expect(large).to_contain_text("reader: 1–50 of 300")
    large.get_by_role("searchbox").click()
    lab.type("item 217")
    expect(large.get_by_role("listbox").get_by_role("option")).to_have_count(1)
    large.get_by_role("option", name="item 217").click()
    expect(large.locator(".al-part")).to_contain_text("item 217")
    button(large, "Whole run").click()
    expect(large.locator("svg")).to_contain_text("×300")
    assert not lab.foreign


TABLE = """
def make(fee):
    def refund(order: int) -> str:
        log(order)
        return f"paid, less {fee}"

    clerk = Agent("clerk", tools=[refund], model=Scripted(ToolCall("refund", {"order": 7}), "Paid."))
    return Chain([clerk, Agent("teller", "teller", model=model)])

sums = [{"input": f"{n} and {n}", "expected": str(2 * n)} for n in range(60)]
found = evaluate({name: Agent("adder", name, model=model) for name in ("v1", "v2")}, sums)
found.explore()"""
SHOP_RUN = """shop = make(0)
paid = shop.run("Refund it")
display(paid.explore(shop), paid.explore(make(1)))"""


def test_a_table_is_explored_and_each_search_is_paid_for_once(notebook, setup, server, tmp_path):
    def asked(system, text):
        return sum((seen.system, seen.last) == (system, text) for seen in server.requests)

    def reply(seen):
        if seen.system == "teller":
            return "Sorry." if asked("teller", seen.last) == 1 else "Thanks."
        slips = seen.system == "v1" and seen.last in ("7 and 7", "55 and 55") and asked("v1", seen.last) == 1
        return str(2 * int(seen.last.split()[0]) + slips)

    server.reply = reply
    lab = notebook(setup + TABLE, SHOP_RUN)
    table = lab.widget(0)
    rows, row = table.get_by_role("listbox", name="rows"), table.get_by_label("Selected row")
    table.get_by_label("Which rows").select_option("flipped")
    expect(row.locator("mark").first).to_have_text("15")
    rows.press("ArrowDown")
    expect(row).to_contain_text("55 and 55")
    lab.press(button(table, "Who broke it? (2 rows)"), hold=0.06, again_after=0.3)
    expect(table).to_contain_text("To blame: adder 2")
    table.get_by_label("Which rows").select_option("culprit adder in v1")
    table.get_by_label("Search the rows").click()
    lab.type("7 and")
    expect(rows.get_by_role("option")).to_have_count(1)
    button(table, "Open the run of v1").press("Enter")
    run = table.get_by_label("Run of the row")
    expect(run.get_by_role("button", name="adder")).to_have_accessible_name("adder, ok, to blame")
    requests = len(server.requests)
    lab.press(button(run, "Show the proof"))
    expect(run.get_by_label("Another output")).to_have_value("14")
    assert "To blame:" in saved_html(lab, 0)
    lab.reload()
    expect(table.get_by_label("Search the rows")).to_have_value("7 and")
    expect(run.get_by_label("The same in Python")).to_contain_text("""found.blame("v1").row(7)""")
    assert len(server.requests) == requests
    assert asked("v1", "7 and 7") == asked("v1", "55 and 55") > asked("v1", "8 and 8") == 1

    same, changed = (lab.output(1).locator(".al-widget").nth(number) for number in (0, 1))
    lab.run(1)
    same.get_by_label("The output that would be right").click()
    lab.type("Thanks.\n")
    expect(same.get_by_role("button", name="teller")).to_have_accessible_name("teller, ok, to blame")
    lab.press(button(changed, "Draw anew"))
    expect(changed.get_by_label("An action in doubt")).to_contain_text("'refund' has changed")
    assert logged(tmp_path) == ["7"]
    lab.press(button(changed, "Do it again"), hold=0.06, again_after=0.2)
    expect(changed.get_by_label("The same in Python")).to_contain_text("refund done again")
    assert logged(tmp_path) == ["7", "7"]
    assert not lab.foreign
