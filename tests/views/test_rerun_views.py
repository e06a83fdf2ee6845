"""What the views say of a rerun, and the diff's card."""

import random
import re

import pandas as pd
import pytest
from cards import HOSTILE, act, assert_inert, at_a_glance, plain, soup, words
from helpers import says
from plots import label_boxes, links
from plots import words as plotted

import agentlab
from agentlab import Agent, Chain, Endpoint, MapReduce, MoA, diff
from agentlab.views.diff.words import changed_words


def lost_quorum(*critics_replies):
    members = [says("historian"), says("critic", ConnectionError("overloaded"), *critics_replies)]
    panel = MoA(proposers=members, aggregator=says("editor"), min_success=2)
    return panel, panel.run("Why?", raises=False)


def test_every_view_tells_reused_edited_and_live_apart(tmp_path):
    panel, lost = lost_quorum()
    panel.rerun(lost, outputs={"critic": "Flutter."}).save(tmp_path / "run.json")
    mended = agentlab.load(tmp_path / "run.json")
    mended.to_html(tmp_path / "run.html")
    origins = {"historian": "reused", "critic": "edited", "editor": "live"}
    table = mended.transcript.set_index("agent")
    assert table[["reused", "edited", "live"]].idxmax(axis=1).to_dict() == origins
    assert list(table.columns[:-3]) == list(lost.transcript.set_index("agent").columns)
    explorer = mended.explore()
    for name, origin in origins.items():
        detail = words(explorer.selected["html"])
        act(explorer, "step", by=1)
        views = [words(mended), plain(mended), words((tmp_path / "run.html").read_text("utf-8")), detail]
        views += [plotted(mended.plot()), mended.to_mermaid()]
        views += [plotted(mended.plot_quorum())] * (name != "editor")
        for shown in views:
            assert re.search(rf"{name}\b.{{0,30}}{origin}", shown)
    notes = [text.get_text() for text in mended.plot_timeline().texts if " ms" in text.get_text()]
    assert [note.split()[-1] for note in notes[-3:]] == list(origins.values())


def test_an_edit_is_never_put_down_to_a_model(server):
    chain = Chain([str, Agent("writer", **server.model())])
    result = chain.run("x")
    edited = chain.rerun(result, outputs={"writer": "Mine."})
    assert "test-model" in words(result)
    assert "test-model" not in words(edited) + plain(edited) + str(edited.transcript.model.tolist())
    assert "an edit, not a model's reply" in at_a_glance(edited)
    assert "output, as edited Mine." in words(edited)


def test_an_edited_pattern_is_not_put_down_to_the_agent_before_it():
    chain = Chain([says("ada"), Chain([says("bob")], name="inner")])
    edited = chain.rerun(chain.run("x"), outputs={"inner": "Mine."})
    assert "an edit, not a model's reply" in at_a_glance(edited)
    assert set(links(edited)) == {("Input", "ada"), ("ada", "inner"), ("inner", "Output")}


def test_an_edited_item_is_marked_among_the_others():
    mapper = MapReduce(says("ada"))
    edited = mapper.rerun(mapper.run([1, 2]), outputs={"1.2": "Mine."})
    assert "0 1 ada says ✓ ok reused 1 2 Mine. ✓ ok edited" in at_a_glance(edited)


def test_the_diff_marks_the_graph_and_the_words():
    a, b = (
        Chain([says("same"), says("writer", text), *more]).run("x")
        for text, more in (
            ("The deck was too light.", [says("old")]),
            ("The deck was too thin.", [says("new")]),
        )
    )
    changes = diff(a, b)
    card = soup(changes)
    assert [tag.text for tag in card("del")] == ["light", "old says"]
    assert [tag.text for tag in card("ins")] == ["thin", "new says"]
    assert [tag.text for tag in card("text") if tag.text in ("changed", "added")] == ["changed", "added"]
    assert "The deck was too [-light-]{+thin+}." in repr(changes)
    assert "1 changed · 1 added · 1 removed · 1 same" in repr(changes)
    shown = [text for text, _ in label_boxes(changes.plot())]
    assert {"The deck was too light.", "The deck was too thin."} <= set(shown)
    assert "no call differs" in words(diff(a, a))


@pytest.mark.parametrize("seed", range(20))
def test_the_pieces_add_up_to_both_texts(seed):
    rng = random.Random(seed)
    old, new = ("".join(rng.choices(["a ", "bb ", "橋", "\n", "c,", "é"], k=rng.randrange(40))) for _ in "ab")
    pieces = changed_words(old, new, 1000)
    assert "".join(text for kind, text in pieces if kind != "added") == old
    assert "".join(text for kind, text in pieces if kind != "removed") == new


def test_one_changed_word_is_found_in_a_long_text():
    pieces = changed_words(
        "word " * 50_000 + "old" + " more" * 9, "word " * 50_000 + "new" + " more" * 9, 1000
    )
    assert [piece for piece in pieces if piece[0] != "same"] == [("removed", "old"), ("added", "new")]


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text_in_a_diff(text):
    changes = diff(
        *(Chain([says(text, reply)], name=text).run("x", raises=False) for reply in (ValueError(), text))
    )
    assert_inert(changes._repr_html_())
    assert soup(changes).ins.text == text


def test_a_large_diff_is_bounded_and_says_so():
    changes = diff(*(MapReduce(lambda n, word=word: word * 3000).run(range(200)) for word in ("<", "& ")))
    assert len(changes._repr_html_().encode()) < 300_000
    assert "200 changed" in soup(changes).svg.text
    assert "more in .rows" in words(changes)


def test_a_diff_pairs_items_by_label():
    job = MapReduce(str.upper)
    a = job.run(pd.Series({"p": "same", "q": "same", "r": "old", "s": "gone"}))
    b = job.run(pd.Series({"r": "new", "q": "same", "p": "old", "t": "come"}))
    rows = diff(a, b).rows.set_index("item")
    assert rows.change.to_dict() == {
        "p": "changed",
        "q": "same",
        "r": "changed",
        "s": "removed",
        "t": "added",
    }
    assert rows.loc["p", ["output_a", "output_b", "why"]].tolist() == ["SAME", "OLD", "input"]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({}, ""),
        ({"instructions": "Be kind."}, "instructions"),
        ({"examples": [("hello", "hi")]}, "instructions"),
        ({"temperature": 0.5}, "options"),
        ({"model": "other"}, "model"),
        ({"model": "other", "temperature": 0.5, "instructions": "Be kind."}, "instructions, model, options"),
    ],
)
def test_a_diff_says_why_although_the_output_is_the_same(server, kept, changes, why):
    if "model" in changes:
        changes = {**changes, "model": Endpoint(f"{server.url}/v1", changes["model"])}
    job = MapReduce(Agent("clerk", "Be brief.", **server.model()))
    changed = job.replace("clerk", **changes) if changes else job
    found = diff(kept(job.run(["a", "b"])), kept(changed.run(["a", "b"])))
    assert found.rows[["item", "change", "why"]].values.tolist() == [[0, "same", why], [1, "same", why]]
    for shown in (repr(found), words(found), plotted(found.plot())):
        assert ("no call differs" in shown) == (not why)
        assert all(word in shown for word in why.replace(",", "").split())
    assert ("Be [-brief-]{+kind+}." in repr(found)) == ("instructions" in changes)


def test_two_models_of_one_name_differ_as_models():
    assert list(diff(says("a", "x").run("q"), says("a", "x", "y").run("q")).rows.why) == ["model"]
