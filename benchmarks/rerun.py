"""A rerun with one edit beside a replay of the same run from the cache.

    python benchmarks/rerun.py [--calls 10000] [--repeats 5]

The model answers at once, so the times are agentlab's. Each is the best of the repeats, in seconds.
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import agentlab
from agentlab import Agent, MapReduce, MoA, Model, Reply, Request, Result, Step


class Instant(Model):
    name = "instant"

    async def complete(self, request: Request, on_text: object) -> Reply:
        return Reply(f"A reply to {request.messages[-1]['content'][-200:]}")


def shapes(calls: int) -> dict[str, tuple[Step, list[str]]]:
    a, b, c, editor = (Agent(name, f"You are {name}.", model=Instant()) for name in ("a", "b", "c", "editor"))
    items = [f"question {number}" for number in range(calls)]
    return {
        "one agent an item": (MapReduce(a), items),
        "a panel of four an item": (MapReduce(MoA(proposers=[a, b, c], aggregator=editor)), items[::4]),
    }


def seconds(work: Callable[[], Result], requests: int) -> float:
    gc.collect()  # or each would clear up after the other
    began = time.perf_counter()
    result = work()
    took = time.perf_counter() - began
    assert result.usage.calls <= requests
    return took


def measure(pattern: Step, items: list[str], cache: Path, repeats: int) -> tuple[float, float]:
    with agentlab.configure(cache=cache):
        result = pattern.run(items)
    edit = {result.transcript.call[0]: "Edited."}
    replays, reruns = [], []
    for _ in range(repeats):
        with agentlab.configure(cache=cache, cache_mode="replay"):
            replays.append(seconds(lambda: pattern.run(items), 0))
        reruns.append(seconds(lambda: pattern.rerun(result, edit), 1))
    return min(replays), min(reruns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    agentlab.configure(progress=False)
    print(f"{f'{options.calls:,} calls':28}{'replay':>8}{'rerun':>8}{'ratio':>8}")
    for name, (pattern, items) in shapes(options.calls).items():
        with tempfile.TemporaryDirectory() as folder:
            replay, rerun = measure(pattern, items, Path(folder, "cache.jsonl"), options.repeats)
        print(f"{name:28}{replay:8.2f}{rerun:8.2f}{rerun / replay:8.2f}")


if __name__ == "__main__":
    main()
