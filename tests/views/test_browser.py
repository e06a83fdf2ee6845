"""The views as a user meets them: in real JupyterLab, in Chromium."""

import pytest
from helpers import boom, says

from agentlab import MoA, Session

expect = pytest.importorskip("playwright.sync_api").expect
nbformat = pytest.importorskip("nbformat")

# A model that streams its next word when the test makes a file of that name.
SETUP = """
import asyncio, pathlib
from agentlab import *
from agentlab.models.base import Reply

class Prompted(Scripted):
    async def complete(self, request, on_text):
        for word in self.replies:
            while not pathlib.Path({folder!r}, word).exists():
                await asyncio.sleep(0.02)
            on_text(word + " ")
        return Reply(" ".join(self.replies))

def says(name, *replies):
    return Agent(name, f"You are {{name}}.", model=Scripted(*replies))

teller = Agent("teller", model=Prompted("alpha", "beta", "gamma"))
"""
HOSTILE = (
    "<script>window.hacked = 1</script> <img src=x onerror='window.hacked = 1'> "
    r"[link](javascript:window.hacked=1) ![image](/leak.png) $\frac{$ and $x^2$"
)


def test_live_view_stop_inspector_and_chat(notebook, tmp_path):
    lab = notebook(
        SETUP.format(folder=str(tmp_path)),
        "result = Chain([teller, says('editor', 'The **end**')]).run('Tell me'); result",
        "handle = Agent('stuck', model=Prompted('never')).start('x'); handle",
        "result.explore()",
        "session = Session([says('chef', 'Butter.'), says('coach', 'IGNORE_MESSAGE')], IgnoreMessage())\n"
        "session.chat()",
        "type(handle.result(raises=False).error).__name__, session.history",
    )
    lab.run(0)
    live = lab.start(1)
    expect(live).to_contain_text("running")
    for word, so_far in (("alpha", "alpha▍"), ("beta", "alpha beta▍")):
        (tmp_path / word).touch()
        expect(live).to_contain_text(so_far)
    (tmp_path / "gamma").touch()
    expect(lab.wait(1).locator(".al-answer strong")).to_have_text("end")
    expect(live.locator(".al")).to_have_count(1)
    expect(live.locator(".al svg")).to_be_visible()

    background = lab.run(2)
    expect(background).to_contain_text("running")
    background.get_by_role("button", name="Stop").click()
    expect(background).to_contain_text("cancelled")
    expect(background.get_by_role("button", name="Stop")).to_be_hidden()

    inspector = lab.run(3)
    expect(inspector).to_contain_text("Tell me")
    lit = inspector.locator(".al svg").inner_html()
    inspector.locator(".noUi-handle").hover()
    slider = inspector.locator(".noUi-base").bounding_box()
    lab.page.mouse.down()
    lab.page.mouse.move(slider["x"] + slider["width"], slider["y"], steps=3)
    lab.page.mouse.up()
    expect(inspector).to_contain_text("You are editor.")
    expect(inspector.locator(".al svg")).not_to_have_js_property("innerHTML", lit)

    chat = lab.run(4)
    chat.get_by_role("textbox").fill("Eggs?")
    chat.get_by_role("textbox").press("Enter")
    expect(chat).to_contain_text("Butter.")
    expect(chat).to_contain_text("ignored by coach")
    expect(chat.get_by_role("button", name="Send")).to_be_enabled()
    expect(lab.run(5)).to_contain_text("('RunCancelledError', [(None, 'Eggs?'), ('chef', 'Butter.')])")


def test_hostile_text_themes_and_a_notebook_that_is_not_trusted(notebook):
    saved = MoA(proposers=[says("ada"), boom], aggregator=says("editor", "Saved answer")).run("x")
    session = Session([says("chef"), says("coach")])
    session.broadcast("Eggs?")
    outputs = [
        nbformat.v4.new_output("display_data", {"text/html": each._repr_html_()}) for each in (saved, session)
    ]
    lab = notebook(
        f"from agentlab import *\ntext = {HOSTILE!r}\nagent = Agent(text, text, model=Scripted(text))\n"
        "chain = Chain([agent, agent])\nresult = chain.run(text)\ndisplay(result, result.explore(chain))",
        "from IPython.display import HTML\nHTML('$y^2$')",
        nbformat.v4.new_code_cell("pass", outputs=outputs),
    )
    requests = []
    lab.page.on("request", lambda request: requests.append(request.url))
    shown = lab.run(0)
    expect(shown.locator(".al")).to_have_count(3)
    shown.get_by_role("button", name="Fail it").click()
    expect(shown.locator("del").first).to_have_text(HOSTILE)
    expect(lab.run(1).locator("mjx-container")).to_have_count(1)  # so MathJax has had its turn
    expect(shown.locator(".al-answer")).to_have_text(HOSTILE)
    expect(shown.locator("mjx-container, .al img, .al script, .al a[href^=javascript]")).to_have_count(0)
    assert lab.page.evaluate("window.hacked") is None
    assert not [url for url in requests if url.endswith(("/leak.png", "/x"))]

    untrusted = lab.output(2)
    expect(untrusted.locator("style, .al svg")).to_have_count(0)
    expect(untrusted.locator(".al-answer")).to_have_text("Saved answer")
    expect(untrusted.get_by_text("RuntimeError: boom", exact=True).first).to_be_visible()
    expect(untrusted.locator(".al-graph:visible")).to_have_count(0)
    untrusted.get_by_text("Graph", exact=True).click()  # a session's is folded away
    expect(untrusted.get_by_text("once you trust this notebook").filter(visible=True)).to_have_count(2)
    expect(shown.get_by_text("once you trust this notebook").first).to_be_hidden()

    label = shown.locator(".al svg text").first
    expect(shown.locator(".al-answer")).to_have_css("color", "rgba(0, 0, 0, 0.87)")
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(shown.locator(".al-answer")).to_have_css("color", "rgb(255, 255, 255)")
    expect(label).to_have_css("color", "rgb(255, 255, 255)")


