"""How often luck misleads `tune`. The models are simulated, so the truth is known.

python benchmarks/tuning_chance.py
"""

import random

import pandas

from agentlab import Agent, Chain, Model, Reply, Request, configure, tune

SEEDS, ROWS = 100, 60


class Copier(Model):
    """It repeats its input, and slips at the rate that its role has in `slips`."""

    def __init__(self, name: str, slips: dict[str, float], rng: random.Random) -> None:
        self.name, self._slips, self._rng = name, slips, rng

    async def complete(self, request: Request, on_text: object) -> Reply:
        role, text = request.messages[0]["content"], request.messages[-1]["content"]
        return Reply("lost" if self._rng.random() < self._slips[role] else text)


def main() -> None:
    configure(progress=False)
    table = pandas.DataFrame({"input": f"row {n}", "expected": f"row {n}"} for n in range(ROWS))
    flattered = exact = spoiled = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        guesser = Agent("a", "a", model=Copier("coin", {"a": 0.5}, rng))
        flattered += tune(guesser, table, examples=["a"], seed=seed).improved
        large = Copier("large", {"a": 0.02, "b": 0.02, "c": 0.02}, rng)
        small = Copier("small", {"a": 0.02, "b": 0.4, "c": 0.02}, rng)
        chain = Chain([Agent(role, role, model=large) for role in "abc"])
        roles = {role: [small] for role in "abc"}
        found = tune(chain, table, models=roles, cost={"large": 10, "small": 1}, seed=seed)
        exact += found.improved and found.changes.keys() == {"a", "c"}
        spoiled += found.improved and "b" in found.changes
    print(f"A guesser was announced as improved in {flattered} of {SEEDS} seeds.")
    print(f"Exactly the two roles that can move did so in {exact}, and the third was moved in {spoiled}.")


if __name__ == "__main__":
    main()
