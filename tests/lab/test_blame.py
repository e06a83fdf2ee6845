"""Blame for one run: who is named, who is not, and what the search may do and spend."""

import asyncio
import itertools
import json
import re
import signal
import threading

import pytest
from cards import HOSTILE, assert_inert, at_a_glance, soup, words
from helpers import parrot, says
from plots import label_boxes
from plots import words as plot_words
from random_patterns import Builder

import agentlab
from agentlab import (
    Agent,
    Budget,
    Cascade,
    Chain,
    Consensus,
    Debate,
    Endpoint,
    Human,
    IgnoreMessage,
    MapReduce,
    MoA,
    OrchestrationAgent,
    Router,
    Scripted,
    Session,
    Supervisor,
    Tool,
    ToolCall,
    decide,
    faulty,
    parallel,
    step,
)
from agentlab.core.step import plan


def number(text):
    return int(re.findall(r"\d+", str(text))[-1])


def is_right(output, expected):
    return number(output) == expected


def adder(name, *errors, **options):
    """Adds one, in new words each time. Its first replies are off by `errors`, and the last of these stays."""
    calls, errors = itertools.count(), errors or (0,)

    def reply(messages):
        at = next(calls)
        return f"{'so ' * at}{number(messages[-1]['content']) + 1 + errors[min(at, len(errors) - 1)]}"

    return says(name, reply, **options)


def chain_of(length, faulty_at, *errors):
    return Chain([adder(f"link{at}", *(errors if at == faulty_at else ())) for at in range(length)])


@pytest.mark.parametrize("planted", range(5))
def test_it_names_the_link_and_not_those_whose_change_draws_it_anew(planted, kept):
    chain = chain_of(5, planted, 100, 0)
    result = kept(chain.run("0"))
    found = chain.blame(result, 5, score=is_right)
    assert (found.agent, found.call) == (f"link{planted}", result.transcript.call[planted])
    assert number(found.proof.output) == 5
    assert found.proof.transcript.reused.tolist() == [at < planted for at in range(5)]
    assert agentlab.diff(result, found.proof).first == found.call
    assert list(found.rows) == ["call", "agent", "change", "tries", "mended", "blocked"]
    assert found.rows[found.rows.call == found.call].mended.sum() > 0
    assert found.rows.tries.max() <= 5


def test_a_long_chain_is_bisected():
    chain = chain_of(32, 9, 100, 0)
    found = chain.blame(chain.run("0"), 32, score=is_right)
    assert found.agent == "link9"
    assert found.usage.calls < 10 * 32


def test_the_proof_is_a_run_like_any_other(tmp_path):
    chain = chain_of(3, 1, 100, 0)
    result = chain.run("0")
    proof = chain.blame(result, 3, score=is_right).proof
    proof.save(tmp_path / "proof.json")
    again = chain.rerun(agentlab.load(tmp_path / "proof.json"))
    assert (again.output, again.usage.calls, proof.parent, proof.input) == (proof.output, 0, result.id, "0")


def test_a_last_step_that_guesses_right_once_is_not_the_culprit():
    guesses = iter(["1", "42"])
    last = says("last", lambda messages: "42" if "good" in messages[-1]["content"] else next(guesses, "1"))
    chain = says("first", "bad", "good") >> last
    assert chain.blame(chain.run("?"), "42").agent == "first"


def test_a_member_that_is_seldom_right_is_named_with_a_caveat():
    chain = parrot("first") >> says("last", *["1"] * 5, "42", "1")
    found = chain.blame(chain.run("?"), "42")
    assert found.agent == "last"
    assert "may be luck" in found.reason


def knows_all(answer):
    """A helper that adds one, and at the last step gives the answer whatever it is told."""
    return Scripted(
        lambda messages: (
            f"{answer if 'link3' in messages[0]['content'] else number(messages[-1]['content']) + 1}!"
        )
    )


