"""`runs(folder)`, ids and parents, tags, and what `configure(runs=...)` saves."""

import datetime
import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import boom, says

import agentlab
from agentlab import (
    Agent,
    Budget,
    BudgetError,
    Consensus,
    Model,
    Reply,
    Session,
    configure,
    evaluate,
    load,
    runs,
)
from agentlab.lab import history

FORMATS = Path(__file__).parents[1] / "formats"
COLUMNS = ["id", "began", "name", "kind", "status", "score", "calls", "cost", "seconds", "parent", "path"]
SUMS = pd.DataFrame(
    {"input": ["1+1", "2+2", "3+3", "4+4"], "expected": ["2", "4", "6", "2"]}, index=[*"wxyz"]
)


class Priced(Model):
    name = "priced"

    def __init__(self, text):
        self.text = text

    async def complete(self, request, on_text):
        return Reply(self.text, tokens_in=3, tokens_out=1, cost=0.25)


def priced(text, name="agent"):
    return Agent(name, model=Priced(text))


def test_runs_are_listed_newest_first_with_what_they_spent(tmp_path):
    with configure(runs=tmp_path):
        good, bad = priced("2").run("q"), agentlab.step(boom).run("q", raises=False)
        table = runs()
    assert list(table.columns) == COLUMNS
    assert table[["id", "name", "kind", "status", "calls", "cost", "seconds"]].to_numpy().tolist() == [
        [bad.id, "boom", "run", "failed", 0, 0.0, bad.seconds],
        [good.id, "agent", "run", "ok", 1, 0.25, good.seconds],
    ]
    assert abs(table.began[1] - good.started_at) <= datetime.timedelta(microseconds=1)
    assert table.score.isna().all()
    assert table.parent.isna().all()
    assert load(table.path[1]).id == good.id != bad.id


def test_an_empty_folder_has_the_same_columns(tmp_path):
    empty = runs(tmp_path)
    says("a").run("q").save(tmp_path / "a.json")
    assert empty.empty
    assert empty.dtypes.equals(runs(tmp_path).dtypes)


def test_a_rerun_names_its_parent_however_that_was_kept(tmp_path):
    agent = priced("2")
    with configure(runs=tmp_path):
        first = agent.run("q")
        second = agent.rerun(load(runs().path[0]))
        third = agent.rerun(pickle.loads(pickle.dumps(second)), fresh=["agent"])
        assert runs()[["id", "parent", "calls"]].to_numpy().tolist() == [
            [third.id, second.id, 1],
            [second.id, first.id, 0],
            [first.id, None, 1],
        ]
    assert load(runs(tmp_path).path[0]).parent == third.parent == second.id


def test_a_call_that_is_saved_alone_has_its_own_id_and_the_tags_of_its_run(tmp_path):
    with configure(tags={"v": 1}):
        whole = (says("a") >> says("b")).run("q")
    whole.call("b").save(tmp_path / "b.json")
    part = load(tmp_path / "b.json")
    assert part.id == whole.call("b").id not in (whole.id, whole.call("a").id)
    assert part.tags == {"v": 1}


def test_forks_and_resumed_sessions_name_their_parent(tmp_path):
    talk = Session([says("ann")])
    talk.save(tmp_path / "empty.json")
    with configure(tags={"day": "Monday"}):
        talk.broadcast("Hello")
    talk.save(tmp_path / "talk.json")
    fork, resumed = talk.fork(), Session([says("ann")], history=load(tmp_path / "talk.json"))
    fork.save(tmp_path / "fork.json")
    resumed.save(tmp_path / "resumed.json")
    table = runs(tmp_path).assign(file=lambda each: [Path(path).stem for path in each.path]).set_index("file")
    assert set(table.kind) == {"session"}
    assert table.parent.to_dict() == {"empty": None, "talk": None, "fork": talk.id, "resumed": talk.id}
    assert table.id.nunique() == 3
    assert table.day["talk"] == "Monday"


