"""How often blame names a fault that was planted at a known call, and what that costs.

Every member is scripted and noisy: it words its reply in one of many ways, and now and then slips. A run counts
if the planted fault is its only one and makes it wrong. The search meets the same noise. Half of the runs of
each pattern have a fault that strikes once. In the other half it strikes every time, and blame is given a
helper, which also knows the final answer, or the true output of the tool.

    python benchmarks/blame.py [--runs 400] [--slips 0.05] [--seed 0]
"""

import argparse
import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas

import agentlab
from agentlab import Agent, Chain, MoA, Router, Scripted, Step, Supervisor, Tool, ToolCall

Messages = list[dict[str, Any]]
Skill = Callable[[Messages], Any]


def numbers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"=(-?\d+)", text)]


def last_number(messages: Messages) -> int:
    return numbers(messages[-1]["content"])[-1]


@dataclass
class World:
    """The members of one run. `culprit` is wrong on its first call, or with `lasting` on all."""

    rng: random.Random
    slips: float
    lasting: bool
    culprit: str = ""
    struck: bool = False
    slipped: bool = False
    skills: dict[str, Skill] = field(default_factory=dict)
    answer: int = 0
    last: str = ""  # the member that gives the output
    truth: dict[str, Any] = field(default_factory=dict)

    def errs(self, name: str) -> bool:
        if name == self.culprit and (self.lasting or not self.struck):
            self.struck = True
            return True
        slips = self.rng.random() < self.slips
        self.slipped |= slips
        return slips

    def off(self) -> int:
        """Small, so that two errors sometimes cancel."""
        return self.rng.choice([-3, -2, -1, 1, 2, 3])

    def worded(self, value: int) -> str:
        return f"Wording {self.rng.randrange(1000)}: x={value}"

    def agent(self, name: str, skill: Skill, **options: Any) -> Agent:
        def reply(messages: Messages) -> Any:
            said = skill(messages)
            return self.worded(said + self.off() * self.errs(name)) if isinstance(said, int) else said

        self.skills[name] = skill
        return Agent(name, f"You are {name}.", model=Scripted(reply), **options)

    def helper(self) -> Scripted:
        """It does any member's job without a slip. At the last step it gives the right answer, whatever it is told."""

        def reply(messages: Messages) -> Any:
            name = re.findall(r"You are (\w+)|$", messages[0]["content"])[0] or "router"
            said = self.skills[name](messages)
            if isinstance(said, int):
                return self.worded(self.answer if name == self.last else said)
            return said

        return Scripted(reply)


def adder(amount: int) -> Skill:
    return lambda messages: last_number(messages) + amount


def chain(world: World) -> Step:
    links = [world.agent(f"link{at}", adder(at)) for at in range(world.rng.randint(4, 8))]
    world.culprit = world.rng.choice(links).name
    world.answer, world.last = 100 + sum(range(len(links))), links[-1].name
    return Chain(links)


def router(world: World) -> Step:
    routes = {
        f"desk{at}": world.agent(f"reader{at}", adder(10 * at)) >> world.agent(f"writer{at}", adder(1))
        for at in range(3)
    }
    right = world.rng.randrange(3)

    def choose(messages: Messages) -> str:
        return json.dumps({"choice": f"desk{(right + world.errs('router') * world.rng.randint(1, 2)) % 3}"})

    world.skills["router"] = lambda messages: json.dumps({"choice": f"desk{right}"})
    world.culprit = world.rng.choice(["router", f"reader{right}", f"writer{right}"])
    world.answer, world.last = 101 + 10 * right, f"writer{right}"
    return Router(routes, model=Scripted(choose), name="router")


def panel(world: World) -> Step:
    """Each expert gives one part, and the chair adds them up."""
    experts = [world.agent(f"expert{at}", adder(at)) for at in range(world.rng.randint(3, 5))]
    chair = world.agent("chair", lambda messages: sum(parts_in(messages)))
    world.culprit = world.rng.choice([*experts, chair]).name
    world.answer, world.last = 100 * len(experts) + sum(range(len(experts))), "chair"
    return MoA(proposers=experts, aggregator=chair)


