"""`Router(examples=)` beside semantic-router, with the same embedder and the same examples.

    python -m venv peers && peers/bin/pip install ".[local]" "semantic-router>=1.1,<2"
    peers/bin/python benchmarks/routing_examples.py EXAMPLES.csv QUERIES.csv ROUTES.json
    python benchmarks/routing_examples.py EXAMPLES.csv QUERIES.csv ROUTES.json --scale 5000 50000

Both CSV files have the columns `text` and `route`, with "nobody" for a query that is out of scope. The
JSON maps each route to its description. `--scale` times agentlab alone, on that many examples.
"""

import argparse
import itertools
import json
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import pandas

from agentlab import Router, configure, step
from agentlab.models import hub
from agentlab.models.embeddings import sources
from agentlab.models.embeddings.encoder import Encoder
from agentlab.record.routes import ranked_scores

NOBODY = "nobody"
Examples = dict[str, list[str]]
Choose = Callable[[str], tuple[str, str, float]]  # a query's route, and the best label with its score


def ours(examples: Examples, descriptions: dict[str, str]) -> Choose:
    routes = {label: step(str, description=about) for label, about in descriptions.items()}
    router = Router(routes, examples=examples, default=step(repr))

    def choose(text: str) -> tuple[str, str, float]:
        decision = router.run(text).record.children[0]
        return decision.output or NOBODY, *ranked_scores(decision)[0]

    choose("The first decision fits it.")
    return choose


def theirs(examples: Examples, encoder: Encoder, *, calibrated: bool) -> Choose:
    """Calibrated as its README says: on queries that it has not seen, here every fifth example."""
    from semantic_router import IndexedRouter, Route
    from semantic_router.encoders import DenseEncoder

    class SameEncoder(DenseEncoder):
        def __call__(self, docs: list[str]) -> list[list[float]]:
            return [encoder.embed(text)[0].tolist() for text in docs]

        async def acall(self, docs: list[str]) -> list[list[float]]:
            return self(docs)

    held = {text: label for label, texts in examples.items() for text in texts[::5]} if calibrated else {}
    routes = [
        Route(name=label, utterances=[text for text in texts if text not in held])
        for label, texts in examples.items()
    ]
    router = IndexedRouter(encoder=SameEncoder(name=hub.EMBEDDER), routes=routes)
    if calibrated:
        router.fit(X=list(held), y=list(held.values()))
        router.confidence_threshold = 0.5

    def choose(text: str) -> tuple[str, str, float]:
        choice = router(text)
        return choice.name or NOBODY, choice.name, choice.confidence or 0.0

    choose("The first decision fits it.")
    return choose


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return function(*args, **options), time.perf_counter() - began


def answers(choose: Choose, queries: pandas.DataFrame) -> pandas.DataFrame:
    rows = [(*choice, seconds) for choice, seconds in (timed(choose, text) for text in queries.text)]
    return queries.join(pandas.DataFrame(rows, columns=["chosen", "best", "score", "seconds"]))


def show(count: int, name: str, rows: pandas.DataFrame, fit: float | None = None) -> None:
    """Without `fit`, the rows were worked out from another run's scores and have no times of their own."""
    right, outside = rows.chosen == rows.route, rows.route == NOBODY
    times = "|" if fit is None else f"{fit:.1f} s | {rows.seconds.median() * 1000:.1f} ms"
    print(
        f"| {count} | {name} | {right[~outside].mean():.1%} | {right[outside].mean():.0%} | {times} |",
        flush=True,
    )


def compare(
    table: pandas.DataFrame, queries: pandas.DataFrame, descriptions: dict[str, str], counts: list[int]
) -> None:
    encoder, outside = Encoder(hub.EMBEDDER), queries.route == NOBODY
    few = {next(iter(descriptions)): ["So that imports and loading are not timed."]}
    ours(few, descriptions)
    theirs(few, encoder, calibrated=False)
    print("| examples a route | router | in scope, right | out of scope, refused | fit | a query |")
    for count in counts:
        examples = {str(label): list(rows.text[:count]) for label, rows in table.groupby("route")}
        sources._kept.clear()  # or it would not embed the examples that it has seen
        choose, fit = timed(ours, examples, descriptions)
        own = answers(choose, queries)
        show(count, "agentlab", own, fit)
        choose, fit = timed(theirs, examples, encoder, calibrated=False)
        rows = answers(choose, queries)
        # Its best case: a threshold taken from the test's own out-of-scope queries.
        bar = numpy.quantile(rows.score[outside], (own.chosen[outside] == NOBODY).mean())
        refusing = rows.assign(chosen=rows.chosen.where(rows.score > bar, NOBODY))
        show(count, "semantic-router, same refusals", refusing)
        choose, calibration = timed(theirs, examples, encoder, calibrated=True)
        show(count, "semantic-router, calibrated", answers(choose, queries), calibration)
        show(count, "agentlab, never refusing", own.assign(chosen=own.best))
        show(count, "semantic-router, never refusing", rows, fit)


def scale(
    table: pandas.DataFrame, queries: pandas.DataFrame, descriptions: dict[str, str], counts: list[int]
) -> None:
    """Each example is two real ones of a route. It gets the mean of their vectors, and is not embedded."""
    encoder, texts = Encoder(hub.EMBEDDER), list(queries.text[::5])
    vectors = {text: encoder.embed(text)[0] for text in table.text}
    kept = sources.VectorSource(hub.EMBEDDER).kept_as({})
    ours({table.route[0]: [table.text[0]]}, descriptions)  # so that loading is not timed
    print("| examples | fit, beyond embedding them | a decision | the embedder alone | peak memory |")
    for count in counts:
        examples: Examples = {}
        for label, rows in table.groupby("route"):
            for first, second in itertools.islice(
                itertools.product(rows.text, repeat=2), count // len(descriptions)
            ):
                text, both = f"{first}. {second}", vectors[first] + vectors[second]
                sources._kept[kept, text] = both / numpy.linalg.norm(both)
                examples.setdefault(str(label), []).append(text)
        choose, fit = timed(ours, examples, descriptions)
        times = [(timed(choose, text)[1], timed(encoder.embed, text)[1]) for text in texts]
        decision, alone = numpy.median(times, axis=0) * 1000
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        figures = f"{fit:.1f} s | {decision:.1f} ms | {alone:.1f} ms | {peak:.1f} GB"
        print(f"| {sum(map(len, examples.values())):,} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("examples", "queries", "routes"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--each", type=int, nargs="+", default=[10, 50, 100], help="examples a route")
    parser.add_argument("--scale", type=int, nargs="+", help="numbers of examples in all")
    given = parser.parse_args()
    configure(progress=False)
    data = (
        pandas.read_csv(given.examples),
        pandas.read_csv(given.queries),
        json.loads(given.routes.read_bytes()),
    )
    if given.scale:
        scale(*data, given.scale)
    else:
        compare(*data, given.each)


if __name__ == "__main__":
    main()