def test_tags_become_columns_and_stay_with_their_run(tmp_path):
    with configure(runs=tmp_path):
        says("plain").run("q")
        tags = {"prompt": "v2", "k": np.int64(2**60 + 1), "warm": 0.5, "day": datetime.date(2024, 1, 2)}
        with configure(tags=tags):
            tags["prompt"] = "changed afterwards"
            says("tagged").run("q")
    table = runs(tmp_path)
    assert list(table.columns) == [*COLUMNS, *tags]
    assert table.loc[0, list(tags)].tolist() == ["v2", 2**60 + 1, 0.5, "2024-01-02"]
    assert table.loc[1, list(tags)].isna().all()
    with configure(tags={"prompt": "v3"}):
        loaded = load(table.path[0])
        loaded.save(table.path[0])
        assert says("tagged").rerun(loaded).tags == {"prompt": "v3"}
    assert runs(tmp_path).equals(table)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ("v2", "must be a dict"),
        ({1: "a"}, "name must be some text"),
        ({"score": 1}, "column 'score' of its own"),
        ({"a": object()}, "Give a text, a number"),
        ({"a": "x" * 9000}, "short labels"),
    ],
)
def test_bad_tags_are_refused(tags, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        configure(tags=tags)


def test_a_key_in_a_tag_is_hidden(monkeypatch):
    monkeypatch.setenv("TAGGED_API_KEY", "sk-tagged-0123456789")
    with configure(tags={"account": "sk-tagged-0123456789"}):
        assert says("a").run("q").tags == {"account": "[redacted]"}


@pytest.mark.parametrize("threads", [False, True])
def test_an_evaluation_is_saved_as_one_evaluation(tmp_path, threads):
    with configure(runs=tmp_path, tags={"prompt": "v2"}), ThreadPoolExecutor(2) as pool:
        patterns = {"four": priced("4"), "two": priced("2")}
        found = evaluate(patterns, SUMS, executor=pool if threads else None)
    (row,) = runs(tmp_path).itertuples()
    assert (row.id, row.name, row.kind, row.status, row.prompt) == (
        found.id,
        "four, two",
        "evaluation",
        "ok",
        "v2",
    )
    assert (row.score, row.calls, row.cost) == (0.5, 8, 2.0)
    loaded = load(row.path)
    assert loaded.summary.equals(found.summary)
    assert loaded.result("two", "z").output == "2"
    before = runs(tmp_path)
    loaded.save(row.path)
    assert runs(tmp_path).equals(before)


def test_the_rerun_of_a_loaded_evaluation_names_it_and_counts_only_what_it_paid(tmp_path):
    with configure(runs=tmp_path):
        first = evaluate({"two": priced("2")}, SUMS)
        second = load(runs().path[0]).rerun({"four": priced("4")})
        third = second.rerun(score=lambda output, expected: 1)
        assert runs()[["id", "parent", "score", "calls"]].to_numpy().tolist() == [
            [third.id, second.id, 1.0, 0],
            [second.id, first.id, 0.5, 4],
            [first.id, None, 0.5, 4],
        ]


def test_an_evaluations_cost_includes_its_judge(tmp_path):
    with configure(runs=tmp_path):
        evaluate({"two": priced("2")}, SUMS, score=priced("correct", "judge"))
    assert runs(tmp_path)[["score", "calls", "cost"]].to_numpy().tolist() == [[1.0, 8, 2.0]]


def test_a_stopped_evaluation_is_saved_with_its_finished_rows(tmp_path):
    with configure(runs=tmp_path, budget=Budget(calls=2), max_concurrency=1), pytest.raises(BudgetError):
        evaluate({"two": priced("2")}, SUMS)
    (row,) = runs(tmp_path).itertuples()
    assert (row.kind, row.status, row.calls) == ("evaluation", "failed", 2)
    assert load(row.path).rows.status.equals(agentlab.last_evaluation().rows.status)


def test_experiments_leave_no_files(tmp_path):
    team = Consensus([says("a", "2"), says("b", "2"), says("c", "4")])
    found, result = evaluate({"team": team}, SUMS), team.run("q")
    with configure(runs=tmp_path):
        found.contributions("team")
        found.blame("team", tries=1)
        team.blame(result, expected="4", tries=1)
        agentlab.simulate(team, "q", trials=3)
        agentlab.what_if(result, min_success=1)
    assert runs(tmp_path).empty


def test_a_folder_that_cannot_be_written_costs_no_result(tmp_path):
    with configure(runs=tmp_path / "runs"):
        (tmp_path / "runs").rmdir()
        (tmp_path / "runs").touch()
        with pytest.warns(UserWarning, match="evaluation could not be saved"):
            assert evaluate({"two": priced("2")}, SUMS).summary.score["two"] == 0.5


def test_foreign_and_damaged_files_are_reported_and_the_rest_listed(tmp_path):
    good = says("a").run("q")
    good.save(tmp_path / "good.json")
    text = (tmp_path / "good.json").read_text()
    bad = {
        "cut.json": text[:-30],
        "only-head.json": text.partition("\n")[0] + "\n",
        "empty.json": "",
        "notes.txt": "Buy milk.",
        "other.json": '{"a": 1}',
        "list.json": "[1]",
        "newer.json": text.replace('"version": 3', '"version": 9'),
        "odd-time.json": text.replace('"began": ', '"began": 99', 1),
        "odd-count.json": text.replace('"calls": 1', '"calls": "1"', 1),
        "cache.jsonl": (FORMATS / "cache-v2.jsonl").read_text(),
    }
    for name, content in bad.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\xff\0")
    (tmp_path / "link.json").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "folder").mkdir()
    with pytest.warns(UserWarning, match="13 files could not be listed:(.|\n)*cut.json is damaged"):
        table = runs(tmp_path)
    assert table.id.tolist() == [good.id]
    assert {Path(each).name for each in table.attrs["skipped"]} == {*bad, "photo.png", "link.json", "pipe"}


