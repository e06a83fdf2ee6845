"""Make the pictures in docs/images. The replies are scripted, and the pictures say so.

python docs/make_pictures.py    # the explorer's needs the `test` extra and chromium
"""

import asyncio
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from PIL import Image

import agentlab
from agentlab import Agent, Layer, MoA, Router, Scripted, faulty

IMAGES = Path(__file__).parent / "images"
QUESTION = "Why did the Tacoma Narrows bridge fail?"
EXPLORED = f"""from agentlab import *
def says(name, reply):
    return Agent(name, f"Answer as the {{name}}.", model=Scripted(reply))
members = [says("historian", "It fell in 1940."), says("engineer", "Flutter."), says("critic", OSError("503"))]
editor = says("editor", "Aeroelastic flutter, not resonance, brought it down in 1940.")
panel = MoA(proposers=members, aggregator=editor, min_success=3, name="panel")
lost = panel.run({QUESTION!r}, raises=False)
lost.explore(panel)"""
EVALUATED = """import random
rng, prices = random.Random(1), {"kettles": 25, "toasters": 40, "blenders": 65}
tickets = [
    {"input": f"What do {n} {goods} cost?", "expected": n * price}
    for n in range(2, 22) for goods, price in prices.items()
]
def looks_up(slips):
    def reply(messages):
        *_, n, goods, _ = messages[-1]["content"].split()
        return f"{n} at {prices[goods] + 5 * (rng.random() < slips)} each"
    return Scripted(reply)
def multiply(messages):
    n, _, price, _ = messages[-1]["content"].split()
    return str(int(n) * int(price) + (rng.random() < 0.08))
desk = Agent("lookup", model=looks_up(0.2)) >> Agent("cashier", model=Scripted(multiply))
evaluate({"v1": desk, "v2": desk.replace("lookup", model=looks_up(0))}, tickets).explore()"""


def agent(name: str, seconds: float, reply: Any = "Aeroelastic flutter.") -> Agent:
    async def answer(messages: Any) -> Any:
        await asyncio.sleep(seconds)
        return reply

    return Agent(name, f"Answer as the {name}.", model=Scripted(answer))


def panel() -> Layer:
    proposers = [
        agent("historian", 0.8),
        agent("engineer", 1.3),
        agent("critic", 0.4, ConnectionError("503")),
        faulty(agent("physicist", 1.0), hang_rate=1),
    ]
    return Layer(proposers, agent("editor", 0.7), min_success=2, timeout=2)


def save(ax: Axes, name: str) -> None:
    full = io.BytesIO()
    ax.figure.figure.savefig(full, dpi=130)
    pyplot.close(ax.figure.figure)
    pack(full, name)


def pack(full: io.BytesIO, name: str) -> None:
    """With a palette, which makes the file a third of the size."""
    Image.open(full).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(IMAGES / name, optimize=True)


def blame() -> Axes:
    """The README's example."""
    readings = Scripted("3 chairs at $40, a table at $210", "3 chairs at $40, a table at $120")
    adder = Agent("adder", model=Scripted(lambda chat: "330" if "210" in chat[-1]["content"] else "240"))
    writer = Agent("writer", model=Scripted(lambda chat: f"You owe ${chat[-1]['content']}."))
    billing = Agent("reader", model=readings) >> adder >> writer
    wrong = billing.run("Three chairs at $40 each and a table at $120. What do I owe?")
    return billing.blame(wrong, expected="You owe $240.").plot()


def photograph_explorer() -> None:
    sys.path.insert(0, str(IMAGES.parents[1] / "tests" / "support"))
    import jupyter_lab

    with tempfile.TemporaryDirectory() as folder, jupyter_lab.started(Path(folder)) as lab:
        notebook = lab.open(EXPLORED, EVALUATED)
        notebook.page.set_viewport_size({"width": 1200, "height": 1600})
        explorer = notebook.widget(0).locator(".al").first
        explorer.get_by_role("button", name="critic").click()
        explorer.get_by_placeholder("What if critic").fill("It was not resonance.")
        explorer.get_by_role("button", name="Use this output").click()
        explorer.get_by_role("button", name="Undo").click(trial=True)  # waits until it could be pressed
        pack(io.BytesIO(explorer.screenshot()), "explorer.png")
        table = notebook.widget(1).locator(".al").first
        table.get_by_role("button", name="Who broke it?").first.click()
        table.get_by_text("The search spent").wait_for()
        table.get_by_label("Which rows").select_option("culprit lookup in v1")
        table.get_by_label("Selected row").get_by_text("lookup is to blame").wait_for()
        pack(io.BytesIO(table.screenshot()), "table-explorer.png")


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    agentlab.configure(progress=False)
    routes = {"hard": MoA([panel()], name="panel"), "easy": agent("assistant", 0.3)}
    desk = Router(routes, classifier=lambda _: "hard", name="triage")
    save(desk.run(QUESTION).plot(), "graph.png")

    reviewers = [agent("fact checker", 0.6), agent("stylist", 0.9), agent("sceptic", 1.6)]
    review = Layer(reviewers, agent("publisher", 0.5), min_success=2, timeout=2, wait="quorum")
    result = MoA([panel(), review], name="Mixture of Agents").run(QUESTION)
    save(result.plot_timeline(), "timeline.png")
    save(result.plot_quorum(), "quorum.png")

    experts = [
        agent("historian", 0.1, "It fell in November 1940, four months after it opened."),
        agent("engineer", 0.1),
        agent("critic", 0.1, ConnectionError("overloaded")),
    ]
    editor = agent("editor", 0.1, "Aeroelastic flutter, not resonance, brought it down in 1940.")
    strict = MoA(proposers=experts, aggregator=editor, min_success=3, name="panel")
    lost = strict.run(QUESTION, raises=False)
    mended = strict.rerun(lost, outputs={"critic": "It was not resonance."})
    save(agentlab.diff(lost, mended).plot(), "diff.png")
    save(blame(), "blame.png")
    photograph_explorer()


if __name__ == "__main__":
    main()
