"""`tune` finds what helps, and never flatters."""

import asyncio
import html
import random
import re
import signal
import sys
import warnings

import pandas
import pytest

import agentlab
from agentlab import Agent, Budget, Endpoint, Model, Reply, Router, Scripted, Tool, ToolCall, atune, tune
from agentlab.core.errors import ModelError
from agentlab.lab.tuning import search

TABLE = pandas.DataFrame({"input": [f"word{n}" for n in range(40)]}, index=range(100, 140))
TABLE["expected"] = TABLE.input.str.upper()


class Fake(Model):
    """It replies with a function of the messages, and keeps them."""

    def __init__(self, name, reply, cost=None):
        self.name, self._reply, self._cost, self._asked = name, reply, cost, []

    async def complete(self, request, on_text):
        self._asked.append(request.messages)
        return Reply(self._reply(request.messages), cost=self._cost)


def last(messages):
    return messages[-1]["content"]


def imitates(messages):
    """It shouts once it has seen an example that does."""
    return (
        last(messages).upper() if any(each["content"].isupper() for each in messages[:-1]) else last(messages)
    )


def obeys(messages):
    return last(messages).upper() if "capitals" in messages[0]["content"] else last(messages)


@pytest.fixture(autouse=True)
def _without_the_embedder(request, monkeypatch):
    async def lacks(self):
        return False

    if not request.node.get_closest_marker("model"):
        monkeypatch.setattr(search.Search, "_has_embedder", lacks)


def desk(reply=imitates):
    first, second = Fake("first", last), Fake("second", reply)
    return Agent("reader", model=first) >> Agent("writer", "Answer.", model=second), first, second


def held_out_inputs(found):
    return set(found.held_out.rows.input)


def test_examples_lift_the_score_and_only_the_changed_member_is_paid_for():
    pattern, first, second = desk()
    found = tune(pattern, TABLE, examples=["writer"])
    assert found.improved
    assert found.held_out.summary.score.to_dict() == {"before": 0, "after": 1}
    assert len(first._asked) == len(TABLE)
    assert found.usage.calls == len(first._asked) + len(second._asked)
    assert found.trials.paid.tolist() == [40, 20]
    assert found.trials.picked.tolist() == [False, True]
    assert (found.best().run("new").output, pattern.run("new").output) == ("NEW", "new")


def test_the_card_has_code_that_makes_the_tuned_pattern():
    pattern, *_ = desk()
    table = TABLE.assign(input=TABLE.input + " <b>$1", expected=TABLE.expected + " <B>$1")
    found = tune(pattern, table, examples=["writer"])
    card = found._repr_html_()
    assert "<b>$1" not in card
    assert "Rerunning saved 40 calls" in card
    names = {"pattern": pattern}
    exec(html.unescape(re.search(r"<pre[^>]*>(.*?)</pre>", card, re.DOTALL)[1]), names)
    assert names["pattern"].run("new").output == "NEW"
    assert "held out: after" in [label.get_text() for label in found.plot().get_yticklabels()]


def test_held_out_rows_give_no_example_and_copies_stay_on_one_side():
    pattern, *_ = desk()
    copies = pandas.concat([TABLE, TABLE.assign(input=TABLE.input + " ")])
    found = tune(
        pattern, copies, score=lambda output, expected: output.strip() == expected, examples=["writer"]
    )
    held = {text.strip() for text in held_out_inputs(found)}
    assert (len(held), len(found.held_out.rows)) == (20, 80)
    assert held.isdisjoint(text.strip() for text, _ in found.changes["writer"]["examples"])


def test_an_earlier_member_gets_its_own_calls_from_the_runs_that_came_right():
    def sometimes(messages):
        return f"ok {last(messages)}" if len(messages) > 1 or int(last(messages)[4:]) % 2 else "lost"

    pattern = Agent("reader", model=Fake("a", sometimes)) >> (lambda text: text[3:].upper())
    found = tune(pattern, TABLE, examples=["reader"])
    assert found.improved
    assert all(
        int(text[4:]) % 2 and reply == f"ok {text}" for text, reply in found.changes["reader"]["examples"]
    )


