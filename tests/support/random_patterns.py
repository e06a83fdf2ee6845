"""Random nestings of all patterns, with failures, timeouts and races. One seed always gives the same one."""

import asyncio
import itertools
import json
import random

from helpers import hang

import agentlab as al


class Builder:
    """`requests` and `tool_uses` log what really ran. `given` replaces what the agents of those names give."""

    def __init__(self, seed, names=7, given=None):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.requests, self.tool_uses = [], []
        self.names, self.given = names, given or {}

    def name(self):
        return f"s{next(self.numbers) % self.names}"  # with few names there are namesakes

    def delay(self):
        return self.rng.choice([0, 0, 0.002])

    def timeout(self, depth):
        return 0.02

    def late(self, step, depth):
        return step

    def faulty(self, step):
        return al.faulty(step, error_rate=0.5)

    def model(self, first, later=None):
        """It answers by its prompt alone: with `later` once a tool or a worker has reported."""
        delay = self.delay()

        async def give(messages):
            reported = messages[-1]["role"] == "tool" or "Work so far" in messages[-1]["content"]
            reply = later if later and reported else first
            self.requests.append(reply)
            await asyncio.sleep(delay)
            return reply

        return al.Scripted(give)

    def agent(self, *replies, **options):
        replies = replies or [self.rng.choice(["yes", "no", "yes", RuntimeError("down")])]
        name, model = self.name(), self.model(*replies)
        if name in self.given:
            model = al.Scripted(self.given[name])
        return al.Agent(name, model=model, **options)

    def leaf(self):
        roll = self.rng.random()
        if roll < 0.1:
            return self.faulty(self.agent())
        return self.agent() if roll < 0.8 else al.step(lambda value: "text", name=self.name())

    def step(self, depth):
        if depth == 0:
            return self.leaf()
        parts = [self.step(self.rng.randrange(depth)) for _ in range(3)]
        return self.rng.choice(self.patterns(*parts, depth))()

    def patterns(self, a, b, c, depth):
        rng, timeout = self.rng, self.timeout(depth)

        async def own(value):
            return await asyncio.gather(a.arun(value), b.arun(f"{value}!"))

        async def talk(value):
            session = al.Session([al.Chain([a], name="x"), al.Chain([b], name="y")], al.IgnoreMessage())
            return await session.abroadcast(value) and await session.aask("y", "more") and "talked"

        def look_up(word: str) -> str:
            """Look a word up."""
            self.tool_uses.append(word)
            return {"go": "to move"}[word]

        def is_yes(value):
            return value == "yes"

        delegation = json.dumps({"delegate": [{"worker": name, "task": "go"} for name in "xy"]})
        lookups = [al.ToolCall("look_up", {"word": word}) for word in ("go", "stay")]
        wait = rng.choice(["all", "quorum"])
        return [
            lambda: a >> b,
            lambda: al.Router({"x": a, "y": b}, default=c, model=self.model(rng.choice(["x", "none", "?"]))),
            lambda: (lambda value: [value, "more"]) >> al.MapReduce(a, b, min_success=1),
            lambda: al.MoA([al.Layer([a, b, hang], None, 1, timeout, wait), al.Layer([a], c, timeout=None)]),
            lambda: al.Supervisor(
                "boss", "", {"x": a, "y": b, "z": c}, model=self.model(delegation, "finish")
            ),
            lambda: al.Debate([a, b], c, rounds=2),
            lambda: al.Consensus([a, b], rng.choice([None, c])),
            lambda: al.at_least(2, a, b, self.late(c, depth), wait=wait),
            lambda: al.parallel(a, b),
            lambda: al.race(a, self.late(b, depth)),
            lambda: al.branch(lambda value: len(str(value)) % 2, a, b),
            lambda: al.loop(a, is_yes, 2),
            lambda: a.recover(b),
            lambda: a.fallback(b),
            lambda: al.step(own),
            lambda: al.step(talk),
            lambda: self.agent(
                al.ToolCall("tool", {"input": "go"}), "used", tools=[al.Chain([a], name="tool")]
            ),
            lambda: self.agent(lookups, "looked up", tools=[look_up]),
            lambda: self.agent(
                al.ToolCall("transfer_to_next"), handoffs=[al.Chain([a], name="next")], timeout=1e12
            ),
            lambda: al.at_least(1, a, self.hanging(), timeout=timeout),
            *self.newer_patterns(a, b, c, is_yes),
        ]

    def newer_patterns(self, a, b, c, is_yes):
        rng = self.rng
        return [
            lambda: al.Cascade([a, b, c], rng.choice([is_yes, self.agent()])),
            lambda: al.Chain([a, "Asked: {input}. Found: {output}", b]),
            lambda: al.Refine(a, b, rng.choice([None, is_yes]), 2),
        ]

    def hanging(self):
        async def never(messages):
            self.requests.append("hang")
            await hang(messages)

        name = self.name()
        return al.Agent(name, model=al.Scripted(self.given.get(name, never)))


class SteadyBuilder(Builder):
    """For a virtual clock. No race is close, so that two runs can be expected to end alike."""

    def __init__(self, seed, given=None):
        super().__init__(seed, 10_000, given)

    def delay(self):
        return self.rng.uniform(1, 2)

    def timeout(self, depth):
        return 500 * 1000 ** (depth - 1)

    def late(self, step, depth):
        return al.faulty(step, latency=self.timeout(depth))

    def faulty(self, step):
        return al.faulty(step, error_rate=self.rng.choice([0, 1]) * (step.name not in self.given))


class ReleasedBuilder(Builder):
    """With only the patterns that format 1 knew."""

    def newer_patterns(self, *parts):
        return []
