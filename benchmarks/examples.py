"""What examples do for an agent that sorts messages, on the default model.

    python benchmarks/examples.py QUERIES.csv ROUTES.json EXAMPLES.csv

Both CSV files have the columns `text` and `route`. The JSON maps each route to its description.
"""

import argparse
from pathlib import Path

import pandas
from clinc import sample, sorter

from agentlab import configure, evaluate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("queries", "routes", "examples"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rows", type=int, default=50)
    parser.add_argument("--each", type=int, default=20, help="examples for each route")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", help="a file, so that a stopped run can go on")
    arguments = parser.parse_args()
    configure(progress=False, cache=arguments.cache)
    labelled = pandas.read_csv(arguments.examples).rename(columns={"text": "input", "route": "output"})
    plain = sorter(arguments.routes)
    taught = plain.replace("sorter", examples=labelled.groupby("output").head(arguments.each), nearest=5)
    data = sample(arguments.queries, arguments.rows, arguments.seed)
    for name, agent in {"the 5 nearest": taught, "no examples": plain}.items():
        print(evaluate({name: agent}, data, input="text", expected="route").summary.to_string(), flush=True)


if __name__ == "__main__":
    main()
