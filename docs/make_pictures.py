"""Make the pictures in docs/images. The replies are scripted, and the pictures say so.

python docs/make_pictures.py
"""

import asyncio
import io
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from PIL import Image

import agentlab
from agentlab import Agent, Layer, MoA, Router, Scripted, faulty

IMAGES = Path(__file__).parent / "images"
QUESTION = "Why did the Tacoma Narrows bridge fail?"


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
    """With a palette, which makes the file a third of the size."""
    full = io.BytesIO()
    ax.figure.figure.savefig(full, dpi=130)
    pyplot.close(ax.figure.figure)
    Image.open(full).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(IMAGES / name, optimize=True)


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


if __name__ == "__main__":
    main()
