"""Runs of every shape for the pictures to draw."""

import asyncio
from functools import cache

import agentlab
from agentlab import (
    Agent,
    Chain,
    Consensus,
    Debate,
    IgnoreMessage,
    Layer,
    MapReduce,
    MoA,
    OrchestrationAgent,
    Router,
    Scripted,
    Session,
    Supervisor,
    ToolCall,
    at_least,
    branch,
    loop,
    parallel,
    race,
)

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "[a](javascript:alert(1))",
    "![](http://example.invalid/a.png)",
    r"$\frac{$",
    "a\x00\x1b\ud800\nb",
    "end",
    "`%%{init: {}}%%`",
]


def agent(name, seconds=0.01, reply="fine", **options):
    async def answer(messages):
        await asyncio.sleep(seconds)
        return reply

    return Agent(name, f"You are {name}.", model=Scripted(answer), **options)


def agents(*names):
    return [agent(name, 0.004 * (1 + at % 4)) for at, name in enumerate(names)]


def broken(name, message="503 the provider is overloaded"):
    return agent(name, 0.005, ConnectionError(message))


def tidy(text):
    return str(text).strip()


def lookup(city: str) -> str:
    """Look a city up."""
    return city


def picky(number):
    if int(number) % 97 == 5:
        raise ValueError("not a review")
    return number


def desk(choose=lambda text: "billing"):
    routes = {
        "billing": agent("accounts"),
        "tech": Chain(agents("triage", "engineer")),
        "sales": agent("sales"),
    }
    return Router(routes, classifier=choose, name="desk")


def supervisor():
    orders = [
        {"delegate": [{"worker": name, "task": "Do it."}], "answer": ""} for name in ("researcher", "writer")
    ]
    model = Scripted(*orders, {"delegate": [], "answer": "done"})
    return Supervisor("manager", workers=agents("researcher", "writer", "lawyer"), model=model)


def handoffs():
    refunds = Agent(
        "refunds", "Refund.", tools=[lookup], model=Scripted(ToolCall("lookup", {"city": "Oslo"}), "ok")
    )
    model = Scripted(ToolCall("transfer_to_refunds", {}))
    return Agent("front", "Greet.", handoffs=[refunds, agent("sales")], model=model)


def reused():
    team, editor = agents("ada", "bo", "cy"), agent("editor")
    return MoA([Layer(team, editor), Layer(team), Layer([team[0]] * 3, editor)])


def own():
    draft, *critics = agents("draft", "style", "facts")

    @agentlab.step
    async def review(text):
        first = await draft.arun(text)
        return await agent("final").arun(await asyncio.gather(*(each.arun(first) for each in critics)))

    return review


def nested():
    panel = MoA(
        proposers=[Chain([agent("search"), tidy]), race(*agents("fast", "slow")), broken("guess")],
        aggregator=agent("merge"),
        min_success=2,
    )
    return Chain(
        [
            tidy,
            Router({"hard": panel, "easy": agent("quick")}, classifier=lambda text: "hard"),
            agent("polish"),
        ]
    )


PATTERNS = {
    "agent": lambda: agent("solo"),
    "chain": lambda: Chain([agent("outline"), tidy, agent("writer")]),
    "router": desk,
    "supervisor": supervisor,
    "handoffs": handoffs,
    "moa": lambda: MoA(
        proposers=[*agents("historian", "engineer"), broken("critic"), agent("poet", 9)],
        aggregator=agent("editor"),
        min_success=2,
        timeout=0.3,
    ),
    "lost": lambda: MoA(
        proposers=[agent("historian"), broken("critic"), agent("poet", 9)],
        aggregator=agent("editor"),
        min_success=2,
        timeout=0.3,
    ),
    "twelve": lambda: MoA(
        proposers=[*agents(*(f"expert {n}" for n in range(11))), broken("last")],
        aggregator=tidy,
        min_success=8,
        wait="quorum",
    ),
    "reused": reused,
    "debate": lambda: Debate(agents("pro", "con", "neutral"), agent("judge"), rounds=2),
    "consensus": lambda: Consensus(agents("a", "b", "c")),
    "loop": lambda: loop(Chain(agents("write", "test", "fix")), lambda text: False, 3),
    "small": lambda: Chain(
        [
            branch(lambda text: True, loop(agent("again"), lambda text: False, 3), tidy),
            parallel(agent("x"), broken("y").fallback(agent("spare"))),
        ]
    ),
    "own": own,
    "nested": nested,
    "names": lambda: MoA(
        proposers=agents(
            "歴史学者", "Инженер-мостостроитель", "مهندس", "비평가 🙂", "a_very_long_name_" * 8, "W" * 40
        ),
        aggregator=agent("编辑"),
        name="専門家パネル",
    ),
    "hostile": lambda: Router(
        {
            HOSTILE[4]: at_least(1, *agents(*HOSTILE), broken("b", " ".join(HOSTILE)), name=HOSTILE[0]),
            HOSTILE[1]: tidy,
        },
        classifier=lambda text: HOSTILE[4],
        name=HOSTILE[1] + HOSTILE[4],
    ),
    "crowd": lambda: at_least(
        30, *agents(*(f"voter {n}" for n in range(20))), broken("odd"), *agents(*["twin"] * 40)
    ),
    "cascade": lambda: agentlab.Cascade(agents("tiny", "small", "medium", "large"), lambda text: False),
    "templates": lambda: Chain(
        [agent("researcher"), *agents(*(f"proofreader {n}" for n in range(6))), "{input} {researcher}", tidy]
    ),
    "framed": lambda: Router(
        {"a": Chain(agents(*(f"proofreader {n}" for n in range(8)))), "b": tidy}, classifier=lambda text: "a"
    ),
    "long": lambda: Chain([agent(f"step {n}", 0) for n in range(40)]),
}


def session(policy):
    talk = Session([agent("chef"), agent("coach", reply="IGNORE_MESSAGE"), agent("doctor")], policy)
    talk.broadcast("Dinner?")
    talk.broadcast("Lunch?")
    return talk


OTHERS = {
    "map": lambda: MapReduce(picky, agent("summary"), min_success=1).run(range(300)),
    "map of routers": lambda: MapReduce(desk(lambda n: "tech" if n % 3 else "billing"), tidy).run(range(12)),
    "map of quorums": lambda: MapReduce(at_least(2, picky, agent("rater")), min_success=1).run(range(20)),
    "session": lambda: session(IgnoreMessage()),
    "orchestrated": lambda: session(OrchestrationAgent(Scripted("chef", "doctor"))),
}
NAMES = [*PATTERNS, *OTHERS]


@cache
def run(name):
    return OTHERS[name]() if name in OTHERS else PATTERNS[name]().run("Why?", raises=False)
