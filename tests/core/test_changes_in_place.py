"""No step sees another's change in place, and the user's own value stays as it was."""

import copy
import dataclasses
import logging
import random
import sqlite3
import threading
from collections import defaultdict, deque, namedtuple
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pydantic
import pytest
from helpers import says
from PIL import Image

import agentlab
from agentlab import Agent, Cascade, Chain, MapReduce, Router, Scripted, Step, evaluate, simulate, step


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    tags: list


class Typed(pydantic.BaseModel):
    tags: list


class Plain:
    def __init__(self, tags):
        self.tags = tags


Pair = namedtuple("Pair", "name tags")

# How to make a value around a list, and how to reach that list.
HOLDERS = {
    "list": (lambda tags: tags, lambda value: value),
    "nested": (lambda tags: {"a": [{"b": tags}]}, lambda value: value["a"][0]["b"]),
    "defaultdict": (lambda tags: defaultdict(list, a=tags), lambda value: value["a"]),
    "deque": (lambda tags: deque([tags]), lambda value: value[0]),
    "named tuple": (lambda tags: Pair("a", tags), lambda value: value.tags),
    "dataclass": (Slotted, lambda value: value.tags),
    "pydantic": (lambda tags: Typed(tags=tags), lambda value: value.tags),
    "own class": (Plain, lambda value: value.tags),
    "own class with a logger": (lambda tags: Plain([tags, logging.getLogger()]), lambda value: value.tags[0]),
    "graph": (lambda tags: nx.Graph(tags=tags), lambda value: value.graph["tags"]),
    "namespace": (lambda tags: SimpleNamespace(tags=tags), lambda value: value.tags),
    "cell": (lambda tags: pd.DataFrame({"tags": [tags, None]}, index=[7, 7]), lambda value: value.tags.iloc[0]),
    "series": (lambda tags: pd.Series({"n": 1, "tags": tags}), lambda value: value["tags"]),
}  # fmt: skip


def test_the_route_gets_the_input_as_it_was_given():
    echo = says("bugs", lambda messages: messages[-1]["content"])
    router = Router([echo], classifier=lambda ticket: ticket.pop("team"))
    assert "team" in router.run({"team": "bugs", "text": "It froze."}).output


def test_a_pattern_does_not_see_what_another_did_to_a_nested_input():
    def chat(state):
        state["messages"].append("reply")
        return len(state["messages"])

    data = pd.DataFrame({"input": [{"messages": ["hi"]} for _ in range(5)], "expected": 2})
    assert evaluate({"a": step(chat), "b": step(chat)}, data).summary.score.to_dict() == {"a": 1, "b": 1}
    assert simulate(step(chat), data.input[0], trials=3, expected=2).accuracy == 1
    assert data.input[0] == {"messages": ["hi"]}


def random_pattern(rng, reach, seen, depth):
    """Every part spoils its input, and gives back a value like the one that it was given."""

    def spoil(value):
        seen.append(list(reach(value)))
        clean = copy.deepcopy(value) if not isinstance(value, pd.DataFrame | pd.Series) else None
        reach(value).append("spoilt")
        return clean if clean is not None else reach.fresh()

    async def spoil_async(value):
        return spoil(value)

    def fail(value):
        spoil(value)
        raise ValueError("no")

    def answer(verdict):
        return lambda value: (spoil(value), verdict)[1]

    class Spoiler(Step):
        kind = rng.choice(["function", "pattern"])

        async def execute(self, input):
            return spoil(input)

    def inner():
        return random_pattern(rng, reach, seen, depth - 1)

    if not depth:
        return step(rng.choice([spoil, spoil_async, Spoiler]))
    return rng.choice(
        [
            lambda: Chain([inner(), inner()]),
            lambda: agentlab.parallel(inner(), inner()) >> (lambda outputs: outputs[1]),
            lambda: agentlab.race(inner(), inner()),
            lambda: agentlab.branch(answer(True), inner(), inner()),
            lambda: agentlab.loop(inner(), until=answer(False), max_iterations=2),
            lambda: Router({"a": inner()}, classifier=answer("a")),
            lambda: Cascade([fail, inner(), inner()], accept=answer(False)),
            lambda: step(fail).fallback(inner()),
        ]
    )()


@pytest.mark.parametrize("holder", HOLDERS)
def test_no_step_sees_anothers_change_in_place(holder):
    make, find = HOLDERS[holder]

    def reach(value):
        return find(value)

    reach.fresh = lambda: make(["given"])
    for seed in range(12):
        seen, value = [], reach.fresh()
        result = random_pattern(random.Random(seed), reach, seen, depth=2).run(value)
        assert seen
        assert all(each == ["given"] for each in [*seen, find(value), find(result.output)]), seed


def test_a_template_and_instructions_read_the_input_as_it_was_given():
    assert (step(lambda row: row.pop("city")) >> "{output} {input}").run({"city": "Lima"}).output.count(
        "Lima"
    ) == 2
    agent = Agent("a", lambda row: row.pop("tone"), model=Scripted(lambda messages: messages[-1]["content"]))
    assert "curt" in agent.run({"tone": "curt", "text": "Hi"}).output


def test_the_users_table_array_and_image_stay_as_they_were():
    table = pd.DataFrame({"tags": [["a"], ["b"]], "n": [1.0, None]})
    array, image = np.zeros(3), Image.new("RGB", (64, 64))
    MapReduce(lambda row: row["tags"].append("x"), missing="blank").run(table)
    step(lambda frame: frame.pop("tags")).run(table)
    step(lambda each: each.fill(1)).run(array)
    step(lambda each: each.thumbnail((8, 8))).run(image)
    assert (list(table.tags), array.sum(), image.size) == ([["a"], ["b"]], 0, (64, 64))


def test_an_aggregator_changes_its_own_copy_of_the_question():
    given = {"tags": []}
    agentlab.MoA(proposers=[len], aggregator=lambda quorum: quorum.question["tags"].append("x")).run(given)
    assert given == {"tags": []}


def test_a_copy_equals_its_table():
    table = pd.DataFrame({"a": pd.Series(["x", "y"], dtype=object), "b": pd.Categorical(["u", "v"])})
    table.index = [3, 3]
    pd.testing.assert_frame_equal(step(lambda each: each).run(table).output, table)
    pd.testing.assert_series_equal(step(lambda each: each).run(table.a).output, table.a)


class Kept(Plain):
    def __deepcopy__(self, memo):
        return self


def test_what_has_an_identity_is_passed_as_it_is():
    database = sqlite3.connect(":memory:")
    for thing in database, Plain(threading.Lock()), Kept([]), iter([1]), random.Random(1), object(), len:
        given = {"thing": thing, "tags": []}
        output = step(lambda value: value).run(given).output
        assert output["thing"] is thing
        assert output["tags"] is not given["tags"]
    database.close()


def test_a_value_that_holds_itself_is_copied_whole():
    value = {"tags": []}
    value["self"] = value
    output = step(lambda each: each["self"] is each and each is not value).run(value).output
    assert output is True
