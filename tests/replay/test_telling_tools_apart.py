"""Which recorded call is the same call, and which tool or paid function is the same one."""

import functools
import re

import pandas
import pydantic
import pytest
from helpers import says
from shop import Paid, Till, calling

import agentlab
from agentlab import (
    Agent,
    Cascade,
    Consensus,
    MapReduce,
    Router,
    Scripted,
    Tool,
    ToolCall,
    UnsafeRerunError,
    evaluate,
    parallel,
    report_usage,
    simulate,
    step,
    sweep,
)

REFUND = ("refund", {"order": 7})


@pytest.mark.parametrize("spelling", [{"euros": 20.0}, {"order": "7"}, {"why": None}, {"why": "late"}])
def test_other_spellings_of_the_arguments_are_the_same_action(spelling, kept):
    paid = []

    def refund(order: int, euros: float, why: str = "late"):
        paid.append(order)

    def clerk(instructions, **arguments):
        model = calling(("refund", {"order": 7, "euros": 20} | arguments))
        return Agent("clerk", instructions, tools=[refund], model=model)

    first = kept(clerk("Old.").run("x"))
    clerk("New.", **spelling).rerun(first)
    assert paid == [7]
    clerk("New.", euros=20.5).rerun(first)
    assert paid == [7, 7]


def test_a_step_that_becomes_a_plain_tool_is_the_same_action():
    sent = []

    def mail(input: str):
        """Send it."""
        sent.append(input)

    first, second = (
        Agent("a", tools=[tool], model=calling(("mail", {"input": "Hi"}))) for tool in (step(mail), mail)
    )
    first.rerun(second.rerun(first.run("x")))
    assert sent == ["Hi"]


def test_one_shops_refund_does_not_pass_for_anothers(kept):
    eu, us = Till(), Till()
    clerks = [
        Agent(name, tools=[till.refund], model=calling(REFUND)) for name, till in (("eu", eu), ("us", us))
    ]
    first = kept(Router(clerks, classifier=lambda _: "eu").run("x"))
    moved = Router(clerks, classifier=lambda _: "us")
    with pytest.raises(UnsafeRerunError, match=r"fresh=.*keep="):
        moved.rerun(first)
    moved.rerun(first, fresh=["refund"])
    assert (eu.paid, us.paid) == ([7], [7])


def test_a_simulation_tells_namesakes_apart():
    def agent(stock):
        script = Scripted(
            lambda said: said[-1]["content"] if said[-1]["role"] == "tool" else ToolCall("look")
        )
        return Agent("a", tools=[Tool(lambda: stock["bolts"], name="look")], model=script)

    both = parallel(agent({"bolts": "few"}), agent({"bolts": "many"}))
    assert simulate(both, "x", trials=2).trial(1).output == ["few", "many"]


def test_a_sweep_acts_once():
    till = Till()
    sweep(
        lambda k: Agent("a", tools=[till.refund], model=Scripted(ToolCall(*REFUND), "Done.")),
        "x",
        trials=2,
        k=[1, 2],
    )
    assert till.paid == [7]


class Note:
    def __init__(self, text):
        self.text = text


class Page(pydantic.BaseModel):
    text: str


def reading(setting):
    return lambda: str(setting and 1)


def sorting(key):
    return functools.partial(lambda key: key, key=key)


def copying(rate):
    def look():
        note = Note("")
        note.rate = rate

    return look


def constructing(text):
    names = {"__name__": "__main__"}
    exec(f"class Book:\n def __init__(self): self.text = {text!r}\ndef look(): return Book().text", names)
    return names["look"]


@pytest.mark.parametrize(
    "make",
    [
        lambda text: reading(re.compile(text)),
        lambda text: reading([Note(text)]),
        lambda text: reading([Page(text=text)]),
        sorting,
        copying,
        constructing,
    ],
)
def test_a_changed_setting_is_seen(make):
    def agent(text):
        return Agent("a", tools=[Tool(make(text), name="look")], model=calling(("look", {})))

    first = agent("old").run("x")
    assert agent("old").rerun(first).ok
    with pytest.raises(UnsafeRerunError, match="has changed"):
        agent("new").rerun(first)


class Bank:
    def __init__(self, balance):
        self.balance = balance

    def check(self):
        return self.balance

    def pay(self):
        self.balance -= 5


def test_what_one_tool_changes_is_no_setting_of_another(kept):
    def teller(bank):
        return Agent("teller", tools=[bank.check, bank.pay], model=calling(("check", {}), ("pay", {})))

    first = kept(teller(bank := Bank(100)).run("x"))
    assert teller(bank).rerun(first).output == teller(Bank(95)).rerun(first).output == first.output
    assert bank.balance == 95


def test_a_paid_function_is_asked_again_only_if_its_settings_or_its_input_change():
    settings, asked = {"model": "small"}, []

    @step
    def ask(question):
        asked.append(question)
        report_usage(1, 1)
        return f"{settings['model']} {question!r}"

    first = ask.run(1)
    asked.clear()
    assert (ask.rerun(first).output, asked) == ("small 1", [])
    assert ask.rerun(first, input="1").output == "small '1'"
    settings["model"] = "large"
    assert ask.rerun(first).output == "large 1"


@pytest.mark.parametrize(
    "build",
    [
        lambda paid: Router({"k": says("a")}, classifier=paid),
        lambda paid: Cascade([says("a"), says("b")], accept=paid),
        lambda paid: MapReduce(says("a"), map_fn=paid),
        lambda paid: Consensus([says("a")], key=paid),
        lambda paid: agentlab.branch(paid, says("a"), says("b")),
        lambda paid: agentlab.loop(says("a"), until=paid),
    ],
)
def test_a_paid_helper_is_reused(build):
    asked = []

    def paid(value):
        asked.append(value)
        report_usage(1, 1, cost=0.01)
        return "k"

    first = (pattern := build(paid)).run(["x"])
    again = pattern.rerun(first)
    assert (len(asked), first.usage.cost, again.usage.cost, again.output) == (1, 0.01, 0, first.output)


def test_a_run_that_a_step_starts_repeats_no_action():
    till = Till()
    clerk = Agent("clerk", tools=[till.refund], model=calling(REFUND))

    @step
    def desk(question):
        return clerk.start(question).result().output

    first = desk.run("x")
    with pytest.raises(agentlab.AgentLabError, match=r"start\(\).*fresh="):
        desk.rerun(first)
    assert till.paid == [7]
    desk.rerun(first, fresh=["desk"])
    team = Consensus([desk, Agent("b", model=Paid()), Agent("c", model=Paid())])
    found = evaluate({"team": team}, pandas.DataFrame({"input": ["x"], "expected": "y"}))
    assert till.paid == [7, 7, 7]
    with pytest.raises(agentlab.AgentLabError, match="may be an action"):
        found.contributions("team")
    assert till.paid == [7, 7, 7]
