"""agentlab beside LangGraph, the OpenAI Agents SDK and Pydantic AI, against one loopback server.

    uv run --isolated --no-dev --group bench python benchmarks/speed

Prints Markdown tables of medians and ratios. docs/performance.md has the method.
"""

import argparse
import contextlib
import http.client
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from contenders import CONTENDERS, LITELLM, OURS, OURS_LITELLM, PEERS, REQUESTS, STEPS, WAIT_MS, WIDTH
from solo import RUNS

PACKAGES = (
    "langgraph",
    "langchain-openai",
    "openai-agents",
    "pydantic-ai-slim",
    "openai",
    "litellm",
    "aiohttp",
)
# Each job's title, the unit in which it is shown, that unit in seconds, and its target against the peers.
JOBS = {
    "chain": (f"a call in a {STEPS}-step chain", "ms", STEPS / 1000, 0.5),
    "parallel": (f"{WIDTH} parallel calls of {WAIT_MS} ms", "s", 1.0, 0.5),
    "first": ("process start to first reply", "s", 1.0, 0.8),
}
SHORT_JOB_REPEATS = 3  # a chain is over so soon that it takes more samples to get a steady median

Child = subprocess.Popen[str]
Medians = dict[tuple[str, str], float]  # seconds, by contender and job


def environment() -> dict[str, str]:
    """No keys, proxies or settings of the user's, no telemetry, and no download of a price list."""
    kept = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "LANGSMITH_TRACING": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "OTEL_SDK_DISABLED": "true",
        "PYDANTIC_AI_NO_BANNER": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MODE": "PRODUCTION",  # else it reads a .env file
    }


@contextlib.contextmanager
def child(script: str, *arguments: str) -> Iterator[Child]:
    command = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment()
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def line_from(process: Child, start: str) -> str:
    for line in process.stdout or ():
        if line.startswith(start):
            return line.strip()
    sys.exit(f"{process.args!r} ended early. Its error is above.")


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


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def race(url: str, rounds: int) -> tuple[Medians, Medians]:
    """Wall and CPU medians. The contenders take turns, so that a busy spell hits them all."""
    samples: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        say("Warming up")
        warm = {}
        for name in CONTENDERS:
            warm[name] = stack.enter_context(child("contenders.py", name, url))
            for job in ("chain", "parallel"):
                timed(warm[name], job, url)
        for number in range(rounds):
            say(f"Round {number + 1} of {rounds}")
            names = list(CONTENDERS)[:: -1 if number % 2 else 1]
            for job in ["chain"] * SHORT_JOB_REPEATS + ["parallel"]:
                for name in names:
                    samples[name, job].append(timed(warm[name], job, url))
            for name in names:
                began = time.perf_counter()
                with child("contenders.py", name, url) as fresh:
                    timed(fresh, "first", url)
                    samples[name, "first"].append((time.perf_counter() - began, 0.0))
    wall, cpu = (
        {key: statistics.median(pair[at] for pair in pairs) for key, pairs in samples.items()}
        for at in (0, 1)
    )
    return wall, cpu


def solo(measure: str, argument: object) -> list[float]:
    with child("solo.py", measure, str(argument)) as process:
        figures: list[float] = json.loads(line_from(process, "["))
        process.wait()
    return figures


def verdict(measure: str, ours: float, other: float, unit: str, against: str, target: float) -> list[str]:
    ratio = ours / other
    figures = f"{ours:.3g} {unit}", f"{other:.3g} {unit} ({against})", f"{ratio:.2f}", f"{target:g}"
    return [measure, *figures, "yes" if ratio <= target else "**no**"]


def raced_targets(wall: Medians) -> Iterator[list[str]]:
    for job, (title, unit, scale, target) in JOBS.items():
        peer = min(PEERS, key=lambda name: wall[name, job])
        yield verdict(
            f"{title}, `Endpoint`", wall[OURS, job] / scale, wall[peer, job] / scale, unit, peer, target
        )
    for job, (title, unit, scale, _) in JOBS.items():
        ours, bare = wall[OURS_LITELLM, job] / scale, wall[LITELLM, job] / scale
        yield verdict(f"{title}, litellm", ours, bare, unit, LITELLM, 1.15)


def solo_targets(url: str, rounds: int) -> Iterator[list[str]]:
    say("Quorum, MapReduce and kernel")
    seconds, third = solo("quorum", url)
    yield verdict("3 of 5 proposers, one ten times slower", seconds, third, "s", "third-fastest reply", 1.1)
    for measure, what, unit, repeats in (
        ("map_seconds", "time", "s", rounds),
        ("map_megabytes", "peak memory", "MB", 1),
    ):
        pairs = [solo(measure, 10_000) + solo(measure, 100_000) for _ in range(repeats)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        yield verdict(f"MapReduce of 100,000 functions, {what}", large, small, unit, "10,000", 12)
    settled, final = solo("kernel", url)
    yield verdict(f"a kernel's memory after {RUNS:,} runs", final, settled, "MB", "before them", 1.02)


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print("", *(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="samples of each measure (3)")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        versions = [f"{name} {importlib.metadata.version(name)}" for name in (*PACKAGES, "ipykernel")]
    except importlib.metadata.PackageNotFoundError as error:
        parser.error(f"{error.name} is missing. Install the dependency group `bench`, as --help shows.")
    began = time.perf_counter()
    with child("reply_server.py") as server:
        url = line_from(server, "http")
        wall, cpu = race(url, rounds)
        targets = [*raced_targets(wall), *solo_targets(url, rounds)]
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}."
    )
    print(
        f"{', '.join(versions)}.\nMedians of {rounds} rounds; the run took {time.perf_counter() - began:.0f} s."
    )
    print_table(["measure", "agentlab", "compared with", "ratio", "at most", "met"], targets)
    head = ["client", *(f"{title}, {unit}" for title, unit, *_ in JOBS.values()), "CPU a parallel call, ms"]
    rows = []
    for name in CONTENDERS:
        figures = [wall[name, job] / scale for job, (_, _, scale, _) in JOBS.items()]
        rows.append([name, *(f"{each:.2f}" for each in (*figures, cpu[name, "parallel"] / WIDTH * 1000))])
    print_table(head, rows)


if __name__ == "__main__":
    main()
