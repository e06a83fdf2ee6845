"""What `tune` does for a chain that sorts messages, on the default model.

    python benchmarks/tuning.py QUERIES.csv ROUTES.json
    python benchmarks/tuning.py QUERIES.csv ROUTES.json --teacher local/smollm3 --rows 24 --rounds 2

The CSV has the columns `text` and `route`. The JSON maps each route to its description. The chain's first agent
names a message's subject, and the second, which is tuned, sorts it. With a teacher it gets new instructions,
and otherwise examples.
"""

import argparse
from pathlib import Path

from clinc import sample, sorter

from agentlab import Agent, Chain, configure, tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("queries", type=Path)
    parser.add_argument("routes", type=Path)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--teacher")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--cache", help="a file, so that a stopped run can go on")
    arguments = parser.parse_args()
    configure(progress=False, cache=arguments.cache)
    reader = Agent("reader", "Name the subject of the message in two words.", temperature=0, max_tokens=6)
    chain = Chain([reader, "{input} ({reader})", sorter(arguments.routes)])
    if arguments.teacher:
        teacher = Agent("teacher", model=arguments.teacher, temperature=0, max_tokens=250)
        wishes = {"instructions": ["sorter"], "teacher": teacher}
    else:
        wishes = {"examples": ["sorter"]}
    data = sample(arguments.queries, arguments.rows, arguments.seed)
    found = tune(chain, data, "text", "route", seed=arguments.seed, rounds=arguments.rounds, **wishes)
    print(found, found.trials.to_string(), sep="\n\n")
    if arguments.teacher:
        print(found.changes)


if __name__ == "__main__":
    main()
