"""What a rerun may do to the world, and that it gives back what was recorded."""

import asyncio
import collections
import dataclasses
import datetime
import functools
import random
import threading
import time
import zoneinfo

import pandas
import pytest
from helpers import says
from shop import Paid, Till, calling

import agentlab
from agentlab import (
    Agent,
    Budget,
    Chain,
    Consensus,
    File,
    Human,
    MapReduce,
    RunCancelledError,
    Session,
    Tool,
    UnsafeRerunError,
    configure,
    evaluate,
    faulty,
    load,
    parallel,
    race,
    report_usage,
    simulate,
    step,
)

REFUND, BALANCE = ("refund", {"order": 7}), ("balance", {})


@pytest.fixture
def till(monkeypatch):
    till = Till()
    monkeypatch.setattr("builtins.input", lambda prompt="": till.asked.append(prompt) or "yes")
    return till


def test_one_yes_does_not_approve_a_second_refund(till):
    tools = [Tool(till.refund, approve=Human("manager"))]
    first = Agent("clerk", "old", tools=tools, model=calling(REFUND)).run("Refund 7.")
    Agent("clerk", "new", tools=tools, model=calling(REFUND, REFUND)).rerun(first)
    assert len(till.paid) == len(till.asked) == 2


def test_going_on_after_a_budget_does_not_repeat_a_tool():
    paid, began = [], threading.Event()

    def refund(order: int) -> str:
        """Pay money back."""
        paid.append(order)
        began.set()
        time.sleep(0.5)
        return "Paid."

    def wait(text):
        began.wait(10)
        return text

    clerk = Agent("clerk", tools=[refund], model=calling(REFUND))
    both = parallel(clerk, Chain([wait, Agent("writer", model=Paid())]))
    stopped = both.run("Refund 7.", budget=Budget(calls=1), raises=False)
    assert not stopped.ok
    both.rerun(stopped)
    assert paid == [7]


def test_going_on_after_a_stop_does_not_silently_repeat_a_tool():
    paid, began = [], threading.Event()

    def refund(order: int) -> str:
        """Pay money back."""
        paid.append(order)
        began.set()
        time.sleep(0.5)
        return "Paid."

    clerk = Agent("clerk", tools=[refund], model=calling(REFUND))
    handle = clerk.start("Refund 7.")
    began.wait(10)
    handle.cancel()
    with pytest.raises(RunCancelledError) as stopped:
        handle.result()
    result = stopped.value.result
    assert "may have taken effect" in result._repr_html_()
    with pytest.raises(UnsafeRerunError, match=r"fresh=\['1.1'\].*outputs="):
        clerk.rerun(result)
    told = clerk.rerun(result, outputs={"1.1": "Paid, says the bank."})
    assert (told.output, clerk.rerun(told).output, paid) == ("Paid, says the bank.",) * 2 + ([7],)
    clerk.rerun(result, fresh=["1.1"])
    assert paid == [7, 7]


def test_a_step_among_the_tools_is_not_run_again():
    sent = []

    @step
    def mail(text):
        """Send a mail."""
        sent.append(text)
        return "Sent."

    clerk = Agent("clerk", tools=[mail], model=calling(("mail", {"input": "Hello"})))
    clerk.rerun(clerk.run("Write to Ann."))
    assert sent == ["Hello"]


def test_a_stopped_rerun_keeps_the_replies_that_it_had_not_reached():
    model = Paid()
    table = MapReduce(Agent("rater", model=model))
    first = table.run([str(n) for n in range(600)])
    stopped = table.rerun(
        first, fresh=first.transcript.call[:5].tolist(), budget=Budget(calls=2), raises=False
    )
    table.rerun(stopped)
    assert model.requests == 605


def test_contributions_ask_a_wrapped_agent_once_a_row():
    luck, asked = random.Random(0), []

    def wrapped(name):
        def answer(question):
            asked.append(name)
            report_usage(10, 10, cost=0.01)
            return "y" if luck.random() < 0.6 else "n"

        return step(answer, name=name)

    data = pandas.DataFrame({"input": [f"q{n}" for n in range(30)], "expected": "y"})
    found = evaluate({"vote": Consensus([wrapped(name) for name in "abc"])}, data)
    members = found.contributions("vote")
    assert (len(asked), members.attrs["score"]) == (90, pytest.approx(found.summary.score["vote"]))


def test_a_reused_tool_result_keeps_its_files():
    def fetch() -> list:
        """The documents."""
        return [File(b"Sales fell.", name="a.txt"), File(b"Costs rose.", name="b.txt")]

    reader = Agent("reader", tools=[fetch], model=calling(("fetch", {})))
    again = reader.rerun(reader.run("Read them."))
    assert "Sales fell." in str(again.messages)
    assert again.usage.calls == 0