@pytest.mark.parametrize("planted", range(4))
def test_a_member_that_is_always_wrong_needs_a_helper_which_does_not_make_the_last_step_guilty(planted):
    chain = chain_of(4, planted, 100)
    result = chain.run("0")
    alone = chain.blame(result, 4, score=is_right)
    assert (alone.call, alone.agent, alone.proof) == (None, None, None)
    assert all(way in alone.reason for way in ("cannot tell", "helper=", "truth=", "tries="))
    found = chain.blame(result, 4, score=is_right, helper=knows_all(4))
    assert found.agent == f"link{planted}"
    assert number(found.proof.output) == 4
    assert found.proof.transcript.reused[:planted].all()


def test_the_helper_is_spared_the_members_faults_and_gets_none_of_its_options(server):
    server.play("right")
    member = faulty(says("member", "right", api_key="the-members-own-key", temperature=0.3), wrong_rate=1)
    helper = Endpoint(f"{server.url}/v1", "strong")
    found = member.blame(member.run("?"), "right", helper=helper)
    assert found.agent == "member"
    assert found.proof.transcript.model.tolist() == [helper.name]
    assert found.usage.calls == len(server.requests) + 5
    assert not any("temperature" in each.body or "own-key" in str(each.headers) for each in server.requests)


@pytest.mark.parametrize("errors", [(100, 0), (100,)])
def test_calls_that_must_change_together_are_nobodys_fault(errors):
    def total(messages):
        return str(sum(map(int, re.findall(r"\d+", messages[-1]["content"]))))

    team = parallel(adder("a", *errors), adder("b", *errors), adder("c")) >> "+".join >> says("link3", total)
    found = team.blame(team.run("0"), 3, score=is_right, helper=knows_all(3))
    assert found.call is found.proof is None
    assert "a and b" in found.reason.replace("a, b and c", "a and b")
    assert "together" in found.reason


def test_a_vote_that_one_member_can_turn():
    vote = Consensus([says("a", "no"), says("b", "no", "yes"), says("c", "yes")])
    assert vote.blame(vote.run("?"), "yes").agent == "b"


@pytest.mark.parametrize("classifier", ["function", "model"])
def test_a_decision_takes_each_other_label(classifier, kept):
    how = {"classifier": lambda _: "sales"} if classifier == "function" else {"model": Scripted("sales")}
    router = Router(
        [says("sales", "buy"), says("bugs", "reboot"), says("billing", "refund")], name="desk", **how
    )
    result = kept(router.run("?"))
    found = router.blame(result, "refund")
    assert (found.agent, found.call, found.proof.route) == ("desk", result.transcript.call[0], "billing")
    assert found.rows.set_index("change").mended[["label bugs", "label billing"]].tolist()[0] == 0
    assert router.blame(result, "refund", helper=Scripted("refund")).agent == "desk"


def test_a_way_around_a_weak_member_does_not_make_a_choice_wrong_that_the_helper_shares():
    router = Router([says("billing", "wrong"), says("anything", "refund")], model=Scripted("billing"))
    helper = Scripted(lambda messages: "billing" if "Decide" in messages[0]["content"] else "refund")
    assert router.blame(router.run("?"), "refund", helper=helper).agent == "billing"


def test_a_right_route_is_not_blamed_because_another_would_do():
    router = Router([says("a", "wrong", "right"), says("b", "right")], classifier=lambda _: "a")
    assert router.blame(router.run("?"), "right").agent == "a"


def test_a_check_and_a_users_own_decision():
    cascade = Cascade([says("small", "wrong"), says("large", "right")], accept=lambda _: True)
    assert cascade.blame(cascade.run("?"), "right").agent == "check small"

    judge = Scripted("angry")

    @step
    async def mood(text):
        return f"It is {await decide(text, ['angry', 'pleased'], model=judge)}."

    result = mood.run("?")
    assert result.call(mood.blame(result, "It is pleased.").call).record.kind == "decision"


