"""A support desk on the loopback server, whose model samples: no two of its replies are the same."""

import random

import pandas

from agentlab import Agent, Endpoint, Router

PRICE = 0.025  # of a call: 11 tokens in and 7 out
TICKETS = pandas.DataFrame(
    {
        "text": [f"{'Refund' if n % 2 else 'Crash'} ticket {n}" for n in range(60)],
        "answer": ["paid" if n % 2 else "fixed" for n in range(60)],
        "plan": ["gold" if n % 3 else "free" for n in range(60)],
    },
    index=pandas.Index([f"T{n}" for n in range(60)], name="ticket"),
)


def sampling_model(seed=0):
    """The server's side. Each member is right four times in five, except a writer that is told to be careful."""
    rng = random.Random(seed)

    def reply(seen):
        slips, mark = rng.random() < 0.2, rng.getrandbits(48)
        if seen.system.startswith("Write"):
            right = "paid" if "billing" in seen.last else "fixed"
            return "sorry" if slips and "careful" not in seen.system else right
        if seen.system.startswith("Look"):
            return f"{seen.system.split()[-1]} note {mark}"
        if seen.system.startswith("Judge"):
            return "incorrect" if slips else "correct"
        return "billing" if ("Refund ticket" in seen.last) != slips else "technical"

    return reply


def model_at(url):
    return Endpoint(f"{url}/v1", "test-model", input_cost_per_token=0.001, output_cost_per_token=0.002)


def desk_at(url):
    """Three calls a ticket: the router, a clerk and the writer."""
    model = model_at(url)
    clerks = [Agent(name, f"Look it up in {name}", model=model) for name in ("billing", "technical")]
    router = Router({clerk.name: clerk for clerk in clerks}, model=model, name="router")
    return router >> Agent("writer", "Write the answer.", model=model)
