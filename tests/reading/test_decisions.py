import asyncio
import json
from pathlib import Path

import pytest
from helpers import parrot, says, statuses, taken
from loopback import BACKENDS, Answer

from agentlab import (
    Agent,
    DecisionError,
    IgnoreMessage,
    Router,
    RoutingError,
    Scripted,
    Session,
    branch,
    configure,
    decide,
    step,
)


def cases(name):
    return [
        json.loads(line)
        for line in (Path(__file__).parents[1] / "cases" / name).read_text("utf-8").splitlines()
    ]


MORE = [
    {"choices": ["math", "code"], "reply": "Route: math\nAlternative: code", "means": "math"},
    {"choices": ["math", "code"], "reply": '{"answer": "write code", "choice": "math"}', "means": "math"},
    {"choices": ["math", "code"], "reply": "This doesn't fit math.", "means": "unreadable"},
    {"choices": ["math", "code"], "reply": "It is not code but math.", "means": "math"},
    {"choices": ["math", "code"], "reply": "No option fits; it is unrelated to math.", "means": "nobody"},
    {"choices": ["math", "code"], "reply": "code_review", "means": "unreadable"},
    {"choices": ["math", "code"], "reply": "This is not math.", "means": "unreadable"},
    {"choices": ["math", "code"], "reply": "None of these: it is hardly math.", "means": "nobody"},
    {"choices": ["math", "code"], "reply": '{"reason": "no code here", "choice": "math"}', "means": "math"},
    {"choices": ["math", "code"], "reply": '{"choice": null}', "means": "nobody"},
    {"choices": ["A B", "A_B"], "reply": "A_B", "means": "A_B"},
    {"choices": ["A", "B"], "reply": "B makes a better case", "means": "B"},
    {"choices": ["none", "some"], "reply": "None.", "means": "none"},
    *(
        {"choices": ["billing", "bugs"], "reply": reply, "means": "unreadable"}
        for reply in (
            "Hardly billing.",
            "The customer claims this is about billing, which is wrong.",
            "This is billing, but only at first sight.",
            "I am unsure whether this is billing.",
            "Billing would be wrong here.",
            "Is this billing?",
            "I doubt it is billing.",
            "Wrong route: billing",
            "Das ist kaum billing.",
            "The user mentions billing only in passing; the real problem is the crash.",
            "Sorry to hear that! Please contact our billing team.",
        )
    ),
    *(
        {"choices": ["billing", "bugs"], "reply": reply, "means": "billing"}
        for reply in (
            "The card was charged twice, so this should go to Billing.",
            "I'd pick billing because the card was charged twice.",
            "Billing. The card was charged twice.",
            "The card was charged twice.\nFinal answer: billing",
            "Billing (a double charge)",
            "This is a billing question.",
        )
    ),
]


@pytest.mark.parametrize("case", cases("decisions.jsonl") + MORE, ids=lambda case: case["reply"][:30])
def test_a_reply_reads_right(case):
    try:
        meaning = asyncio.run(decide("q", case["choices"], Scripted(case["reply"]))) or "nobody"
    except DecisionError:
        meaning = "unreadable"
    assert meaning == case["means"]


@pytest.mark.parametrize("case", cases("abstentions.jsonl"), ids=lambda case: case["reply"][:30])
def test_an_abstention_reads_right(case):
    result = Session(
        [says("a", case["reply"], ignore_trigger_prompt="Stay out.")], IgnoreMessage()
    ).broadcast("q")
    assert statuses(result) == [("a", "ignored" if case["ignored"] else "ok")]


def router(**options):
    return Router({"math": says("Math"), "code": says("Code") >> says("Review")}, **options)


def test_routes_not_taken_are_in_the_graph():
    result = router(model=Scripted("Math")).run("q")
    assert (result.route, result.output, taken(result)) == ("math", "Math says", {("Router", "Math")})
    assert result.graph.edges["Router", "Code"]["taken"] is False
    assert result.graph.nodes["Review"]["calls"] == 0


def test_a_doubt_about_a_route_is_asked_about_again():
    assert router(model=Scripted("I doubt that it is math.", "code")).run("q").route == "code"


def test_one_re_ask_and_the_raw_reply_is_recorded(tmp_path):
    result = router(model=Scripted("hmm, tough one", "code", "math")).run("q")
    assert (result.route, result.transcript.attempts[0]) == ("code", 2)
    result.save(tmp_path / "run.json")
    assert "hmm, tough one" in (tmp_path / "run.json").read_text()