def parts_in(messages: Messages) -> list[int]:
    text = "\n".join(message["content"] for message in messages)
    return [int(each) for each in re.findall(r"Wording \d+: x=(-?\d+)", text)]


def supervisor(world: World) -> Step:
    """The manager passes the number from worker to worker. Its own fault is in the final answer."""
    workers = [world.agent(f"worker{at}", adder(at + 1)) for at in range(3)]

    def orders(messages: Messages, *, may_err: bool = False) -> str:
        parts = parts_in(messages)
        value = parts[-1] if parts else 100
        if len(parts) < len(workers):
            task = f"Task {world.rng.randrange(1000)}: go on from y={value}"
            return json.dumps(
                {"delegate": [{"worker": workers[len(parts)].name, "task": task}], "answer": ""}
            )
        value = value + world.off() * world.errs("manager") if may_err else world.answer
        return json.dumps({"delegate": [], "answer": world.worded(value)})

    world.skills["manager"] = orders
    world.culprit = world.rng.choice([*(each.name for each in workers), "manager"])
    world.answer = 106
    model = Scripted(lambda messages: orders(messages, may_err=True))
    return Supervisor("manager", "You are manager.", workers, model=model)


def tool_user(world: World) -> Step:
    def lookup(key: int) -> str:
        """The stock of an article."""
        return f"stock={2 * key + world.off() * world.errs('lookup')}"

    def clerk(messages: Messages) -> Any:
        if messages[-1]["role"] == "tool":
            return last_number(messages) + 5
        return ToolCall("lookup", {"key": last_number(messages)})

    steps = [
        world.agent("reader", adder(1)),
        world.agent("clerk", clerk, tools=[Tool(lookup, read_only=True)]),
        world.agent("writer", adder(1)),
    ]
    world.culprit = world.rng.choice(["reader", "lookup", "clerk", "writer"])
    world.answer, world.last, world.truth = 208, "writer", {"lookup": "stock=202"}
    return Chain(steps)


PATTERNS = [chain, router, panel, supervisor, tool_user]


def is_right(output: str, expected: int) -> bool:
    return numbers(output)[-1:] == [expected]


def one_run(
    build: Callable[[World], Step], lasting: bool, slips: float, rng: random.Random
) -> dict[str, Any]:
    while True:
        world = World(rng, slips, lasting)
        pattern = build(world)
        result = pattern.run("Start from n=100")
        if world.struck and not world.slipped and not is_right(result.output, world.answer):
            break
    help = {"helper": world.helper(), "truth": world.truth} if lasting else {}
    found = pattern.blame(result, world.answer, score=is_right, **help)
    assert found.proof is None or is_right(found.proof.output, world.answer)
    calls = [call for call in result.record.walk() if call.has_row]
    planted = [call.id for call in calls if call.name == world.culprit][-1]
    return {
        "pattern": build.__name__,
        "fault": "every time" if lasting else "once",
        "found": found.call == planted,
        "innocent": found.call not in (None, planted),
        "nobody": found.call is None,
        "times the run's calls": found.usage.calls / result.usage.calls,
        "the last call": max(calls, key=lambda call: call.start + call.seconds).id == planted,
        "a random call": 1 / len(calls),
    }


def measure(runs: int, slips: float, seed: int) -> pandas.DataFrame:
    rng = random.Random(seed)
    plans = [(PATTERNS[at % len(PATTERNS)], at // len(PATTERNS) % 2 == 1) for at in range(runs)]
    return pandas.DataFrame(one_run(build, lasting, slips, rng) for build, lasting in plans)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--slips", type=float, default=0.05, help="how often an innocent member errs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    agentlab.configure(progress=False)
    rows = measure(options.runs, options.slips, options.seed)
    figures = rows.drop(columns=["pattern", "fault"])
    groups = [figures.groupby(rows[by], sort=False).mean() for by in ("pattern", "fault")]
    table = pandas.concat([*groups, figures.mean().to_frame(f"all {len(rows)} runs").T])
    shares = {name: "{:.1%}".format for name in table.columns if not name.startswith("times")}
    print(table.to_string(formatters=shares, float_format="{:.1f}".format))


if __name__ == "__main__":
    main()
