"""Strings among the links of a Chain."""

from dataclasses import dataclass

import pandas as pd
import pytest
from helpers import parrot, says, taken
from pydantic import BaseModel

import agentlab
from agentlab import Agent, Chain, MapReduce, Scripted, Session, Supervisor, parallel
from agentlab.views.graph.diagram import diagram_of

BRIEF = "Question: {input}\nNotes: {researcher}\nCheck: {output}"


@pytest.mark.parametrize("build", [Chain, lambda links: links[0] >> links[1] >> links[2] >> links[3]])
def test_a_later_link_sees_the_question_and_earlier_outputs(build):
    chain = build([says("researcher", "the moon"), says("checker", "right"), BRIEF, parrot("writer")])
    result = chain.run("Why tides?")
    assert result.output == "Question: Why tides?\nNotes: the moon\nCheck: right"
    assert list(result.transcript.agent) == ["researcher", "checker", "writer"]
    edges = {("researcher", "checker"), ("researcher", "writer"), ("checker", "writer")}
    assert taken(result) == set(chain.graph.edges) == edges
    assert ("Input", "writer") in {
        (each.source.name, each.target.name) for each in diagram_of(result.record).links
    }


def test_only_what_is_named_gets_an_edge():
    chain = says("outer") >> Chain([says("a"), says("b"), "{a} {input} {a}", says("c")])
    assert {edge for edge in taken(chain.run("q")) if edge[1] == "c"} == {("a", "c"), ("outer", "c")}
    assert set(chain.graph.predecessors("c")) == {"a", "outer"}


def test_a_template_may_open_or_close_a_chain_or_follow_another():
    assert ("Say {input}" >> parrot("a") >> "{output}!" >> "<{output}> {a}").run(
        "hi"
    ).output == "<Say hi!> Say hi"


def test_a_chain_keeps_its_own_input_when_it_is_joined():
    inner = says("b") >> "got {input}"
    assert (says("a", "from a") >> inner).run("q").output == "got from a"


def test_values_are_filled_in_once_and_other_braces_stay():
    rest = r' as {"input": 1}, {}, \boxed{answer} or {{name}}'
    chain = Chain([says("Fact Checker\n", "{input}"), lambda _: {"n": 1}, "{Fact Checker} {output}" + rest])
    assert chain.run("q").output == '{input} {"n": 1}' + rest


def test_a_step_that_stands_twice_gives_its_latest_output():
    writer = says("writer", "first", "second")
    assert Chain([writer, writer, str.upper, "{writer}"]).run("q").output == "second"


@pytest.mark.parametrize(
    ("links", "words"),
    [
        ([says("researcher"), "{reseacher}"], r"Did you mean \{researcher\}"),
        (["{input} {writer}", says("writer")], "only the links before it"),
        (["{output}", says("a")], r"fields are: \{input\}"),
        ([says("a"), "{output.title}"], "names nothing"),
        ([says("a"), says("a"), "{a}"], "its own name"),
    ],
)
def test_a_field_that_names_nothing_is_refused_when_the_chain_is_built(links, words):
    with pytest.raises(ValueError, match=words):
        Chain(links)


def test_a_string_without_a_field_is_no_link():
    with pytest.raises(TypeError, match="neither a step nor a template"):
        says("a") >> "writer"


def test_the_input_of_a_member_is_all_that_an_agent_would_see():
    member = Chain(["Read: {input}", parrot("reader")], name="member")
    session = Session([member], history=[(None, "The code is 7."), ("member", "Noted."), (None, "Good.")])
    assert "The code is 7." in session.broadcast("Which code?").output
    manager = Scripted('{"delegate": [{"worker": "member", "task": "Go"}]}', "finish")
    assert "the request" in Supervisor(workers=[member], model=manager).run("the request").output


def test_an_object_without_text_is_not_sent_as_its_repr():
    with pytest.raises(TypeError, match="no text"):
        Chain([agentlab.step(lambda _: object()), "{output}", says("a")]).run("q")


