"""A cap holds in a fan-out, or the run stops with the cause."""

import asyncio

import pytest
from loopback import Answer

import agentlab
from agentlab import Agent, Budget, BudgetError, MapReduce, Model, Reply, Scripted, Tool, ToolCall, step

ITEMS = [f"item {n:03}" for n in range(200)]


class Priced(Model):
    """A cent a call, which it tells only with the reply."""

    name = "priced"

    def __init__(self, tokens=10):
        self.tokens, self.log = tokens, {"sent": 0, "open": 0, "most": 0}

    def identity(self):
        return {"model": self.name}

    async def complete(self, request, on_text):
        log = self.log
        log["sent"] += 1
        log["open"] += 1
        log["most"] = max(log["most"], log["open"])
        await asyncio.sleep(0.005)
        log["open"] -= 1
        return Reply("ok", tokens_in=self.tokens, tokens_out=self.tokens, cost=0.01)


@pytest.mark.parametrize(
    ("cap", "sent"), [({"cost": 0.01}, 3), ({"cost": 0.495}, 50), ({"tokens": 20}, 3), ({"tokens": 1000}, 50)]
)
def test_a_fan_out_stays_within_its_cap(cap, sent):
    model = Priced()
    with pytest.raises(BudgetError, match="used up"):
        MapReduce(Agent("a", model=model)).run(ITEMS, budget=Budget(**cap))
    assert model.log["sent"] == sent


def test_the_servers_count_agrees(server):
    server.reply = lambda seen: Answer("ok", delay=0.01)
    agent = Agent("a", input_cost_per_token=0.001, output_cost_per_token=0.001, **server.model())
    budget = Budget(cost=0.18)
    MapReduce(agent).run(ITEMS, budget=budget, raises=False)
    assert 10 <= len(server.requests) == budget.spent.calls <= 11


@pytest.mark.parametrize("namesakes", [True, False])
def test_a_roomy_cap_keeps_the_full_width(namesakes):
    model = Priced()
    agents = [Agent("a" if namesakes else f"a{n}", model=model) for n in range(100)]
    agentlab.parallel(*agents).run("q", budget=Budget(cost=100))
    assert model.log["most"] == 32


def test_a_cheap_agent_does_not_vouch_for_a_dear_one():
    model = Priced()
    cheap = Agent("cheap", model=model, input_cost_per_token=1e-9, output_cost_per_token=1e-9)
    budget = Budget(cost=0.01)
    (MapReduce(cheap) >> MapReduce(Agent("dear", model=model))).run(ITEMS, budget=budget, raises=False)
    assert budget.spent.calls == len(ITEMS) + 3


def test_a_budget_holds_back_no_runner(server):
    server.reply = lambda seen: Answer("ok", delay=0 if "fast" in str(seen.body) else 60)
    runners = [Agent(name, name, **server.model()) for name in ("a", "b", "c", "fast")]
    result = agentlab.race(*runners).run("q", budget=Budget(tokens=10_000, seconds=30))
    assert result.call("fast").ok


def test_a_token_cap_stops_a_model_that_counts_none(server):
    server.reply = lambda seen: Answer("ok", usage={})
    for options in {"model": Priced(tokens=None)}, server.model():
        budget = Budget(tokens=10_000)
        with pytest.raises(BudgetError, match="without token counts"):
            MapReduce(Agent("a", **options)).run(ITEMS, budget=budget)
        assert budget.spent.calls <= 3


def test_a_run_that_a_step_starts_is_held_to_its_budget():
    model, budget = Priced(), Budget(calls=5)

    @step
    def starter(items):
        return type(MapReduce(Agent("a", model=model)).start(items).result(raises=False).error)

    assert starter.run(ITEMS, budget=budget).output is BudgetError
    assert model.log["sent"] == budget.spent.calls == 5


def test_a_model_that_runs_agents_does_not_wait_for_itself():
    inner = Agent("inner", model=Priced())

    class Wrapping(Model):
        name = "wrapping"

        async def complete(self, request, on_text):
            return Reply((await inner.arun("q")).output, cost=0.0)

    with agentlab.configure(budget=Budget(cost=5)):
        assert MapReduce(Agent("outer", model=Wrapping())).start(ITEMS[:6]).result(30).ok


def test_an_action_finishes_when_the_time_is_up():
    async def refund():
        await asyncio.sleep(1.5)
        return "paid"

    agent = Agent("a", tools=[Tool(refund)], model=Scripted(ToolCall("refund", {}), "Done."))
    result = agent.run("q", budget=Budget(seconds=1), raises=False)
    assert (type(result.error), result.call("refund").output) == (BudgetError, "paid")


def test_the_answers_that_a_budget_paid_for_are_scored():
    table = [{"input": item, "expected": "ok"} for item in ITEMS]
    with pytest.raises(BudgetError):
        agentlab.evaluate(
            {"v1": Agent("a", model=Priced())}, table, score=lambda *_: 1, budget=Budget(calls=40)
        )
    assert (agentlab.last_evaluation().rows.status == "ok").sum() == 40
