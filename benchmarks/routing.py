"""How well `Router` chooses with nothing configured.

    python benchmarks/routing.py                          # the model-written domains beside this file
    python benchmarks/routing.py QUERIES.csv ROUTES.json  # your own

The CSV has the columns `text` and `route`, with "nobody" for a query that is out of scope. The JSON maps
each route to its description. Set AGENTLAB_MODEL to measure another model.
"""

import argparse
import csv
import json
from pathlib import Path

from agentlab import Agent, Router, configure, evaluate_routing

NOBODY = "nobody"
Queries = list[tuple[str, str]]


def measure(name: str, routes: dict[str, str], queries: Queries) -> None:
    router = Router([Agent(label, about) for label, about in routes.items()])
    rows = evaluate_routing(router, [{"input": text, "expected": route} for text, route in queries]).rows
    if len(errors := rows.error.dropna()):
        print(f"{len(errors)} decisions failed and count as wrong. The first: {errors.iloc[0]}")
    inside, outside = rows[rows.in_scope], rows[~rows.in_scope]
    columns = inside.correct, inside.chosen == NOBODY, outside.correct
    print(f"{name:22}" + "".join(f"{share(list(hits)):>22}" for hits in columns))


def share(hits: list[bool]) -> str:
    return f"{sum(hits)}/{len(hits)} ({sum(hits) / len(hits):.1%})" if hits else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("queries", nargs="?", type=Path)
    parser.add_argument("routes", nargs="?", type=Path)
    arguments = parser.parse_args()
    if arguments.queries and not arguments.routes:
        parser.error("give ROUTES.json after the CSV")
    configure(progress=False)
    print(f"{'':22}{'in scope, right':>22}{'in scope, refused':>22}{'out of scope, refused':>22}")
    if arguments.queries:
        with arguments.queries.open(newline="", encoding="utf-8") as file:
            queries = [(row["text"], row["route"]) for row in csv.DictReader(file)]
        measure(arguments.queries.stem, json.loads(arguments.routes.read_bytes()), queries)
        return
    cases = json.loads(Path(__file__).with_name("routing_cases.json").read_bytes())
    for name, domain in cases["domains"].items():
        queries = [(text, route) for route, texts in domain["queries"].items() for text in texts]
        measure(name, domain["routes"], queries)


if __name__ == "__main__":
    main()
