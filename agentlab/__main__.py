"""`python -m agentlab "question"`: a check that the set-up works, from the model to the transcript."""

import argparse
import sys

from agentlab import Agent, AgentLabError, MoA, configure
from agentlab.record.text import clip


def _ask(question: str) -> None:
    panel = MoA(
        proposers=[
            Agent(role, f"Answer briefly as a {role}.") for role in ("historian", "scientist", "critic")
        ],
        aggregator=Agent("editor", "Merge the answers into one short answer."),
        min_success=2,
        timeout=120,
    )
    result = panel.run(question)
    table = result.transcript[["agent", "status", "model", "seconds", "tokens_out", "output"]].round(2)
    table = table.assign(
        output=table["output"].fillna(result.transcript["error"]).map(lambda text: clip(text, 50))
    )
    print(f"{result}\n\n{table.to_string(index=False)}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m agentlab", description="Ask a small Mixture of Agents.")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("question", nargs="?")
    task.add_argument(
        "--fetch", metavar="FOLDER", help="download the local models into FOLDER, for offline use"
    )
    parser.add_argument("--model", help="the model to ask or to fetch, in place of the default")
    parser.add_argument(
        "--embedder", action="append", default=[], help="with --fetch, a further embedding model to download"
    )
    arguments = parser.parse_args()
    try:
        if arguments.fetch:
            from agentlab.models.hub import CHAT, EMBEDDER, fetch

            folder = fetch(arguments.fetch, [arguments.model or CHAT, EMBEDDER], arguments.embedder)
            print(f"Set AGENTLAB_MODELS_DIR to {folder}")
        else:
            configure(model=arguments.model)
            _ask(arguments.question)
    except (AgentLabError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
