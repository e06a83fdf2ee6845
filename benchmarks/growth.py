"""Does anything grow faster than the job? Each case runs at one size and at ten times that size.

    python benchmarks/growth.py [--turns 200] [--items 1000] [CASE ...]

Every measurement is made in a process of its own, with a model that answers at once, so the figures are
agentlab's. Memory is the size of the Python objects that the run leaves behind: its record and the cache.
A time is processor time, the best of three. The exit status is 1 if a figure grew more than twelvefold.
"""

import argparse
import gc
import io
import multiprocessing
import random
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import agentlab
from agentlab import Agent, IgnoreMessage, MapReduce, Model, Reply, Request, Result, Session

MOST_GROWTH = 12
NOISE = 0.05  # seconds; the growth of a shorter time says nothing
WORDS = ["tide", "harbour", "north", "seven", "rope", "signal", "late", "cargo", "wind", "ledger"]


def sentence(seed: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=40))


class Instant(Model):
    """Unlike a `Scripted` model's, its replies go through the cache."""

    name = "instant"

    async def complete(self, request: Request, on_text: object) -> Reply:
        system, last = request.messages[0]["content"], request.messages[-1]["content"]
        silent = "IGNORE_MESSAGE" in system
        return Reply("IGNORE_MESSAGE" if silent else sentence(zlib.crc32((system + last[-999:]).encode())))


def agent(name: str, **options: Any) -> Agent:
    return Agent(name, f"You are {name}.", model=Instant(), **options)


def crew(**options: Any) -> list[Agent]:
    return [agent("Ann"), agent("Ben"), agent("Cy", **options)]


def talk(session: Session, turns: int) -> Session:
    for turn in range(turns):
        session.broadcast(sentence(turn))
    return session


def two_maps(items: int) -> Result:
    pattern = MapReduce(agent("reader")) >> MapReduce(agent("rater"), len)
    return pattern.run([sentence(item) for item in range(items)])


CASES = {
    "session": ("turns", lambda size: talk(Session(crew()), size)),
    "window": ("turns", lambda size: talk(Session(crew(), window=10), size)),
    # The silent agent hears all turns as one message, which grows.
    "silent": (
        "turns",
        lambda size: talk(Session(crew(ignore_trigger_prompt="Never speak."), IgnoreMessage()), size),
    ),
    "maps": ("items", two_maps),
}


def timed(action: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def bytes_held() -> int:
    """Counted afterwards, since tracing allocations would make a long session take many minutes."""
    gc.collect()
    waiting, sizes = gc.get_objects(), {}
    while waiting:
        if id(each := waiting.pop()) not in sizes:
            sizes[id(each)] = sys.getsizeof(each)
            waiting += gc.get_referents(each)
    return sum(sizes.values())


def draw(recorded: Result | Session) -> object:
    import matplotlib.pyplot as plt

    recorded._repr_html_()
    for plot in (recorded.plot, recorded.plot_timeline):
        plot().figure.savefig(io.BytesIO())
    plt.close("all")
    return recorded.graph


def measure(case: str, size: int) -> dict[str, float]:
    play = CASES[case][1]
    with tempfile.TemporaryDirectory() as folder:
        saved, cache = Path(folder, "run.json"), Path(folder, "cache.jsonl")
        agentlab.configure(cache=Path(folder, "warm-up.jsonl"))
        draw(play(2))  # so that no import is measured
        agentlab.configure(cache=cache)
        before = bytes_held()
        recorded = play(size)
        memory = bytes_held() - before
        saving = timed(lambda: recorded.save(saved))
        figures = {
            "saved run, MB": saved.stat().st_size / 1e6,
            "cache, MB": cache.stat().st_size / 1e6,
            "memory, MB": memory / 1e6,
            "save, s": saving,
            "load, s": timed(lambda: agentlab.load(saved)),
            "draw, s": timed(lambda: draw(recorded)),
        }
        if isinstance(recorded, Session):
            loaded, agents = agentlab.load(saved), recorded.agents.values()
            resumed = Session(agents, recorded.policy, history=loaded, window=recorded.window)
            assert resumed.history == recorded.history
            figures["go on, s"] = timed(
                lambda: Session(agents, recorded.policy, history=loaded, window=recorded.window).broadcast(
                    "Where were we?"
                )
            )
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--turns", type=int, default=200, help="the smaller size of a session")
    parser.add_argument("--items", type=int, default=1000, help="the smaller size of a map")
    options = parser.parse_args()
    too_fast = []
    spawn = multiprocessing.get_context("spawn")
    for case in options.cases or CASES:
        unit = CASES[case][0]
        size = getattr(options, unit)
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            small, large = pool.map(measure, [case] * 2, [size, 10 * size])
        print(f"\n| {case} | {size:,} {unit} | {10 * size:,} {unit} | growth |\n|---|---|---|---|")
        for name in small:
            growth = large[name] / small[name]
            print(f"| {name} | {small[name]:.3f} | {large[name]:.3f} | {growth:.1f} |", flush=True)
            if growth > MOST_GROWTH and not (name.endswith(", s") and large[name] < NOISE):
                too_fast.append(f"{case}: {name}")
    if too_fast:
        sys.exit(f"\nThese grew more than {MOST_GROWTH}-fold: {'; '.join(too_fast)}")


if __name__ == "__main__":
    main()
