"""Random nestings of all patterns with random failures."""

import asyncio
from collections import Counter

import pandas as pd
import pytest
from helpers import says
from random_patterns import Builder

import agentlab as al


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
