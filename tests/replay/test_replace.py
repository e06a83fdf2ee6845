"""`replace` puts another member anywhere in a pattern, and leaves the original as it was."""

import dataclasses
import functools
import sys
from pathlib import Path

import cloudpickle
import pytest
import shop
from shop import Paid

import agentlab
from agentlab import (
    Agent,
    Cascade,
    Chain,
    Consensus,
    Debate,
    Layer,
    MapReduce,
    MoA,
    Refine,
    Router,
    Scripted,
    Step,
    Structure,
    Supervisor,
    Tool,
    ToolCall,
    at_least,
    branch,
    faulty,
    loop,
    parallel,
    race,
    step,
)


def says(name, *replies, **options):
    return Agent(name, model=Scripted(*replies), **options)


def obeys(name, instructions="old", **options):
    """It replies with its instructions."""
    return Agent(name, instructions, model=Scripted(lambda messages: messages[0]["content"]), **options)


def said(result, name):
    rows = result.transcript
    return set(rows[rows.agent == name].output)


class Twice(Step):
    kind = "pattern"

    def __init__(self, inner):
        self.inner = inner

    async def execute(self, input):
        return await self.inner.arun(await self.inner.arun(input))

    def structure(self):
        return Structure.sequence(self.inner, self.inner)


def calling(member):
    async def own(text):
        return await member.arun(text)

    return step(own)


def in_a_class_of_its_own(member):
    class Own(Step):
        async def execute(self, input):
            return await member.arun(input)

    return Own


def in_a_tool(member):
    def consult(question: str) -> str:
        return member.run(question).output

    return says("x", ToolCall("consult", {"question": "?"}), "done", tools=[consult])