def test_a_row_of_an_evaluation_is_rerun_with_its_input():
    look_up = step(lambda prices: prices.get(2024, 0), name="look_up")
    found = evaluate({"it": look_up}, pandas.DataFrame({"input": [{2024: 5}], "expected": 5}))
    assert look_up.rerun(found.result("it", 0)).output == 5


def test_an_edit_stays_with_its_item():
    table = MapReduce(Agent("shout", model=Paid(lambda messages, n: messages[-1]["content"].upper())))

    def after(prepare):
        return Chain([step(prepare, name="prepare"), table])

    first = after(list).run(["x", "y", "z"])
    of_y = first.transcript.query("input == 'y'").call.iloc[0]
    assert after(lambda items: items[1:]).rerun(first, outputs={of_y: "edited y"}).output == ["edited y", "Z"]


def test_one_recorded_sample_stands_for_one_call():
    table = MapReduce(Agent("sampler", model=Paid()))
    first = table.run(["other", "q", "q"])
    first.input = ["q", "q", "q"]
    assert len(set(table.rerun(first).output)) == 3


def test_a_turn_of_a_session_is_not_rerun_without_its_history():
    agent = Agent("host", model=Paid())
    session = Session([agent])
    session.broadcast("I live in Oslo.")
    turn = session.broadcast("Where do I live?")
    for part in (turn, turn.call("host")):
        with pytest.raises(TypeError, match=r"history|Conversation"):
            agent.rerun(part)


def clerk_with(*tools, calls=(REFUND,), name="clerk"):
    return Agent(name, f"You are {name}.", tools=tools, model=calling(*calls))


def test_an_action_is_repeated_only_when_it_is_named_itself(till, kept):
    clerk = clerk_with(Tool(till.refund, approve=Human("manager")))
    first = kept(clerk.run("Refund 7."))
    assert clerk.rerun(first, fresh=["clerk"]).usage.calls == 2
    Chain([str.upper, clerk_with(till.refund, name="another")]).rerun(first)
    assert (till.paid, len(till.asked)) == ([7], 1)
    clerk.rerun(first, fresh=["refund"])
    assert (till.paid, len(till.asked)) == ([7, 7], 2)


def test_an_action_is_remembered_through_a_rerun_that_did_not_ask_for_it(till, kept):
    clerk = clerk_with(till.refund)
    without = kept(clerk.rerun(clerk.run("Refund 7."), {"clerk": "No."}))
    assert (clerk.rerun(without, fresh=["clerk"]).output, till.paid) == ("Paid.", [7])


def test_a_cached_yes_approves_nothing_in_a_rerun(till, tmp_path):
    boss = Agent("boss", model=Paid(lambda messages, n: "yes"))
    clerk = clerk_with(Tool(till.refund, approve=boss))
    with configure(cache=tmp_path / "cache.jsonl"):
        clerk.rerun(clerk.run("Refund 7."), fresh=["refund"])
    assert boss.model.requests == len(till.paid) == 2


def test_a_refusal_holds_until_the_approver_changes(till, kept):
    def clerk(approve):
        return clerk_with(Tool(till.refund, approve=approve))

    refuse = lambda name, arguments: till.asked.append(name)  # noqa: E731
    refused = kept(clerk(refuse).run("Refund 7."))
    assert "refused" in clerk(refuse).rerun(refused).output
    assert till.asked == ["refund"]
    assert (clerk(lambda name, arguments: True).rerun(refused).output, till.paid) == ("Paid.", [7])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda mail: Chain([str.strip, mail], name="mail"),
        lambda mail: step(mail).fallback(str, name="mail"),
        lambda mail: faulty(step(mail), latency=0.001),
    ],
)
def test_a_function_inside_a_tool_is_a_tool(wrap, kept):
    sent = []

    def mail(text):
        sent.append(text)

    clerk = clerk_with(wrap(mail), calls=[("mail", {"input": "Hello"})])
    first = kept(clerk.run("Write."))
    clerk.rerun(first, fresh=["clerk"])
    assert sent == ["Hello"]
    clerk.rerun(first, fresh=["mail"])
    assert sent == ["Hello"] * 2


def test_an_action_that_lost_a_race_is_not_repeated_once_it_is_needed():
    paid = []

    async def refund(order: int) -> str:
        paid.append(order)
        await asyncio.Event().wait()

    async def quick(text):
        while not paid:
            await asyncio.sleep(0.001)
        return "quick"

    clerk, rival = clerk_with(refund), Agent("rival", model=agentlab.Scripted(quick))
    first = race(clerk, rival).run("Refund 7.")
    assert race(clerk, rival).rerun(first).output == "quick"
    with pytest.raises(UnsafeRerunError, match="may have taken effect"):
        race(clerk, rival).rerun(first, {"rival": RuntimeError("down")})
    assert paid == [7]


RATE = 1