def test_a_users_own_step_inside_a_pattern_with_an_f_string():
    first, second = adder("first", 100, 0), adder("second")

    @step
    async def own(text):
        return str(await second.arun(f"go on from {await first.arun(text)}"))

    nested = MoA(proposers=[adder("before") >> own], aggregator=lambda quorum: quorum.succeeded[0])
    assert nested.blame(nested.run("0"), 3, score=is_right).agent == "first"


@pytest.mark.parametrize("at_once", [False, True])
def test_a_worker_that_is_given_two_tasks(at_once, kept):
    def boss(messages):
        done = messages[-1]["content"].count("Reply:")
        tasks = [
            {"worker": "worker", "task": f"part {n}"} for n in range(done, 2 if at_once else min(done + 1, 2))
        ]
        return json.dumps({"delegate": tasks, "answer": "" if tasks else messages[-1]["content"].split()[-1]})

    slips = ["wrong"]
    worker = says(
        "worker", lambda m: slips.pop() if slips and m[-1]["content"].endswith("part 1") else "right"
    )
    team = Supervisor("boss", "", [worker], model=Scripted(boss))
    result = kept(team.run("?"))
    found = team.blame(result, "right")
    assert result.call(found.call).output == "wrong"
    assert "worker, in call 2 of its 2," in found.reason
    assert team.rerun(result, outputs={found.call: "edited"}).output == "edited"


def test_a_debater_that_is_wrong_in_every_round_is_named_but_not_accused():
    def agreed(messages):
        return "no" if "odd" in messages[-1]["content"] else "yes"

    stubborn = says("stubborn", "odd")
    debate = Debate([stubborn, says("other", "even")], says("judge", agreed), rounds=2)
    found = debate.blame(debate.run("?"), "yes", truth={"stubborn": "even"})
    assert "several calls of stubborn" in found.reason


def clerk_with(tool, *keys):
    asked = iter(keys)

    def reply(messages):
        last = messages[-1]
        return last["content"] if last["role"] == "tool" else ToolCall("lookup", {"key": next(asked, "tea")})

    return says("clerk", reply, tools=[tool])


def shop(*prices):
    calls = []

    def lookup(key: str) -> int:
        """The price."""
        calls.append(key)
        return prices[min(len(calls), len(prices)) - 1] if key == "tea" else 0

    return lookup, calls


def test_a_read_only_tool_is_made_anew(kept):
    clerk = clerk_with(Tool(shop(1, 5)[0], read_only=True))
    found = clerk.blame(kept(clerk.run("?")), "5")
    assert found.agent == "lookup"
    assert found.proof.output == "5"


def test_a_tool_whose_data_was_mended_since():
    prices = {"tea": 1}

    def lookup(key: str) -> int:
        """The price."""
        return prices[key]

    clerk = clerk_with(Tool(lookup, read_only=True))
    result = clerk.run("?")
    prices["tea"] = 5
    assert clerk.blame(result, "5").agent == "lookup"


def test_the_agent_is_to_blame_for_wrong_arguments():
    clerk = clerk_with(Tool(shop(5)[0], read_only=True), "tee")
    found = clerk.blame(clerk.run("?"), "5")
    assert found.agent == "clerk"
    assert "tee" in repr(found)
    assert "tea" in repr(found)


def test_an_agent_that_serves_as_a_tool_is_not_its_managers_fault():
    calls = itertools.count()

    def reply(messages):
        last = messages[-1]
        return (
            last["content"]
            if last["role"] == "tool"
            else ToolCall("expert", {"input": f"{'a' * next(calls)} 0"})
        )

    manager = says("manager", reply, tools=[adder("expert", 100, 0)])
    assert manager.blame(manager.run("?"), 1, score=is_right).agent == "expert"


def test_an_action_is_never_started_and_the_answer_says_what_would_help(kept):
    lookup, calls = shop(1, 5)
    clerk = clerk_with(lookup)
    result = kept(clerk.run("?"))
    found = clerk.blame(result, "5")
    assert found.agent is None
    assert "read_only=True" in found.reason
    assert found.rows.set_index("agent").blocked["lookup"] == 1
    assert clerk.blame(result, "5", truth={"lookup": 5}).agent == "lookup"
    wrong_key = clerk_with(lookup, "tee")
    assert (
        wrong_key.blame(wrong_key.run("?"), "5", helper=Scripted(ToolCall("lookup", {"key": "x"}))).call
        is None
    )
    assert calls == ["tea", "tee"]


