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


@pytest.mark.parametrize("seed", range(100))
def test_an_unchanged_rerun_asks_nothing_and_changes_nothing(seed, tmp_path):
    builder = Builder(seed)
    pattern = built(builder)
    result = pattern.run("q", raises=False)
    result.save(tmp_path / "run.json")
    spent = len(builder.requests), len(builder.tool_uses)
    again = pattern.rerun(result, raises=False)
    from_file = pattern.rerun(al.load(tmp_path / "run.json"), raises=False)
    for rerun in (again, from_file, pattern.rerun(again, raises=False)):
        assert changes(result, rerun) == []
        assert (str(rerun), rerun.record.error, rerun.usage.calls) == (str(result), result.record.error, 0)
    assert (len(builder.requests), len(builder.tool_uses)) == spent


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
from helpers import python, says
from random_patterns import ReleasedBuilder

for seed in range(100):
    al.Chain([says("first"), ReleasedBuilder(seed).step(3)]).run("q", raises=False).save(f"{seed}.json")
"""


def test_the_runs_that_the_release_saves_are_run_again_without_asking(tmp_path):
    tests = Path(__file__).parent
    source = subprocess.run(["git", "archive", "b9f4236", "agentlab"], cwd=tests.parent, capture_output=True)
    if source.returncode:
        pytest.skip("The release is not in this checkout's history.")
    (tmp_path / "release.tar").write_bytes(source.stdout)
    shutil.unpack_archive(tmp_path / "release.tar", tmp_path)
    done = python(_SAVE_ALL, cwd=tmp_path, env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{tests}"})
    assert done.returncode == 0, done.stderr
    for seed in range(100):
        assert '"version": 1' in (tmp_path / f"{seed}.json").read_text("utf-8")
        builder, result = ReleasedBuilder(seed), al.load(tmp_path / f"{seed}.json")
        again = built(builder).rerun(result, raises=False)
        assert (seed, changes(result, again), builder.requests, builder.tool_uses) == (seed, [], [], [])
