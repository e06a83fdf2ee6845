"""An evaluation beside its rerun with nothing changed, at two sizes.

    python benchmarks/tables.py [--rows 1000 10000] [--repeats 5]

The model answers at once, so the times are agentlab's. They are CPU seconds, the best of the repeats, with the
two passes taking turns. Memory is the peak that Python allocates during the rerun, measured in a further pass.
"""

import argparse
import gc
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas

import agentlab
from agentlab import Agent, Model, Reply, Request, Router, Step, evaluate


class Instant(Model):
    name = "instant"

    async def complete(self, request: Request, on_text: object) -> Reply:
        return Reply(
            "billing" if "technical" in str(request.messages) else request.messages[-1]["content"][-200:]
        )


def patterns() -> dict[str, Step]:
    billing, technical, writer = (
        Agent(name, f"You are number {number}.", model=Instant())
        for number, name in enumerate(("billing", "technical", "writer"))
    )
    router = Router({"billing": billing, "technical": technical}, model=Instant())
    return {"one agent": writer, "a router, a clerk and a writer": router >> writer}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    gc.collect()  # or each would clear up after the other
    began = time.process_time()
    found = work()
    return found, time.process_time() - began


def measure(pattern: Step, rows: int, repeats: int) -> list[float]:
    texts = [f"Ticket {number}: I was charged twice." for number in range(rows)]
    table = pandas.DataFrame({"input": texts, "expected": texts})
    firsts, reruns = [], []
    for _ in range(repeats):
        found = again = None
        found, seconds = timed(lambda: evaluate({"v1": pattern}, table))
        firsts.append(seconds)
        again, seconds = timed(found.rerun)
        reruns.append(seconds)
    assert (found.usage.calls >= rows, again.usage.calls, again.summary.score["v1"]) == (True, 0, 1)
    tracemalloc.start()
    found.rerun()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with tempfile.TemporaryDirectory() as folder:
        again.save(path := Path(folder, "evaluation.json"))
        return [min(firsts), min(reruns), peak / 1e6, path.stat().st_size / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000, 10_000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    agentlab.configure(progress=False)
    print(f"{'':32}{'rows':>8}{'first s':>10}{'rerun s':>10}{'MB':>10}{'file MB':>10}{'rerun/first':>13}")
    for name, pattern in patterns().items():
        small, large = (measure(pattern, rows, options.repeats) for rows in options.rows)
        for rows, figures in zip(options.rows, (small, large), strict=True):
            cells = "".join(f"{each:10.2f}" for each in figures)
            print(f"{name:32}{rows:8,}{cells}{figures[1] / figures[0]:13.2f}")
        print(f"{'':32}{'growth':>8}" + "".join(f"{b / a:10.1f}" for a, b in zip(small, large, strict=True)))


if __name__ == "__main__":
    main()
