"""What the parts of the benchmark share: fresh processes, and Markdown tables."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

Child = subprocess.Popen[str]


def environment() -> dict[str, str]:
    """No keys, proxies or settings of the user's, no telemetry, and no download of a price list."""
    kept = (
        "PATH",
        "HOME",
        "TMPDIR",
        "LANG",
        "LD_LIBRARY_PATH",
        "HF_HOME",
        "AGENTLAB_MODELS_DIR",
        "PYTHONPATH",
    )
    return {
        name: value for name, value in os.environ.items() if name in kept or name.startswith("HF_HUB_")
    } | {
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


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def solo(measure: str, argument: object) -> list[float]:
    with child("solo.py", measure, str(argument)) as process:
        figures: list[float] = json.loads(line_from(process, "["))
        process.wait()
    return figures


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print("", *(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)), sep="\n")
