"""Whoever is shown the original question is shown its files too."""

import pytest
from helpers import says
from PIL import Image

import agentlab
from agentlab import (
    Cascade,
    Chain,
    Consensus,
    Debate,
    File,
    Layer,
    LayerOutput,
    MapReduce,
    MoA,
    Refine,
    Router,
    Scripted,
    Session,
    Supervisor,
)

CHART = File(Image.new("RGB", (4, 4), "red"), name="chart.png")
NOTES = File(b"Sales fell in May.", name="notes.txt")
QUESTION = ["What is wrong?", CHART, NOTES]
ORDERS = '{"delegate": [{"worker": "a", "task": "Look again"}, {"worker": "b"}]}'


def files_sent(messages):
    """How often the image and the document stand in a prompt."""
    return str(messages).count("data:image/png"), str(messages).count("Sales fell in May.")


def prompts(result):
    return [exchange.messages for call in result.record.walk() for exchange in call.exchanges]


def agents():
    return says("a", "no"), says("b", "no"), says("c", "no")


PATTERNS = {
    "Cascade": lambda a, b, c: Cascade([a, b], c),
    "Refine": lambda a, b, c: Refine(a, b),
    "Debate": lambda a, b, c: Debate([a, b], c, rounds=2),
    "Consensus": lambda a, b, c: Consensus([a, b], c),
    "MoA": lambda a, b, c: MoA(
        [Layer([a], lambda quorum: LayerOutput("x", "Go on")), Layer([b]), Layer([a], c)]
    ),
    "Supervisor": lambda a, b, c: Supervisor(workers=[a, b], model=Scripted(ORDERS, '{"answer": "ok"}')),
    "Router": lambda a, b, c: Router([a, b], model=Scripted("b")),
    "Chain": lambda a, b, c: Chain([a, "{input}\nSaid: {a}", b]),
    "branch": lambda a, b, c: agentlab.branch(a, b, c),
    "parallel": lambda a, b, c: agentlab.parallel(a, agentlab.race(b), agentlab.at_least(1, c)),
    "nested": lambda a, b, c: Refine(Debate([a], Cascade([b, a], c), 1), Consensus([b], c), max_rounds=2),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_every_prompt_has_each_file_once(name):
    sent = prompts(PATTERNS[name](*agents()).run(QUESTION))
    assert len(sent) > 1
    assert set(map(files_sent, sent)) == {(1, 1)}


@pytest.mark.parametrize("map_fn", [None, "Compare {chart} with {notes}", lambda row: list(row.values())])
def test_a_table_s_files_reach_the_mapper(map_fn):
    result = MapReduce(says("a"), map_fn=map_fn).run([{"chart": CHART, "notes": NOTES}] * 2)
    assert list(map(files_sent, prompts(result))) == [(1, 1)] * 2


def test_a_session_keeps_its_files_when_it_is_resumed(tmp_path):
    session = Session(agents())
    first = session.broadcast(QUESTION)
    for history in (session, session.history, first.call("a").messages[1:]):
        Session(agents(), history=history).save(tmp_path / "talk.json")
        resumed = Session(agents(), history=agentlab.load(tmp_path / "talk.json"))
        assert list(map(files_sent, prompts(resumed.broadcast("And now?")))) == [(1, 1)] * 3


@pytest.mark.parametrize(
    "run",
    [
        lambda draw, a: Refine(draw, a, max_rounds=1).run("q"),
        lambda draw, a: Cascade([draw, str], a).run("q"),
        lambda draw, a: Debate([draw], a, rounds=1).run("q"),
        lambda draw, a: Session([draw, a]).converse(draw, a, "q", 2),
        lambda draw, a: Supervisor(workers=[draw], model=Scripted("draw: go", "finish")).run("q"),
    ],
)
def test_a_file_that_a_member_gives_reaches_the_next(run):
    def draw(_):
        return CHART

    assert files_sent(prompts(run(draw, says("a", "yes")))[-1]) == (1, 0)