def test_a_reply_after_an_action_is_found_although_asking_from_the_start_is_blocked():
    lookup, calls = shop(5)
    keys, finals = (f"tea{' ' * n}" for n in itertools.count()), iter(["wrong"])

    def reply(messages):
        last = messages[-1]
        return next(finals, "5") if last["role"] == "tool" else ToolCall("lookup", {"key": next(keys)})

    clerk = parrot("a") >> parrot("b") >> says("clerk", reply, tools=[lookup])
    assert clerk.blame(clerk.run("?"), "5").agent == "clerk"
    assert calls == ["tea"]


def test_nobody_is_asked(monkeypatch):
    asked = []
    monkeypatch.setattr("builtins.input", lambda prompt="": asked.append(prompt) or "7")
    chain = says("writer", "a", "b") >> Human("boss")
    found = chain.blame(chain.run("?"), "8")
    assert found.call is None
    assert found.rows.blocked.sum() > 0
    assert "boss" in found.reason
    assert len(asked) == 1


def test_truth_names_the_earliest_call_that_it_mends_and_clears_those_that_were_right(kept):
    def double(text):
        return number(text) * 3

    chain = adder("first") >> double >> adder("last")
    result = kept(chain.run("1"))
    found = chain.blame(result, 5, score=is_right, truth={"first": "2", "double": 4, "last": "5"})
    assert found.agent == "double"
    assert found.proof.call(found.call).output == 4
    assert "first" not in set(found.rows.agent)


def test_truth_for_several_that_must_change_together():
    team = parallel(says("a", "1"), says("b", "1")) >> "+".join >> parrot("last")
    found = team.blame(team.run("?"), "2+2", truth={"a": "2", "b": "2", "last": "2+2"})
    assert found.call is None
    assert "a and b changed together" in found.reason


def test_a_function_that_failed_once():
    failures = [ConnectionError("reset")]

    def fetch(text):
        if failures:
            raise failures.pop()
        return text

    chain = adder("first") >> fetch >> adder("last")
    found = chain.blame(chain.run("0", raises=False))
    assert found.agent == "fetch"
    assert found.proof.ok


def test_a_failure_is_blamed_on_the_reply_that_caused_it(kept):
    chain = parrot("first") >> says("counter", "many", "3") >> int
    found = chain.blame(kept(chain.run("?", raises=False)))
    assert (found.agent, found.proof.output) == ("counter", 3)


@pytest.mark.parametrize("trouble", ["error", "timeout"])
def test_the_member_that_lost_a_quorum(trouble):
    async def hang(messages):
        await asyncio.sleep(60)

    critic = says("critic", ConnectionError("503") if trouble == "error" else hang, "fine")
    panel = MoA(
        proposers=[says("a"), critic, says("b")], aggregator=says("editor"), min_success=3, timeout=0.3
    )
    assert panel.blame(panel.run("?", raises=False)).agent == "critic"


@pytest.mark.parametrize("fault", [{"error_rate": 0.4}, {"wrong_rate": 0.4}])
def test_an_injected_fault_is_drawn_anew(fault):
    chain = parrot("first") >> faulty(parrot("flaky"), seed=1, **fault) >> parrot("last")
    wrong = next(run for run in (chain.run("x", raises=False) for _ in range(50)) if run.output != "x")
    assert chain.blame(wrong, "x", tries=10).agent == "flaky"


def test_one_item_of_many():
    slips = {"17"}

    def reply(messages):
        given = messages[-1]["content"]
        return "0" if given in slips and not slips.remove(given) else given

    job = MapReduce(says("reader", reply), lambda outputs: sum(map(int, outputs)))
    result = job.run([str(each) for each in range(40)])
    found = job.blame(result, sum(range(40)))
    assert result.call(found.call).input == "17"
    assert "on item 17" in found.reason
    assert found.usage.calls < 4 * 40