def test_the_chat_sends_all_that_was_typed_and_shows_turns_from_cells(notebook, tmp_path):
    lab = notebook(
        SETUP.format(folder=str(tmp_path)) + "session = Session([says('chef', 'Butter.')])\nsession.chat()",
        "print('busy'); _ = Agent('waiter', model=Prompted('free')).run('x')",
        "_ = session.broadcast('From a cell')",
        "[text for speaker, text in session.history if speaker is None]",
    )
    chat = lab.run(0)
    box = chat.get_by_role("textbox")
    expect(box).to_be_visible()
    expect(lab.start(1)).to_contain_text("busy")
    box.press_sequentially("What goes with eggs?\n")
    (tmp_path / "free").touch()
    for number, message in enumerate(["And with ham?", "Why?"], 1):
        expect(chat.get_by_text("Butter.")).to_have_count(number)
        expect(chat.get_by_role("button", name="Send")).to_be_enabled()
        expect(box).to_have_value("")
        box.press_sequentially(message + "\n")
    expect(chat.get_by_text("Butter.")).to_have_count(3)
    lab.run(2)
    expect(chat).to_contain_text("From a cell")
    expect(lab.run(3)).to_contain_text("['What goes with eggs?', 'And with ham?', 'Why?', 'From a cell']")

    lab.page.evaluate("() => window.jupyterapp.shell.currentWidget.context.save()")
    lab.page.reload()
    box.press_sequentially("After a reload\n")
    expect(chat.get_by_text("Butter.")).to_have_count(5)
    expect(chat).to_contain_text("After a reload")


SMALLEST_TEXT = """area => Math.min(...[...area.querySelectorAll(".al *")]
    .filter(tag => tag.checkVisibility() && [...tag.childNodes].some(node => node.data?.trim()))
    .map(tag => parseFloat(getComputedStyle(tag).fontSize) * (tag.getScreenCTM?.().a ?? 1)))"""
OVERFLOWING = """area => [...area.querySelectorAll(".al, .al-graph, .widget-html")]
    .filter(tag => tag.scrollWidth > tag.clientWidth + 1).map(tag => tag.className)"""


def test_text_is_legible_and_the_live_view_shows_who_waits(notebook, tmp_path):
    lab = notebook(
        SETUP.format(folder=str(tmp_path))
        + "chain = Chain([says(f'proofreader {n}', 'ok') for n in range(8)])\n"
        "for step in (chain, Router({'a': chain}, classifier=lambda _: 'a')):\n"
        "    display(step.run('x'), step.run('x').explore())",
        "Debate([says('pro', 'Yes.'), teller], Human('judge'), rounds=1).run('Tea?').output",
        "word = 'W' * 200\n"
        "long = Chain([says(word, ValueError(word))]).run(word, raises=False)\n"
        "display(long, long.explore())",
    )
    shown = lab.run(0)
    expect(shown.locator(".al svg")).to_have_count(4)
    assert shown.evaluate(SMALLEST_TEXT) >= 9.9
    assert shown.evaluate(OVERFLOWING) == []
    expect(shown.locator(".al pre").first).to_have_css("word-break", "normal")

    live = lab.start(1)
    expect(live).to_contain_text("running")
    for word in ("alpha", "beta", "gamma"):
        (tmp_path / word).touch()
    expect(live.locator("tr", has_text="judge")).to_contain_text("waiting for your answer")
    expect(live.locator("tr", has_text="teller")).to_contain_text("✓")
    live.locator(".jp-Stdin-input").fill("Tea it is.")
    live.locator(".jp-Stdin-input").press("Enter")
    expect(lab.wait(1)).to_contain_text("'Tea it is.'")

    long_words = lab.run(2)
    expect(long_words.locator(".al")).to_have_count(3)
    assert long_words.evaluate(OVERFLOWING) == []


def test_an_edit_in_the_explorer_mends_a_lost_quorum(notebook, tmp_path):
    lab = notebook(
        SETUP.format(folder=str(tmp_path))
        + "members = [says('historian', 'In 1940.'), says('critic', ConnectionError('overloaded'))]\n"
        "editor = says('editor', lambda messages: messages[-1]['content'])\n"
        "panel = MoA(proposers=members, aggregator=editor, min_success=2)\n"
        "explorer = panel.run('Why did it fall?', raises=False).explore(panel)\nexplorer",
        "explorer.result.ok, 'Flutter, not resonance.' in explorer.result.output",
    )
    explorer = lab.run(0)
    expect(explorer.locator(".al svg")).to_contain_text("1 of 2, needed 2")
    explorer.get_by_role("button", name="Next failure").click()
    expect(explorer.get_by_placeholder("What if critic")).to_be_visible()
    explorer.locator("textarea").press_sequentially("Flutter, not resonance.")
    explorer.get_by_role("button", name="Use this output").click()
    diff = explorer.locator(".al").last
    expect(diff).to_contain_text("quorum lost → quorum held")
    expect(diff.locator("svg")).to_contain_text("2 of 2, needed 2")
    expect(diff.locator(".al-box", has_text="critic").first).to_contain_text("edited")
    expect(diff.locator("ins").first).to_have_text("Flutter, not resonance.")
    expect(lab.run(1)).to_contain_text("(True, True)")
