"""The views as a user meets them: in real JupyterLab, in Chromium. Opening a notebook is slow, so there are two."""

import pytest
from helpers import boom, says

from agentlab import MoA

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
    output = nbformat.v4.new_output("display_data", {"text/html": saved._repr_html_()})
    lab = notebook(
        f"from agentlab import *\ntext = {HOSTILE!r}\nagent = Agent(text, text, model=Scripted(text))\n"
        "result = Chain([agent, agent]).run(text)\ndisplay(result, result.explore())",
        "from IPython.display import HTML\nHTML('$y^2$')",
        nbformat.v4.new_code_cell("pass", outputs=[output]),
    )
    requests = []
    lab.page.on("request", lambda request: requests.append(request.url))
    shown = lab.run(0)
    expect(shown.locator(".al")).to_have_count(3)
    expect(lab.run(1).locator("mjx-container")).to_have_count(1)  # so MathJax has had its turn
    expect(shown.locator(".al-answer")).to_have_text(HOSTILE)
    expect(shown.locator("mjx-container, .al img, .al script, .al a[href^=javascript]")).to_have_count(0)
    assert lab.page.evaluate("window.hacked") is None
    assert not [url for url in requests if url.endswith(("/leak.png", "/x"))]

    untrusted = lab.output(2)
    expect(untrusted.locator("style, .al svg")).to_have_count(0)
    expect(untrusted.locator(".al-answer")).to_have_text("Saved answer")
    expect(untrusted.get_by_text("RuntimeError: boom", exact=True).first).to_be_visible()
    expect(untrusted.locator(".al-graph")).to_be_hidden()

    label = shown.locator(".al svg text").first
    expect(shown.locator(".al-answer")).to_have_css("color", "rgba(0, 0, 0, 0.87)")
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(shown.locator(".al-answer")).to_have_css("color", "rgb(255, 255, 255)")
    expect(label).to_have_css("color", "rgb(255, 255, 255)")
