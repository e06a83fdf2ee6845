"""The views as a user meets them: in real JupyterLab, in Chromium."""

import pytest
from helpers import boom, says

from agentlab import MoA, Session

pytestmark = pytest.mark.browser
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


def test_the_live_view_streams_and_a_plot_follows_the_theme(notebook, tmp_path):
    lab = notebook(
        SETUP.format(folder=str(tmp_path)),
        "result = Chain([teller, says('editor', 'The **end**')]).run('Tell me'); result",
        "from matplotlib import pyplot\nresult.plot(); result.plot_timeline(); pyplot.figure().gca().plot([1]);",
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

    pictures = lab.run(2).locator("img")
    expect(pictures).to_have_count(3)
    expect(pictures.first).to_have_css("filter", "none")
    lab.set_theme("Dark")
    for ours in pictures.all()[:2]:
        expect(ours).not_to_have_css("filter", "none")
    expect(pictures.last).to_have_css("filter", "none")  # the user's own
    lab.output(2).screenshot(path=tmp_path / "plots.png")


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
    expect(shown.locator(".al:visible")).to_have_count(2)
    shown.get_by_role("button", name="Fail it").click()
    expect(shown.locator(".al-widget del").first).to_have_text(HOSTILE)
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


SMALLEST_TEXT = """area => Math.min(...[...area.querySelectorAll(".al *")]
    .filter(tag => tag.checkVisibility() && [...tag.childNodes].some(node => node.data?.trim()))
    .map(tag => parseFloat(getComputedStyle(tag).fontSize) * (tag.getScreenCTM?.().a ?? 1)))"""
OVERFLOWING = """area => [...area.querySelectorAll(".al, .al-graph, .al-map, .al-detail")]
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
    expect(shown.locator(".al svg:visible")).to_have_count(4)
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
    expect(long_words.locator(".al:visible")).to_have_count(2)
    assert long_words.evaluate(OVERFLOWING) == []
