"""How long `runs(folder)` takes to list 1,000 saved runs, small and large.

    python benchmarks/history.py

Each folder holds copies of one run. The files are in the system's cache, and each time is the best of five.
"""

import shutil
import tempfile
import time
from pathlib import Path

import agentlab
from agentlab import Agent, MapReduce, Scripted

FILES = 1000


def measure(calls: int) -> None:
    with agentlab.configure(tags={"prompt": "v2"}, progress=False):
        result = MapReduce(Agent("rater", model=Scripted("Good."))).run([f"Review {n}" for n in range(calls)])
    with tempfile.TemporaryDirectory() as folder:
        first = Path(folder, "0.json")
        result.save(first)
        for number in range(1, FILES):
            shutil.copy(first, first.with_stem(str(number)))
        times = []
        for _ in range(5):
            start = time.perf_counter()
            table = agentlab.runs(folder)
            times.append(time.perf_counter() - start)
        assert table.calls.tolist() == [calls] * FILES
        print(f"| {calls:,} | {first.stat().st_size * FILES / 1e6:,.0f} MB | {min(times):.3f} s |")


if __name__ == "__main__":
    print("| calls in each run | the folder | listing |\n|---|---|---|")
    for calls in (1, 100, 2000):
        measure(calls)
