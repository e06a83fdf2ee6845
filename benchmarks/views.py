"""How long the views of a large run take, how large they are, and what the live view costs.

python benchmarks/views.py [CALLS]    # 10,000 unless given
"""

import io
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib import pyplot

from agentlab import Agent, Chain, MapReduce, MoA, Result, Router, Scripted, Session, configure
from agentlab.views.live.progress import Progress

REPLY = "A **fair** review, with <tags> & a [link](https://example.com). " * 30


def agent(name: str, fail_every: int = 0) -> Agent:
    turns = itertools.count(1)

    async def reply(messages: list[dict[str, Any]]) -> str:
        if fail_every and next(turns) % fail_every == 0:
            raise ConnectionError("the provider is overloaded")
        return REPLY

    return Agent(name, f"You are {name}.", model=Scripted(reply))


def runs(calls: int) -> dict[str, Callable[[], Result]]:
    desk = Router({name: agent(name) for name in "abcde"}, classifier=lambda number: "abcde"[number % 5])
    panel = MoA(proposers=[agent("x"), agent("y"), agent("z", 7)], aggregator=agent("editor"), min_success=2)
    return {
        "fan-out": lambda: MapReduce(agent("rater", 50), min_success=1).run(range(calls)),
        "routers": lambda: MapReduce(desk).run(range(calls // 2)),
        "quorums": lambda: MapReduce(panel).run(range(calls // 4)),
        "two fan-outs": lambda: (MapReduce(agent("a")) >> MapReduce(agent("b"))).run(range(calls // 2)),
        "all names differ": lambda: Chain([agent(f"step {n}") for n in range(calls)]).run("Go"),
    }


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    made = work()
    return time.perf_counter() - began, made


def drawn(plot: Callable[[], Any]) -> None:
    plot().figure.savefig(io.BytesIO(), format="png")
    pyplot.close("all")


def measure(name: str, result: Result) -> None:
    card_seconds, card = timed(result._repr_html_)
    graph_seconds, _ = timed(lambda: result.graph)
    plot_seconds, _ = timed(lambda: drawn(result.plot))
    progress = Progress(result.record)
    counting, _ = timed(progress.look)  # in a real run this is spread over all the paints
    painting, _ = timed(lambda: (progress.look(), progress.html(0.0)))
    print(
        f"{name:18}{progress.statuses.total():>8,}{card_seconds:>9.2f}{len(card.encode()) / 1000:>10.0f}"
        f"{graph_seconds:>11.2f}{plot_seconds:>11.2f}{counting * 1000:>16.1f}{painting * 1000:>12.2f}"
    )


def measure_session(turns: int) -> None:
    session = Session([agent(name) for name in "abc"], window=4)
    for turn in range(turns):
        session.broadcast(f"Question {turn}")
    views = [
        session._repr_html_,
        lambda: session.transcript,
        lambda: drawn(session.plot),
        lambda: drawn(session.plot_timeline),
        session.explore,
    ]
    print(f"{turns:>18,}" + "".join(f"{timed(view)[0]:>12.2f}" for view in views))


def main() -> None:
    calls = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    matplotlib.use("Agg")
    configure(progress=False)
    warm = Chain([agent("a"), agent("b")]).run("Go")  # so that no row pays for the imports
    _ = (
        warm._repr_html_(),
        warm.graph,
        warm.transcript,
        warm.explore(),
        drawn(warm.plot),
        drawn(warm.plot_timeline),
    )
    print(f"{'':18}   calls  card, s  card, kB  .graph, s  plot(), s  live count, ms  a paint, ms")
    for name, run in runs(calls).items():
        measure(name, run())
    print("\nturns of 3 agents      card, s  transcript      plot()    timeline   explore()")
    for turns in (calls // 50, calls // 5):
        measure_session(turns)


if __name__ == "__main__":
    main()