def test_a_link_that_no_later_one_reads_is_left_alone():
    asked = []
    aside = says("aside", lambda messages: asked.append(1) or "noted")
    chain = Chain([says("first", "wrong"), "{input}", aside, "{first}", parrot("last")])
    found = chain.blame(chain.run("?"), "right", helper=Scripted("wrong"))
    assert len(asked) == 1
    assert "aside" not in set(found.rows.agent)


def test_independent_trials_are_made_at_the_same_time():
    under_way, most = [], []

    async def reply(messages):
        under_way.append(1)
        await asyncio.sleep(0.01)
        most.append(len(under_way))
        under_way.pop()
        return "wrong"

    router = Router([says(name, reply) for name in "abcde"], classifier=lambda _: "a")
    router.blame(router.run("?"), "right")
    assert max(most) == 4


def test_a_cache_answers_no_call_that_is_drawn_anew(server, tmp_path):
    model = Endpoint(f"{server.url}/v1", "m")
    chain = Agent("first", model=model) >> parrot("last")
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        server.play("wrong")
        result = chain.run("?")
        assert chain.blame(result, "right").call is None
        server.play("right")
        assert chain.blame(result, "right").agent == "first"
        assert chain.run("?").output == "wrong"


def test_a_judge_is_asked_once_for_each_answer():
    shown = []
    judge = says(
        "judge",
        lambda m: shown.append(m[-1]["content"]) or ("correct" if "tea" in shown[-1] else "incorrect"),
    )
    chain = says("first", "coffee", "tea") >> parrot("last")
    assert chain.blame(chain.run("?"), score=judge).agent == "first"
    assert len(shown) == 2


@pytest.mark.parametrize("policy", [None, IgnoreMessage(), OrchestrationAgent(model=Scripted("guide"))])
@pytest.mark.parametrize("saved", [False, True])
def test_a_turn_is_blamed_with_the_history_that_it_had(policy, saved, tmp_path):
    slips = ["lost"]

    def reply(messages):
        return slips.pop() if slips and messages[-1]["content"] == "two" else f"{len(messages)} messages"

    agents = [says("guide", reply)]
    session = Session(agents, policy)
    for text in ("one", "two", "three"):
        session.broadcast(text)
    if saved:
        session.save(tmp_path / "talk.json")
        session = Session(agents, policy, history=agentlab.load(tmp_path / "talk.json"))
    before = session.history
    found = session.blame(session.turns[1], "4 messages")
    assert found.agent == "guide"
    assert found.proof.output == "4 messages"
    assert session.turns[1].call(found.call).output == "lost"
    assert session.history == before
    with pytest.raises(TypeError, match=r"session\.blame\(turn\)"):
        agents[0].blame(session.turns[1], "4 messages")


