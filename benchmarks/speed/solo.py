"""The measures that have no peer, each in a fresh process: `solo.py MEASURE ARGUMENT`. It prints JSON."""

import json
import statistics
import subprocess
import sys
import time
import tracemalloc

from agentlab import Agent, Endpoint, MapReduce, MoA, configure

RUNS, SETTLING_RUNS = 2000, 200

_KERNEL_SETUP = """
import gc, psutil
from agentlab import Agent, Endpoint, MoA
agents = [Agent(name, "Be brief.", model=Endpoint({url!r}, "m")) for name in "abcd"]
panel = MoA(proposers=agents[:3], aggregator=agents[3])
def megabytes_after(runs):
    for number in range(runs):
        panel.run(f"question {{number}}")
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20
"""


def quorum(url: str) -> list[float]:
    """Seconds to the quorum, and the server's delay for the third-fastest of five."""
    waits = [2000, 180, 210, 190, 200]
    proposers = [Agent(f"p{wait}", f"wait={wait}", model=Endpoint(url, "m")) for wait in waits]
    panel = MoA(
        proposers=proposers, aggregator=lambda answers: answers.succeeded, min_success=3, wait="quorum"
    )
    seconds = []
    for _ in range(10):
        began = time.perf_counter()
        panel.run("ping")
        seconds.append(time.perf_counter() - began)
    return [statistics.median(seconds[1:]), sorted(waits)[2] / 1000]


def _map_with_transcript(items: int) -> None:
    rows = len(MapReduce(lambda number: number * number, reduce_fn=sum).run(range(items)).transcript)
    if rows != items + 1:
        sys.exit(f"The transcript has {rows} rows for {items} items.")


def map_seconds(items: str) -> list[float]:
    _map_with_transcript(300)  # loads pandas and starts the threads
    began = time.perf_counter()
    _map_with_transcript(int(items))
    return [time.perf_counter() - began]


def map_megabytes(items: str) -> list[float]:
    """Traced, since the process's size would hide a small run in the memory that the imports have freed."""
    _map_with_transcript(300)
    tracemalloc.start()
    _map_with_transcript(int(items))
    return [tracemalloc.get_traced_memory()[1] / 2**20]


def kernel(url: str) -> list[float]:
    """A real kernel's memory once it has settled, and after many further runs."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
    try:
        client.execute_interactive(_KERNEL_SETUP.format(url=url), timeout=120)
        sizes = []
        for runs in (SETTLING_RUNS, RUNS):
            asked = {"size": f"megabytes_after({runs})"}
            reply = client.execute_interactive("", user_expressions=asked, timeout=600, output_hook=id)
            sizes.append(float(reply["content"]["user_expressions"]["size"]["data"]["text/plain"]))
        return sizes
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    configure(progress=False)
    measure = {each.__name__: each for each in (quorum, map_seconds, map_megabytes, kernel)}[sys.argv[1]]
    print(json.dumps(measure(sys.argv[2])))
