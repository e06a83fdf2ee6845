"""docs/testing.md, as a user follows it: in a pytest of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import agentlab
from agentlab.core import chaining

PAGE = Path(__file__).parents[2] / "docs" / "testing.md"
FAILING = """

def parse(text):
    return int(text)  # own function


def test_function():
    Chain([reader, parse]).run("I was charged twice.")


def test_items():
    MapReduce(parse).run(["1", "x"])  # items


def test_changed_prompt():
    desk.replace("writer", instructions="Answer the customer rudely.").run("I was charged twice.")  # prompt


def test_async():
    import asyncio

    async def main():
        await desk.arun("Never recorded.")  # awaited

    asyncio.run(main())


def test_evaluation():
    agentlab.evaluate({"desk": desk}, [{"input": "Never recorded.", "expected": "x"}])  # table


def test_template():
    Chain([reader, "{reader.urgency}"])  # built
"""
ENDINGS = ["own function", "own function", "items", "prompt", "awaited", "table", "built"]


@pytest.mark.server
def test_recorded_tests_replay_and_failures_end_in_the_users_own_line(server, tmp_path):
    def run_pytest(**variables):
        model = {"AGENTLAB_BASE_URL": f"{server.url}/v1", "AGENTLAB_MODEL": "big"}
        quick = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
        command = [sys.executable, "-m", "pytest", "--color=no", "--tb=long", "-q"]
        env = os.environ | model | quick | variables
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120
        ).stdout

    code = re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "test_desk.py").write_text(code)
    server.reply = lambda seen: "You get a refund."
    assert "2 passed" in run_pytest(AGENTLAB_CACHE_MODE="auto")
    server.requests.clear()

    (tmp_path / "test_desk.py").write_text(code + FAILING)
    report = run_pytest()

    assert "6 failed, 2 passed" in report, report
    assert server.requests == []
    lines = (code + FAILING).splitlines()
    endings = re.findall(r"^(\S+):(\d+): \w+Error$", report, re.MULTILINE)
    assert {file for file, _ in endings} == {"test_desk.py"}, report
    assert [lines[int(number) - 1].partition("# ")[2] for _, number in endings] == ENDINGS
    assert not re.search(r"agentlab/\S+\.py:\d+", report), report
    assert "rudely" in report.partition("CacheMissError")[2]


def test_a_bug_of_agentlabs_own_keeps_its_frames(monkeypatch):
    monkeypatch.setattr(chaining, "Derived", None)
    with pytest.raises(TypeError) as caught:
        agentlab.Chain([str]).run("x")
    assert caught.traceback[-1].name == "run_links"