@dataclass
class Place:
    city: str


class Reading(BaseModel):
    urgency: int
    place: Place | None = None

    @property
    def is_urgent(self):
        return self.urgency > 3


def reader():
    return says("reader", '{"urgency": 4, "place": {"city": "Oslo"}}', output_type=Reading)


def test_a_field_reaches_into_a_typed_output_and_names_its_link():
    template = "{reader.urgency} {reader.place.city} {reader.is_urgent} {output.0}"
    chain = Chain([reader(), lambda _: ["first"], template, parrot("writer")])
    result = chain.run("q")
    assert result.output == "4 Oslo True first"
    assert ("reader", "writer") in taken(result) & set(chain.graph.edges)


@pytest.mark.parametrize("make", [dict, pd.Series])
def test_a_field_reaches_into_a_row(make):
    row = make({"city": "Lima", "first name": "Ana", "a.b": {"c": 1}, "price ($)": 2})
    template = "{input.city} {input.first name} {input.a.b.c} ${input.price ($)}"
    assert Chain([template]).run(row).output == "Lima Ana 1 $2"


def test_prompts_with_dots_keep_their_text():
    rest = r" {{input.city}} \text{input.city} {output.map(x => x)} {input. x} {1.5}"
    chain = Chain([says("gpt-4", "old"), says("gpt-4.1", "new"), "{gpt-4.1}" + rest, parrot("p")])
    result = chain.run({"city": "Lima"})
    assert result.output == "new" + rest
    with pytest.warns(UserWarning, match="sent as it stands"):
        assert MapReduce(str, map_fn="{title} {title.length}").run([{"title": "a"}]).output == [
            "a {title.length}"
        ]


@pytest.mark.parametrize(
    ("links", "words"),
    [
        ([reader(), "{reader.urgncy}"], r"Did you mean \{reader.urgency\}"),
        ([reader(), "{raeder.urgency}"], r"Did you mean \{reader.urgency\}"),
        ([reader(), "{output.place.town}"], r"fields are: \{output.place.city\}"),
        ([reader(), "{reader.urgency:.2f}"], "names nothing"),
        ([says("plain"), "{plain.urgency}"], "is text.*output_type"),
        ([Chain([str, reader()], name="inner"), "{inner.mood}"], r"\{inner.urgency\}"),
        ([parallel({"kind": str, "read": reader()}), "{output.read.urgent}"], r"\{output.read.urgency\}"),
    ],
)
def test_a_mistyped_field_is_refused_when_the_chain_is_built(links, words):
    with pytest.raises(ValueError, match=words):
        Chain(links)


def test_a_mistyped_column_is_refused_before_anything_is_spent(server):
    agent, rows = Agent("a", **server.model()), [{"city": "Lima"}, {"city": "Oslo"}]
    chain = Chain([agent, "{input.cty}: {a}", agent])
    for step, input in [
        (chain, rows[0]),
        (parallel(agent, chain), rows[0]),
        (MapReduce(chain), rows),
        (MapReduce(agent, map_fn="{item.cty}"), rows),
    ]:
        with pytest.raises(ValueError, match=r"Did you mean \{\w+\.city\}"):
            step.run(input)
    assert server.requests == []


def test_a_template_reaches_nothing_private_and_calls_nothing():
    for field in ("{input.__class__}", "{input.place._x}", "{input.model_dump}"):
        with pytest.raises(ValueError, match="names nothing"):
            Chain([field]).run(Reading(urgency=1, place=Place("Lima")))


def test_only_the_cells_that_a_template_reads_must_be_there():
    table = pd.DataFrame({"city": ["Lima", None], "note": [None, "x"]})
    for job in (
        MapReduce(Chain(["{input.city}"])),
        *(MapReduce(str, map_fn=each) for each in ("{item.city}", "{input.city}")),
    ):
        assert list(job.run(table[:1]).output) == ["Lima"]
        with pytest.raises(ValueError, match="Row 1 has no value in column 'city'"):
            job.run(table)