@pytest.mark.parametrize(
    ("reply", "cause", "status"), [("none", "No route fits", "ok"), ("?", "read", "failed")]
)
def test_nobody_and_unreadable_differ_and_neither_takes_the_first_route(reply, cause, status):
    with pytest.raises(RoutingError, match=cause) as refused:
        router(model=Scripted(reply)).run("q")
    assert statuses(refused.value.result) == [("Router", status)]
    assert router(model=Scripted(reply), default="code").run("q").route == "code"
    assert taken(router(model=Scripted(reply), default=says("Other")).run("q")) == {("Router", "Other")}


def test_a_function_or_any_step_can_classify():
    assert (
        Router({True: parrot("long"), False: parrot("short")}, lambda text: len(text) > 3).run("ab").route
        is False
    )
    by_agent = router(classifier=says("Clerk", "I think **code**.")).run("q")
    assert (by_agent.route, list(by_agent.transcript.agent)) == (
        "code",
        ["Router", "Clerk", "Code", "Review"],
    )
    with pytest.raises(RoutingError, match="poetry"):
        router(classifier=lambda _: "poetry").run("q")


def test_the_outermost_route_is_the_results():
    inner = Router({"deep": says("a")}, lambda _: "deep")
    assert Router({"top": inner}, lambda _: "top").run("q").route == "top"
    assert (inner >> Router({"next": says("b")}, lambda _: "next")).run("q").route == "next"


def test_own_patterns_decide_as_the_built_in_ones_do():
    routes = {"math": says("Math"), "code": says("Code")}

    @step
    async def triage(text):
        return await routes[await decide(text, routes, Scripted("code"))].arun(text)

    result = triage.run("q")
    assert list(result.transcript.kind) == ["function", "decision", "agent"]
    assert dict(result.graph["triage"].items()).keys() == {"Math", "Code"}
    assert taken(result) == {("triage", "Code")}


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_model_sees_descriptions_and_a_schema(server, backend):
    server.play('{"choice": "b"}')
    routes = {"a": Agent("a", "Fix pipes", model=Scripted("x")), "b": says("b", description="Bakes bread")}
    assert Router(routes, **server.model(backend)).run("q").route == "b"
    assert "- a: Fix pipes\n- b: Bakes bread" in server.requests[0].system
    assert '"enum": ["a", "b", "none"]' in json.dumps(server.requests[0].body)


def test_a_server_without_constrained_output_is_asked_without(server):
    server.reply = lambda seen: (
        Answer("no response_format here", status=400) if "response_format" in seen.body else "math"
    )
    assert [router(**server.model()).run("q").transcript.attempts[0] for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(
    ("reply", "route"),
    [
        ("【退款】", "退款"),
        ("不是退款，是物流。", "物流"),
        ("这个问题非常明显是退款", "退款"),
        ("返金ではなく物流です", "物流"),
        ("\u200fاسترداد\u200f", "استرداد"),
        ("\ufeffｂｉｌｌｉｎｇ", "billing"),
        ("与退款无关", None),
        ("ليس استرداد", None),
        ("billing değil", None),
        ("Billing is not the right one.", None),
        ("Anything but billing", None),
        ("Billing? No.", None),
        ("Not: billing", None),
        ("Billing\nWait, actually 退款.", None),
    ],
)
def test_a_route_that_is_denied_is_not_taken_in_any_script(reply, route):
    routes = dict.fromkeys(["退款", "物流", "返金", "استرداد", "billing"], str)
    result = Router(routes, model=Scripted(reply)).run("q", raises=False)
    assert (result.route, result.ok) == (route, route is not None)


@pytest.mark.parametrize(
    "label",
    ["Ann - ", "Ann (assistant): ", "Assistant: ", "> ", "<Ann> ", "@Ann: ", "### Ann\n", '"Ann: ', "（"],
)
def test_an_abstention_under_any_label(label):
    ann = says("Ann", f"{label}IGNORE_MESSAGE", ignore_trigger_prompt="Only tides.")
    assert Session([ann, says("Ben")], IgnoreMessage()).broadcast("Knots?").responder == "Ben"


@pytest.mark.parametrize(
    "build",
    [
        lambda model: Router({"yes": str, "no": repr}, **model),
        lambda model: branch(Agent("judge", **model), str, repr),
        lambda model: Agent("typed", output_type=bool, **model),
    ],
    ids=["route", "verdict", "typed"],
)
def test_a_cached_reply_that_cannot_be_read_does_not_fail_for_ever(build, server, tmp_path):
    pattern = build(server.model())
    with configure(cache=tmp_path / "cache.jsonl"):
        server.play("Hm.")
        assert not pattern.run("q", raises=False).ok
        server.play("yes")
        assert [pattern.run("q").usage.calls for _ in range(2)] == [1, 0]
