"""Reruns of random nestings of all patterns, with stops, budgets, races and edits. Each is tried once."""

import asyncio
import contextlib
import itertools
import random
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from helpers import says
from random_patterns import Builder, ReleasedBuilder, SteadyBuilder
from virtual_runs import rerun, run

import agentlab as al


def built(builder):
    return al.Chain([says("first", builder.given.get("first", "first says")), builder.step(3)])


def through_a_file(result, folder):
    result.save(folder / "run.json")
    return al.load(folder / "run.json")


def departures(builder, pattern, result, rerun_of):
    """What an unchanged rerun asked or changed."""
    del builder.requests[:], builder.tool_uses[:]
    again = rerun(pattern, rerun_of)
    rows = al.diff(result, again).rows
    same_end = (str(again), again.record.error, again.usage.calls) == (str(result), result.record.error, 0)
    changes = rows[rows.change != "same"].to_dict("records")
    return [*changes, *builder.requests, *builder.tool_uses, *[again] * (not same_end)]


@pytest.mark.parametrize("seed", range(100))
def test_an_unchanged_rerun_asks_nothing_and_changes_nothing(seed, tmp_path):
    builder = Builder(seed)
    pattern = built(builder)
    result = run(pattern)
    for earlier in (result, through_a_file(result, tmp_path), rerun(pattern, result)):
        assert departures(builder, pattern, result, earlier) == []


@pytest.mark.parametrize("seed", range(100))
def test_a_rerun_with_one_edit_equals_the_run_in_which_that_call_gave_it(seed, tmp_path):
    rng, pattern = random.Random(seed), built(SteadyBuilder(seed))
    result = through_a_file(run(pattern), tmp_path)
    agents = [call for call in result.record.walk() if call.kind == "agent" and call.name != "first"]
    outside_tools = [call for call in agents if not any(each.is_tool for each in call.lineage())]
    who = rng.choice([call.name for call in outside_tools if not call.children] or ["first"])
    value = rng.choice(["yes", "no", "perhaps", RuntimeError("edited")])
    again, would_be = rerun(pattern, result, {who: value}), run(built(SteadyBuilder(seed, {who: value})))
    assert (again.ok, str(again)) == (would_be.ok, str(would_be))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("seed", range(30))
def test_the_runs_that_the_releases_saved_are_run_again_without_asking(version, seed, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "formats" / f"random-runs-v{version}.zip") as runs:
        result = al.load(runs.extract(f"{seed}.json", tmp_path))
    builder = ReleasedBuilder(seed)
    pattern = built(builder)
    again = rerun(pattern, result)
    assert (again.ok, str(again), builder.tool_uses) == (result.ok, str(result), [])
    assert builder.requests == []


class World(SteadyBuilder):
    """Every reply and every receipt is another, and most agents pay a refund that a person approves."""

    def __init__(self, seed):
        super().__init__(seed)
        self.serial = itertools.count()
        self.approved, self.paid, self.answered = Counter(), Counter(), Counter()

    def late(self, step, depth):
        return al.faulty(step, latency=self.rng.uniform(0, 3))

    def timeout(self, depth):
        return self.rng.uniform(2, 6) * depth

    def leaf(self):
        world, name, delay = self, self.name(), self.delay()
        order, pays = self.rng.randrange(4), self.rng.random() < 0.7

        class Manager(al.Human):
            async def execute(self, input):
                world.approved[order] += 1
                return "yes"

        async def refund(order: int) -> str:
            """Pay money back."""
            world.paid[order] += 1
            await asyncio.sleep(1.3)
            return f"receipt {next(world.serial)}"

        async def reply(messages):
            await asyncio.sleep(delay)
            world.answered[name, str(messages)] += 1
            if pays and messages[-1]["role"] != "tool":
                return al.ToolCall("refund", {"order": order})
            return f"sample {next(world.serial)}"

        return al.Agent(name, model=al.Scripted(reply), tools=[al.Tool(refund, approve=Manager("manager"))])


def limits(rng):
    return rng.choice([{"stop_at": rng.uniform(0, 9)}, {"budget": al.Budget(calls=rng.randrange(8))}, {}])


def going_on(pattern, result, outputs=None, **changes):
    """With a receipt for each refund of which nobody knows how it ended, as a user would give it."""
    unsure = [call.id for call in result.record.walk() if call.may_have_taken_effect and call.kind == "tool"]
    with contextlib.suppress(al.UnsafeRerunError):
        return rerun(pattern, result, outputs, **changes)
    return rerun(pattern, result, {id: f"found {id}" for id in unsure} | (outputs or {}), **changes)


@pytest.mark.parametrize("seed", range(150))
def test_no_refund_is_paid_twice_or_unapproved_and_no_record_serves_two_calls(seed, tmp_path):
    rng, world = random.Random(seed), World(seed)
    pattern = al.Chain([world.leaf(), world.step(2)])
    history = [run(pattern, **limits(rng))]
    for _ in range(4):
        latest = through_a_file(history[-1], tmp_path) if rng.random() < 0.3 else history[-1]
        agent = rng.choice([call for call in latest.record.walk() if call.kind == "agent"])
        change = rng.choice([{}, {"fresh": [agent.name]}, {"outputs": {agent.id: f"edit {rng.random()}"}}])
        history.append(going_on(pattern, latest, **change, **limits(rng)))
    needed = Counter()
    for result in history:
        calls = list(result.record.walk())
        refunds = [call for call in calls if call.name == "refund"]
        needed |= Counter(call.input_value["order"] for call in refunds if call.marks.effect)
        said = [call.output for call in refunds if call.status == "ok" and call.origin != "edited"]
        said += [each.reply for call in calls for each in call.exchanges if "sample" in (each.reply or "")]
        assert len(said) == len(set(said))
    assert world.paid <= needed
    assert world.paid <= world.approved


@pytest.mark.parametrize("seed", range(100))
def test_a_stopped_rerun_forgets_no_reply(seed, tmp_path):
    rng, world = random.Random(seed), World(seed)
    pattern = al.Chain([says("first"), world.step(2)])
    result = latest = run(pattern)
    world.answered.clear()
    paid = world.paid.copy()
    for _ in range(2):
        slow = al.faulty(says("first"), latency=rng.uniform(1, 2))
        latest = rerun(al.Chain([slow, pattern.steps[1]]), latest, stop_at=0.5)
        assert not latest.ok
        latest = through_a_file(latest, tmp_path) if rng.random() < 0.5 else latest
    again = rerun(pattern, latest)
    assert (again.ok, str(again), world.answered, world.paid) == (result.ok, str(result), {}, paid)


@pytest.mark.parametrize("seed", range(25))
def test_items_that_are_kept_ask_nothing_and_stay_whole(seed, tmp_path):
    builder = SteadyBuilder(seed)
    job = al.MapReduce(built(builder), min_success=0)
    result = through_a_file(run(job, input=["a", "b"]), tmp_path)
    del builder.requests[:], builder.tool_uses[:]
    again = through_a_file(job.rerun(result, items=[]), tmp_path)
    assert [*builder.requests, *builder.tool_uses] == []
    columns = ["call", "path", "item", "agent", "status", "input", "output", "error"]
    assert again.transcript[columns].equals(result.transcript[columns])
    assert set(again.graph.edges) == set(result.graph.edges)
    assert set(al.diff(result, again).rows.why) == {""}
    assert departures(builder, job, result, again) == []
