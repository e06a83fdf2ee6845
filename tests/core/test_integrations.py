"""Other frameworks' spending, by `report_usage`, and an observer of every run, by `on_result`."""

import asyncio
import time
import warnings

import pandas as pd
import pytest
from helpers import boom, hang, python, says, until

import agentlab
from agentlab import (
    Agent,
    AgentLabError,
    Budget,
    BudgetError,
    MapReduce,
    MoA,
    Session,
    configure,
    evaluate,
    report_usage,
    simulate,
    step,
)


def foreign(question):
    report_usage(10, 2, cost=0.25)
    return "foreign says"


async def foreign_in_two_requests(question):
    report_usage(tokens_in=100, cost=0.5)
    await asyncio.to_thread(report_usage, tokens_out=20, cost=0)
    return "so does this"


def test_reports_count_in_their_row_and_in_the_run(tmp_path):
    result = MoA(proposers=[foreign, foreign_in_two_requests], aggregator=str).run("q")
    result.save(tmp_path / "run.json")
    for each in (result, agentlab.load(tmp_path / "run.json")):
        rows = each.transcript[["tokens_in", "tokens_out", "cost"]]
        assert rows[:2].values.tolist() == [[10, 2, 0.25], [100, 20, 0.5]]
        assert (each.usage.calls, each.usage.tokens, each.usage.cost) == (3, 132, 0.75)


def test_what_was_spent_counts_when_the_function_then_fails():
    assert step(lambda text: boom(foreign(text))).run("q", raises=False).usage.tokens == 12


def test_without_a_price_the_cost_is_unknown():
    assert (step(foreign) >> (lambda _: report_usage(1, 1))).run("q").usage.cost is None


@pytest.mark.parametrize("cap", [{"calls": 1}, {"tokens": 12}])
def test_a_report_uses_up_the_budget_of_our_own_requests(server, cap):
    with pytest.raises(BudgetError) as ended:
        (step(foreign) >> Agent("a", **server.model())).run("q", budget=Budget(**cap))
    assert (server.requests, ended.value.result.call("foreign").output) == ([], "foreign says")


def test_a_budget_ends_a_run_of_reporting_functions_alone():
    budget = Budget(cost=1)
    with pytest.raises(BudgetError):
        agentlab.loop(foreign, until=lambda _: False, max_iterations=50).run("q", budget=budget)
    assert budget.spent.cost == 1.25  # the fifth request is known only once it has been made


def spends_in_a_loop(question):
    for _ in range(50):
        time.sleep(0.005)
        foreign(question)


async def never_waits(question):
    return foreign(question)


@pytest.mark.parametrize("spender", [step(spends_in_a_loop), agentlab.Chain([never_waits] * 50)])
def test_a_budget_stops_functions_that_would_go_on_spending(spender):
    budget = Budget(cost=1)
    with pytest.raises(BudgetError):
        spender.run("q", budget=budget)
    assert 1.25 <= budget.spent.cost < 5  # of 12.5; a thread's reports are counted a moment later


def test_reports_count_in_an_evaluation():
    rows = evaluate({"f": foreign}, pd.DataFrame({"q": ["a", "b"], "a": "x"}), input="q", expected="a").rows
    assert rows[["tokens", "cost"]].values.tolist() == [[12, 0.25]] * 2


@pytest.mark.parametrize("given", [{"tokens_in": -1}, {"tokens_out": "7"}, {"cost": float("nan")}])
def test_a_report_that_is_no_amount(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        step(lambda _: report_usage(**given)).run("q")


def test_a_report_outside_a_run():
    with pytest.raises(AgentLabError, match="report_usage"):
        report_usage(1, 1)


@pytest.mark.server
def test_extras_are_imported_late_and_a_missing_one_gives_its_install_line():
    done = python("""
        import sys
        sys.modules.update(mcp=None, opentelemetry=None, langchain_core=None)
        from agentlab import MCPServer, step
        for use in (lambda: MCPServer(["server"]), step(str).run("q").to_otel):
            try:
                use()
            except ImportError as error:
                print(str(error).rpartition(": ")[2])
    """)
    assert done.stdout.splitlines() == ['pip install ".[mcp]"', 'pip install ".[otel]"']


@pytest.fixture
def seen():
    results = []
    with configure(on_result=results.append):
        yield results


def test_the_observer_gets_each_outermost_run_once(seen):
    team = MapReduce(lambda text: says("inner").run(text).output)

    async def streamed():
        return [event async for event in team.stream(["x"])]

    results = [team.run(["x", "y"]), asyncio.run(team.arun(["x"])), team.start(["x"]).result()]
    assert all(got is made for got, made in zip(seen, results, strict=True))
    asyncio.run(streamed())
    Session([says("a")]).broadcast("hello")
    assert [each.ok for each in seen] == [True] * 5


def test_the_observer_gets_failed_and_stopped_runs(seen):
    with pytest.raises(RuntimeError, match="boom"):
        step(boom).run("q")
    step(hang).start("q").cancel()
    until(lambda: len(seen) == 2)
    assert [each.record.status for each in seen] == ["failed", "cancelled"]


def test_the_observer_gets_an_evaluation_as_one_run_and_no_trials(seen):
    simulate(says("a"), "q", trials=5)
    assert seen == []
    evaluate({"a": says("a")}, pd.DataFrame({"q": ["x", "y"], "a": "x"}), input="q", expected="a")
    assert [list(each.transcript.input) for each in seen] == [["x", "y"]]


@pytest.mark.parametrize("error", [OSError("disk full"), SystemExit("disk full")])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_failing_observer_does_not_fail_the_run(error, is_async):
    def fail(result):
        raise error

    async def fail_later(result):
        fail(result)

    with configure(on_result=fail_later if is_async else fail):
        with pytest.warns(UserWarning, match="on_result failed.*disk full"):
            assert says("a").run("q").ok
        with warnings.catch_warnings(action="error"):
            assert says("a").run("q").ok


def test_an_observer_may_run_steps_itself():
    summaries = []

    async def summarise(result):
        summaries.append((await says("summary").arun(result.output)).output)

    for observer in (summarise, lambda result: summaries.append(says("summary").run(result.output).output)):
        with configure(on_result=observer):
            assert list(says("a").run("q").transcript.agent) == ["a"]
    assert summaries == ["summary says"] * 2