DELEGATES = '{"delegate": [{"worker": "m", "task": "go"}]}', '{"delegate": [], "answer": "done"}'
PLACES = {
    "itself": lambda m: m,
    "chain": lambda m: says("x", "a") >> m >> "{m}!" >> says("y", "b"),
    "route": lambda m: Router([m, says("x", "a")], model=Scripted("m")),
    "default": lambda m: Router([says("x", "a")], lambda _: None, default=m),
    "classifier": lambda m: Router({"old": str.upper}, m, default=str.lower),
    "proposer": lambda m: MoA([Layer([says("x", "a")]), Layer([m], says("y", "b"))]),
    "aggregator": lambda m: MoA(proposers=[says("x", "a")], aggregator=m),
    "expert": lambda m: Consensus([m, m]),
    "judge": lambda m: Debate([says("x", "a")], m, rounds=1),
    "tier": lambda m: Cascade([m, says("x", "a")], lambda _: False),
    "critic": lambda m: Refine(says("x", "a"), m, until=lambda _: True),
    "worker": lambda m: Supervisor("boss", workers=[m], model=Scripted(*DELEGATES)),
    "mapper": lambda m: (lambda text: [text]) >> MapReduce(m, map_fn=str.upper),
    "at_least": lambda m: at_least(1, m),
    "race": race,
    "parallel": lambda m: parallel(m, str.upper),
    "branch": lambda m: branch(bool, m, str.upper),
    "loop": lambda m: loop(m, bool),
    "fallback": lambda m: says("x", ValueError()).fallback(m),
    "recover": lambda m: m.recover(str),
    "tool": lambda m: says("x", ToolCall("m", {"input": "?"}), "done", tools=[m]),
    "faulty": lambda m: faulty(m, latency=0.001),
    "faulty pattern": lambda m: faulty(Chain([m]), latency=0.001),
    "subclass": Twice,
    "function": calling,
    "function in a chain": lambda m: str.upper >> calling(Router([m], lambda _: "m")),
    "sync function": lambda m: step(lambda text: m.run(text).output),
    "predicate": lambda m: branch(lambda text: m.run(text).output, str.upper, str.lower),
    "class": lambda m: Chain([in_a_class_of_its_own(m)]),
    "inside a tool": in_a_tool,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_member_gets_other_settings_anywhere(place):
    pattern = PLACES[place](obeys("m"))
    changed = pattern.replace("m", instructions="new")
    sent = cloudpickle.loads(cloudpickle.dumps(changed))
    original = cloudpickle.loads(cloudpickle.dumps(pattern))  # with its scripts still at their start
    for each, word in ((changed, "new"), (sent, "new"), (original, "old")):
        assert {text.split()[0] for text in said(each.run("hi"), "m")} == {word}


@pytest.mark.parametrize("place", [place for place in PLACES if place not in ("tool", "classifier")])
def test_another_step_takes_its_place_anywhere(place):
    result = PLACES[place](obeys("m")).replace("m", says("other", "new")).run("hi")
    assert (said(result, "m"), said(result, "other")) == (set(), {"new"})


def test_handoffs_in_a_cycle_lead_to_the_new_member():
    desk = says("desk", ToolCall("transfer_to_refunds"))
    desk.handoffs = [obeys("refunds", handoffs=[desk])]
    changed = desk.replace("refunds", instructions="new")
    assert changed.handoffs[0].handoffs == [changed]
    assert (changed.run("hi").output, desk.run("hi").output) == ("new", "old")


@pytest.mark.parametrize("build", [lambda m: Chain([m]), calling])
def test_replacements_follow_one_another(build):
    pattern = build(obeys("m"))
    twice = pattern.replace("m", instructions="one").replace("m", instructions="two")
    assert twice.run("hi").output == "two"
    assert twice.replace("m", obeys("m", "three")).run("hi").output == "three"
    assert twice.replace("m", obeys("n")).replace("n", instructions="four").run("hi").output == "four"
    assert (twice >> str.upper).replace("m", instructions="five").run("hi").output == "FIVE"
    with pytest.raises(ValueError, match="No step is named 'm'"):
        twice.replace("m", obeys("n")).replace("m", instructions="gone")


@pytest.mark.parametrize("build", [lambda m: Chain([m]), calling])
def test_the_new_step_may_wrap_the_old_one(build):
    member = obeys("m")
    for wrapper in (member >> str.upper, lambda text: member.run(text).output.upper()):
        assert build(member).replace("m", wrapper).run("hi").output == "OLD"


def test_a_replacement_ends_with_its_pattern():
    member = obeys("m")
    changed = calling(member).replace("m", instructions="new")
    assert parallel(changed, member, calling(member)).run("hi").output == ["new", "old", "old"]


def test_a_member_that_is_held_and_called_is_one_node():
    member = obeys("m")
    result = Chain([member, calling(member)]).replace("m", instructions="new").run("hi")
    assert set(result.graph) == {"m", "own"}


def test_a_rerun_pays_for_the_member_and_what_follows():
    last = Agent("last", model=Scripted(lambda messages: messages[-1]["content"] + "!"))
    pattern = says("first", "a") >> calling(obeys("m")) >> last
    again = pattern.replace("m", instructions="new").rerun(pattern.run("hi"))
    assert (again.output, again.usage.calls, again.transcript.reused[0]) == ("new!", 2, True)


def test_the_picture_shows_the_new_member():
    member = obeys("m")

    class Hidden(Twice):
        inner = member

        def __init__(self):
            pass

    for pattern in (Debate([says("x", "a")], member), Twice(member), Hidden()):
        nodes = set(pattern.replace("m", says("other", "b")).graph)
        assert "other" in nodes
        assert "m" not in nodes


def test_deciders_and_patterns_take_their_own_settings():
    router = Router([says("a", "A"), says("b", "B")], model=Scripted("a"))
    assert router.replace("router", model=Scripted("b")).run("hi").output == "B"
    assert router.replace("Router", classifier=lambda _: "b").run("hi").output == "B"
    boss = Supervisor("boss", "old", [obeys("m")], model=Scripted('{"answer": "done"}'))
    assert boss.replace("boss", instructions="new").run("hi").call("boss").messages[0]["content"].count("new")
    panel = MoA(proposers=[says("a", "A"), says("b", ValueError())], name="panel")
    assert not Chain([panel]).replace("panel", min_success=2).run("hi", raises=False).ok
    assert panel.run("hi").ok


def test_a_router_reads_the_new_members_instructions():
    router = Router([obeys("m")], model=Scripted("m")).replace("m", instructions="Handles refunds.")
    assert "Handles refunds." in router.run("hi").call("1.1").messages[0]["content"]


def test_a_function_in_a_tools_place_keeps_its_name_and_approver():
    def refund(order: int) -> str:
        return "old"

    def pay_back(order: int) -> str:
        return "new"

    tool = Tool(refund, approve=lambda name, arguments: arguments["order"] == 1)
    calls = [ToolCall("refund", {"order": 1}), ToolCall("refund", {"order": 2})]
    rows = says("clerk", calls, "done", tools=[tool]).replace("refund", pay_back).run("hi").transcript
    assert rows[rows.agent == "refund"].status.tolist() == ["ok", "failed"]
    assert "new" in set(rows.output)


def test_a_replaced_action_inside_a_function_is_not_done_again():
    done = []

    def refund() -> str:
        return "old"

    def pay_back() -> str:
        done.append(1)
        return "new"

    pattern = calling(says("clerk", ToolCall("refund"), "done", tools=[refund]))
    with pytest.raises(agentlab.UnsafeRerunError):
        pattern.replace("refund", pay_back).rerun(pattern.run("hi"))
    assert not done


@pytest.mark.parametrize("build", [lambda m: m >> str.upper, calling, Twice, in_a_tool])
def test_a_wrong_name_or_setting_is_refused_at_once(build):
    pattern = build(obeys("writer"))
    with pytest.raises(ValueError, match=r"No step is named 'writter'. Did you mean 'writer'"):
        pattern.replace("writter", instructions="new")
    with pytest.raises(TypeError, match="Did you mean 'instructions'"):
        pattern.replace("writer", instructons="new")
    with pytest.raises(TypeError, match="needs the step"):
        pattern.replace("writer")
    with pytest.raises(TypeError, match="by its keyword"):
        pattern.replace("writer", "Be brief.")


def test_a_setting_that_would_do_nothing_is_refused():
    with pytest.raises(TypeError, match="'upper' has no setting model="):
        Chain([str.upper]).replace("upper", model="openai/gpt-4o")
    with pytest.raises(TypeError, match="Change 'm' instead"):
        Router([str.upper], obeys("m")).replace("Router", model="openai/gpt-4o")


def test_an_agent_that_a_function_makes_is_known_only_in_a_run():
    @step
    async def own(topic):
        return await obeys(f"{topic} expert").arun(topic)

    assert own.replace("tax expert", instructions="new").run("tax").output == "new"
    with pytest.raises(ValueError, match=r"changed nothing.*Did you mean 'tax expert'"):
        own.replace("tax exprt", instructions="new").run("tax")


def test_a_session_forks_with_the_new_member():
    session = agentlab.Session([obeys("m"), calling(obeys("n"))], agentlab.OrchestrationAgent(Scripted("m")))
    session.broadcast("hi")
    fork = session.replace("m", instructions="new")
    assert (fork.broadcast("hi").output, session.broadcast("hi").output) == ("new", "old")
    assert fork.history[:2] == session.history[:2]
    other = session.replace("Session", model=Scripted("own")).replace("n", instructions="new")
    assert other.broadcast("hi").output == "new"
    with pytest.raises(ValueError, match="No step is named"):
        session.replace("nobody", instructions="new")


def test_it_holds_in_an_evaluation_and_a_simulation():
    pattern = calling(obeys("m"))
    versions = {"old": pattern, "new": pattern.replace("m", instructions="new")}
    found = agentlab.evaluate(versions, [{"input": "hi", "expected": "new"}])
    assert found.summary.score.to_dict() == {"old": 0, "new": 1}
    broken = pattern.replace("m", model=Scripted(ValueError()))
    assert [agentlab.simulate(each, "hi", trials=2).success_rate for each in (pattern, broken)] == [1, 0]


def test_a_key_does_not_follow_a_model_to_another_provider():
    agent = Agent("a", model="openai/gpt-4o", api_key="sk-0123456789abcdef", max_tokens=9)
    assert agent.replace("a", model="openai/gpt-4o-mini").model_options == agent.model_options
    assert agent.replace("a", model="anthropic/claude-haiku-4-5").model_options == {"max_tokens": 9}
    behind = agent.replace("a", api_base="http://127.0.0.1:4000")
    assert behind.replace("a", model="anthropic/claude-haiku-4-5").model_options == behind.model_options


def test_a_frozen_dataclass_holds_the_member():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Step):
        inner: Step

        async def execute(self, input):
            return await self.inner.arun(input)

    pattern = Frozen(obeys("m"))
    assert pattern.replace("m", instructions="new").inner.instructions == "new"
    assert pattern.replace("Frozen", inner=step(str.upper)).run("hi").output == "HI"


