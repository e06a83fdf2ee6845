"""How long `runs(folder)` takes to list 1,000 saved runs, small and large.

    python benchmarks/history.py

Each folder holds copies of one run. The files are in the system's cache, and each figure is
processor time, the best of five.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import agentlab
from agentlab import Agent, MapReduce, Scripted

FILES = 1000


def timed(action: Callable[[], object]) -> str:
    times = []
    for _ in range(5):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return f"{min(times) * 1000:.1f} ms"


def measure(calls: int) -> None:
    with agentlab.configure(tags={"prompt": "v2"}, progress=False):
        result = MapReduce(Agent("rater", model=Scripted("Good."))).run([f"Review {n}" for n in range(calls)])
    with tempfile.TemporaryDirectory() as folder:
        first = Path(folder, "0.json")
        saving, loading = timed(lambda: result.save(first)), timed(lambda: agentlab.load(first))
        for number in range(1, FILES):
            shutil.copy(first, first.with_stem(str(number)))
        assert agentlab.runs(folder).calls.tolist() == [calls] * FILES
        size, listing = first.stat().st_size * FILES / 1e6, timed(lambda: agentlab.runs(folder))
        print(f"| {calls:,} | {size:,.0f} MB | {listing} | {saving} | {loading} |")


if __name__ == "__main__":
    print("| calls in each run | the folder | listing it | saving one | loading one |\n|---|---|---|---|---|")
    for calls in (1, 100, 2000):
        measure(calls)