@pytest.mark.parametrize("saved", [False, True])
def test_a_dialogue_and_a_sessions_choice_of_speaker(saved, tmp_path):
    agents = [adder("a"), adder("b", 100, 0)]
    session = Session(agents, OrchestrationAgent(model=Scripted("a")))
    session.converse("a", "b", "0", 3)
    if saved:
        session.save(tmp_path / "talk.json")
        session = Session(agents, session.policy, history=agentlab.load(tmp_path / "talk.json"))
    assert asyncio.run(session.ablame(session.call("1"), 3, score=is_right)).agent == "b"

    desk = Session([says("a", "no"), says("b", "yes")], OrchestrationAgent(model=Scripted("a")), name="desk")
    assert desk.blame(desk.broadcast("?"), "yes").agent == "desk"
    with pytest.raises(ValueError, match="not a turn of this session"):
        desk.blame(session.turns[0], "yes")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"expected": "wrong"}, ValueError, "already right"),
        ({}, ValueError, "did not fail"),
        ({"expected": "x", "truth": {"frist": 1}}, ValueError, "'frist'.*first"),
        ({"expected": "x", "truth": ["first"]}, TypeError, "dict"),
        ({"expected": "x", "truth": {"desk": "nowhere"}}, ValueError, "names no route"),
        ({"expected": "x", "tries": 0}, ValueError, "tries"),
        ({"expected": "x", "helper": Agent("strong")}, TypeError, "must be a model"),
        ({"expected": "x", "score": "fuzzy"}, TypeError, "score must be"),
        ({"expected": "x", "budget": 5}, TypeError, "Budget"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_spent(arguments, error, message):
    asked = []
    desk = Router(
        [says("first", lambda _: asked.append(1) or "wrong")], classifier=lambda _: "first", name="desk"
    )
    result = desk.run("?")
    with pytest.raises(error, match=message):
        desk.blame(result, **arguments)
    assert len(asked) == 1


def test_a_pattern_that_does_not_fit_is_refused_before_anything_is_spent(kept):
    chain, budget = says("first") >> parrot("last"), Budget()
    result = kept(chain.run("?"))
    others = [
        chain.replace("last", instructions="Be brief."),
        says("first") >> str.upper,
        chain >> says("more"),
        chain >> str.upper,
        step(str.upper),
    ]
    for other in others:
        with pytest.raises(ValueError, match="does not fit the record"):
            other.blame(result, "x", budget=budget)
    assert budget.spent.calls == 0
    with pytest.raises(ValueError, match="was stopped"):
        chain.blame(chain.run("?", budget=Budget(calls=1), raises=False))
    with pytest.raises(TypeError, match="Result of one run"):
        chain.blame("run.json")


def test_a_budget_keeps_what_was_tried():
    chain = chain_of(4, 1, 100)
    with pytest.warns(UserWarning, match="stopped early"):
        found = chain.blame(chain.run("0"), 4, score=is_right, budget=Budget(calls=9))
    assert found.call is None
    assert found.usage.calls == 9
    assert found.rows.tries.sum() > 0
    assert "calls=9" in found.stopped
    assert "did not finish" in found.reason


def test_an_interrupt_keeps_what_was_tried():
    async def interrupt(messages):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(60)

    agent = says("a", "wrong", "wrong", interrupt, "wrong")
    with pytest.warns(UserWarning, match="interrupted"):
        found = agent.blame(agent.run("?"), "right")
    assert found.stopped
    assert found.rows.tries.sum() >= 1


def test_ablame_by_itself_and_inside_a_step():
    chain = chain_of(3, 1, 100, 0)
    result = chain.run("0")

    @step
    async def inside(_):
        return (await chain.ablame(result, 3, score=is_right)).agent

    assert asyncio.run(chain.ablame(result, 3, score=is_right)).agent == inside.run("").output == "link1"


class Untimed(Builder):
    """On a busy machine a plain function may miss a short timeout or lose a race, in the run or in its rerun."""

    def step(self, depth):
        while True:
            built = super().step(depth)
            if not any(call.tally for call in plan(built).walk()):
                return built


@pytest.mark.parametrize("seed", range(30))
def test_any_nesting_fits_its_own_record_and_an_accusation_has_its_proof(seed, kept):
    builder = Untimed(seed)
    pattern = says("first") >> builder.step(2)
    result = kept(pattern.run("?", raises=False))
    tool_uses, wrong = builder.tool_uses[:], str(result)
    found = pattern.blame(result, score=lambda result: str(result) != wrong, helper=Scripted("no"), tries=2)
    assert builder.tool_uses == tool_uses
    if found.call:
        assert found.proof.ok
        assert str(found.proof) != wrong
        assert found.rows[found.rows.call == found.call].mended.sum() > 0
    assert found.reason.split(": ")[0] in words(found)


def test_the_card_and_the_plot_say_who_what_and_what_instead():
    chain = says("reader", "seven", "nine") >> parrot("writer")
    found = chain.blame(chain.run("?"), "nine")
    shown = at_a_glance(found)
    assert shown.startswith("reader is to blame: the run came right when it was asked again.")
    assert "It said seven It should have said nine" in shown
    assert "scripted" in shown
    assert "to blame" in soup(found).svg.get_text()
    assert "mended" in words(found)
    ax = found.plot()
    label_boxes(ax)
    assert all(
        each in plot_words(ax) for each in ("reader is to blame", "to blame", "seven", "nine", "scripted")
    )


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text(text):
    chain = says(text, text, "fine") >> parrot("last")
    found = chain.blame(chain.run("?"), "fine")
    assert_inert(found._repr_html_())
    assert text in words(found)
    found.plot().figure.draw_without_rendering()


def guesser():
    """Right if it is told 2. Otherwise it guesses: wrongly in the run, and then right three times in five."""
    guesses = itertools.chain(["no"], itertools.cycle(["yes", "yes", "no", "yes", "no"]))
    return Agent(
        "guesser", model=Scripted(lambda chat: "yes" if number(chat[-1]["content"]) == 2 else next(guesses))
    )


def test_a_member_that_guesses_from_a_wrong_input_is_not_blamed_where_help_shows_the_cause():
    def stale(text):
        return "9"

    for first, help in ((stale, {"truth": {"stale": "2"}}), (says("weak", "9"), {"helper": Scripted("2")})):
        chain = Chain([first, guesser()])
        found = chain.blame(chain.run("1"), expected="yes", **help)
        assert found.call == "1.1"
        assert found.proof.output == "yes"


def test_help_for_an_earlier_call_does_not_clear_a_member_that_slipped():
    chain = adder("first") >> adder("second", 5, 0)
    found = chain.blame(chain.run("0"), expected=2, score=is_right, helper=Scripted("It is 1"))
    assert found.agent == "second"


def test_an_agent_that_always_hands_off_wrongly_is_blamed(tmp_path):
    targets = [says("billing", "Refunded."), says("bugs", "Filed.")]
    triage = Agent("triage", handoffs=targets, model=Scripted(ToolCall("transfer_to_bugs", {})))
    found = triage.blame(triage.run("I paid twice"), expected="Refunded.")
    assert found.agent == "triage"
    assert "when it chose 'billing' instead" in found.reason
    assert found.proof.responder == "billing"
    found.proof.save(tmp_path / "proof.json")
    assert triage.rerun(agentlab.load(tmp_path / "proof.json")).output == "Refunded."


def test_it_says_when_a_model_or_the_helper_could_not_be_asked():
    writer = Agent("writer", model=Scripted("wrong", PermissionError("The key has expired")))
    found = writer.blame(writer.run("x"), expected="right")
    assert "The model of writer failed: PermissionError: The key has expired" in found.reason

    weak = says("weak", "wrong")
    found = weak.blame(weak.run("x"), expected="right", helper=Scripted(PermissionError("No key")))
    assert found.agent is None
    assert "The helper failed: PermissionError: No key" in found.reason
    assert "failure" not in weak.blame(weak.run("x"), expected="right").reason


def test_a_tool_is_not_blamed_for_the_arguments_that_its_agent_always_gets_wrong():
    def price(article: str) -> int:
        """The price of an article."""
        return {"tea": 3, "cocoa": 5}[article]

    def asking_for(article):
        call = ToolCall("price", {"article": article})
        return Scripted(lambda chat: chat[-1]["content"] if chat[-1]["role"] == "tool" else call)

    clerk = Agent("clerk", tools=[Tool(price, read_only=True)], model=asking_for("tea"))
    run = clerk.run("cocoa")
    found = clerk.blame(run, expected=5, truth={"price": 5}, helper=asking_for("cocoa"))
    assert found.agent == "clerk"
    assert found.proof.output == "5"
    # A helper that knows the answer by heart says nothing for the tool.
    assert clerk.blame(run, expected=5, truth={"price": 5}, helper=Scripted("5")).agent == "price"