@pytest.mark.server
def test_a_servers_tool_is_replaced_and_a_slip_is_told():
    script = Path(__file__).parents[1] / "support" / "mcp_servers.py"
    with agentlab.MCPServer([sys.executable, script, "stdio"]) as server:
        agent = says("a", ToolCall("pid"), lambda messages: messages[-1]["content"], tools=[server])
        assert agent.replace("pid", lambda: "mine").run("hi").output == "mine"
        with pytest.warns(UserWarning, match="No step is named 'pidd'"):
            agent.replace("pidd", lambda: "mine").run("hi")
        with pytest.raises(ValueError, match="No step is named"):
            agent.replace("b", instructions="new")


@pytest.mark.parametrize("read_only", [True, False])
def test_a_tool_that_calls_the_member_counts_as_changed_in_a_rerun(read_only):
    member = obeys("m")

    def consult() -> str:
        return member.run("?").output

    script = ToolCall("consult"), lambda messages: messages[-1]["content"]
    pattern = says("x", *script, tools=[Tool(consult, read_only=read_only)])
    changed, first = pattern.replace("m", instructions="new"), pattern.run("hi")
    if not read_only:
        with pytest.raises(agentlab.UnsafeRerunError, match="consult"):
            changed.rerun(first)
        return
    second = changed.rerun(first)
    assert second.output == "new"
    assert pattern.replace("m", instructions="new").rerun(second).usage.calls == 0
    assert pattern.replace("m", instructions="newer").rerun(second).output == "newer"
    assert pattern.rerun(second).output == "old"