def by_code(log, version):
    if version == 1:

        def refund(order: int):
            return log.append(order) or order

    else:

        def refund(order: int):
            return log.append(order) or order * 2

    return refund


def by_partial(log, version):
    def refund(order: int, rate: int):
        return log.append(order) or order * rate

    return functools.partial(refund, rate=version)


def by_closure(log, version):
    settings = {"rate": version}

    def refund(order: int):
        return log.append(order) or order * settings["rate"]

    return refund


def by_table(log, version):
    rates = pandas.DataFrame({"rate": [version]})

    def refund(order: int):
        return log.append(order) or order * int(rates.rate[0])

    return refund


def by_helper(log, version):
    globals()["RATE"] = version

    def refund(order: int):
        return log.append(order) or at_the_rate(order)

    return refund


def at_the_rate(amount):
    return amount * RATE


class by_attribute:
    def __new__(cls, log, version):
        account = object.__new__(cls)
        account.log, account.rate = log, version
        return account.refund

    def refund(self, order: int):
        return self.log.append(order) or order * self.rate


VERSIONS = [by_code, by_partial, by_closure, by_table, by_helper, by_attribute]


@pytest.mark.parametrize("make", VERSIONS)
def test_a_changed_action_stops_the_rerun_before_it_spends(make, kept):
    log = []

    def desk(version):
        return Chain([Agent("greeter", str(version), model=greeter), clerk_with(make(log, version))])

    greeter = Paid()
    first = kept(desk(1).run("Refund 7."))
    assert desk(1).rerun(first).output == "7"
    with pytest.raises(UnsafeRerunError, match=r"fresh=\['refund'\].*keep=\['refund'\]"):
        desk(2).rerun(first)
    assert (greeter.requests, log) == (1, [7])
    as_it_was = desk(2).rerun(first, keep=["refund"])
    assert (as_it_was.output, desk(2).rerun(as_it_was).output, log) == ("7", "7", [7])
    assert (desk(2).rerun(first, fresh=["refund"]).output, log) == ("14", [7, 7])


@pytest.mark.parametrize("make", VERSIONS)
def test_a_changed_read_only_tool_runs_again(make, kept):
    log = []
    first = kept(clerk_with(Tool(make(log, 1), read_only=True)).run("q"))
    outputs = [clerk_with(Tool(make(log, each), read_only=True)).rerun(first).output for each in (1, 2)]
    assert (outputs, log) == (["7", "14"], [7, 7])


def test_a_changed_action_behind_a_users_own_step_stops_it_before_it_spends():
    log, greeter = [], Paid()

    def desk(version):
        hello, clerk = Agent("greeter", str(version), model=greeter), clerk_with(by_code(log, version))

        @step
        async def serve(text):
            return await clerk.arun(await hello.arun(text))

        return serve

    first = desk(1).run("q")
    with pytest.raises(UnsafeRerunError):
        desk(2).rerun(first)
    assert greeter.requests == 1


def test_state_is_no_change_of_a_tool(kept):
    count, stock = 0, {"left": 5}

    def refund(order: int):
        nonlocal count
        count += 1
        stock["left"] -= 1
        return count

    def balance():
        return stock["left"]

    clerk = clerk_with(refund, balance, calls=[BALANCE, REFUND])
    first = kept(clerk.run("q"))
    clerk.run("another")
    assert (clerk.rerun(first).output, count) == ("5 | 1", 2)


def test_a_read_after_a_live_action_runs_again_or_warns(till):
    declared = clerk_with(till.refund, Tool(till.balance, read_only=True), calls=[REFUND, BALANCE])
    first = declared.run("q")
    assert (declared.rerun(first).output, till.looks) == ("Paid. | 1", 1)
    assert declared.rerun(first, fresh=["refund"]).output == "Paid. | 2"
    undeclared = clerk_with(till.refund, till.balance, calls=[REFUND, BALANCE])
    with pytest.warns(UserWarning, match="'balance'.*read_only=True"):
        undeclared.rerun(undeclared.run("q"), fresh=["refund"])


def test_a_paid_function_is_reused_until_its_code_changes(kept):
    asked = []

    def wrapped(word):
        def answer(question):
            asked.append(question)
            report_usage(10, 10, cost=0.01)
            return (word, len(asked))

        return step(answer)

    first = kept(wrapped("old").run("q"))
    again = wrapped("old").rerun(first)
    assert (again.output, again.usage.calls, again.transcript.cost[0]) == (("old", 1), 0, 0.01)
    assert wrapped("new").rerun(first).output == ("new", 2)


OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
VALUES = [
    {1: (2, 3)},
    collections.Counter("aab"),
    collections.defaultdict(list, a=[1]),
    collections.OrderedDict(b=1, a=2),
    datetime.datetime(2026, 3, 28, 12, tzinfo=OSLO),
    datetime.timedelta(days=1, seconds=2),
    [File(b"Sales fell.", name="a.txt")],
    pandas.Timestamp("2026-03-28", tz=OSLO),
    pandas.Period("2026-03", "Q-MAR"),
    pandas.Categorical(["low"], ["low", "high"], ordered=True),
    pandas.DataFrame(
        {
            "size": pandas.Categorical(["s", None], ["s", "m"], ordered=True),
            "month": pandas.period_range("2026-01", periods=2, freq="M"),
            "n": pandas.array([1, None], "Int64"),
        },
        index=pandas.date_range("2026-03-28", periods=2, tz=OSLO),
    ),
]


def in_full(value):
    if isinstance(value, pandas.DataFrame):
        return repr([value.index, *(value[name].array for name in value)])
    return f"{type(value).__name__} {value!r}"


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_reused_value_is_the_value(value, kept):
    seen = []
    look = step(lambda got: seen.append(in_full(got)), name="look", read_only=True)
    clerk = clerk_with(
        Chain([step(lambda _: value, name="get"), look], name="t"), calls=[("t", {"input": "x"})]
    )
    clerk.rerun(kept(clerk.run("q")), fresh=["look"])
    look.rerun(kept(look.run(value)))
    look.rerun(kept(Chain([lambda _: value, look]).run("q")).call("look"))
    assert seen == [in_full(value)] * 6


@dataclasses.dataclass
class Order:
    number: int


def test_an_object_that_a_file_cannot_hold_is_reused_only_from_memory(tmp_path):
    tool = Chain([step(lambda _: Order(7), name="get"), step(lambda order: order.number, name="n")], name="t")
    clerk = clerk_with(tool, calls=[("t", {"input": "x"})])
    first = clerk.run("q")
    assert clerk.rerun(first, fresh=["n"]).output == "7"
    first.save(tmp_path / "run.json")
    with pytest.raises(UnsafeRerunError, match="holds a Order"):
        clerk.rerun(load(tmp_path / "run.json"))


@pytest.mark.parametrize("items", [["w", "x", "y"], ["y", "x"], ["w", "y"]])
@pytest.mark.parametrize("own_loop", [False, True])
def test_an_edit_follows_its_item_wherever_it_goes(items, own_loop):
    shout = Agent("shout", model=Paid(lambda messages, n: messages[-1]["content"].upper()))
    table = step(lambda texts: [shout.run(each).output for each in texts]) if own_loop else MapReduce(shout)
    first = table.run(["x", "y", "z"])
    of_y = first.transcript.query("input == 'y'").call.iloc[0]
    again = table.rerun(first, {of_y: "edited"}, input=items)
    assert again.output == ["edited" if each == "y" else each.upper() for each in items]
    assert again.usage.calls == items.count("w")


def test_an_edit_that_a_stopped_rerun_did_not_reach_is_still_to_come(kept):
    chain = Chain([Agent(name, name, model=Paid()) for name in "ab"])
    stopped = chain.rerun(chain.run("q"), {"b": "edited"}, ["a"], budget=Budget(calls=0), raises=False)
    assert chain.rerun(kept(stopped)).output == "edited"


def test_arerun_works_at_the_top_and_inside_a_step():
    chain = Chain([Agent(name, name, model=Paid()) for name in "ab"])
    first = chain.run("q")

    async def again(_):
        return await chain.arerun(first, fresh=["b"])

    assert asyncio.run(again(None)).output == "sample 2"
    assert step(again).run("q").transcript.reused.tolist() == [False, True, False]


def test_a_simulation_does_an_action_once_and_keeps_its_time():
    paid = []

    async def refund(order: int) -> str:
        paid.append(order)
        await asyncio.sleep(5)
        return "Paid."

    clerk = says("clerk", agentlab.ToolCall(*REFUND), "Done.", tools=[refund])
    rival = faulty(says("rival"), latency=lambda rng: rng.uniform(0, 10))
    trials = simulate(race(clerk, rival), "q", trials=40).trials
    assert (paid, trials.seconds.max(), trials.seconds.min() < 5) == ([7], 5, True)


def test_contributions_start_no_action():
    sent = []

    def mail(text: str):
        sent.append(text)

    def reply(messages, n):
        done = messages[-1]["role"] == "tool"
        return "y" if done else agentlab.ToolCall("mail", {"text": messages[-1]["content"]})

    team = agentlab.MoA(
        proposers=[says("a"), says("b")], aggregator=Agent("e", tools=[mail], model=Paid(reply))
    )
    found = evaluate({"team": team}, pandas.DataFrame({"input": ["p", "q"], "expected": "y"}))
    with pytest.warns(UserWarning, match="blocked.*read_only=True|No member scores"):
        members = found.contributions("team")
    assert (len(sent), members.blocked.tolist()) == (2, [2, 2])