def test_a_file_that_an_editor_or_git_rewrote_is_listed_as_before(tmp_path):
    path = tmp_path / "run.json"
    says("é").run("q").save(path)
    before, text = runs(tmp_path), path.read_text()
    for other in (
        "\ufeff" + text.replace("\n", "\r\n"),
        json.dumps(json.loads(text), indent=2, sort_keys=True),
    ):
        path.write_bytes(other.encode())
        assert runs(tmp_path).equals(before)


def test_only_the_head_is_read(tmp_path, monkeypatch):
    with configure(runs=tmp_path):
        says("é \ud83d").run("ü \ud83d")
        evaluate({"a": says("a")}, SUMS)
    monkeypatch.setattr(history, "load_head", boom)
    assert runs(tmp_path).kind.tolist() == ["evaluation", "run"]


@pytest.mark.parametrize("name", ["run-v1", "run-v2", "session-v1", "session-v2", "evaluation-v2"])
def test_released_files_are_listed_under_an_id_that_lasts(tmp_path, name):
    shutil.copy(FORMATS / f"{name}.json", tmp_path)
    (row,) = runs(tmp_path).itertuples()
    loaded = load(row.path)
    assert (row.id, row.kind, row.status) == (loaded.id, name.partition("-")[0], "ok")
    if row.kind == "evaluation":
        assert (row.score, row.calls) == (loaded.summary.score.max(), loaded.summary.calls.sum())
    else:
        assert (row.name, row.calls, row.seconds) == (loaded.name, loaded.usage.calls, loaded.seconds)
    loaded.save(tmp_path / "again.json")
    assert runs(tmp_path).id.tolist() == [row.id, row.id]


def test_a_wrong_folder_is_named(tmp_path):
    (tmp_path / "run.json").touch()
    with pytest.raises(FileNotFoundError, match="no folder"):
        runs(tmp_path / "missing")
    with pytest.raises(NotADirectoryError, match="open it with load"):
        runs(tmp_path / "run.json")
    with pytest.raises(ValueError, match="No folder is set"):
        runs()
