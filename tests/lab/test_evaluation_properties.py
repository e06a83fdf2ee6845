"""Evaluations of random nestings of all patterns, with failures and tools."""

import pytest
from random_patterns import Builder

import agentlab as al


class Unhurried(Builder):
    """Without races and timeouts, which the machine's load would decide. Sharing has its own tests for those."""

    def patterns(self, a, b, c, depth):
        timed = {"at_least", "race", "MoA", "parallel", "step"}
        return [make for make in super().patterns(a, b, c, depth) if timed.isdisjoint(make.__code__.co_names)]


def outcomes(found, name):
    rows = found.rows[found.rows.pattern == name]
    return [(str(output), status) for output, status in zip(rows.output, rows.status, strict=True)]


def anything(output, expected):
    return True


@pytest.mark.parametrize("seed", range(40))
def test_the_same_pattern_again_asks_nothing_and_changes_nothing(seed, tmp_path):
    builder = Unhurried(seed)
    pattern = builder.step(2)
    found = al.evaluate({"v1": pattern, "v2": pattern}, {"input": ["one", "three"]}, score=anything)
    assert found.usage.calls == found.summary.calls["v1"] == found.summary.calls["v2"]
    assert outcomes(found, "v1") == outcomes(found, "v2")
    found.save(tmp_path / "found.json")
    del builder.requests[:], builder.tool_uses[:]
    again = al.load(tmp_path / "found.json").rerun({"v3": pattern}, score=anything)
    assert (builder.requests, builder.tool_uses, outcomes(again, "v3")) == ([], [], outcomes(found, "v1"))
