"""An evaluation beside its rerun with nothing changed, at two sizes.

    python benchmarks/tables.py [--rows 1000 10000] [--repeats 3]

The model answers at once, so the times are agentlab's. They are the median CPU seconds of the repeats, in which
the passes and the sizes take turns. The smaller table has three goes in each. Memory is the peak that Python allocates
during the rerun, measured in a further pass.
"""

import argparse
import gc
import statistics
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


def table_of(rows: int) -> pandas.DataFrame:
    texts = [f"Ticket {number}: I was charged twice." for number in range(rows)]
    return pandas.DataFrame({"input": texts, "expected": texts})


def both_passes(pattern: Step, table: pandas.DataFrame) -> tuple[float, float]:
    found, first = timed(lambda: evaluate({"v1": pattern}, table))
    again, second = timed(found.rerun)
    assert (found.usage.calls >= len(table), again.usage.calls) == (True, 0)
    return first, second


def megabytes(pattern: Step, table: pandas.DataFrame) -> tuple[float, float]:
    found = evaluate({"v1": pattern}, table)
    tracemalloc.start()
    again = found.rerun()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with tempfile.TemporaryDirectory() as folder:
        again.save(path := Path(folder, "evaluation.json"))
        return peak / 1e6, path.stat().st_size / 1e6


def measure(pattern: Step, sizes: list[int], repeats: int) -> list[list[float]]:
    tables = list(map(table_of, sizes))
    times: list[list[tuple[float, float]]] = [[], []]
    for size in (0, 0, 1, 0) * repeats:
        times[size].append(both_passes(pattern, tables[size]))
    return [
        [*map(statistics.median, zip(*own, strict=True)), *megabytes(pattern, table)]
        for own, table in zip(times, tables, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000, 10_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    agentlab.configure(progress=False)
    print(f"{'':32}{'rows':>8}{'first s':>10}{'rerun s':>10}{'MB':>10}{'file MB':>10}{'rerun/first':>13}")
    for name, pattern in patterns().items():
        small, large = measure(pattern, options.rows, options.repeats)
        for rows, figures in zip(options.rows, (small, large), strict=True):
            cells = "".join(f"{each:10.2f}" for each in figures)
            print(f"{name:32}{rows:8,}{cells}{figures[1] / figures[0]:13.2f}")
        print(f"{'':32}{'growth':>8}" + "".join(f"{b / a:10.1f}" for a, b in zip(small, large, strict=True)))


if __name__ == "__main__":
    main()
