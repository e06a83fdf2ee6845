import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import boom, hang, says, statuses

import agentlab
from agentlab import Agent, Consensus, FormatError, MapReduce, ModelError, Router, Session, at_least, load

# One file of each released format version. They are never edited or replaced.
FORMATS = Path(__file__).parents[1] / "formats"
TABLES = ("transcript", "quorums", "attempts")


def every_part():
    busy = says(
        "busy", ModelError("429", http_status=429, retryable=True, retry_after=0), "<think>hm</think>7"
    )
    vote = Consensus([busy, boom, hang], key=int, timeout=0.6)
    router = Router({"vote": vote, "other": says("Zoë")}, lambda _: "vote")
    return MapReduce(router, map_fn="{text}").run(pd.DataFrame({"text": ["é"]}, index=["row"]))


def recorded_pattern():
    return at_least(2, *[Agent("a", "Be brief.", model="local/HuggingFaceTB/SmolLM2-360M-Instruct")] * 2)


@pytest.fixture(scope="module")
def result():
    return every_part()


@pytest.fixture
def saved(result, tmp_path):
    result.save(tmp_path / "run.json")
    return tmp_path / "run.json"


def test_a_loaded_run_gives_the_same_tables_graph_and_views(result, saved):
    loaded = load(saved)
    for table in (*TABLES, "items"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(result, table))
    assert dict(loaded.graph.nodes(data=True)) == dict(result.graph.nodes(data=True))
    assert list(loaded.graph.edges(data=True)) == list(result.graph.edges(data=True))
    assert (loaded._repr_html_(), loaded.to_mermaid()) == (result._repr_html_(), result.to_mermaid())
    assert (loaded.output, loaded.route, loaded.votes, loaded.usage) == (
        {"row": "7"},
        "vote",
        {7: 1},
        result.usage,
    )
    assert (loaded.started_at, loaded.seconds) == (result.started_at, result.seconds)


def test_run_format_1_opens():
    run = load(FORMATS / "run-v1.json")
    assert statuses(run) == [("Router", "ok"), ("busy", "ok"), ("boom", "failed"), ("hang", "timeout")]
    assert (run.items.route["row"], run.votes, run.attempts.http_status[0]) == ("vote", {7: 1}, 429)
    assert (run.quorums.achieved[0], run.graph.edges["Router", "Zoë"]["taken"]) == (1, False)


def test_cache_format_1_replays():
    lines = (FORMATS / "cache-v1.jsonl").read_text("utf-8").splitlines()[1:]
    with agentlab.configure(cache=FORMATS / "cache-v1.jsonl", cache_mode="replay"):
        replies = recorded_pattern().run("Name one colour.").output.succeeded
    assert replies == [json.loads(line)["reply"]["text"] for line in lines]


def test_a_session_saves_all_turns(tmp_path):
    session = Session([says("a"), says("b")])
    session.broadcast("one")
    session.converse("b", "a", "two", 2)
    session.save(tmp_path / "talk.json")
    loaded = load(tmp_path / "talk.json")
    pd.testing.assert_frame_equal(loaded.transcript, session.transcript)
    assert (loaded.responder, list(loaded.graph.edges)) == ("a", [("b", "a")])


def test_odd_outputs_are_kept_as_text(tmp_path):
    cycle = []
    cycle.append(cycle)
    for output, kept in [
        (cycle, "[[...]]"),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (b"\xff", "b'\\xff'"),
        ("\ud83d", "\ud83d"),
    ]:
        agentlab.step(lambda value: value).run(output).save(tmp_path / "run.json")
        assert load(tmp_path / "run.json").output == kept


def test_a_runs_folder_keeps_failed_runs_too(tmp_path):
    with agentlab.configure(runs=tmp_path / "runs"):
        says("../a").run("q")
        at_least(1, boom).run("q", raises=False)
    good, bad = map(load, sorted((tmp_path / "runs").iterdir()))
    assert (good.ok, bad.ok, "boom" in bad.error) == (True, False, True)


def test_a_file_saved_on_windows_opens(result, saved):
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    pd.testing.assert_frame_equal(load(saved).transcript, result.transcript)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:400], "not valid JSON at line"),
        (lambda text: "", "empty"),
        (lambda text: "[1]", "not an agentlab-run file"),
        (lambda text: (FORMATS / "cache-v1.jsonl").read_text("utf-8"), "a cache"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "newer agentlab"),
        (lambda text: text.replace('"status": "ok"', '"status": 5'), "status is of the wrong type"),
        (lambda text: text.replace('"status": "ok"', '"status": "<b>"'), "status"),
        (lambda text: text.replace('"parent": 0', '"parent": 99'), "damaged"),
        (lambda text: text.replace('"vote"}', "[" * 150 + "]" * 150 + "}"), "nested too deeply"),
        (lambda text: "[" * 1_000_000, "nested too deeply"),
    ],
)
def test_a_damaged_file_names_the_cause(saved, damage, cause):
    saved.write_text(damage(saved.read_text("utf-8")), "utf-8")
    with pytest.raises(FormatError, match=cause):
        load(saved)


def test_a_huge_file_is_refused_unread(saved):
    with saved.open("ab") as file:
        file.truncate(300 * 2**20)
    with pytest.raises(FormatError, match="limit is 256 MB"):
        load(saved)
