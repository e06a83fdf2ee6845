"""How long does find_team take, and how often does it announce a winner among agents that guess?

    python benchmarks/teams.py [--agents 8] [--rows 1000] [--searches 200]

The agents are scripted and answer at once, so the time is agentlab's own.
"""

import argparse
import random
import time

import pandas

from agentlab import Agent, Scripted, find_team


def guesser(name: str, seed: int) -> Agent:
    async def reply(messages: list[dict[str, str]]) -> str:
        return random.Random(f"{seed} {name} {messages[-1]['content']}").choice("AB")

    return Agent(name, model=Scripted(reply))


def questions(rows: int, seed: int) -> pandas.DataFrame:
    truths = random.Random(seed).choices("AB", k=rows)
    return pandas.DataFrame({"input": [f"Question {n}" for n in range(rows)], "expected": truths})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--agents", type=int, default=8)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--searches", type=int, default=200, help="each among 5 guessers, on 100 rows")
    arguments = parser.parse_args()

    agents, data = [guesser(f"agent {n}", 0) for n in range(arguments.agents)], questions(arguments.rows, 0)
    began, began_cpu = time.perf_counter(), time.process_time()
    search = find_team(agents, data)
    search._repr_html_()
    print(
        f"{len(agents)} agents, {len(data):,} rows, {len(search.teams):,} teams, with the card: "
        f"{time.perf_counter() - began:.1f} s ({time.process_time() - began_cpu:.1f} s of CPU)"
    )

    winners = sum(
        find_team([guesser(name, seed) for name in "abcde"], questions(100, seed), seed=seed).winner
        is not None
        for seed in range(arguments.searches)
    )
    print(f"Winners announced among guessers: {winners} in {arguments.searches} searches")


if __name__ == "__main__":
    main()