def test_examples_take_the_form_of_the_output_type():
    def counts(messages):
        return "7" if any(each["content"] == "7" for each in messages) else "0"

    agent = Agent("counter", model=Fake("a", counts), output_type=int)
    found = tune(agent, TABLE.assign(expected=[["7", "seven"]] * 40), examples="counter")
    assert {reply for _, reply in found.changes["counter"]["examples"]} == {7}


def test_a_guesser_is_announced_as_improved_in_at_most_one_seed_of_twenty():
    rng, improved = random.Random(0), 0
    table = TABLE.assign(expected=[rng.choice("ab") for _ in TABLE.index])
    for seed in range(20):
        agent = Agent("guesser", model=Fake("coin", lambda _: rng.choice("ab")))
        found = tune(agent, table, examples=["guesser"], seed=seed)
        assert found.improved or found.best() is agent
        improved += found.improved
    assert improved <= 1


def team(large):
    return (
        Agent("a", "Copy.", model=large)
        >> Agent("b", "Shout.", model=large)
        >> Agent("c", "Copy.", model=large)
    )


def models(costs=(None, None)):
    def shouts(messages):
        return last(messages).upper() if messages[0]["content"] == "Shout." else last(messages)

    def often_fails_to(messages):
        return shouts(messages) if int(last(messages)[4:]) % 3 else last(messages)

    return Fake("small", often_fails_to, costs[0]), Fake("large", shouts, costs[1])


@pytest.mark.parametrize(("costs", "cost"), [((1e-3, 1e-2), None), ((None, None), {"small": 1, "large": 10})])
def test_of_three_roles_only_the_one_that_needs_it_keeps_the_large_model(costs, cost):
    small, large = models(costs)
    found = tune(team(large), TABLE, models={role: [large, small] for role in "abc"}, cost=cost)
    assert found.changes == {"a": {"model": small}, "c": {"model": small}}
    assert found.improved
    assert "costs less" in repr(found)
    assert found.trials.cost[found.trials.picked].item() == pytest.approx(0.4 * found.trials.cost[0])


def test_a_role_moves_up_where_that_is_clearly_better():
    small, large = models((1e-3, 1e-2))
    table = TABLE[TABLE.index % 3 == 1]
    assert tune(team(small), table, models={"a": [large], "b": [large]}).changes == {"b": {"model": large}}


def test_a_model_without_a_price_is_not_taken_for_a_free_one():
    small, large = models((None, 1e-2))
    with pytest.warns(UserWarning, match="No price is known for small"):
        assert not tune(team(large), TABLE, models={"a": [small]}).changes


def test_a_broken_model_is_not_a_cheap_one():
    def fails(messages):
        raise ModelError("No such model.")

    pattern, *_ = desk()
    with pytest.warns(UserWarning, match="failed on every row.*No such model"):
        found = tune(
            pattern, TABLE, models={"reader": [Fake("x", fails)]}, cost={"x": 0, "first": 1, "second": 1}
        )
    assert not found.changes


def test_the_server_counts_the_calls_and_costs_that_are_reported(server):
    server.reply = lambda seen: imitates(seen.messages)
    found = tune(
        Agent("a", model=Endpoint(server.url, "m", input_cost_per_token=1e-6, output_cost_per_token=1e-6)),
        TABLE,
        examples=["a"],
    )
    assert found.improved
    assert found.usage.calls == len(server.requests) == 80
    assert found.usage.cost == pytest.approx(80 * 18e-6)


def test_with_too_few_rows_it_says_so():
    pattern, *_ = desk()
    found = tune(pattern, TABLE[:8], examples=["writer"])
    assert not found.improved
    assert found.best() is pattern
    assert "too few rows" in repr(found)


@pytest.mark.parametrize("read_only", [False, True])
def test_a_trial_starts_no_action(read_only):
    done = []

    def file(text: str) -> str:
        done.append(text)
        return text

    def files(messages):
        return (
            last(messages) if messages[-1]["role"] == "tool" else ToolCall("file", {"text": last(messages)})
        )

    clerk = Agent("clerk", model=Scripted(files), tools=[Tool(file, read_only=read_only)])
    pattern = Agent("writer", model=Fake("a", imitates)) >> clerk
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = tune(
            pattern, TABLE, models={"writer": [Fake("b", lambda messages: last(messages).upper(), 1)]}
        )
    assert found.improved == read_only
    if not read_only:
        assert sorted(done) == sorted(TABLE.input)
        assert found.trials.blocked.tolist() == [0, 20]
        assert "read_only=True" in str(caught[0].message)


