"""The measures that have no peer, each in a fresh process: `solo.py MEASURE ARGUMENT`. It prints JSON."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator

from agentlab import Agent, Endpoint, MapReduce, MoA, configure

RUNS, SETTLING_RUNS = 2000, 200
TYPING_SECONDS = 8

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

_LITELLM_SETUP = """
import time
from agentlab import Agent
agent = Agent("agent", model="openai/gpt-4o-mini", api_base={url!r}, api_key="no-key")
def seconds_to_reply():
    began = time.perf_counter()
    agent.run("ping")
    return time.perf_counter() - began
"""

_LOCAL_SETUP = """
import os, resource, sys
os.environ["HF_ASSETS_CACHE"] = {empty!r}  # so that the model is converted, as on first use
from agentlab import Agent, MoA, Router
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
def lesson():
    roles, editor = ("historian", "engineer", "critic"), Agent("editor", "Merge the answers into one.")
    panel = MoA(proposers=[Agent(role, f"Answer as a {{role}}.") for role in roles], aggregator=editor)
    result = Router({{"bridges": panel, "cooking": str}}).run("Why did the Tacoma Narrows bridge fail?")
    result.transcript, result.plot().figure.canvas.draw()
    return peak()
def whole_window():
    Agent("wordy", max_tokens=8000, stop=" ").run("Name a bridge.")
    return peak()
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


@contextlib.contextmanager
def _new_kernel(setup: str) -> Iterator[Callable[[str], float]]:
    """A real kernel, as a function that gives the value of an expression."""
    from jupyter_client.manager import start_new_kernel

    def value_of(expression: str) -> float:
        reply = client.execute_interactive(
            "", user_expressions={"it": expression}, timeout=600, output_hook=id
        )
        found = reply["content"]["user_expressions"]["it"]
        if found["status"] != "ok":
            sys.exit(f"{expression} failed in the kernel: {found['ename']}: {found['evalue']}")
        return float(found["data"]["text/plain"])

    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
    try:
        client.execute_interactive(setup, timeout=120)
        yield value_of
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def kernel(url: str) -> list[float]:
    """A kernel's memory once it has settled, and after many further runs."""
    with _new_kernel(_KERNEL_SETUP.format(url=url)) as value_of:
        return [value_of(f"megabytes_after({runs})") for runs in (SETTLING_RUNS, RUNS)]


def litellm_kernel(url: str) -> list[float]:
    """Seconds that a notebook's first reply through litellm takes, after a pause for typing and without one."""
    seconds = []
    for pause in (TYPING_SECONDS, 0):
        with _new_kernel(_LITELLM_SETUP.format(url=url)) as value_of:
            time.sleep(pause)
            seconds.append(value_of("seconds_to_reply()"))
    return seconds


def local_kernel(model: str) -> list[float]:
    """A kernel's peak memory after a routed panel, and after a request that takes the whole context window."""
    with tempfile.TemporaryDirectory() as empty:
        setup = f"{_LOCAL_SETUP.format(empty=empty)}os.environ['AGENTLAB_MODEL'] = {model!r}"
        with _new_kernel(setup) as value_of:
            return [value_of("lesson()"), value_of("whole_window()")]


if __name__ == "__main__":
    configure(progress=False)
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
