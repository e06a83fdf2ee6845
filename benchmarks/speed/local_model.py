"""The local model beside Ollama: the same GGUF file and the same agents, with each engine's own defaults."""

import contextlib
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import environment, print_table, say, solo

from agentlab import Agent, Endpoint, MapReduce, MoA, Result, Session, configure
from agentlab.models import hub

PACKAGES = ("xllamacpp", "ipykernel")

# Each model's chat format for Ollama, so that both engines read the same tokens.
TURNS = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
NO_THOUGHTS = "<think>\n\n</think>\n"
SMOLLM3_TURNS = (
    "<|im_start|>system\n## Metadata\n\nKnowledge Cutoff Date: June 2025\n"
    f"Today Date: {time.strftime('%d %B %Y')}\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n"
    '{{ range .Messages }}{{ if eq .Role "system" }}{{ .Content }}\n\n{{ else }}<|im_start|>{{ .Role }}\n'
    '{{ if eq .Role "assistant" }}' + NO_THOUGHTS + "{{ end }}{{ .Content }}<|im_end|>\n{{ end }}{{ end }}"
    "<|im_start|>assistant\n" + NO_THOUGHTS
)
MODELFILE = 'FROM "{file}"\nTEMPLATE """{turns}"""\nPARAMETER stop <|im_end|>\n'
WORDS = "river town bridge winter market garden engine letter harbor forest school music stone window road"

Job = Callable[[Any, random.Random], list[Result[Any]]]


def words(count: int, draw: random.Random) -> str:
    """Text that is new in each round, so that neither engine has read it before."""
    return " ".join(draw.choices(WORDS.split(), k=count))


def agent(name: str, instructions: str, model: Any, tokens: int) -> Agent[Any]:
    return Agent(name, instructions, model=model, max_tokens=tokens, temperature=0)


def reading(model: Any, draw: random.Random) -> list[Result[Any]]:
    return [agent("reader", "Tell a story with these words.", model, 1).run(words(500, draw))]


def writing(model: Any, draw: random.Random) -> list[Result[Any]]:
    return [agent("writer", "Be thorough.", model, 128).run(f"Write a long story about: {words(2, draw)}.")]


def six_turns(model: Any, draw: random.Random) -> list[Result[Any]]:
    session = Session([agent("teller", "Tell a long story with the user's words.", model, 12)])
    return [session.broadcast(words(60, draw)) for _ in range(6)]


def panel(model: Any, draw: random.Random) -> list[Result[Any]]:
    proposers = [
        agent(name, f"Answer as a {name}.", model, 48) for name in ("historian", "engineer", "critic")
    ]
    editor = agent("editor", "Merge the answers into one.", model, 48)
    team = MoA(proposers=proposers, aggregator=editor, min_success=3)
    return [team.run("Why did the Tacoma Narrows bridge fail?")]


def table(model: Any, draw: random.Random) -> list[Result[Any]]:
    rater = agent("rater", f"Tell a story with the user's words and these: {words(400, draw)}", model, 4)
    with configure(max_concurrency=1):  # both engines serve one request at a time
        return [MapReduce(rater).run([words(12, draw) for _ in range(50)])]


JOBS: dict[str, Job] = {
    "a table of 50 rows under 400 words": table,
    "reading a prompt of 500 words": reading,
    "writing 128 tokens": writing,
    "a session of six turns": six_turns,
    "the README's panel": panel,
}
MEASURES = [*(job.__name__ for job in JOBS.values()), "memory"]


def version_once_up(url: str, server: subprocess.Popen[bytes]) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), direct.open(f"{url}/api/version", timeout=5) as reply:
            return str(json.load(reply)["version"])
        time.sleep(0.1)
    sys.exit("Ollama did not start. Run `ollama serve` to see why.")


@contextlib.contextmanager
def ollama(file: Path, model: str) -> Iterator[tuple[str, Endpoint]]:
    """A server of its own, which leaves the user's models and any running Ollama alone."""
    turns = SMOLLM3_TURNS if "smollm3" in model.lower() else TURNS
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as home:
        own = {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_MODELS": f"{home}/models", "OLLAMA_NO_CLOUD": "1"}
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        Path(home, "Modelfile").write_text(MODELFILE.format(file=file, turns=turns))
        with subprocess.Popen(["ollama", "serve"], env=environment() | own, **quiet) as server:
            try:
                version = version_once_up(f"http://{host}", server)
                subprocess.run(
                    ["ollama", "create", "same"], cwd=home, env=environment() | own, check=True, **quiet
                )
                yield f"Ollama {version}", Endpoint(f"http://{host}/v1", "same")
            finally:
                server.terminate()


def timed(job: Job, model: Any, seed: str) -> tuple[float, int, int]:
    """Seconds, and the tokens in and out, which show whether both engines did the same work."""
    began = time.perf_counter()
    usages = [result.usage for result in job(model, random.Random(seed))]
    seconds = time.perf_counter() - began
    return (
        seconds,
        sum(usage.tokens_in or 0 for usage in usages),
        sum(usage.tokens_out or 0 for usage in usages),
    )


def race(models: dict[str, Any], jobs: dict[str, Job], rounds: int) -> Iterator[list[str]]:
    """The engines take turns, so that a busy spell hits both."""
    samples = defaultdict(list)
    for model in models.values():
        agent("warm", "Be brief.", model, 8).run("Name a river.")
    for number in range(rounds):
        say(f"Local model: round {number + 1} of {rounds}")
        for title, job in jobs.items():
            for name in list(models)[:: -1 if number % 2 else 1]:
                samples[title, name].append(timed(job, models[name], f"{title} {number}"))
    for title in jobs:
        ours, theirs = ([*map(statistics.median, zip(*samples[title, name], strict=True))] for name in models)
        tokens = (f"{ours[at]:.0f} and {theirs[at]:.0f}" for at in (1, 2))
        yield [title, f"{ours[0]:.2f} s", f"{theirs[0]:.2f} s", f"{ours[0] / theirs[0]:.2f}", *tokens]


def beside_ollama(model: str, jobs: dict[str, Job], rounds: int) -> None:
    from agentlab.models.local.conversion import converted  # it needs the local extra

    if not (files := converted(model, hub.locate(model))):
        sys.exit(f"{model} cannot be converted to GGUF, so Ollama could not run the same file.")
    with ollama(files[0], model) as (peer, endpoint), configure(progress=False, cache=None, timeout=None):
        rows = list(race({"agentlab": model, peer: endpoint}, jobs, rounds))
    print_table([model.rpartition("/")[2], "agentlab", peer, "ratio", "tokens in", "tokens out"], rows)


def main(rounds: int, model: str, measures: list[str]) -> None:
    if jobs := {title: job for title, job in JOBS.items() if job.__name__ in measures}:
        beside_ollama(model, jobs, rounds)
    if "memory" not in measures or "SmolLM2" not in model:
        return  # filling a larger model's context window would take hours
    say("Local model: a kernel's memory")
    peaks = [f"{megabytes / 1000:.2f} GB" for megabytes in solo("local_kernel", model)]
    print_table(
        ["a kernel's peak memory, first use included", "with the whole context window in use"], [peaks]
    )
