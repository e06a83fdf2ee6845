"""Random nestings of all patterns with random failures."""

import asyncio
import itertools
import json
import random
from collections import Counter

import pandas as pd
import pytest
from helpers import hang, says

import agentlab as al


class Builder:
    def __init__(self, seed):
        self.rng, self.numbers, self.requests = random.Random(seed), itertools.count(), []

    def name(self):
        return f"s{next(self.numbers) % 7}"  # few names, so that there are namesakes

    def model(self, *replies):
        def counted(reply):
            async def give(messages):
                self.requests.append(reply)
                await asyncio.sleep(delay)
                return reply

            return give

        delay = self.rng.choice([0, 0, 0.002])
        return al.Scripted(*map(counted, replies))

    def agent(self, *replies, **options):
        replies = replies or [self.rng.choice(["yes", "no", "yes", RuntimeError("down")])]
        return al.Agent(self.name(), model=self.model(*replies), **options)

    def step(self, depth):
        rng = self.rng
        if depth == 0:
            return self.agent() if rng.random() < 0.8 else al.step(lambda value: "text", name=self.name())
        a, b, c = (self.step(rng.randrange(depth)) for _ in range(3))

        async def own(value):
            return await asyncio.gather(a.arun(value), b.arun(f"{value}!"))

        async def talk(value):
            session = al.Session([al.Chain([a], name="x"), al.Chain([b], name="y")], al.IgnoreMessage())
            return await session.abroadcast(value) and await session.aask("y", "more") and "talked"

        delegation = json.dumps({"delegate": [{"worker": name, "task": "go"} for name in "xy"]})
        wait = rng.choice(["all", "quorum"])
        return rng.choice(
            [
                lambda: a >> b,
                lambda: al.Router(
                    {"x": a, "y": b}, default=c, model=self.model(rng.choice(["x", "none", "?"]))
                ),
                lambda: (lambda value: [value, "more"]) >> al.MapReduce(a, b, min_success=1),
                lambda: al.MoA([al.Layer([a, b, hang], None, 1, 0.01, wait), al.Layer([a], c)]),
                lambda: al.Supervisor(
                    "boss", "", {"x": a, "y": b, "z": c}, model=self.model(delegation, "finish")
                ),
                lambda: al.Debate([a, b], c, rounds=2),
                lambda: al.Consensus([a, b], rng.choice([None, c])),
                lambda: al.at_least(2, a, b, c, wait=wait),
                lambda: al.parallel(a, b),
                lambda: al.race(a, b),
                lambda: al.branch(lambda value: len(str(value)) % 2, a, b),
                lambda: al.loop(a, lambda value: value == "yes", 2),
                lambda: a.recover(b),
                lambda: a.fallback(b),
                lambda: al.step(own),
                lambda: al.step(talk),
                lambda: self.agent(
                    al.ToolCall("tool", {"input": "go"}), "used", tools=[al.Chain([a], name="tool")]
                ),
                lambda: self.agent(
                    al.ToolCall("transfer_to_next"), handoffs=[al.Chain([a], name="next")], timeout=5
                ),
            ]
        )()


def tasks_on_the_loop():
    async def look(_):
        await asyncio.sleep(0.005)
        return asyncio.all_tasks() - {asyncio.current_task()}

    return al.step(look).run(None).output


@pytest.mark.parametrize("seed", range(100))
def test_invariants(seed, tmp_path):
    builder = Builder(seed)
    pattern = al.Chain([says("first"), builder.step(3)])
    before = tasks_on_the_loop()

    async def collect():
        return [event async for event in pattern.stream("q", raises=False)]

    events = asyncio.run(collect())
    result = al.last_result()
    table, graph = result.transcript, result.graph
    started = Counter(event.call for event in events if event.type == "started")
    assert started == Counter(event.call for event in events if event.type in ("completed", "failed"))
    assert set(started.values()) == {1}
    assert set(table.call) <= set(started)
    assert set(table.status) <= {"ok", "failed", "timeout", "cancelled", "ignored"}
    assert tasks_on_the_loop() <= before
    assert {name: calls for name, calls in graph.nodes(data="calls") if calls} == Counter(table.agent)
    for name in set(graph) - set(table.agent):
        assert {was for *_, was in graph.in_edges(name, data="taken")} == {False}
    assert result.usage.calls == table.attempts.sum() == len(result.attempts) == len(builder.requests) + 1
    result.save(tmp_path / "run.json")
    loaded = al.load(tmp_path / "run.json")
    pd.testing.assert_frame_equal(loaded.transcript, table)
    assert list(loaded.graph.edges(data=True)) == list(graph.edges(data=True))
    assert set(pattern.graph)
