"""A rerun of any nesting of patterns repeats the run, and with an edit equals the run that would have been."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import python, says
from random_patterns import Builder, ReleasedBuilder, SteadyBuilder

import agentlab as al


def built(builder):
    return al.Chain([says("first", builder.given.get("first", "first says")), builder.step(3)])


def changes(a, b):
    rows = al.diff(a, b).rows
    return rows[rows.change != "same"].to_dict("records")


# Functions run again in real time, so a machine that stalls for the 20 ms of a timeout can change how one
# ends. That is rare, and a fault of ours would show in every try.
TRIES = range(3)


def departures(builder, pattern, result, rerun_of):
    """What an unchanged rerun asked or changed."""
    del builder.requests[:], builder.tool_uses[:]
    again = pattern.rerun(rerun_of, raises=False)
    same_end = (str(again), again.record.error, again.usage.calls) == (str(result), result.record.error, 0)
    return [*changes(result, again), *builder.requests, *builder.tool_uses, *[again] * (not same_end)]


@pytest.mark.parametrize("seed", range(100))
def test_an_unchanged_rerun_asks_nothing_and_changes_nothing(seed, tmp_path):
    for _ in TRIES:
        builder = Builder(seed)
        pattern = built(builder)
        result = pattern.run("q", raises=False)
        result.save(tmp_path / "run.json")
        earlier = result, al.load(tmp_path / "run.json"), pattern.rerun(result, raises=False)
        if not (found := [each for run in earlier for each in departures(builder, pattern, result, run)]):
            break
    assert found == []


def on_a_virtual_clock(step):
    return al.simulate(step, "q", trials=1).trial(0)


@pytest.mark.filterwarnings("ignore:The rerun never came")
@pytest.mark.parametrize("seed", range(100))
def test_a_rerun_with_one_edit_equals_the_run_in_which_that_call_gave_it(seed, tmp_path):
    rng, pattern = random.Random(seed), built(SteadyBuilder(seed))
    on_a_virtual_clock(pattern).save(tmp_path / "run.json")
    result = al.load(tmp_path / "run.json")
    agents = [call for call in result.record.walk() if call.kind == "agent" and call.name != "first"]
    who = rng.choice([call.name for call in agents if not call.children] or ["first"])
    value = rng.choice(["yes", "no", "perhaps", RuntimeError("edited")])
    reruns = []

    def rerun(_):
        reruns.append(pattern.rerun(result, {who: value}, raises=False))

    on_a_virtual_clock(al.step(rerun))
    would_be = on_a_virtual_clock(built(SteadyBuilder(seed, {who: value})))
    assert (reruns[-1].ok, str(reruns[-1])) == (would_be.ok, str(would_be))


_SAVE_ALL = """
import agentlab as al
from helpers import says
from random_patterns import ReleasedBuilder

for seed in range(60):
    for attempt in range(3):
        result = al.Chain([says("first"), ReleasedBuilder(seed).step(3)]).run("q", raises=False)
        result.save(f"{seed}-{attempt}.json")
"""


def test_the_runs_that_the_release_saves_are_run_again_without_asking(tmp_path):
    tests = Path(__file__).parents[1] / "support"
    source = subprocess.run(
        ["git", "archive", "b9f4236", "agentlab"], cwd=tests.parents[1], capture_output=True
    )
    if source.returncode:
        pytest.skip("The release is not in this checkout's history.")
    (tmp_path / "release.tar").write_bytes(source.stdout)
    shutil.unpack_archive(tmp_path / "release.tar", tmp_path)
    done = python(_SAVE_ALL, cwd=tmp_path, env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{tests}"})
    assert done.returncode == 0, done.stderr
    for seed in range(60):
        for attempt in TRIES:
            builder, result = ReleasedBuilder(seed), al.load(tmp_path / f"{seed}-{attempt}.json")
            assert result.record.marks.from_version_1
            if not (found := departures(builder, built(builder), result, result)):
                break
        assert (seed, found) == (seed, [])
