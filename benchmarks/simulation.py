"""What a simulated trial costs beside bare asyncio on the same virtual clock, and how fast a slider redraws.

    python benchmarks/simulation.py [--trials 10000] [--repeats 3]

A trial has five proposers with a 20% error rate, a random latency and a 30 s timeout, a quorum of three,
and an aggregator. Times are CPU seconds of this process, the best of the repeats.
"""

import argparse
import asyncio
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

from agentlab import Agent, MoA, QuorumLab, Scripted, faulty, simulate
from agentlab.replay.virtual_loop import VirtualLoop

PROPOSERS, NEEDED, ERROR_RATE, TIMEOUT = 5, 3, 0.2, 30.0


def latency(rng: random.Random) -> float:
    return rng.lognormvariate(1, 0.5)


async def bare_trial(rng: random.Random) -> bool:
    async def propose() -> str:
        fails = rng.random() < ERROR_RATE
        await asyncio.sleep(latency(rng))
        if fails:
            raise RuntimeError("injected")
        return "an answer"

    calls = [asyncio.wait_for(propose(), TIMEOUT) for _ in range(PROPOSERS)]
    answers = [each for each in await asyncio.gather(*calls, return_exceptions=True) if isinstance(each, str)]
    if len(answers) < NEEDED:
        return False
    await asyncio.sleep(latency(rng))
    return True


def bare(trials: int) -> float:
    loop, rng, held = VirtualLoop(), random.Random(0), 0
    with loop:
        for _ in range(trials):
            loop.rewind()
            task = loop.create_task(bare_trial(rng))
            while not task.done():
                loop.advance()
                loop.settle()
            held += task.result()
    return held / trials


async def answer(question: Any) -> str:
    return "an answer"


def panel(member: Callable[[str], Any]) -> MoA:
    proposers = [faulty(member(f"p{n}"), ERROR_RATE, latency=latency) for n in range(PROPOSERS)]
    aggregator = faulty(member("editor"), latency=latency)
    return MoA(proposers=proposers, aggregator=aggregator, min_success=NEEDED, timeout=TIMEOUT)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.process_time()
    value = work()
    return time.process_time() - began, value


def redraws(proposers: int) -> list[float]:
    lab = QuorumLab()
    lab.controls["proposers"].value = proposers
    slider = lab.controls["error_rate"]
    return [timed(lambda rate=rate: setattr(slider, "value", rate / 10))[0] for rate in range(10)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    functions = panel(lambda name: answer)
    agents = panel(lambda name: Agent(name, "Answer.", model=Scripted("an answer")))
    contenders = {
        "bare asyncio": lambda: bare(options.trials),
        "simulate, functions": lambda: simulate(functions, "Why?", options.trials).success_rate,
        "simulate, scripted agents": lambda: simulate(agents, "Why?", options.trials).success_rate,
    }
    rounds = [{name: timed(work) for name, work in contenders.items()} for _ in range(options.repeats)]
    best = {name: min(each[name] for each in rounds) for name in contenders}
    print(f"{f'{options.trials:,} trials':28}{'CPU s':>8}{'x bare':>8}{'success':>9}")
    for name, (seconds, rate) in best.items():
        print(f"{name:28}{seconds:8.2f}{seconds / best['bare asyncio'][0]:8.1f}{rate:9.3f}")
    print(f"\n{'QuorumLab redraw, CPU s':28}{'median':>8}{'worst':>8}")
    for proposers in (5, 9):
        seconds = redraws(proposers)
        print(f"{f'{proposers} proposers':28}{statistics.median(seconds):8.2f}{max(seconds):8.2f}")


if __name__ == "__main__":
    main()
