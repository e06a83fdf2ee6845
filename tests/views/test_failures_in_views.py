"""A pattern's own failure shows wherever an agent's does."""

import random

import pytest
from cards import act, at_a_glance, html_of, plain, words
from helpers import says
from plots import words as plotted

import agentlab
from agentlab import Chain, MapReduce, MoA, Router, Step, at_least, parallel, race
from agentlab.views.live.progress import Progress


class Fussy(Step):
    """A pattern that fails after its step has answered."""

    kind = "pattern"

    async def execute(self, input):
        await says("inner").arun(input)
        raise LookupError("culprit")


def culprits():
    """Steps that fail, each with the name of its error."""
    return [
        (says("agent", LookupError("culprit")), "LookupError"),
        (Fussy(), "LookupError"),
        (Router({"a": says("a")}, classifier=lambda _: None), "RoutingError"),
        (Chain([lambda _: [1], MapReduce(str, min_success=2)]), "ValueError"),
        (Chain([lambda _: [{}], MapReduce(says("a"), map_fn=lambda row: row["x"])]), "KeyError"),
    ]


def nested(step, rng):
    for _ in range(rng.randint(0, 4)):
        step = rng.choice(
            [
                lambda inner: Chain([says("before"), inner]),
                lambda inner: Router({"x": inner, "y": says("other")}, classifier=lambda _: "x"),
                lambda inner: Chain([lambda _: [1, 2], MapReduce(inner, min_success=0)]),
                lambda inner: MoA(proposers=[inner, says("peer")], aggregator=says("editor")),
                lambda inner: at_least(2, inner, says("peer")),
                lambda inner: parallel(inner),
                lambda inner: race(inner),
                lambda inner: inner.fallback(says("spare")),
                lambda inner: inner.recover(lambda _: "recovered"),
            ]
        )(step)
    return step


def failures_in_the_explorer(result, clicks):
    explorer = result.explore()
    for _ in range(clicks):
        act(explorer, "next_failure")
        yield words(html_of(explorer))


def views_of(result, tmp_path):
    result.to_html(tmp_path / "run.html")
    progress = Progress(result.record)
    progress.look()
    assert progress.statuses["failed"]
    return {
        "card": at_a_glance(result),
        "plain card": plain(result),
        "page": at_a_glance((tmp_path / "run.html").read_text("utf-8")),
        "graph": plotted(result.plot()),
        "timeline": plotted(result.plot_timeline()),
        "mermaid": result.to_mermaid(),
        "explorer": " ".join(failures_in_the_explorer(result, 3)),
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_failure_is_named_in_every_view_whoever_had_it(seed, tmp_path):
    culprit, error = culprits()[seed % 5]
    nested(culprit, random.Random(seed)).run("x", raises=False).save(tmp_path / "run.json")
    shown = views_of(agentlab.load(tmp_path / "run.json"), tmp_path)
    assert [view for view, text in shown.items() if error not in text] == []


def desk(unroutable):
    def parse(number):
        if number % 50 == 7:
            raise ValueError("cannot parse")

    router = Router({"a": parse}, classifier=lambda number: None if unroutable(number) else "a", name="desk")
    return MapReduce(router, min_success=1).run(range(200))


def test_all_eight_failed_items_are_named():
    result = desk(lambda number: number % 50 == 3)
    for shown in (at_a_glance(result), plain(result)):
        assert "8 failed" in shown
        assert "parse, items 7, 57, 107, 157" in shown
        assert all(f"desk, item {number}" in shown for number in (3, 53, 103, 153))
    for picture in (result.plot(), result.plot_timeline()):  # or all eight would seem to have had this error
        assert "4 with RoutingError" in plotted(picture)
    for number, shown in zip((3, 7, 53, 57, 103), failures_in_the_explorer(result, 5), strict=True):
        assert f"item {number} · failed" in shown


def test_many_failures_of_one_kind_do_not_crowd_out_another():
    assert "cannot parse" in at_a_glance(desk(lambda number: number < 57))
