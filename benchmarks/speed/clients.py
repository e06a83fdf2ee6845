"""agentlab beside LangGraph, the OpenAI Agents SDK and Pydantic AI, against one loopback server."""

import contextlib
import http.client
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import urlsplit

from contenders import BARE, CONTENDERS, LITELLM, OURS, OURS_LITELLM, PEERS, REQUESTS, STEPS, WAIT_MS, WIDTH
from harness import Child, child, line_from, print_table, say, solo
from solo import RUNS, TYPING_SECONDS

PACKAGES = (
    "langgraph",
    "langchain-openai",
    "openai-agents",
    "pydantic-ai-slim",
    "openai",
    "litellm",
    "aiohttp",
)
# Each job's title, the unit in which it is shown, and that unit in seconds.
JOBS = {
    "chain": (f"a call in a {STEPS}-step chain", "ms", STEPS / 1000),
    "parallel": (f"{WIDTH} parallel calls of {WAIT_MS} ms", "s", 1.0),
    "first": ("process start to first reply", "s", 1.0),
}
RATIO_HEAD = ["measure", "agentlab", "compared with", "ratio"]
REPEATS = 3  # a job is over so soon that it takes more samples to get a steady median

Medians = dict[tuple[str, str], float]  # seconds, by contender and job


def requests_seen(url: str) -> int:
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/")
        return int(connection.getresponse().read())


def timed(process: Child, job: str, url: str) -> tuple[float, float]:
    """Wall and CPU seconds. The server's count shows that the client did the whole job, and only once."""
    before = requests_seen(url)
    print(job, file=process.stdin, flush=True)
    _, wall, cpu = line_from(process, "took").split()
    if job != "first":
        line_from(process, "idle")
    if (made := requests_seen(url) - before) != REQUESTS[job]:
        sys.exit(f"{process.args!r} made {made} requests for {job}, not {REQUESTS[job]}.")
    return float(wall), float(cpu)


def race(url: str, rounds: int) -> tuple[Medians, Medians]:
    """Wall and CPU medians. The contenders take turns, so that a busy spell hits them all.

    Only one runs at a time, and its connections close with its process before the next starts.
    """
    samples: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for number in range(rounds):
        say(f"Round {number + 1} of {rounds}")
        for name in list(CONTENDERS)[:: -1 if number % 2 else 1]:
            began = time.perf_counter()
            with child("contenders.py", name, url) as process:
                timed(process, "first", url)
                samples[name, "first"].append((time.perf_counter() - began, 0.0))
                line_from(process, "idle")
                for job in ("chain", "parallel"):
                    timed(process, job, url)  # warms it up, and opens its connections
                    samples[name, job] += [timed(process, job, url) for _ in range(REPEATS)]
    wall, cpu = (
        {key: statistics.median(pair[at] for pair in pairs) for key, pairs in samples.items()}
        for at in (0, 1)
    )
    return wall, cpu


def compared(measure: str, ours: float, other: float, unit: str, against: str) -> list[str]:
    return [measure, f"{ours:.3g} {unit}", f"{other:.3g} {unit} ({against})", f"{ours / other:.2f}"]


def raced_rows(wall: Medians) -> Iterator[list[str]]:
    for job, (title, unit, scale) in JOBS.items():
        peer = min(PEERS, key=lambda name: wall[name, job])
        yield compared(f"{title}, `Endpoint`", wall[OURS, job] / scale, wall[peer, job] / scale, unit, peer)
        yield compared(f"{title}, `Endpoint`", wall[OURS, job] / scale, wall[BARE, job] / scale, unit, BARE)
    for job, (title, unit, scale) in JOBS.items():
        ours, bare = wall[OURS_LITELLM, job] / scale, wall[LITELLM, job] / scale
        yield compared(f"{title}, litellm", ours, bare, unit, LITELLM)


def solo_rows(url: str, rounds: int) -> Iterator[list[str]]:
    say("Kernels, quorum and MapReduce")
    typed, at_once = solo("litellm_kernel", url)
    title = f"a notebook's first reply, litellm, {TYPING_SECONDS} s after the agent's cell"
    yield compared(title, typed, at_once, "s", "at once")
    seconds, third = solo("quorum", url)
    yield compared("3 of 5 proposers, one ten times slower", seconds, third, "s", "third-fastest reply")
    for measure, what, unit, repeats in (
        ("map_seconds", "time", "s", rounds),
        ("map_megabytes", "peak memory", "MB", 1),
    ):
        pairs = [solo(measure, 10_000) + solo(measure, 100_000) for _ in range(repeats)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        yield compared(f"MapReduce of 100,000 functions, {what}", large, small, unit, "10,000")
    settled, final = solo("kernel", url)
    yield compared(f"a kernel's memory after {RUNS:,} runs", final, settled, "MB", "before them")


def solo_main(rounds: int) -> None:
    with child("reply_server.py") as server:
        print_table(RATIO_HEAD, list(solo_rows(line_from(server, "http"), rounds)))


def main(rounds: int) -> None:
    with child("reply_server.py") as server:
        url = line_from(server, "http")
        wall, cpu = race(url, rounds)
    print_table(RATIO_HEAD, list(raced_rows(wall)))
    head = ["client", *(f"{title}, {unit}" for title, unit, *_ in JOBS.values()), "CPU a parallel call, ms"]
    rows = []
    for name in CONTENDERS:
        figures = [wall[name, job] / scale for job, (_, _, scale) in JOBS.items()]
        rows.append([name, *(f"{each:.2f}" for each in (*figures, cpu[name, "parallel"] / WIDTH * 1000))])
    print_table(head, rows)