def test_a_budget_that_is_used_up_keeps_the_trials():
    pattern, first, second = desk()
    with pytest.warns(UserWarning, match="stopped early.*calls=70"):
        found = tune(pattern, TABLE, examples=["writer"], budget=Budget(calls=70))
    assert len(first._asked) + len(second._asked) == found.usage.calls == 70
    assert (found.improved, found.best(), found.trials.score.tolist()) == (False, pattern, [0, 1])
    assert "Stopped" in found._repr_html_()
    assert found.held_out.rerun().summary.score.tolist() == [0, 1]


def nearly_imitates(messages):
    return "?" if last(messages).endswith(("3", "7")) else imitates(messages)


def test_the_search_leaves_enough_of_a_budget_for_the_held_out_rows():
    pattern, *_ = desk(nearly_imitates)
    with pytest.warns(UserWarning, match="leave enough of the budget"):
        assert tune(pattern, TABLE, examples=["writer"], budget=Budget(calls=125)).improved


@pytest.mark.parametrize("calls", [0, 5])
def test_a_budget_too_small_for_anything_still_gives_a_report(calls):
    with pytest.warns(UserWarning, match="stopped early"):
        found = tune(desk()[0], TABLE, examples=["writer"], budget=Budget(calls=calls))
    assert "Stopped" in repr(found)
    assert set(found.held_out.rows.status) == {"unfinished"}


def test_an_interrupt_keeps_the_trials():
    async def interrupts(messages):
        if len(messages) > 20:
            if not sent:
                sent.append(signal.raise_signal(signal.SIGINT))
            await asyncio.sleep(30)
        return nearly_imitates(messages)

    sent = []
    with pytest.warns(UserWarning, match="interrupted"):
        found = tune(Agent("a", model=Scripted(interrupts)), TABLE, examples=["a"])
    assert found.trials.rows.tolist() == [20, 20, 0]
    assert len(found.changes["a"]["examples"]) == 4


def test_the_async_form_and_an_agent_inside_a_function():
    writer = Agent("writer", model=Fake("a", imitates))

    async def own(text):
        return (await writer.arun(text)).output

    assert asyncio.run(atune(own, TABLE, examples=["writer"])).best().run("x").output == "X"


