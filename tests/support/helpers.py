"""Small steps that many tests use."""

import asyncio
import subprocess
import sys
import textwrap
import time

from agentlab import Agent, Scripted


def says(name, *replies, **options):
    return Agent(name, f"You are {name}.", model=Scripted(*(replies or [f"{name} says"])), **options)


def parrot(name, **options):
    """An agent that replies with the prompt it was given."""
    return says(name, lambda messages: messages[-1]["content"], **options)


def after(seconds, value, name="slow"):
    async def wait(_):
        await asyncio.sleep(seconds)
        return value

    wait.__name__ = name
    return wait


async def hang(_):
    await asyncio.Event().wait()


def boom(_):
    raise RuntimeError("boom")


def taken(result):
    return {(source, target) for source, target, was in result.graph.edges(data="taken") if was}


def statuses(result):
    return list(zip(result.transcript.agent, result.transcript.status, strict=True))


def until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def python(code, **options):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
