"""How fast agentlab is: its clients beside other frameworks, and its local model beside Ollama.

    uv run --isolated --no-dev --group bench python benchmarks/speed

Prints Markdown tables of medians and ratios. docs/performance.md has the method.
"""

import argparse
import importlib.metadata
import os
import platform
import shutil
import time

import clients
import local_model

from agentlab.models.local import DEFAULT

PACKAGES = {"clients": clients.PACKAGES, "solo": ("litellm", "ipykernel"), "local": local_model.PACKAGES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=PACKAGES, help="run only this part")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each measure (3)")
    parser.add_argument("--model", default=DEFAULT, help="for the local part: local/smollm3, or a SmolLM2")
    measures = local_model.MEASURES
    parser.add_argument("--only", nargs="+", choices=measures, default=measures, help="of the local part")
    given = parser.parse_args()
    parts = [given.part] if given.part else list(PACKAGES)
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if "local" in parts and not shutil.which("ollama"):
        parser.error("The local part needs the `ollama` program. Install it, or run only the part `clients`.")
    try:
        names = dict.fromkeys(name for part in parts for name in PACKAGES[part])
        versions = [f"{name} {importlib.metadata.version(name)}" for name in names]
    except importlib.metadata.PackageNotFoundError as error:
        parser.error(f"{error.name} is missing. Install the dependency group `bench`, as --help shows.")
    began = time.perf_counter()
    if "clients" in parts:
        clients.main(given.rounds)
    if "solo" in parts:
        clients.solo_main(given.rounds)
    if "local" in parts:
        local_model.main(given.rounds, given.model, given.only)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"\n{machine}, Python {platform.python_version()}.\n{', '.join(versions)}.")
    print(f"Medians of {given.rounds} rounds; the run took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