def test_a_paid_function_that_calls_the_member_runs_again():
    member = obeys("m")

    @step
    async def own(text):
        agentlab.report_usage(cost=0.01)
        return await member.arun(text)

    assert own.replace("m", instructions="new").rerun(own.run("hi")).output == "new"


def made_as_it_runs(question: str = "?") -> str:
    return obeys("m").run(question).output


def consulting(tool):
    return Agent("x", model=shop.calling((tool.name, {})), tools=[tool])


@pytest.mark.parametrize("change", [{"instructions": "new"}, {"step": says("other", "new")}])
def test_a_tool_that_makes_the_member_as_it_runs_counts_as_changed(change, tmp_path):
    pattern = consulting(Tool(made_as_it_runs, read_only=True))
    pattern.replace("m", **change).rerun(pattern.run("hi")).save(tmp_path / "run.json")
    second = agentlab.load(tmp_path / "run.json")
    assert second.output == "new"
    assert pattern.replace("m", **change).rerun(second).call("made_as_it_runs").record.origin == "reused"
    assert pattern.replace("m", instructions="newer").rerun(second).output == "newer"
    assert pattern.rerun(second).output == "old"


def test_an_action_whose_member_was_replaced_stops_before_anything_is_spent():
    pattern = Chain([Agent("first", model=(model := Paid())), consulting(Tool(made_as_it_runs))])
    first = pattern.run("hi")
    other = pattern.replace("first", instructions="other")
    assert other.rerun(first).output == "old"
    changed = pattern.replace("m", instructions="new")
    with pytest.raises(agentlab.UnsafeRerunError, match="its member m"):
        changed.replace("first", instructions="another").rerun(first)
    assert model.requests == 2
    assert changed.rerun(first, fresh=["made_as_it_runs"]).output == "new"
    assert changed.rerun(changed.rerun(first, keep=["made_as_it_runs"])).output == "old"


def test_a_paid_function_that_makes_the_member_as_it_runs_counts_as_changed():
    @step
    def paid(question):
        agentlab.report_usage(cost=0.1)
        return made_as_it_runs(question)

    assert paid.replace("m", instructions="new").rerun(paid.run("hi")).output == "new"


def test_a_tool_knows_its_agent_by_its_settings_although_the_model_counts_requests():
    def pattern(instructions, model=None):
        member = Agent("m", instructions, model=model)

        def consult() -> str:
            return member.run("?").output

        return consulting(Tool(consult, read_only=True))

    model = Paid(lambda messages, n: messages[0]["content"])
    first = pattern("old", model).run("hi")
    assert pattern("old", model).rerun(first).call("consult").record.origin == "reused"
    assert pattern("new", model).rerun(first).output == "new"
    with agentlab.configure(model=Scripted("one")):
        first = pattern("old").run("hi")
        assert pattern("old").rerun(first).call("consult").record.origin == "reused"
    with agentlab.configure(model=Scripted("another")):
        assert pattern("old").rerun(first).output == "another"


def test_examples_from_an_iterator_reach_each_step_of_the_name():
    def count(messages):
        return str(len(messages))

    pattern = parallel(Chain([says("m", count)], name="a"), Chain([says("m", count)], name="b"))
    assert list(pattern.replace("m", examples=zip("ab", "cd", strict=True)).run("hi").output) == ["5", "5"]


def looking_up(answers):
    return Scripted(lambda messages: answers[messages[-1]["content"]])


def applying(function):
    return Scripted(lambda messages: function(messages[-1]["content"]))


@pytest.mark.parametrize(
    "script",
    [
        lambda answer: looking_up({"hi": answer}),
        lambda answer: applying(lambda text: answer),
        lambda answer: applying({"old": lambda text: "old", "new": lambda text: "new"}[answer]),
        lambda answer: Scripted(functools.partial(lambda given, messages: given, answer)),
    ],
)
def test_a_script_from_the_same_factory_is_another_model_if_its_answers_are_others(script):
    agent = Agent("m", model=script("old"))
    first = agent.run("hi")
    assert agent.replace("m", model=script("new")).rerun(first).output == "new"
    assert agent.replace("m", model=script("old")).rerun(first).usage.calls == 0


@pytest.mark.parametrize("log", [[], ["begun"]])
def test_a_log_that_has_grown_makes_no_other_script(log):
    def agent():
        return says("m", lambda messages: log.append("asked") or "Yes.")

    first = agent().run("hi")
    assert agent().rerun(first).usage.calls == 0