class TestInstructions:
    def test_a_teacher_rewrites_them_and_never_sees_a_held_out_row(self):
        pattern, first, _ = desk(obeys)
        teacher = Fake("teacher", lambda _: "```\nUse capitals.\n```")
        found = tune(pattern, TABLE, instructions=["writer"], teacher=teacher)
        assert found.improved
        assert found.changes == {"writer": {"instructions": "Use capitals."}}
        seen = set(re.findall(r"word\d+", str(teacher._asked).lower()))
        assert seen
        assert seen.isdisjoint(held_out_inputs(found))
        assert len(first._asked) == len(TABLE)
        assert found.usage.calls == 80 + 1 + 20 + 20

    def test_a_teacher_that_fails_is_reported_once(self):
        with pytest.warns(UserWarning, match="The teacher failed.*no key"):
            found = tune(
                desk(obeys)[0], TABLE, instructions=["writer"], teacher=Scripted(ValueError("no key"))
            )
        assert (found.improved, found.usage.calls) == (False, 81)

    def test_rounds_cap_the_teachers_calls(self):
        teacher = Fake("teacher", lambda _: f"Try {random.random()}")
        assert not tune(desk(obeys)[0], TABLE, instructions=["writer"], teacher=teacher, rounds=2).changes
        assert len(teacher._asked) == 2

    def test_a_budget_ends_the_search(self):
        teacher = Fake("teacher", lambda _: f"Try {random.random()}")
        with pytest.warns(UserWarning, match="stopped early"):
            found = tune(
                desk(obeys)[0], TABLE, instructions=["writer"], teacher=teacher, budget=Budget(calls=50)
            )
        assert found.usage.calls == 50

    def test_a_missing_extra_gives_its_command(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "gepa", None)
        with pytest.raises(ImportError, match=r'pip install ".\[tune\]"'):
            tune(desk()[0], TABLE, instructions=["writer"], teacher="openai/gpt-4o")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "Say what tune may change"),
        ({"examples": ["writter"]}, "Did you mean 'writer'"),
        ({"models": {"writter": ["openai/gpt-4o"]}}, "Did you mean 'writer'"),
        ({"examples": ["Chain"]}, "no setting examples="),
        ({"examples": [("a", "A")]}, "takes the names"),
        ({"models": ["openai/gpt-4o"]}, "dict of candidates"),
        ({"models": {"writer": []}}, "no candidate"),
        ({"models": {"writer": ["openai/gpt-4o"]}, "cost": {"writer": 1}}, "none of the models"),
        ({"instructions": ["writer"]}, "needs teacher="),
        ({"examples": ["writer"], "teacher": "openai/gpt-4o"}, "Say whose"),
        ({"examples": ["writer"], "expected": "answer"}, "no column"),
        ({"examples": ["writer"], "budget": 5}, "Budget"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(options, complaint):
    pattern, first, _ = desk()
    with pytest.raises((TypeError, ValueError), match=complaint):
        tune(pattern, TABLE, **options)
    assert not first._asked


def test_it_leaves_nothing_in_the_history(tmp_path):
    with agentlab.configure(runs=tmp_path):
        found = tune(desk()[0], TABLE, examples=["writer"])
    assert not list(tmp_path.iterdir())
    found.held_out.save(tmp_path / "held_out.json")
    assert agentlab.load(tmp_path / "held_out.json").summary.score.tolist() == [0, 1]


# Model-written and model-labelled.
TOPICS = {
    "food": "pizza pasta soup bread cheese salad rice cake apple banana steak curry".split(),  # noqa: SIM905
    "animal": "dog cat horse tiger lion zebra monkey wolf bear elephant fox giraffe".split(),  # noqa: SIM905
}
SORTED = pandas.DataFrame(
    [(f"{lead} {word}", topic) for topic in TOPICS for word in TOPICS[topic] for lead in ("a", "my", "that")],
    columns=["input", "expected"],
)


@pytest.mark.model
def test_the_nearest_examples_are_picked_where_they_help():
    def copies(messages):
        return messages[-2]["content"] if len(messages) > 1 else "unknown"

    found = tune(Agent("sorter", model=Fake("a", copies)), SORTED, examples=["sorter"])
    assert found.improved
    assert found.changes["sorter"]["nearest"] == 5


@pytest.mark.model
def test_a_router_learns_from_the_runs_that_it_got_right():
    rng = random.Random(0)
    routes = {topic: lambda _, topic=topic: topic for topic in TOPICS}
    router = Router(routes, model=Fake("coin", lambda _: rng.choice(list(TOPICS))), name="router")
    found = tune(router, SORTED, examples=["router"])
    assert found.improved
    assert set(found.changes["router"]["examples"]) <= set(SORTED.itertuples(index=False, name=None))


def test_voters_that_gain_nothing_alone_get_their_examples_together():
    panel = agentlab.Consensus([Agent(name, model=Fake(name, imitates)) for name in "abc"], key=str)
    found = tune(panel, TABLE, examples=["a", "b", "c"])
    assert found.improved
    assert set(found.changes) == {"a", "b", "c"}
    assert found.best().run("new").output == "NEW"


def test_two_prices_for_one_name_are_refused_before_anything_is_spent():
    large, small = Fake("same", last), Fake("same", last)
    with pytest.raises(ValueError, match="two prices for models named 'same'"):
        tune(Agent("writer", model=large), TABLE, models={"writer": [small]}, cost={large: 1, small: 0.1})
    assert not large._asked


def test_it_says_when_the_teacher_has_nothing_to_read():
    pytest.importorskip("gepa")
    routes = [Agent(name, model=Fake(name, obeys)) for name in ("busy", "idle")]
    router = Router(routes, classifier=lambda text: "busy")
    with pytest.warns(UserWarning, match="nothing to read for idle"):
        tune(router, TABLE, instructions=["idle"], teacher=Scripted("Use capitals."))
