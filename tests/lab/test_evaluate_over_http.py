"""Evaluations and judges through litellm, against a real server on loopback."""

import pandas
import pytest
from helpers import python
from loopback import KEY, Answer

from agentlab import Agent, Consensus, configure, evaluate

SUMS = pandas.DataFrame({"input": ["2", "3", "4", "5"], "expected": [4, 6, 8, 10]})


def classroom(seen):
    """The sloppy agent is wrong about 3, nobody may be asked about 5, and the judge first wavers."""
    if seen.system.startswith("judge"):
        if "Partially correct." in seen.last:
            assert "incorrect" in str(
                seen.body.get("response_format")
                or seen.body.get("tools")
                or seen.body.get("output_format")
                or seen.body.get("output_config")
            )
            return '{"verdict": "incorrect"}'
        _, expected, answer = (line.rpartition(" ")[2] for line in seen.last.split("\n\n"))
        return "The numbers match. Score: 10/10" if expected == answer else "Partially correct."
    if seen.last == "5":
        return Answer("no", status=400)
    return str(int(seen.last) * 2 + (seen.system == "sloppy" and seen.last == "3"))


@pytest.mark.parametrize("backend", ["openai", "anthropic"])
def test_a_judged_evaluation_is_scored_priced_and_replayed(server, backend, tmp_path):
    server.reply = classroom
    sloppy, neat, tidy, judge = (
        Agent(name, name, **server.model(backend)) for name in ("sloppy", "neat", "tidy", "judge")
    )
    patterns = {"alone": sloppy, "vote": Consensus([sloppy, neat, tidy])}
    configure(cache=tmp_path / "replies.jsonl")
    found = evaluate(patterns, SUMS, score={"judged": judge, "right": "exact"})
    summary = found.summary
    assert summary[["judged", "right", "failures", "unscored", "calls", "tokens"]].to_numpy().tolist() == [
        [0.5, 0.5, 1, 0, 4, 54],
        [0.75, 0.75, 1, 0, 12, 162],
    ]
    assert summary.cost["vote"] == pytest.approx(3 * summary.cost["alone"])
    assert summary.cost["alone"] > 0
    assert found.flips("alone", "vote").output_a.to_dict() == {1: "7"}

    server.requests.clear()
    assert found.contributions("vote").without.tolist() == [0.75, 0.5, 0.5]
    assert {seen.system[:5] for seen in server.requests} <= {"judge"}

    server.requests.clear()
    with configure(cache_mode="replay"):
        replayed = evaluate(patterns, SUMS, score={"judged": judge, "right": "exact"})
    pandas.testing.assert_frame_equal(
        replayed.rows.drop(columns="seconds"), found.rows.drop(columns="seconds")
    )
    assert not server.requests


@pytest.mark.server
def test_litellm_starts_up_before_the_first_rows_clock_runs(server):
    """Loading code is what made the first evaluation slow, and unlike time it can be counted."""
    done = python(f"""
        import sys
        from agentlab import Agent, evaluate
        from agentlab.models.providers.litellm_model import LiteLLM

        complete = LiteLLM.complete

        async def counted(*arguments):
            before = set(sys.modules)
            reply = await complete(*arguments)
            print(sum(name.startswith("litellm") for name in set(sys.modules) - before))
            return reply

        LiteLLM.complete = counted
        agent = Agent("a", model="openai/gpt-4o-mini", api_base="{server.url}/v1", api_key="{KEY}")
        evaluate({{"a": agent}}, [{{"input": "x", "expected": "echo x"}}])
    """)
    assert int(done.stdout) < 15, done.stderr  # of over 60 without the rehearsal
