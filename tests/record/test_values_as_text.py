"""A value reaches the model whole, by whichever way it goes."""

import collections
import dataclasses
import datetime
import itertools
import random
import re
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pytest
from helpers import parrot, says
from pydantic import BaseModel

from agentlab import Agent, Chain, Consensus, MapReduce, Refine, Scripted, Session, ToolCall

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    content: Any


class Form(BaseModel):
    content: Any


class Values:
    """Makes a nested value. Every label and cell in it is a number of its own, which `marks` lists."""

    def __init__(self, seed):
        self.random, self.marks, self._numbers = random.Random(seed), set(), itertools.count(7_000_000)

    def number(self):
        number = next(self._numbers)
        self.marks.add(str(number))
        return number

    def word(self):
        return f"{'é漢' * self.random.choice([0, 40])}w{self.number()}"

    def many(self, make, count):
        return [make() for _ in range(count)]

    def index(self, rows):
        return self.random.choice(
            [
                lambda: None,
                lambda: self.many(self.number, rows),
                lambda: pd.Index(self.many(self.word, rows), name="key"),
                lambda: pd.MultiIndex.from_arrays([self.many(self.word, rows), self.many(self.number, rows)]),
            ]
        )()

    def table(self):
        rows, width = self.random.choice([(1, 30), (70, 2)])  # past what pandas prints
        columns = self.random.choice([lambda: ["same"] * width, lambda: self.index(width)])()
        return pd.DataFrame([self.many(self.word, width) for _ in range(rows)], self.index(rows), columns)

    def leaf(self):
        return self.random.choice(
            [
                self.word,
                self.number,
                self.table,
                lambda: Decimal(self.number()),
                lambda: self.word().encode(),
                lambda: set(self.many(self.word, 3)),
                lambda: np.array(self.many(self.number, 1001)),
                lambda: pd.Series(self.many(self.number, 70), self.index(70)),
            ]
        )()

    def value(self, depth=3):
        if depth == 0 or self.random.random() < 0.2:
            return self.leaf()
        a, b = self.value(depth - 1), self.value(depth - 1)
        return self.random.choice(
            [
                lambda: [a, b],
                lambda: Pair(a, b),
                lambda: Box((a, b)),
                lambda: Form(content=[a, b]),
                lambda: SimpleNamespace(a=a, b=b),
                lambda: collections.deque([a, b]),
                lambda: {self.word(): a, self.number(): b},
                lambda: {(self.number(), self.word()): a, datetime.date(2024, 1, 5): b},
                lambda: MappingProxyType({"a": a, "b": b}),
                lambda: {"a": a, "b": b}.values(),
            ]
        )()


def from_a_tool(value):
    def look() -> Any:
        """Look it up."""
        return value

    script = Scripted(ToolCall("look"), lambda messages: messages[-1]["content"])
    return Agent("a", tools=[look], model=script).run("q").output


WAYS = {
    "input": lambda value: parrot("echo").run(value).output,
    "template": lambda value: Chain(["See {input}", parrot("echo")]).run(value).output,
    "row": lambda value: MapReduce(parrot("echo"), map_fn="See {cell}").run([{"cell": value}]).output[0],
    "opinion": lambda value: Consensus([lambda _: value], parrot("echo")).run("q").output,
    "draft": lambda value: Refine(lambda _: value, says("c"), max_rounds=1).run("q").call("c").input,
    "message": lambda value: Session([parrot("echo")]).broadcast(value).output,
    "reply": lambda value: (
        Session([lambda _: value, parrot("echo")]).converse("lambda", "echo", "q", 2).output
    ),
    "tool": from_a_tool,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_value_reaches_the_model_whole(way):
    for seed in range(40):
        values = Values(seed)
        prompt = WAYS[way](values.value())
        assert set(re.findall(r"7\d{6}", prompt)) == values.marks, f"seed {seed}"


@pytest.mark.parametrize(
    ("value", "prompt"),
    [
        (["a", "b"], "1. a\n2. b"),
        ({"a": 1, "é": [1.5, None]}, '{"a": 1, "é": [1.5, null]}'),
        ({(1, 2): "a"}, "{(1, 2): 'a'}"),
        (Box(datetime.date(2024, 1, 5)), '{"content": "2024-01-05"}'),
        (pd.DataFrame({"a": [1], "b": ["x"]}), '[{"a": 1, "b": "x"}]'),
        (pd.Series([1.0, 2.0], index=["x", "y"]), '{"x": 1.0, "y": 2.0}'),
        (np.arange(3), "[0, 1, 2]"),
        (True, "True"),
    ],
)
def test_the_prompts_that_caches_hold_stay_as_they_are(value, prompt):
    assert parrot("echo").run(value).output == prompt


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        ((each for each in "ab"), r"list\(it\)"),
        ({"rows": pd.DataFrame({"a": [1]}).groupby("a")}, "DataFrameGroupBy has no text"),
        ("café".encode("latin-1"), "decode"),
    ],
)
def test_what_has_no_text_is_refused_with_the_remedy(value, remedy):
    with pytest.raises(TypeError, match=remedy):
        parrot("echo").run(value)
